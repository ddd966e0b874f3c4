//! Reads a segment that cannot be trusted, and tells its valid batches from the rest.
//!
//! `CheckedBatches` decides whether a batch is in order. A fetch can stop at the first batch that is not, but the
//! scanner has to decide which of two batches that disagree is the damaged one, and where the valid batches resume.

use std::ops::Range;

use super::damaged_marker::restore_marker;
use crate::disk::File;
use crate::log::LogError;
use crate::log::listing::LogDirListing;
use crate::log::segment::{CheckedBatches, Gaps, LocatedBatch, MAX_SEGMENT_BYTES, SegmentReader};
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, HEADER_BYTES, TxnMarker};

/// What is known about where a segment ends. A batch that follows a gap is believed only if the next batch, or else
/// this, agrees with it.
#[derive(Clone, Copy)]
pub struct ExpectedEnd {
    pub offset: Offset,
    /// If this is false, the segment may have grown past `offset`.
    pub is_final: bool,
    /// Whether the last batch may end before `offset`.
    gaps: Gaps,
}

impl ExpectedEnd {
    /// Returns the end of a segment that has not grown past `offset`.
    pub fn exactly(offset: Offset, gaps: Gaps) -> Self {
        Self { offset, is_final: true, gaps }
    }

    /// Returns the end of the segment at `base_offset`: the start of the next segment, or at least `known_log_end`.
    pub fn from_listing(listing: &LogDirListing, base_offset: Offset, known_log_end: Offset, gaps: Gaps) -> Self {
        // A cleaned segment reaches over the segments that its swap was about to remove.
        let mut later_segments = listing.base_offsets_after(base_offset).iter().copied();
        let next_base_offset = later_segments.find(|later| !listing.is_removed_by_swap(*later));
        Self {
            offset: next_base_offset.unwrap_or(known_log_end),
            is_final: next_base_offset.is_some(),
            gaps: if listing.swaps.is_empty() { gaps } else { Gaps::Allowed },
        }
    }
}

/// Steps through one segment's file. The caller keeps the position, and the scanner keeps the expected offsets.
pub struct SegmentScanner<'a> {
    reader: SegmentReader<'a>,
    /// The offsets that the next batch may have. The range starts where the last valid batch ended.
    offsets: Range<Offset>,
    expected_end: ExpectedEnd,
}

/// What lies between the last valid batch and the batch that is being judged.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Preceding {
    /// The previous valid batch ends where this one begins.
    ValidBatch(Gaps),
    /// Damaged bytes lie between them, and explain any gap.
    Damage,
}

impl<'a> SegmentScanner<'a> {
    pub fn new(file: &'a File, file_size: u64, offsets: Range<Offset>, expected_end: ExpectedEnd) -> Self {
        Self { reader: SegmentReader::for_scan(file, file_size), offsets, expected_end }
    }

    pub fn file_size(&self) -> u64 {
        self.reader.end()
    }

    /// Forgets the buffered bytes, because the file was written to and now has this size.
    pub fn reload(&mut self, file: &'a File, file_size: u64) {
        self.reader = SegmentReader::for_scan(file, file_size);
    }

    /// Returns the batch at `position` if it is valid. The next batch then has to follow it.
    pub fn next_batch(&mut self, position: u64, gaps: Gaps) -> Result<Option<LocatedBatch>, LogError> {
        let Some(batch) = self.valid_batch_at(position, Preceding::ValidBatch(gaps))? else { return Ok(None) };
        if batch.header.base_offset > self.offsets.start {
            // A segment with one gap may have another one at its end.
            self.expected_end.gaps = Gaps::Allowed;
        }
        self.offsets.start = batch.header.next_offset();
        Ok(Some(batch))
    }

    /// Returns the first valid batch after the damage at `position`, or `None` if the damage lasts to the end of the
    /// file. `next_batch` then accepts that batch without a gap.
    pub fn skip_damage(&mut self, position: u64) -> Result<Option<LocatedBatch>, LogError> {
        let last_possible_start = self.file_size().saturating_sub(HEADER_BYTES as u64);

        // The damaged batch's own length is tried first, because a record's value may contain what looks like a batch.
        if let Some(damaged) = self.header_at(position)?
            && damaged.end() <= last_possible_start
            && let Some(batch) = self.try_resume_at(damaged.end())?
        {
            return Ok(Some(batch));
        }
        for candidate in position + 1..=last_possible_start {
            if let Some(batch) = self.try_resume_at(candidate)? {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// Returns the offset after the invalid batch at `position` if its header is credible, and otherwise the offset at
    /// which that batch should have started.
    pub fn claimed_end_offset(&mut self, position: u64) -> Result<Offset, LogError> {
        let expected_start = self.offsets.start;
        let Some(batch) = self.header_at(position)? else { return Ok(expected_start) };
        let header = &batch.header;

        let count_matches_offsets = header.record_count > 0 && header.last_offset_delta == header.record_count - 1;
        if !count_matches_offsets {
            return Ok(expected_start);
        }
        // One fault has hit either the base offset or the bytes under the CRC. If both are wrong, this may be no batch.
        let is_credible = header.base_offset == expected_start || self.reader.has_valid_crc(&batch)?;
        Ok(if is_credible { expected_start + i64::from(header.record_count) } else { expected_start })
    }

    /// Returns the transaction marker in a valid batch, if it is a control batch.
    pub fn read_marker(&mut self, batch: &LocatedBatch) -> Result<Option<TxnMarker>, LogError> {
        if !batch.header.has_flag(BatchHeader::CONTROL) {
            return Ok(None);
        }
        Ok(self.reader.batch(batch.position)?.marker())
    }

    /// Returns the marker that the damaged `bytes` began with, if it can be restored.
    pub fn restore_marker(&mut self, bytes: &Range<u64>, offset: Offset) -> Result<Option<Batch<'static>>, LogError> {
        restore_marker(&mut self.reader, bytes.start, bytes.end, offset)
    }

    fn try_resume_at(&mut self, position: u64) -> Result<Option<LocatedBatch>, LogError> {
        // This runs for every byte of the damage, so most positions are rejected without building a `LogError`.
        if BatchHeader::parse(self.reader.bytes(position, HEADER_BYTES)?).is_err() {
            return Ok(None);
        }
        let Some(batch) = self.valid_batch_at(position, Preceding::Damage)? else { return Ok(None) };
        self.offsets.start = batch.header.base_offset;
        Ok(Some(batch))
    }

    fn valid_batch_at(&mut self, position: u64, preceding: Preceding) -> Result<Option<LocatedBatch>, LogError> {
        let gaps = match preceding {
            Preceding::ValidBatch(gaps) => gaps,
            Preceding::Damage => Gaps::Allowed,
        };
        let bytes = position..self.file_size();
        let checked =
            CheckedBatches::new(&mut self.reader, bytes, self.offsets.clone(), gaps).with_unknown_end().next();
        let batch = match checked {
            Some(Ok(batch)) => batch,
            None | Some(Err(LogError::Damaged { .. })) => return Ok(None),
            Some(Err(error)) => return Err(error),
        };

        if batch.end() > MAX_SEGMENT_BYTES.into() {
            return Ok(None);
        }
        let follows_gap = batch.header.base_offset > self.offsets.start;
        if follows_gap && !self.is_confirmed_by_what_follows(&batch, preceding)? {
            return Ok(None);
        }
        Ok(self.reader.has_valid_crc(&batch)?.then_some(batch))
    }

    /// Returns whether the offsets of a batch that follows a gap agree with the next batch or with the segment's end.
    fn is_confirmed_by_what_follows(&mut self, batch: &LocatedBatch, preceding: Preceding) -> Result<bool, LogError> {
        let end_offset = batch.header.next_offset();
        let expected = self.expected_end;
        if expected.is_final && end_offset > expected.offset {
            return Ok(false);
        }
        match self.header_at(batch.end())? {
            // A next batch that lies even before the last valid one is itself damaged, and proves nothing.
            Some(next) if next.header.base_offset >= self.offsets.start => {
                Ok(Gaps::Allowed.is_in_order(end_offset, next.header.base_offset))
            }
            _ => Ok(preceding == Preceding::Damage || expected.gaps.is_in_order(end_offset, expected.offset)),
        }
    }

    /// Returns the header at `position`, or `None` if there is none whose batch fits into the file.
    fn header_at(&mut self, position: u64) -> Result<Option<LocatedBatch>, LogError> {
        match self.reader.header(position) {
            Ok(batch) => Ok(Some(batch)),
            Err(LogError::Damaged { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
