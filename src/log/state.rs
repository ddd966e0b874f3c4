//! All that a log keeps in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use super::commit::Unsynced;
use super::compact::Compaction;
use super::epochs::Epochs;
use super::manager::Activity;
use super::producer::ongoing_txns::Unstable;
use super::producer::state::Producers;
use super::read::watch::Watchers;
use super::segment::Segment;
use super::{AbortedTxn, IsolationLevel};
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::{BatchHeader, NO_TIMESTAMP, TxnMarker, TxnResult};
use crate::settings::TopicSettings;

/// What consumers are told of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogOffsetSnapshot {
    pub log_start_offset: Offset,
    pub high_watermark: Offset,
    /// Every transaction that began before it has ended.
    pub last_stable_offset: Offset,
}

impl LogOffsetSnapshot {
    /// How far a consumer may read.
    pub fn end(&self, isolation: IsolationLevel) -> Offset {
        match isolation {
            IsolationLevel::Uncommitted => self.high_watermark,
            IsolationLevel::Committed => self.last_stable_offset,
        }
    }
}

/// A boundary between batches, as an offset and as a place in a file.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LogOffsetMetadata {
    pub offset: Offset,
    /// The base offset of the segment.
    pub segment: Offset,
    pub position: u32,
}

impl LogOffsetMetadata {
    /// How many bytes of a segment lie before the mark.
    pub fn bytes_of(&self, segment: &Segment) -> u32 {
        match segment.base().cmp(&self.segment) {
            std::cmp::Ordering::Less => segment.size(),
            std::cmp::Ordering::Equal => self.position,
            std::cmp::Ordering::Greater => 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// The holder of `chores` needs the end to stand still. Reads go on.
    Paused,
    Deleted,
}

pub(super) struct LogState {
    pub settings: Arc<TopicSettings>,
    pub phase: Phase,
    /// By offset. The last one takes the appends.
    pub segments: VecDeque<Segment>,
    pub log_start_offset: Offset,
    /// On request.
    pub deleted_before: Offset,
    /// The high watermark.
    pub high_watermark: LogOffsetMetadata,
    pub log_end_offset: Offset,
    pub epochs: Epochs,
    pub producers: Producers,
    pub unstable: Unstable,
    pub watchers: Watchers,
    pub unsynced: Unsynced,
    pub activity: Activity,
    pub compaction: Compaction,
}

impl LogState {
    pub fn new(settings: Arc<TopicSettings>, epoch: LeaderEpoch, start: Offset) -> Self {
        Self {
            settings,
            phase: Phase::Open,
            segments: VecDeque::new(),
            log_start_offset: start,
            deleted_before: start,
            high_watermark: LogOffsetMetadata { offset: start, segment: start, position: 0 },
            log_end_offset: start,
            epochs: Epochs::new(epoch),
            producers: Producers::default(),
            unstable: Unstable::default(),
            watchers: Watchers::default(),
            unsynced: Unsynced::default(),
            activity: Activity::default(),
            compaction: Compaction::default(),
        }
    }

    pub fn bounds(&self) -> LogOffsetSnapshot {
        let (start, high_watermark) = (self.log_start_offset, self.high_watermark.offset);
        let last_stable = self.unstable.first().map_or(high_watermark, |first| first.max(start).min(high_watermark));
        LogOffsetSnapshot { log_start_offset: start, high_watermark, last_stable_offset: last_stable }
    }

    pub fn end_mark(&self) -> LogOffsetMetadata {
        let (segment, position) =
            self.segments.back().map_or((self.log_end_offset, 0), |last| (last.base(), last.size()));
        LogOffsetMetadata { offset: self.log_end_offset, segment, position }
    }

    /// Raises the high watermark to `mark`.
    pub fn advance_high_watermark(&mut self, mark: LogOffsetMetadata) {
        if mark.offset > self.high_watermark.offset {
            self.high_watermark = mark;
            self.unstable.reveal(mark.offset);
            self.watchers.wake();
        }
        // The end may have moved to a new segment without a new record.
        if self.high_watermark.offset == self.log_end_offset {
            self.high_watermark = self.end_mark();
        }
    }

    /// Takes note of what a batch means for the log as a whole, when it is appended and when it is recovered.
    /// A marker gives the transaction that it aborts.
    pub fn apply(&mut self, batch: &BatchHeader, marker: Option<TxnMarker>, now_ms: i64) -> Option<AbortedTxn> {
        let (producer_id, offset) = (batch.producer_id, batch.base_offset);
        let open_since = batch.has(BatchHeader::TRANSACTIONAL).then(|| self.producers.open_since(producer_id));
        self.epochs.note(batch);
        self.producers.note(batch, marker, now_ms);
        self.log_end_offset = batch.next_offset();
        match (open_since?, batch.has(BatchHeader::CONTROL)) {
            (None, false) => self.unstable.begin(offset),
            (Some(first_offset), true) => self.unstable.end(first_offset, offset),
            _ => {}
        }
        let first_offset = open_since?.filter(|_| marker.is_some_and(|marker| marker.decision == TxnResult::Abort))?;
        Some(AbortedTxn { producer_id, first_offset, marker: offset, stable: self.stable_at_end() })
    }

    /// No transaction that began before this offset is open, whether its marker is visible or not.
    pub fn stable_at_end(&self) -> Offset {
        self.unstable.first_open().unwrap_or(self.log_end_offset)
    }

    /// For recovery and mending, after which all that the log holds is durable.
    pub fn reset_high_watermark_to_end(&mut self) {
        (self.high_watermark, self.unsynced.durable) = (self.end_mark(), self.end_mark());
        self.unstable.reveal(self.log_end_offset);
        self.watchers.wake();
    }

    pub fn segment(&mut self, base: Offset) -> Option<&mut Segment> {
        let index = self.segments.binary_search_by_key(&base, Segment::base).ok()?;
        self.segments.get_mut(index)
    }

    /// The index of the first segment with anything at or after `offset`.
    pub fn segment_index(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.next_offset() <= offset)
    }

    pub fn push_segment(&mut self, mut segment: Segment) {
        segment.earlier_max_timestamp = self.segments.back().map_or(NO_TIMESTAMP, Segment::running_max_timestamp);
        // Most logs have one segment, and there can be very many logs.
        if self.segments.is_empty() {
            self.segments.reserve_exact(1);
        }
        self.segments.push_back(segment);
    }

    /// To be called after segments were removed or replaced.
    pub fn relink_segments(&mut self) {
        let mut max_timestamp = NO_TIMESTAMP;
        for segment in &mut self.segments {
            segment.earlier_max_timestamp = max_timestamp;
            max_timestamp = segment.running_max_timestamp();
        }
    }
}
