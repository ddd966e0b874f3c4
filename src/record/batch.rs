//! A batch whose CRC is right. Its header is parsed and may be changed, and its records stay where they are.

use std::borrow::Cow;
use std::ops::Range;

use super::decompress::PayloadStream;
use super::gate::DecompressionBudget;
use super::header::CRC_START;
use super::reader::{MAX_WHOLE_RECORD_BYTES, RecordReader};
use super::view::Record;
use super::{BatchError, BatchHeader, HEADER_BYTES, WorkClass};
use crate::protocol::Offset;

/// A record batch, which borrows its payload unless the broker built it.
#[derive(Clone, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    /// The records, compressed if the header says so.
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Batch<'a> {
    /// Parses the batch at the start of `bytes` and checks its CRC. The records are not examined.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let bytes = bytes.get(..header.size as usize).ok_or(BatchError::Invalid("it is cut short"))?;
        if crc32c::crc32c(&bytes[CRC_START..]) != header.crc {
            return Err(BatchError::Corrupt("its CRC does not match its content"));
        }
        Ok(Self { header, payload: Cow::Borrowed(&bytes[HEADER_BYTES..]) })
    }

    /// Returns the consecutive batches in `bytes`, up to the first one that is truncated or corrupt.
    pub fn parse_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let batch = Self::parse(bytes).ok()?;
            bytes = &bytes[batch.header.size as usize..];
            Some(batch)
        })
    }

    /// Makes a batch of a header and a payload, and sets the header's size and CRC to match.
    pub fn from_parts(mut header: BatchHeader, payload: Cow<'a, [u8]>) -> Self {
        header.size = (HEADER_BYTES + payload.len()) as u32;
        header.crc = crc32c::crc32c_append(header.crc_of_header(), &payload);
        Self { header, payload }
    }

    /// Returns a reader for the records of a stored batch. It takes little memory, however large the records are.
    pub fn records(&self, class: WorkClass) -> Result<RecordReader<'_>, BatchError> {
        self.records_within(DecompressionBudget::for_stored_batch(class))
    }

    #[inline]
    pub(super) fn records_within(&self, budget: DecompressionBudget) -> Result<RecordReader<'_>, BatchError> {
        Ok(RecordReader::new(PayloadStream::new(self, budget)?, self.header.record_count, MAX_WHOLE_RECORD_BYTES))
    }

    /// Visits each record, and holds each one whole. This is for the broker's own records, whose size it knows.
    pub fn for_each_record(&self, mut visit: impl FnMut(Record<'_>)) -> Result<(), BatchError> {
        let stream = PayloadStream::new(self, DecompressionBudget::for_stored_batch(WorkClass::Large))?;
        let mut records = RecordReader::new(stream, self.header.record_count, usize::MAX);
        while let Some(record) = records.next_record()? {
            visit(record.head);
        }
        Ok(())
    }

    /// Returns the batch as it is sent and stored.
    #[cfg(test)]
    pub fn to_vec(&self) -> Vec<u8> {
        [&self.header.to_bytes()[..], &self.payload].concat()
    }
}

/// Returns whether the batches have a record at each of these offsets and at no other, so that compaction cannot have
/// dropped anything from them.
pub fn has_every_offset(batches: &[Batch<'_>], offsets: Range<Offset>) -> bool {
    let mut next_offset = offsets.start;
    for Batch { header, .. } in batches {
        let has_all_records = i64::from(header.record_count) == header.next_offset() - header.base_offset;
        if header.base_offset != next_offset || !has_all_records {
            return false;
        }
        next_offset = header.next_offset();
    }
    next_offset == offsets.end
}
