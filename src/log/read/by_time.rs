//! Finds a record by its timestamp. The answer is exact: the search continues inside the batch, compressed or not.

use std::cmp::Reverse;
use std::sync::LazyLock;

use super::SegmentSlice;
use crate::blocking::{Blocking, BlockingPool};
use crate::log::blocking_op::TryError;
use crate::log::segment::{LocatedBatch, SEEK_WINDOW_BYTES, SegmentReader};
use crate::log::state::LogState;
use crate::log::{Log, LogError};
use crate::memory::DecompressionMemory;
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::{Batch, BatchError, NO_TIMESTAMP, WorkClass, run_within_budget};

/// This many searches run at once in the process. Each holds a batch and the buffers that decompress it.
const MAX_CONCURRENT_SEARCHES: usize = 2;

static SEARCH_POOL: LazyLock<BlockingPool> = LazyLock::new(|| BlockingPool::new(MAX_CONCURRENT_SEARCHES));

/// The record that a search by time has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampAndOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl Log {
    /// Does what `search_by_time` does, on the calling thread.
    #[cfg(test)]
    pub fn find_by_time(&self, timestamp: i64) -> Result<Option<TimestampAndOffset>, LogError> {
        self.with_repair(Blocking::Allowed, || find_first(self, timestamp, WorkClass::Large))
    }

    /// Returns the first readable record on the disk whose timestamp is at least `timestamp`.
    pub async fn search_by_time(
        &self,
        timestamp: i64,
        memory: DecompressionMemory<'_>,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        let search = |class| self.with_repair(Blocking::Allowed, || find_first(self, timestamp, class));
        run_within_budget(&SEARCH_POOL, memory, search).await
    }

    /// Returns the first of the readable records that have the largest timestamp. This may read whole segments, so it
    /// is for a log in which a search for `max_timestamp` finds nothing, because that record is gone.
    pub async fn search_max_timestamp(
        &self,
        memory: DecompressionMemory<'_>,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        let search = |class| self.with_repair(Blocking::Allowed, || find_latest(self, class));
        run_within_budget(&SEARCH_POOL, memory, search).await
    }
}

fn find_first(log: &Log, timestamp: i64, class: WorkClass) -> Result<Option<TimestampAndOffset>, LogError> {
    let mut search = TimeSearch { timestamp, min_offset: Offset(0), class };
    while let Some(slice) = log.with_state(Blocking::Allowed, |state| search.next_slice(state))? {
        if let Some(found) = search.search_slice(&slice)? {
            return Ok(Some(found));
        }
        search.min_offset = slice.next_offset;
    }
    Ok(None)
}

/// Returns the first readable record with the largest timestamp. A segment's own largest timestamp may be that of a
/// record which is deleted or compacted away, so the segments are tried in the order of that upper bound.
fn find_latest(log: &Log, class: WorkClass) -> Result<Option<TimestampAndOffset>, LogError> {
    let mut max_timestamp = NO_TIMESTAMP;
    for segment in segments_by_max_timestamp(log) {
        if segment.max_timestamp <= max_timestamp {
            break;
        }
        if let Some(found) = find_first(log, segment.max_timestamp, class)? {
            return Ok(Some(found));
        }
        max_timestamp = max_timestamp.max(scan_for_max_timestamp(log, segment.first_offset, class)?);
    }
    if max_timestamp < 0 { Ok(None) } else { find_first(log, max_timestamp, class) }
}

/// The first offset of a segment that is not deleted, and the largest timestamp that the segment has had.
struct SegmentBounds {
    first_offset: Offset,
    max_timestamp: i64,
}

/// Returns the segments that are not deleted, the one with the largest timestamp first.
fn segments_by_max_timestamp(log: &Log) -> Vec<SegmentBounds> {
    let state = log.state.lock();
    let log_start_offset = state.log_start_offset();
    let mut segments = Vec::new();
    for segment in state.segments.ending_after(log_start_offset) {
        let first_offset = segment.base_offset().max(log_start_offset);
        segments.push(SegmentBounds { first_offset, max_timestamp: segment.max_timestamp() });
    }
    drop(state);

    segments.sort_by_key(|segment| Reverse(segment.max_timestamp));
    segments
}

/// Returns the largest timestamp of the readable records from `first_offset` to the end of that offset's segment.
fn scan_for_max_timestamp(log: &Log, first_offset: Offset, class: WorkClass) -> Result<i64, LogError> {
    let slice = log.with_state(Blocking::Allowed, |state| {
        let Some(segment) = state.readable_segment(first_offset) else { return Ok(None) };
        Ok(Some(SegmentSlice::from_offset(state, segment, first_offset)?))
    })?;
    let Some(slice) = slice else { return Ok(NO_TIMESTAMP) };

    let mut reader = SegmentReader::for_scan(&slice.file, slice.end);
    slice.verify(&mut reader, slice.start..slice.end, slice.next_offset)?;
    let has_records =
        |batch: &LocatedBatch| batch.header.record_count > 0 && batch.header.last_offset() >= first_offset;

    let mut max_timestamp = NO_TIMESTAMP;
    let mut position = slice.start;
    while let Some(batch) = reader.find_batch(position, has_records)? {
        let is_partly_deleted = batch.header.base_offset < first_offset;
        let timestamp = if is_partly_deleted {
            let result = max_timestamp_from(&reader.batch(batch.position)?, first_offset, class);
            result.map_err(|error| to_log_error(error, &reader, batch.position))?
        } else {
            batch.header.max_timestamp
        };
        max_timestamp = max_timestamp.max(timestamp);
        position = batch.end();
    }
    Ok(max_timestamp)
}

/// Returns the largest timestamp of the batch's records from `min_offset` on.
pub fn max_timestamp_from(batch: &Batch<'_>, min_offset: Offset, class: WorkClass) -> Result<i64, BatchError> {
    let mut max_timestamp = NO_TIMESTAMP;
    let mut records = batch.records(class)?;
    while let Some(record) = records.next_record()? {
        if record.head.offset(&batch.header) >= min_offset {
            max_timestamp = max_timestamp.max(record.head.timestamp(&batch.header));
        }
    }
    Ok(max_timestamp)
}

fn to_log_error(error: BatchError, reader: &SegmentReader<'_>, position: u64) -> LogError {
    match error {
        BatchError::WouldBlock => LogError::WouldBlock,
        _ => reader.damaged(position),
    }
}

struct TimeSearch {
    timestamp: i64,
    /// The records before this offset are deleted or have been searched.
    min_offset: Offset,
    class: WorkClass,
}

impl TimeSearch {
    /// Returns the next part of the log that may hold the record, according to the indexes.
    fn next_slice(&mut self, state: &LogState) -> Result<Option<SegmentSlice>, TryError> {
        self.min_offset = self.min_offset.max(state.log_start_offset());
        let Some(segment) = state.segments.first_reaching_time(self.timestamp, self.min_offset) else {
            return Ok(None);
        };
        if self.min_offset.max(segment.base_offset()) >= state.high_watermark().offset {
            return Ok(None);
        }
        let position = segment.position_before_time(self.timestamp)?;
        Ok(Some(SegmentSlice::from_offset(state, segment, self.min_offset)?.skip_to(position)))
    }

    /// Searches one slice. The batches that are stepped over are verified too, because a damaged timestamp could hide
    /// the wanted record.
    fn search_slice(&self, slice: &SegmentSlice) -> Result<Option<TimestampAndOffset>, LogError> {
        let mut reader = SegmentReader::new(&slice.file, slice.end, SEEK_WINDOW_BYTES, Blocking::Allowed);
        let may_hold_record = |batch: &LocatedBatch| {
            batch.header.max_timestamp >= self.timestamp && batch.header.last_offset() >= self.min_offset
        };

        let mut position = slice.start;
        while let Some(candidate) = reader.find_batch(position, may_hold_record)? {
            let next_offset = slice.offset_at(&mut reader, candidate.end())?;
            slice.verify(&mut reader, position..candidate.end(), next_offset)?;
            match find_in_batch(&reader.batch(candidate.position)?, self.timestamp, self.min_offset, self.class) {
                Ok(Some(found)) => return Ok(Some(found)),
                Ok(None) => position = candidate.end(),
                Err(error) => return Err(to_log_error(error, &reader, candidate.position)),
            }
        }
        slice.verify(&mut reader, position..slice.end, slice.next_offset)?;
        Ok(None)
    }
}

/// Returns the batch's first record from `min_offset` on whose timestamp is at least `min_timestamp`.
pub fn find_in_batch(
    batch: &Batch<'_>,
    min_timestamp: i64,
    min_offset: Offset,
    class: WorkClass,
) -> Result<Option<TimestampAndOffset>, BatchError> {
    let header = &batch.header;
    let mut records = batch.records(class)?;
    while let Some(record) = records.next_record()? {
        let offset = record.head.offset(header);
        let timestamp = record.head.timestamp(header);
        if offset >= min_offset && timestamp >= min_timestamp {
            return Ok(Some(TimestampAndOffset { offset, timestamp, leader_epoch: header.leader_epoch }));
        }
    }
    Ok(None)
}
