//! Reads the records of a batch one after another, and checks that they are well-formed.

use super::BatchError;
use super::decompress::{MALFORMED_RECORD, PayloadStream};
use super::excerpt::{LargeRecord, RecordExcerpt};
use super::view::Record;

/// A compressed record of up to this size is held whole. Of a larger one, only the start of each field is held.
pub(super) const MAX_WHOLE_RECORD_BYTES: usize = 2 << 20;

/// Returns a batch's records in order, each borrowed until the next one is read.
pub struct RecordReader<'a> {
    stream: PayloadStream<'a>,
    max_whole_record_bytes: usize,
    /// The number of records that the header declares and that have not been read.
    remaining_records: i64,
    /// What is held of the last record that was too large to be held whole.
    large_record: Option<Box<LargeRecord>>,
}

impl<'a> RecordReader<'a> {
    #[inline]
    pub(super) fn new(stream: PayloadStream<'a>, record_count: i32, max_whole_record_bytes: usize) -> Self {
        Self { stream, max_whole_record_bytes, remaining_records: record_count.into(), large_record: None }
    }

    /// Returns the next record, or `None` if the batch has ended where its header says.
    #[inline(always)]
    pub fn next_record(&mut self) -> Result<Option<RecordExcerpt<'_>>, BatchError> {
        let Some(length) = self.stream.take_record_length()? else {
            if self.remaining_records != 0 {
                return Err(BatchError::Invalid("it holds another number of records than it says"));
            }
            return Ok(None);
        };
        self.remaining_records -= 1;

        if length > self.stream.buffered().len() {
            if length > self.max_whole_record_bytes {
                return self.read_large_record(length).map(Some);
            }
            self.stream.peek(length)?;
        }
        let Some(record) = Record::parse(self.stream.take(length)) else { return Err(MALFORMED_RECORD) };
        Ok(Some(RecordExcerpt::whole(record)))
    }

    /// Returns the size of the records without compression, once all of them have been read.
    pub(super) fn decompressed_bytes(&self) -> usize {
        self.stream.total_bytes()
    }

    #[cold]
    fn read_large_record(&mut self, length: usize) -> Result<RecordExcerpt<'_>, BatchError> {
        // The previous record is freed first, so that two are never held at once.
        self.large_record = None;
        let record = LargeRecord::read(&mut self.stream, length)?;
        Ok(self.large_record.insert(Box::new(record)).excerpt())
    }
}
