//! Reads a record that is too large to be held whole. All of it is checked, and the start of each field is kept.

use std::borrow::Cow;

use ring::digest::{self, Digest, SHA256};

use super::BatchError;
use super::decompress::{MALFORMED_RECORD, PayloadStream};
use super::varint::{MAX_VARLONG_BYTES, read_varint, read_varlong};
use super::view::{NULL_LENGTH, Record};

/// This much is kept of a large record's key, of its value and of its headers.
const KEPT_BYTES: usize = 1 << 20;

/// A record of which only the start of each field is sure to be in memory.
#[derive(Clone, Copy)]
pub struct RecordExcerpt<'a> {
    /// The record. If it is large, its key, its value and its headers are each cut off after `KEPT_BYTES`.
    pub head: Record<'a>,
    large: Option<&'a LargeRecord>,
}

impl<'a> RecordExcerpt<'a> {
    #[inline(always)]
    pub(super) fn whole(record: Record<'a>) -> Self {
        Self { head: record, large: None }
    }

    /// Returns the encoded size of the whole record without its leading length.
    #[inline]
    pub fn size(&self) -> usize {
        match self.large {
            Some(large) => large.size,
            None => self.head.size(),
        }
    }

    /// Returns the size of the whole key, which is 0 for a null key.
    pub fn key_bytes(&self) -> usize {
        match self.large {
            Some(large) => large.key.as_ref().map_or(0, |key| key.size),
            None => self.head.key.map_or(0, <[u8]>::len),
        }
    }

    /// Returns the size of the whole value, which is 0 for a null value.
    pub fn value_bytes(&self) -> usize {
        match self.large {
            Some(large) => large.value.as_ref().map_or(0, |value| value.size),
            None => self.head.value.map_or(0, <[u8]>::len),
        }
    }

    /// Returns bytes that are equal for two records if their whole keys are. They are the key itself, unless it is
    /// longer than `KEPT_BYTES`. They are then its start and its SHA-256, which no shorter key can equal.
    pub fn comparable_key(&self) -> Option<Cow<'a, [u8]>> {
        let key = self.head.key?;
        if self.key_bytes() <= KEPT_BYTES {
            return Some(key.into());
        }
        let key_digest = match self.large {
            Some(large) => large.key_digest,
            None => digest::digest(&SHA256, key),
        };
        Some([&key[..KEPT_BYTES], key_digest.as_ref()].concat().into())
    }
}

/// What is kept of a large record.
pub(super) struct LargeRecord {
    size: usize,
    offset_delta: i32,
    timestamp_delta: i64,
    key: Option<KeptField>,
    key_digest: Digest,
    value: Option<KeptField>,
    headers: Vec<u8>,
}

/// The start of a key or a value, and its whole size.
struct KeptField {
    start: Vec<u8>,
    size: usize,
}

impl LargeRecord {
    /// Reads a record of `size` bytes, whose leading length has been taken. This accepts what `Record::parse` does.
    pub fn read(stream: &mut PayloadStream<'_>, size: usize) -> Result<Self, BatchError> {
        let mut fields = FieldReader::new(stream, size);
        let timestamp_delta = fields.read_timestamp_delta()?;
        let offset_delta = fields.read_number(read_varint)?;

        let mut key_hash = digest::Context::new(&SHA256);
        let key = fields.read_nullable_bytes(|part| key_hash.update(part))?;
        let value = fields.read_nullable_bytes(|_| {})?;

        let headers = fields.copy_start(fields.remaining_bytes)?;
        fields.skip_headers()?;
        if fields.remaining_bytes > 0 {
            return Err(MALFORMED_RECORD);
        }
        Ok(Self { size, offset_delta, timestamp_delta, key, key_digest: key_hash.finish(), value, headers })
    }

    pub fn excerpt(&self) -> RecordExcerpt<'_> {
        let head = Record {
            offset_delta: self.offset_delta,
            timestamp_delta: self.timestamp_delta,
            key: self.key.as_ref().map(|key| key.start.as_slice()),
            value: self.value.as_ref().map(|value| value.start.as_slice()),
            headers: &self.headers,
        };
        RecordExcerpt { head, large: Some(self) }
    }
}

/// Takes the fields of one record from a stream, and never reads past the record's end.
pub(super) struct FieldReader<'s, 'a> {
    stream: &'s mut PayloadStream<'a>,
    pub remaining_bytes: usize,
}

impl<'s, 'a> FieldReader<'s, 'a> {
    pub fn new(stream: &'s mut PayloadStream<'a>, record_bytes: usize) -> Self {
        Self { stream, remaining_bytes: record_bytes }
    }

    /// Skips the attributes, with which a record starts, and reads the field after them.
    pub fn read_timestamp_delta(&mut self) -> Result<i64, BatchError> {
        self.read_bytes(size_of::<u8>(), |_| {})?;
        self.read_number(read_varlong)
    }

    fn read_number<T>(&mut self, read: impl FnOnce(&mut &[u8]) -> Option<T>) -> Result<T, BatchError> {
        let peeked_bytes = self.remaining_bytes.min(MAX_VARLONG_BYTES);
        let mut rest = self.stream.peek(peeked_bytes)?;
        let number = read(&mut rest).ok_or(MALFORMED_RECORD)?;

        let size = peeked_bytes - rest.len();
        self.stream.take(size);
        self.remaining_bytes -= size;
        Ok(number)
    }

    /// Reads the length of a key, a value or a part of a header. Returns `None` for null.
    fn read_length(&mut self) -> Result<Option<usize>, BatchError> {
        match self.read_number(read_varint)? {
            NULL_LENGTH => Ok(None),
            length => usize::try_from(length).map(Some).or(Err(MALFORMED_RECORD)),
        }
    }

    fn read_bytes(&mut self, size: usize, mut receive: impl FnMut(&[u8])) -> Result<(), BatchError> {
        self.remaining_bytes = self.remaining_bytes.checked_sub(size).ok_or(MALFORMED_RECORD)?;
        self.stream.take_in_parts(size, |part| {
            receive(part);
            Ok(())
        })
    }

    /// Copies what is kept of the next `size` bytes, without taking them.
    fn copy_start(&mut self, size: usize) -> Result<Vec<u8>, BatchError> {
        Ok(self.stream.peek(size.min(KEPT_BYTES))?.to_vec())
    }

    fn read_nullable_bytes(&mut self, receive: impl FnMut(&[u8])) -> Result<Option<KeptField>, BatchError> {
        let Some(size) = self.read_length()? else { return Ok(None) };
        let start = self.copy_start(size)?;
        self.read_bytes(size, receive)?;
        Ok(Some(KeptField { start, size }))
    }

    fn skip_headers(&mut self) -> Result<(), BatchError> {
        let header_count = self.read_length()?.ok_or(MALFORMED_RECORD)?;
        for _ in 0..header_count {
            let name_bytes = self.read_length()?.ok_or(MALFORMED_RECORD)?;
            self.read_bytes(name_bytes, |_| {})?;
            let value_bytes = self.read_length()?.unwrap_or(0);
            self.read_bytes(value_bytes, |_| {})?;
        }
        Ok(())
    }
}
