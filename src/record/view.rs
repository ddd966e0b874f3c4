//! One record, viewed inside its batch.

use super::{BatchError, BatchHeader};
use crate::protocol::Offset;

pub(super) const MALFORMED: BatchError = BatchError::Invalid("a record's lengths do not add up");

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset_delta: i32,
    pub timestamp_delta: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Their count and the headers, as encoded.
    pub headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// Parses a record without its leading length. All of `body` must be the record.
    #[inline(always)]
    pub(super) fn parse(body: &'a [u8]) -> Option<Self> {
        let (_attributes, mut rest) = body.split_first()?;
        let timestamp_delta = varlong(&mut rest)?;
        let offset_delta = varint(&mut rest)?;
        let (key, value) = (nullable_bytes(&mut rest)?, nullable_bytes(&mut rest)?);
        let headers = rest;
        for _ in 0..u32::try_from(varint(&mut rest)?).ok()? {
            let _name_is_never_null = nullable_bytes(&mut rest)??;
            nullable_bytes(&mut rest)?;
        }
        rest.is_empty().then_some(Self { offset_delta, timestamp_delta, key, value, headers })
    }

    pub fn offset(&self, batch: &BatchHeader) -> Offset {
        batch.base_offset + self.offset_delta.into()
    }

    /// The timestamp that a consumer sees.
    pub fn timestamp(&self, batch: &BatchHeader) -> i64 {
        if batch.has(BatchHeader::LOG_APPEND_TIME) {
            batch.max_timestamp
        } else {
            batch.base_timestamp.wrapping_add(self.timestamp_delta)
        }
    }

    /// Names and values.
    pub fn each_header(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        (0..varint(&mut rest).unwrap_or(0))
            .map_while(move |_| Some((nullable_bytes(&mut rest)??, nullable_bytes(&mut rest)?)))
    }

    /// The variable-length numbers, in their order.
    fn numbers(&self) -> [i64; 4] {
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        [self.timestamp_delta, self.offset_delta.into(), length(self.key), length(self.value)]
    }

    /// Without its leading length.
    pub(super) fn size(&self) -> usize {
        let contents = [self.key, self.value, Some(self.headers)].map(|bytes| bytes.map_or(0, <[u8]>::len));
        1 + self.numbers().map(varlong_size).iter().chain(&contents).sum::<usize>()
    }

    /// Appends the record with its leading length.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let (key, value) = (self.key.unwrap_or_default(), self.value.unwrap_or_default());
        let numbers = self.numbers();
        put_varlong(out, self.size() as i64);
        out.push(0);
        numbers[..3].iter().for_each(|number| put_varlong(out, *number));
        out.extend_from_slice(key);
        put_varlong(out, numbers[3]);
        out.extend_from_slice(value);
        out.extend_from_slice(self.headers);
    }
}

#[inline(always)]
fn unsigned<const MAX_BYTES: usize>(rest: &mut &[u8]) -> Option<u64> {
    match **rest {
        [low @ 0..0x80, ref after @ ..] => {
            *rest = after;
            Some(low.into())
        }
        [low, high @ 0..0x80, ref after @ ..] => {
            *rest = after;
            Some(u64::from(low & 0x7f) | u64::from(high) << 7)
        }
        _ => {
            let size = rest.iter().take(MAX_BYTES).position(|byte| *byte < 0x80)? + 1;
            let bytes = rest.split_off(..size)?;
            Some(bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
        }
    }
}

#[inline(always)]
pub(super) fn varint(rest: &mut &[u8]) -> Option<i32> {
    let zigzag = u32::try_from(unsigned::<5>(rest)?).ok()?;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

#[inline(always)]
fn varlong(rest: &mut &[u8]) -> Option<i64> {
    let zigzag = unsigned::<10>(rest)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// The outer `None` is for bytes that are malformed, the inner one for null.
#[inline(always)]
fn nullable_bytes<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint(rest)? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

fn varlong_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn put_varlong(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
