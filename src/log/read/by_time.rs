//! Finding records by time. Answers are exact: the search goes on inside the batch, compressed or not. Blocks.

use super::Span;
use crate::blocking::Blocking;
use crate::log::blocking_op::BlockingOp;
use crate::log::segment::Segment;
use crate::log::segment::reader::{Cursor, SEEK_WINDOW_BYTES};
use crate::log::{Log, LogError};
use crate::protocol::{LeaderEpoch, Offset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampAndOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl Log {
    /// The largest timestamp in the log's segments, visible yet or not.
    pub fn max_timestamp(&self) -> Option<i64> {
        self.state.lock().segments.back().map(Segment::running_max_timestamp).filter(|timestamp| *timestamp >= 0)
    }

    /// The first visible record whose timestamp is at least this.
    pub fn find_by_time(&self, timestamp: i64) -> Result<Option<TimestampAndOffset>, LogError> {
        self.mending(Blocking::Allowed, || self.try_find_by_time(timestamp))
    }

    fn try_find_by_time(&self, timestamp: i64) -> Result<Option<TimestampAndOffset>, LogError> {
        let mut from = Offset(0);
        loop {
            let span = self.with_state(Blocking::Allowed, |state| {
                from = from.max(state.log_start_offset);
                let reaching = state.segments.partition_point(|segment| segment.running_max_timestamp() < timestamp);
                let mut later = state.segments.range(reaching.max(state.segment_index(from))..);
                let segment = later.find(|segment| segment.max_timestamp() >= timestamp && segment.size() > 0);
                let Some(segment) = segment.filter(|found| from.max(found.base()) < state.high_watermark.offset) else {
                    return Ok(None);
                };
                let by_time =
                    segment.position_before_time(timestamp).or(Err(BlockingOp::MapIndexes(segment.base())))?;
                Ok(Some(Span::of(state, segment, from)?.starting_at(by_time)))
            })?;
            let Some(span) = span else { return Ok(None) };
            if let Some(found) = search(&span, from, timestamp)? {
                return Ok(Some(found));
            }
            from = span.next;
        }
    }
}

fn search(span: &Span, from: Offset, wanted: i64) -> Result<Option<TimestampAndOffset>, LogError> {
    let (mut cursor, mut next) = (Cursor::new(&span.file, span.end, SEEK_WINDOW_BYTES, Blocking::Allowed), span.from);
    while let Some((position, header)) =
        cursor.seek(next, |_, batch| batch.max_timestamp >= wanted && batch.last_offset() >= from)?
    {
        // With the batches that were stepped over, whose timestamps may be the damage.
        let end = position + u64::from(header.size);
        let next_offset = if end < span.end { cursor.header(end)?.base_offset } else { span.next };
        cursor.check(next..end, span.base..next_offset, span.has_gaps)?;
        let mut found = None;
        let readable = cursor.batch(position)?.for_each(|record| {
            let (offset, timestamp) = (record.offset(&header), record.timestamp(&header));
            if found.is_none() && offset >= from && timestamp >= wanted {
                found = Some(TimestampAndOffset { offset, timestamp, leader_epoch: header.leader_epoch });
            }
        });
        readable.map_err(|_| cursor.damaged(position))?;
        if found.is_some() {
            return Ok(found);
        }
        next = end;
    }
    cursor.check(next..span.end, span.base..span.next, span.has_gaps).map(|()| None)
}
