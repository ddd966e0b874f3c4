//! All that a log keeps in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use super::commit::Unsynced;
use super::compact::Compaction;
use super::epochs::Epochs;
use super::producers::Producers;
use super::segment::Segment;
use super::store::Activity;
use super::watch::Watchers;
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::{Header, NO_TIMESTAMP};
use crate::settings::TopicSettings;

/// What consumers are told of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    pub high_watermark: Offset,
}

/// A boundary between batches, as an offset and as a place in a file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub offset: Offset,
    /// The base offset of the segment.
    pub segment: Offset,
    pub position: u32,
}

impl Mark {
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

pub(super) struct State {
    pub settings: Arc<TopicSettings>,
    pub phase: Phase,
    /// By offset. The last one takes the appends.
    pub segments: VecDeque<Segment>,
    pub start: Offset,
    /// The high watermark.
    pub visible: Mark,
    pub end: Offset,
    pub epochs: Epochs,
    pub producers: Producers,
    pub watchers: Watchers,
    pub unsynced: Unsynced,
    pub activity: Activity,
    pub compaction: Compaction,
}

impl State {
    pub fn new(settings: Arc<TopicSettings>, epoch: LeaderEpoch, start: Offset) -> Self {
        Self {
            settings,
            phase: Phase::Open,
            segments: VecDeque::new(),
            start,
            visible: Mark { offset: start, segment: start, position: 0 },
            end: start,
            epochs: Epochs::new(epoch),
            producers: Producers::default(),
            watchers: Watchers::default(),
            unsynced: Unsynced::default(),
            activity: Activity::default(),
            compaction: Compaction::default(),
        }
    }

    pub fn bounds(&self) -> Bounds {
        Bounds { start: self.start, high_watermark: self.visible.offset }
    }

    pub fn end_mark(&self) -> Mark {
        let (segment, position) = self.segments.back().map_or((self.end, 0), |last| (last.base(), last.size()));
        Mark { offset: self.end, segment, position }
    }

    /// Raises the high watermark to `mark`.
    pub fn reveal(&mut self, mark: Mark) {
        if mark.offset > self.visible.offset {
            self.visible = mark;
            self.watchers.wake();
        }
        // The end may have moved to a new segment without a new record.
        if self.visible.offset == self.end {
            self.visible = self.end_mark();
        }
    }

    /// Takes note of what a batch means for the log as a whole, when it is appended and when it is recovered.
    pub fn apply(&mut self, batch: &Header, now_ms: i64) {
        self.epochs.note(batch);
        self.producers.note(batch, now_ms);
        self.end = batch.next_offset();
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
