//! Finds a record by its timestamp. The answer is exact: the search continues inside the batch, compressed or not.

use super::SegmentSlice;
use crate::blocking::Blocking;
use crate::log::blocking_op::TryError;
use crate::log::segment::{LocatedBatch, SEEK_WINDOW_BYTES, SegmentReader};
use crate::log::state::LogState;
use crate::log::{Log, LogError};
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::{Batch, BatchError};

/// The record that a search by time has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampAndOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

/// Returns the first readable record whose timestamp is at least `timestamp`. This blocks on the disk.
pub fn search_log(log: &Log, timestamp: i64) -> Result<Option<TimestampAndOffset>, LogError> {
    let mut search = TimeSearch { timestamp, min_offset: Offset(0) };
    while let Some(slice) = log.with_state(Blocking::Allowed, |state| search.next_slice(state))? {
        if let Some(found) = search.search_slice(&slice)? {
            return Ok(Some(found));
        }
        search.min_offset = slice.next_offset;
    }
    Ok(None)
}

struct TimeSearch {
    timestamp: i64,
    /// The records before this offset are deleted or have been searched.
    min_offset: Offset,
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
            match self.search_batch(&reader.batch(candidate.position)?) {
                Ok(Some(found)) => return Ok(Some(found)),
                Ok(None) => position = candidate.end(),
                Err(_) => return Err(reader.damaged(candidate.position)),
            }
        }
        slice.verify(&mut reader, position..slice.end, slice.next_offset)?;
        Ok(None)
    }

    fn search_batch(&self, batch: &Batch<'_>) -> Result<Option<TimestampAndOffset>, BatchError> {
        let header = &batch.header;
        let mut found = None;
        batch.for_each_record(|record| {
            let offset = record.offset(header);
            let timestamp = record.timestamp(header);
            if found.is_none() && offset >= self.min_offset && timestamp >= self.timestamp {
                found = Some(TimestampAndOffset { offset, timestamp, leader_epoch: header.leader_epoch });
            }
        })?;
        Ok(found)
    }
}
