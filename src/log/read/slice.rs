//! The readable part of one segment, copied out of the state lock so that the file can be read without the lock.

use std::ops::Range;
use std::sync::Arc;

use crate::disk::File;
use crate::log::LogError;
use crate::log::blocking_op::BlockingOp;
use crate::log::segment::{CheckedBatches, Gaps, Segment, SegmentReader};
use crate::log::state::{LogOffsetMetadata, LogState};
use crate::protocol::Offset;

/// A segment from one of its batches up to the high watermark, or up to its end if that comes first.
pub struct SegmentSlice {
    /// The handle keeps the bytes readable even if retention or compaction removes the file.
    pub file: Arc<File>,
    /// The base offset of the segment. The slice's first batch may be later.
    pub base_offset: Offset,
    /// The offset after the slice's last batch.
    pub next_offset: Offset,
    /// The position of the slice's first batch.
    pub start: u64,
    /// The position after the slice's last batch.
    pub end: u64,
    pub gaps: Gaps,
    /// The first position in the slice that has to be verified before it is sent.
    first_unverified: Option<u32>,
}

impl SegmentSlice {
    /// Returns the slice that starts at or shortly before the batch that holds `offset`.
    pub fn from_offset(state: &LogState, segment: &Segment, offset: Offset) -> Result<Self, BlockingOp> {
        Self::between(segment, offset, state.high_watermark())
    }

    /// Returns the slice that `from_offset` would, if the high watermark were at `end`.
    pub fn between(segment: &Segment, offset: Offset, end: LogOffsetMetadata) -> Result<Self, BlockingOp> {
        let start = segment.position_before_offset(offset)?;
        Ok(Self {
            file: segment.open_file()?,
            base_offset: segment.base_offset(),
            next_offset: segment.next_offset().min(end.offset),
            start: start.into(),
            end: end.bytes_before_in(segment).into(),
            gaps: segment.gaps(),
            first_unverified: segment.unverified.first_from(start),
        })
    }

    /// Leaves out the bytes before `position`, at which a batch starts.
    pub fn skip_to(self, position: u32) -> Self {
        Self { start: self.start.max(position.into()), ..self }
    }

    /// Returns whether any byte of the slice before `position` is unverified.
    pub fn has_unverified_before(&self, position: u64) -> bool {
        self.first_unverified.is_some_and(|first| u64::from(first) < position)
    }

    /// Returns the offset that starts at `position`, which is the position of a batch or the slice's end.
    pub fn offset_at(&self, reader: &mut SegmentReader<'_>, position: u64) -> Result<Offset, LogError> {
        if position >= self.end {
            return Ok(self.next_offset);
        }
        Ok(reader.header(position)?.header.base_offset)
    }

    /// Checks the offsets and the CRCs of the batches in `bytes`, which are followed by the offset `next_offset`.
    pub fn verify(
        &self,
        reader: &mut SegmentReader<'_>,
        bytes: Range<u64>,
        next_offset: Offset,
    ) -> Result<(), LogError> {
        CheckedBatches::new(reader, bytes, self.base_offset..next_offset, self.gaps).with_unknown_start().verify()
    }
}
