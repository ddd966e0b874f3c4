//! One record, as a view that borrows from its batch.

use super::BatchHeader;
use super::varint::{read_varint, read_varlong, varlong_size, write_varlong};
use crate::protocol::Offset;

/// The length that stands for a null key, value or header value.
pub(super) const NULL_LENGTH: i32 = -1;
/// A record starts with a byte of attributes, of which Kafka has defined none.
pub(super) const NO_ATTRIBUTES: u8 = 0;

/// A record of a batch. Its offset and timestamp are relative to those in the batch's header.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset_delta: i32,
    pub timestamp_delta: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The number of headers and the headers themselves, still encoded.
    pub headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// Parses a record without its leading length. Returns `None` unless `body` is exactly one well-formed record.
    #[inline(always)]
    pub(super) fn parse(body: &'a [u8]) -> Option<Self> {
        let (_attributes, mut rest) = body.split_first()?;
        let timestamp_delta = read_varlong(&mut rest)?;
        let offset_delta = read_varint(&mut rest)?;
        let key = read_nullable_bytes(&mut rest)?;
        let value = read_nullable_bytes(&mut rest)?;

        let headers = rest;
        let header_count = u32::try_from(read_varint(&mut rest)?).ok()?;
        for _ in 0..header_count {
            read_header(&mut rest)?;
        }

        if !rest.is_empty() {
            return None;
        }
        Some(Self { offset_delta, timestamp_delta, key, value, headers })
    }

    /// Returns the record's offset in the partition.
    pub fn offset(&self, batch: &BatchHeader) -> Offset {
        batch.base_offset + self.offset_delta.into()
    }

    /// Returns the timestamp that a consumer sees.
    pub fn timestamp(&self, batch: &BatchHeader) -> i64 {
        batch.record_timestamp(self.timestamp_delta)
    }

    pub fn header_count(&self) -> i32 {
        read_varint(&mut { self.headers }).unwrap_or(0)
    }

    /// Returns the name and the value of each header.
    pub fn iter_headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        let header_count = read_varint(&mut rest).unwrap_or(0);
        (0..header_count).map_while(move |_| read_header(&mut rest))
    }

    /// Returns the encoded size without the leading length.
    pub(super) fn size(&self) -> usize {
        size_of_val(&NO_ATTRIBUTES)
            + varlong_size(self.timestamp_delta)
            + varlong_size(self.offset_delta.into())
            + nullable_bytes_size(self.key)
            + nullable_bytes_size(self.value)
            + self.headers.len()
    }

    /// Appends the record with its leading length.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        write_varlong(out, self.size() as i64);
        out.push(NO_ATTRIBUTES);
        write_varlong(out, self.timestamp_delta);
        write_varlong(out, self.offset_delta.into());
        write_nullable_bytes(out, self.key);
        write_nullable_bytes(out, self.value);
        out.extend_from_slice(self.headers);
    }
}

/// Reads a header's name and value. Returns `None` if they are malformed.
#[inline(always)]
fn read_header<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    // A null name is malformed too.
    let name = read_nullable_bytes(rest).flatten()?;
    let value = read_nullable_bytes(rest)?;
    Some((name, value))
}

/// Reads a length and that many bytes. Returns `None` if they are malformed, and `Some(None)` for null.
#[inline(always)]
fn read_nullable_bytes<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = read_varint(rest)?;
    if length == NULL_LENGTH {
        return Some(None);
    }
    let length = usize::try_from(length).ok()?;
    let bytes = rest.split_off(..length)?;
    Some(Some(bytes))
}

fn write_nullable_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => {
            write_varlong(out, bytes.len() as i64);
            out.extend_from_slice(bytes);
        }
        None => write_varlong(out, NULL_LENGTH.into()),
    }
}

fn nullable_bytes_size(bytes: Option<&[u8]>) -> usize {
    match bytes {
        Some(bytes) => varlong_size(bytes.len() as i64) + bytes.len(),
        None => varlong_size(NULL_LENGTH.into()),
    }
}
