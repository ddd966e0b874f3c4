//! The headers around a request and a response.

use bytes::Bytes;

use super::messages::api_versions::ApiVersionsResponse;
use super::wire::{Form, Nullable, Wire};
use super::{DecodeError, Frame, Message, Reader, Str};

/// Header fields keep their first encoding in every version, so that any request can be told apart and answered.
const FIXED: Form = Form { version: 0, flexible: false };

pub struct RequestHeader {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Str,
}

impl RequestHeader {
    /// Reads as far as all requests are alike; `body` goes on from there.
    pub fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self {
            api_key: Wire::read(reader, FIXED)?,
            version: Wire::read(reader, FIXED)?,
            correlation_id: Wire::read(reader, FIXED)?,
            client_id: Str::read_nullable(reader, FIXED)?.unwrap_or_default(),
        })
    }

    /// Bytes after the last field are ignored, as Kafka ignores them: some librdkafka releases send a few.
    pub fn body<M: Message>(&self, mut reader: Reader) -> Result<M, DecodeError> {
        reader.last_string_bytes = 0;
        if M::form(self.version).flexible {
            reader.tagged_fields(|_, _| Ok(()))?;
        }
        M::decode(&mut reader, self.version)
    }

    /// The request without its size.
    pub fn encode<M: Message>(&self, body: &M) -> Vec<u8> {
        let (mut frame, form, mut bytes) = (Frame::default(), M::form(self.version), Vec::new());
        [self.api_key, self.version].iter().for_each(|field| field.write(&mut frame, FIXED));
        self.correlation_id.write(&mut frame, FIXED);
        self.client_id.write(&mut frame, FIXED);
        if form.flexible {
            frame.tagged_fields(Vec::new());
        }
        body.write(&mut frame, form);
        frame.into_chunks(|chunk| {
            if let super::Chunk::Bytes(part) = chunk {
                bytes.extend_from_slice(&part);
            }
        });
        bytes
    }
}

/// A response as it is sent: size, header and body.
pub fn response_frame<M: Message>(correlation_id: i32, body: &M, version: i16) -> Frame {
    let (mut frame, form) = (Frame::sized(), M::form(version));
    correlation_id.write(&mut frame, FIXED);
    // A client reads ApiVersions before it knows which headers the broker has.
    if form.flexible && M::KEY != ApiVersionsResponse::KEY {
        frame.tagged_fields(Vec::new());
    }
    body.write(&mut frame, form);
    frame.seal();
    frame
}

/// A response without its size. Also gives its correlation id.
pub fn read_response<M: Message>(frame: Bytes, version: i16) -> Result<(i32, M), DecodeError> {
    // It is from a broker that the settings name, and as large as what that holds.
    let mut reader = Reader::unbudgeted(frame);
    let correlation_id = i32::read(&mut reader, FIXED)?;
    if M::form(version).flexible && M::KEY != ApiVersionsResponse::KEY {
        reader.tagged_fields(|_, _| Ok(()))?;
    }
    Ok((correlation_id, M::decode(&mut reader, version)?))
}
