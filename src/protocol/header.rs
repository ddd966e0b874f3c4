//! The headers that come before the body of a request and of a response.

use bytes::Bytes;

use super::messages::api_versions::ApiVersionsResponse;
use super::wire::{Encoding, Nullable, Wire};
use super::{Chunk, DecodeError, Frame, Message, Reader, Str};

/// Header fields keep their first encoding in every version, so that any request can be identified and answered.
const HEADER_FORM: Encoding = Encoding { version: 0, flexible: false };

/// The fields that every request starts with.
pub struct RequestHeader {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    /// A null client id is read as an empty one.
    pub client_id: Str,
}

impl RequestHeader {
    /// Reads the part of the header that is the same in all requests. `body` continues from there.
    pub fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self {
            api_key: Wire::read(reader, HEADER_FORM)?,
            version: Wire::read(reader, HEADER_FORM)?,
            correlation_id: Wire::read(reader, HEADER_FORM)?,
            client_id: Str::read_nullable(reader, HEADER_FORM)?.unwrap_or_default(),
        })
    }

    /// Skips the header's tagged fields and decodes the request's body. Bytes after the last field are ignored, as
    /// Kafka ignores them, because some librdkafka releases send a few.
    pub fn body<M: Message>(&self, mut reader: Reader) -> Result<M, DecodeError> {
        self.read_body(&mut reader)
    }

    /// Decodes the body unless its arrays or its strings take more than `budget_bytes`. Returns the body and about how
    /// much memory it takes.
    pub fn body_within<M: Message>(&self, reader: &Reader, budget_bytes: usize) -> Result<(M, usize), DecodeError> {
        let mut reader = reader.with_budget(budget_bytes);
        let budget_before = reader.remaining_budget_bytes();
        let body = self.read_body(&mut reader)?;
        Ok((body, budget_before - reader.remaining_budget_bytes()))
    }

    fn read_body<M: Message>(&self, reader: &mut Reader) -> Result<M, DecodeError> {
        // The client id is no topic name, so the body's first array is not charged for its length.
        reader.last_string_bytes = 0;
        if M::form(self.version).flexible {
            reader.skip_tagged_fields()?;
        }
        M::decode(reader, self.version)
    }

    /// Encodes a request with this header, without the size that precedes it on the wire.
    pub fn encode<M: Message>(&self, body: &M) -> Vec<u8> {
        let form = M::form(self.version);
        let mut frame = Frame::default();
        self.api_key.write(&mut frame, HEADER_FORM);
        self.version.write(&mut frame, HEADER_FORM);
        self.correlation_id.write(&mut frame, HEADER_FORM);
        self.client_id.write(&mut frame, HEADER_FORM);
        if form.flexible {
            frame.put_tagged_fields(Vec::new());
        }
        body.write(&mut frame, form);

        // Only responses refer to files, so every chunk of a request is in memory.
        let mut bytes = Vec::new();
        frame.into_chunks(|chunk| {
            if let Chunk::Bytes(part) = chunk {
                bytes.extend_from_slice(&part);
            }
        });
        bytes
    }
}

/// Encodes a response as it is sent: its size, its header and its body.
pub fn response_frame<M: Message>(correlation_id: i32, body: &M, version: i16) -> Frame {
    let mut frame = Frame::with_size_prefix();
    correlation_id.write(&mut frame, HEADER_FORM);
    if response_header_has_tagged_fields::<M>(version) {
        frame.put_tagged_fields(Vec::new());
    }
    body.write(&mut frame, M::form(version));
    frame.fill_size_prefix();
    frame
}

/// Decodes a response that is given without its size. Returns its correlation id and its body.
pub fn read_response<M: Message>(frame: Bytes, version: i16) -> Result<(i32, M), DecodeError> {
    // The response needs no budget: it comes from a broker that the settings name, and grows with what that one holds.
    let mut reader = Reader::unbudgeted(frame);
    let correlation_id = i32::read(&mut reader, HEADER_FORM)?;
    if response_header_has_tagged_fields::<M>(version) {
        reader.skip_tagged_fields()?;
    }
    let body = M::decode(&mut reader, version)?;
    Ok((correlation_id, body))
}

fn response_header_has_tagged_fields<M: Message>(version: i16) -> bool {
    // A client reads the ApiVersions response before it knows which headers the broker supports.
    M::form(version).flexible && M::KEY != ApiVersionsResponse::KEY
}
