//! Reads by offset, as a fetch does: whole batches from one segment.

use std::ops::Range;
use std::sync::Arc;

use super::next_record::{find_next_record, surely_has_record_from};
use super::{SegmentSlice, collect_aborted_txns};
use crate::blocking::Blocking;
use crate::disk::FileRange;
use crate::log::blocking_op::{BlockingOp, TryError};
use crate::log::segment::{
    LocatedBatch, MAX_SEGMENT_BYTES, SEEK_WINDOW_BYTES, Segment, SegmentReader, UnverifiedRanges,
};
use crate::log::state::LogState;
use crate::log::{AbortedTxn, Log, LogError, LogOffsetSnapshot};
use crate::protocol::{Offset, Records};
use crate::record::{BatchHeader, WorkClass};

/// From this size on, `sendfile` is cheaper than a read and a write.
const MIN_SENDFILE_BYTES: u64 = 64 << 10;
/// A slice of up to this size is fetched whole. Near the log's end, one system call then both finds the first batch and
/// reads everything that is sent.
const MAX_SINGLE_READ_BYTES: usize = 4 * SEEK_WINDOW_BYTES;

/// How far a consumer may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsolationLevel {
    /// The consumer reads up to the high watermark.
    Uncommitted,
    /// The consumer reads up to the last stable offset.
    Committed,
}

/// How much one read may return.
#[derive(Clone, Copy)]
pub struct ReadLimit {
    pub isolation: IsolationLevel,
    pub max_bytes: usize,
    /// Whether the first batch is returned even if it is larger than `max_bytes`.
    pub at_least_one: bool,
}

/// Where a read began. A waiting fetch keeps this, so that it can count the bytes that arrive without reading again.
#[derive(Clone, Copy)]
pub struct ReadPosition {
    offset: Offset,
    isolation: IsolationLevel,
    segment_base_offset: Offset,
    position: u32,
    /// The generation of the log in which `position` is valid.
    pub(super) generation: u32,
}

impl ReadPosition {
    pub(super) fn is_at_start_of_segment(&self) -> bool {
        self.position == 0
    }

    /// Returns how many bytes can be read from here on, counting no further than `enough`.
    ///
    /// Once anything is readable, the count includes the bytes behind an open transaction. That can only end a wait
    /// too early, never too late.
    pub(super) fn readable_bytes(&self, state: &LogState, enough: usize) -> usize {
        if self.offset >= state.offset_snapshot().end(self.isolation) {
            return 0;
        }
        let high_watermark = state.high_watermark();
        let may_have_moved =
            self.generation != state.generation() && self.segment_base_offset < high_watermark.segment_base_offset;
        if may_have_moved {
            // Only another read can find the new position, so the wait has to end.
            return enough;
        }

        let mut bytes = 0;
        for segment in state.segments.starting_from(self.segment_base_offset) {
            let skipped = if segment.base_offset() == self.segment_base_offset { self.position } else { 0 };
            bytes += high_watermark.bytes_before_in(segment).saturating_sub(skipped) as usize;
            if bytes >= enough {
                return enough;
            }
        }
        bytes
    }
}

/// The result of a read by offset.
pub struct LogReadInfo {
    /// The log's offsets at the time of the read.
    pub offset_snapshot: LogOffsetSnapshot,
    pub records: Records,
    /// The aborted transactions that have batches among `records`. Only `IsolationLevel::Committed` fills this in.
    pub aborted_txns: Vec<AbortedTxn>,
    /// Where the read began.
    pub read_position: ReadPosition,
    /// Whether there was more to read than `records`.
    pub has_more: bool,
    /// Whether `records` has batches, but no record at or after the offset of the read.
    pub has_only_empty_batches: bool,
    /// The offset after `records`.
    pub next_offset: Offset,
    /// The headers of the batches in `records`. Only `Log::read_batches` fills this in.
    pub batches: Vec<BatchHeader>,
    /// Whether the first batch's header proves that the batch has a record at or after the offset of the read.
    starts_with_record: bool,
}

/// What a read is for.
#[derive(Clone, Copy)]
pub enum ReadKind {
    Fetch,
    /// Batches that start at or after `until` are left out, and the result lists the headers of the others.
    Batches {
        until: Offset,
    },
    /// Batches that start at or after `until` are left out. The read goes past the high watermark.
    Standby {
        until: Offset,
    },
}

/// One read by offset.
#[derive(Clone, Copy)]
pub struct OffsetRead<'a> {
    pub log: &'a Log,
    pub offset: Offset,
    pub kind: ReadKind,
    pub limit: ReadLimit,
    pub blocking: Blocking,
}

/// The part of a segment that a read will look at, as far as the offset index can tell.
struct ReadTarget {
    slice: SegmentSlice,
    /// Batches that start at or after this offset are left out.
    end_offset: Offset,
    /// A batch boundary at or shortly before the point where the read will stop.
    near_end: u64,
}

/// The batches that a read returns.
struct BatchSelection {
    bytes: Range<u64>,
    next_offset: Offset,
    /// The header of the batch at the start of `bytes`.
    first_header: BatchHeader,
}

impl OffsetRead<'_> {
    /// Reads like `run`, but moves on to the next record if the batches that were read have none to give. To tell
    /// that, it may decompress a batch as work of this `class`.
    pub fn run_to_next_record(mut self, class: WorkClass) -> Result<LogReadInfo, LogError> {
        loop {
            let info = self.run()?;
            if info.starts_with_record || info.records.is_empty() {
                return Ok(info);
            }
            if self.blocking == Blocking::Forbidden {
                return Err(LogError::WouldBlock);
            }

            let readable_end = info.offset_snapshot.end(self.limit.isolation);
            match find_next_record(self.log, self.offset..readable_end, class)? {
                Some(offset) if offset >= info.next_offset => self.offset = offset,
                Some(_) => return Ok(info),
                // If no record follows, the empty batches take the consumer to the log's end.
                None => return Ok(LogReadInfo { has_only_empty_batches: true, ..info }),
            }
        }
    }

    pub fn run(&self) -> Result<LogReadInfo, LogError> {
        loop {
            let (mut info, target) = self.log.with_state(self.blocking, |state| self.locate(state))?;
            let Some(target) = target else { return Ok(info) };

            self.read_target(&target, &mut info)?;
            if self.limit.isolation == IsolationLevel::Uncommitted || info.records.is_empty() {
                return Ok(info);
            }

            let offsets = self.offset.max(target.slice.base_offset)..info.next_offset;
            info.aborted_txns = collect_aborted_txns(self.log, offsets, self.blocking)?;
            // Since the records were read, compaction may have dropped an aborted record and the index entry of its
            // transaction. The consumer would take that record for a committed one, so the read starts again.
            if self.log.state.lock().generation() == info.read_position.generation {
                return Ok(info);
            }
        }
    }

    fn max_bytes(&self) -> u64 {
        self.limit.max_bytes.min(MAX_SEGMENT_BYTES as usize) as u64
    }

    /// Does the part of the read that needs the state lock. Returns a result without records, and where to find the
    /// records if there are any to return.
    fn locate(&self, state: &LogState) -> Result<(LogReadInfo, Option<ReadTarget>), TryError> {
        let is_for_standby = matches!(self.kind, ReadKind::Standby { .. });
        if !is_for_standby {
            self.log.check_may_read(state)?;
        }
        if self.offset < state.local_log_start_offset() || self.offset > state.log_end_offset() {
            return Err(state.not_on_disk(self.offset).into());
        }

        let offset_snapshot = state.offset_snapshot();
        let mut info = self.empty_result(state, offset_snapshot);
        if is_for_standby {
            let Some(segment) = state.segment_with_batch_from(self.offset) else { return Ok((info, None)) };
            let slice = SegmentSlice::between(segment, self.offset, state.log_end())?;
            return Ok((info, Some(self.target_in(segment, slice, state.log_end_offset())?)));
        }

        let readable_end = offset_snapshot.end(self.limit.isolation);
        let Some(segment) = state.readable_segment(self.offset) else { return Ok((info, None)) };

        if self.offset >= readable_end {
            // An open transaction holds the records back. When it ends, they count toward a waiting fetch's minimum.
            info.read_position.segment_base_offset = segment.base_offset();
            info.read_position.position = segment.position_before_offset(self.offset)?;
            return Ok((info, None));
        }

        info.has_more = true;
        if self.max_bytes() == 0 && !self.limit.at_least_one {
            return Ok((info, None));
        }
        let slice = SegmentSlice::from_offset(state, segment, self.offset)?;
        Ok((info, Some(self.target_in(segment, slice, readable_end)?)))
    }

    /// Returns the result of a read that finds nothing and waits at the high watermark.
    pub fn empty_result(&self, state: &LogState, offset_snapshot: LogOffsetSnapshot) -> LogReadInfo {
        let high_watermark = state.high_watermark();
        LogReadInfo {
            offset_snapshot,
            records: Records::default(),
            aborted_txns: Vec::new(),
            read_position: ReadPosition {
                offset: self.offset,
                isolation: self.limit.isolation,
                segment_base_offset: high_watermark.segment_base_offset,
                position: high_watermark.position,
                generation: state.generation(),
            },
            has_more: false,
            has_only_empty_batches: false,
            next_offset: self.offset,
            batches: Vec::new(),
            starts_with_record: false,
        }
    }

    /// Looks up in the offset index roughly where the read starts and where it stops.
    fn target_in(
        &self,
        segment: &Segment,
        slice: SegmentSlice,
        readable_end: Offset,
    ) -> Result<ReadTarget, BlockingOp> {
        let end_offset = match self.kind {
            ReadKind::Fetch => readable_end,
            ReadKind::Batches { until } | ReadKind::Standby { until } => until.min(readable_end),
        };

        let mut near_end = slice.end;
        let byte_limit = slice.start + self.max_bytes();
        if byte_limit < slice.end {
            near_end = segment.position_before_byte(byte_limit as u32)?.into();
        }
        if end_offset < slice.next_offset {
            near_end = near_end.min(segment.position_before_offset(end_offset)?.into());
        }
        Ok(ReadTarget { slice, end_offset, near_end })
    }

    /// Reads the target's batches into `info`, and records what the read has learned about the page cache.
    fn read_target(&self, target: &ReadTarget, info: &mut LogReadInfo) -> Result<(), LogError> {
        let slice = &target.slice;
        // Unverified bytes may not be in the page cache. Even asking for such a page makes the kernel read ahead, which
        // takes too long for a worker.
        let is_large = target.near_end.saturating_sub(slice.start) >= MIN_SENDFILE_BYTES;
        if self.blocking == Blocking::Forbidden && is_large && slice.has_unverified_before(target.near_end) {
            return Err(LogError::WouldBlock);
        }

        let slice_bytes = (slice.end - slice.start) as usize;
        let window_bytes = if slice_bytes <= MAX_SINGLE_READ_BYTES { slice_bytes } else { SEEK_WINDOW_BYTES };
        let mut reader = SegmentReader::new(&slice.file, slice.end, window_bytes, self.blocking);
        match self.read_records(target, &mut reader, info) {
            Ok(newly_verified) => {
                self.update_unverified_ranges(slice, &reader, newly_verified);
                Ok(())
            }
            Err(error) => {
                self.update_unverified_ranges(slice, &reader, None);
                Err(error)
            }
        }
    }

    /// Selects the batches, verifies them and puts them into `info`. Returns the bytes that are newly verified.
    fn read_records(
        &self,
        target: &ReadTarget,
        reader: &mut SegmentReader<'_>,
        info: &mut LogReadInfo,
    ) -> Result<Option<Range<u64>>, LogError> {
        let slice = &target.slice;
        let selection = self.select_batches(target, reader)?;
        let newly_verified = self.verify_selection(slice, reader, &selection)?;

        info.records = if selection.uses_sendfile() {
            Records::File(FileRange::new(slice.file.clone(), selection.bytes.clone()))
        } else {
            Records::Bytes(reader.bytes(selection.bytes.start, selection.size() as usize)?.to_vec().into())
        };
        if matches!(self.kind, ReadKind::Batches { .. }) {
            info.batches = selection.headers(reader)?;
        }
        info.read_position.segment_base_offset = slice.base_offset;
        info.read_position.position = selection.bytes.start as u32;
        info.next_offset = selection.next_offset;
        info.starts_with_record = surely_has_record_from(&selection.first_header, self.offset);
        info.has_more = selection.next_offset < target.end_offset;
        Ok(newly_verified)
    }

    /// Finds the first batch to return, and the first batch after it that exceeds the byte limit or the end offset.
    fn select_batches(&self, target: &ReadTarget, reader: &mut SegmentReader<'_>) -> Result<BatchSelection, LogError> {
        let slice = &target.slice;
        let Some(first) = reader.find_batch(slice.start, |batch| batch.header.last_offset() >= self.offset)? else {
            return Err(reader.damaged(slice.start));
        };

        let mut byte_limit = first.position + self.max_bytes();
        if self.limit.at_least_one {
            byte_limit = byte_limit.max(first.end());
        }
        let is_left_out =
            |batch: &LocatedBatch| batch.end() > byte_limit || batch.header.base_offset >= target.end_offset;
        let rest_of_slice_fits = byte_limit >= slice.end && target.end_offset >= slice.next_offset;

        let first_left_out = if is_left_out(&first) {
            // Without this check, a damaged base offset would look like the end of what can be read.
            if first.header.next_offset() > slice.next_offset {
                return Err(reader.damaged(first.position));
            }
            Some(first)
        } else if rest_of_slice_fits {
            None
        } else {
            reader.find_batch(target.near_end.max(first.position), is_left_out)?
        };

        let end_position = first_left_out.map_or(slice.end, |batch| batch.position);
        let next_offset = first_left_out.map_or(slice.next_offset, |batch| batch.header.base_offset);
        Ok(BatchSelection { bytes: first.position..end_position, next_offset, first_header: first.header })
    }

    /// Checks the offsets and CRCs of the selection. Only a selection that goes out by `sendfile`, and that is both
    /// verified and still in the page cache, is not checked again. Returns the bytes that are newly verified.
    fn verify_selection(
        &self,
        slice: &SegmentSlice,
        reader: &mut SegmentReader<'_>,
        selection: &BatchSelection,
    ) -> Result<Option<Range<u64>>, LogError> {
        let was_verified = !slice.has_unverified_before(selection.bytes.end);
        if was_verified && selection.uses_sendfile() {
            reader.probe_page_cache(selection.bytes.clone());
        }

        let is_trusted = was_verified && !reader.missed_page_cache();
        if is_trusted {
            if !selection.uses_sendfile() {
                slice.verify(reader, selection.bytes.clone(), selection.next_offset)?;
            }
            return Ok(None);
        }

        if selection.uses_sendfile() && self.blocking == Blocking::Forbidden {
            return Err(LogError::WouldBlock);
        }
        // The batches that were stepped over are checked too, because a damaged offset could hide the wanted batch.
        let bytes = slice.start..selection.bytes.end;
        slice.verify(reader, bytes.clone(), selection.next_offset)?;
        Ok(Some(bytes))
    }

    fn update_unverified_ranges(
        &self,
        slice: &SegmentSlice,
        reader: &SegmentReader<'_>,
        newly_verified: Option<Range<u64>>,
    ) {
        if !reader.missed_page_cache() && newly_verified.is_none() {
            return;
        }
        let mut state = self.log.state.lock();
        let Some(segment) = state.segments.get_mut(slice.base_offset) else { return };
        // Compaction or a repair may have put another file under the same base offset.
        let is_same_file = segment.file.get().is_some_and(|file| Arc::ptr_eq(&file, &slice.file));
        if !is_same_file {
            return;
        }

        if reader.missed_page_cache() {
            // The kernel reads ahead, so more than the bytes of this read now come from the disk.
            segment.unverified = UnverifiedRanges::whole_segment(segment.size());
        }
        if let Some(bytes) = newly_verified {
            segment.unverified.mark_verified(bytes.start as u32..bytes.end as u32);
        }
    }
}

impl BatchSelection {
    fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    fn uses_sendfile(&self) -> bool {
        self.size() >= MIN_SENDFILE_BYTES
    }

    fn headers(&self, reader: &mut SegmentReader<'_>) -> Result<Vec<BatchHeader>, LogError> {
        let mut headers = Vec::new();
        let mut position = self.bytes.start;
        while position < self.bytes.end {
            let batch = reader.header(position)?;
            headers.push(batch.header);
            position = batch.end();
        }
        Ok(headers)
    }
}
