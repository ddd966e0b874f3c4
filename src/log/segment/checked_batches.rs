//! The one walk over a segment's batches that checks their offsets. Fetches, recovery, compaction and the offline
//! tools all use it.
//!
//! # The order of offsets
//!
//! A batch's CRC does not cover its base offset, so only the batch's neighbours can show that the offset is damaged.
//! The rule is this:
//!
//! > Every batch lies within the expected range of offsets, and starts exactly where the previous batch ended. Where
//! > gaps are allowed, it may start later, but never earlier.
//!
//! The two ends of the expected range count as neighbours of the first batch and of the last batch.

use std::ops::Range;

use super::{LocatedBatch, SCAN_WINDOW_BYTES, SEEK_WINDOW_BYTES, SegmentReader};
use crate::log::LogError;
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, TxnMarker};

/// Whether there may be offsets between two neighbours that no batch covers, as there are after compaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gaps {
    Forbidden,
    Allowed,
}

impl Gaps {
    pub fn allowed_if(may_have_gaps: bool) -> Self {
        if may_have_gaps { Self::Allowed } else { Self::Forbidden }
    }

    /// Returns whether something that starts at `next_start` may follow something that ends at `previous_end`.
    pub fn is_in_order(self, previous_end: Offset, next_start: Offset) -> bool {
        match self {
            Self::Forbidden => next_start == previous_end,
            Self::Allowed => next_start >= previous_end,
        }
    }
}

/// Iterates over the batches in a range of bytes, and yields `LogError::Damaged` for the first one that is malformed
/// or out of order. The iteration ends after an error.
///
/// As an `Iterator` it reads only headers. `verify` and `next_batch` check the CRCs too.
pub struct CheckedBatches<'r, 'f> {
    reader: &'r mut SegmentReader<'f>,
    /// The bytes that are still to be walked.
    bytes: Range<u64>,
    /// The offsets that are left for those bytes. The range starts where the previous batch ended.
    offsets: Range<Offset>,
    gaps_before_next: Gaps,
    gaps_between_batches: Gaps,
    gaps_after_last: Gaps,
}

impl<'r, 'f> CheckedBatches<'r, 'f> {
    /// Walks `bytes`, which are expected to hold whole batches with exactly these `offsets`, apart from `gaps`.
    pub fn new(reader: &'r mut SegmentReader<'f>, bytes: Range<u64>, offsets: Range<Offset>, gaps: Gaps) -> Self {
        Self { reader, bytes, offsets, gaps_before_next: gaps, gaps_between_batches: gaps, gaps_after_last: gaps }
    }

    /// Treats the start of the offsets as only a lower bound, for a walk that begins in the middle of a segment.
    pub fn with_unknown_start(self) -> Self {
        Self { gaps_before_next: Gaps::Allowed, ..self }
    }

    /// Treats the end of the offsets as only an upper bound, for a segment whose end is still to be found.
    pub fn with_unknown_end(self) -> Self {
        Self { gaps_after_last: Gaps::Allowed, ..self }
    }

    /// Returns the position of the next batch.
    pub fn position(&self) -> u64 {
        self.bytes.start
    }

    /// Checks the offsets and the CRCs of all batches.
    pub fn verify(mut self) -> Result<(), LogError> {
        // A short range is fetched with one read, and is then still in the window for the caller.
        let length = self.bytes.end.saturating_sub(self.bytes.start) as usize;
        self.reader.set_window_bytes(length.min(SCAN_WINDOW_BYTES));

        while let Some(batch) = self.next() {
            self.verify_crc(&batch?)?;
        }
        Ok(())
    }

    /// Returns the next batch with its records, for a caller that acts on each batch before the walk is complete.
    ///
    /// After a gap, only the following batch can show that a base offset is too high. So this checks the following
    /// header as well, and a batch is returned only once both of its neighbours agree with it.
    pub fn next_batch(&mut self) -> Result<Option<Batch<'_>>, LogError> {
        let Some(batch) = self.next().transpose()? else { return Ok(None) };
        if !self.bytes.is_empty()
            && let Err(error) = self.check_next_header()
        {
            // If this batch's own length is damaged, the error should name this batch.
            self.verify_crc(&batch)?;
            return Err(error);
        }
        self.reader.batch(batch.position).map(Some)
    }

    /// Returns the next header, and the batch's marker if it is one. This checks the CRC of a small batch, such as a
    /// marker, and does not read the records of a large one.
    pub fn next_header(&mut self) -> Result<Option<(BatchHeader, Option<TxnMarker>)>, LogError> {
        let Some(batch) = self.next().transpose()? else { return Ok(None) };
        let is_small = batch.header.size as usize <= SEEK_WINDOW_BYTES;
        let marker = if is_small { self.reader.batch(batch.position)?.marker() } else { None };
        Ok(Some((batch.header, marker)))
    }

    /// Reads the next header and applies the rule to it, without advancing.
    fn check_next_header(&mut self) -> Result<LocatedBatch, LogError> {
        let batch = self.reader.header(self.bytes.start)?;
        let header = &batch.header;

        let is_last = batch.end() >= self.bytes.end;
        let gaps_to_end = if is_last { self.gaps_after_last } else { Gaps::Allowed };
        let is_well_formed = batch.end() <= self.bytes.end && header.last_offset_delta >= 0;
        let starts_in_order = self.gaps_before_next.is_in_order(self.offsets.start, header.base_offset);
        let ends_in_order = gaps_to_end.is_in_order(header.next_offset(), self.offsets.end);
        if is_well_formed && starts_in_order && ends_in_order {
            Ok(batch)
        } else {
            Err(self.reader.damaged(batch.position))
        }
    }

    fn verify_crc(&mut self, batch: &LocatedBatch) -> Result<(), LogError> {
        if self.reader.has_valid_crc(batch)? { Ok(()) } else { Err(self.reader.damaged(batch.position)) }
    }
}

impl Iterator for CheckedBatches<'_, '_> {
    type Item = Result<LocatedBatch, LogError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.bytes.is_empty() {
            return None;
        }
        let checked = self.check_next_header();
        match &checked {
            Ok(batch) => {
                self.bytes.start = batch.end();
                self.offsets.start = batch.header.next_offset();
                self.gaps_before_next = self.gaps_between_batches;
            }
            Err(_) => self.bytes.start = self.bytes.end,
        }
        Some(checked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::{Disk, File};
    use crate::record::{BatchHeader, HEADER_BYTES};

    /// Returns a file of empty batches with these base offsets. Each batch covers two offsets.
    fn segment_file(dir: &tempfile::TempDir, base_offsets: &[i64]) -> File {
        let mut bytes = Vec::new();
        for &base_offset in base_offsets {
            let header = BatchHeader { base_offset: Offset(base_offset), last_offset_delta: 1, ..BatchHeader::EMPTY };
            bytes.extend(Batch::from_parts(header, Vec::new().into()).to_vec());
        }
        let file = Disk::default().create(&dir.path().join("segment")).unwrap();
        file.write_at([&bytes], 0).unwrap();
        file
    }

    /// Verifies a segment that should cover the offsets 10 to 15, and returns the index of the first damaged batch.
    fn first_damaged(base_offsets: &[i64], gaps: Gaps) -> Option<u64> {
        let dir = tempfile::tempdir().unwrap();
        let file = segment_file(&dir, base_offsets);
        let size = file.size().unwrap();
        let mut reader = SegmentReader::for_scan(&file, size);
        match CheckedBatches::new(&mut reader, 0..size, Offset(10)..Offset(16), gaps).verify() {
            Ok(()) => None,
            Err(LogError::Damaged { position, .. }) => Some(position / HEADER_BYTES as u64),
            Err(error) => panic!("{error}"),
        }
    }

    #[test]
    fn a_gap_is_damage_at_the_start_in_the_middle_and_at_the_end_unless_gaps_are_allowed() {
        assert_eq!(first_damaged(&[10, 12, 14], Gaps::Forbidden), None);
        for (base_offsets, damaged) in [([12, 14], 0), ([10, 14], 1), ([10, 12], 1)] {
            assert_eq!(first_damaged(&base_offsets, Gaps::Forbidden), Some(damaged));
            assert_eq!(first_damaged(&base_offsets, Gaps::Allowed), None);
        }
    }

    #[test]
    fn an_overlap_or_an_offset_outside_the_range_is_damage_even_if_gaps_are_allowed() {
        assert_eq!(first_damaged(&[9, 12], Gaps::Allowed), Some(0));
        assert_eq!(first_damaged(&[10, 11], Gaps::Allowed), Some(1));
        assert_eq!(first_damaged(&[10, 15], Gaps::Allowed), Some(1));
    }

    #[test]
    fn a_batch_is_not_handed_out_if_the_following_one_contradicts_it() {
        let dir = tempfile::tempdir().unwrap();
        let file = segment_file(&dir, &[13, 12]);
        let size = file.size().unwrap();
        let mut reader = SegmentReader::for_scan(&file, size);
        let mut batches = CheckedBatches::new(&mut reader, 0..size, Offset(10)..Offset(16), Gaps::Allowed);
        assert!(matches!(batches.next_batch(), Err(LogError::Damaged { .. })));
    }
}
