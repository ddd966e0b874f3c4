//! The ordered list of a log's segments.

use std::collections::VecDeque;
use std::collections::vec_deque::Iter;

use super::Segment;
use crate::protocol::Offset;
use crate::record::NO_TIMESTAMP;

/// A log's segments, oldest first. The last one is the active segment.
///
/// Every change keeps two invariants: the base offsets rise strictly, and each segment knows the largest timestamp of
/// the segments before it. So both offsets and times can be found by binary search.
#[derive(Default)]
pub struct LogSegments {
    segments: VecDeque<Segment>,
}

impl LogSegments {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// Returns the size of all `.log` files in bytes.
    pub fn size(&self) -> u64 {
        self.iter().map(|segment| u64::from(segment.size())).sum()
    }

    pub fn iter(&self) -> Iter<'_, Segment> {
        self.segments.iter()
    }

    pub fn first(&self) -> Option<&Segment> {
        self.segments.front()
    }

    pub fn second(&self) -> Option<&Segment> {
        self.segments.get(1)
    }

    pub fn last(&self) -> Option<&Segment> {
        self.segments.back()
    }

    pub fn last_mut(&mut self) -> Option<&mut Segment> {
        self.segments.back_mut()
    }

    /// Returns the segment with exactly this base offset.
    pub fn get(&self, base_offset: Offset) -> Option<&Segment> {
        self.segments.get(self.index_of(base_offset)?)
    }

    /// Returns the segment with exactly this base offset.
    pub fn get_mut(&mut self, base_offset: Offset) -> Option<&mut Segment> {
        let index = self.index_of(base_offset)?;
        self.segments.get_mut(index)
    }

    /// Returns all segments but the active one.
    pub fn sealed(&self) -> Iter<'_, Segment> {
        self.segments.range(..self.segments.len().saturating_sub(1))
    }

    /// Returns the segments whose base offset is below `offset`.
    pub fn starting_before(&self, offset: Offset) -> Iter<'_, Segment> {
        self.segments.range(..self.count_starting_before(offset))
    }

    /// Returns the segments whose base offset is `offset` or higher.
    pub fn starting_from(&self, offset: Offset) -> Iter<'_, Segment> {
        self.segments.range(self.count_starting_before(offset)..)
    }

    /// Returns the segments that have anything at or after `offset`.
    pub fn ending_after(&self, offset: Offset) -> Iter<'_, Segment> {
        self.segments.range(self.count_ending_by(offset)..)
    }

    /// Returns the first segment that ends after `offset` and has a batch that reaches `timestamp`.
    pub fn first_reaching_time(&self, timestamp: i64, offset: Offset) -> Option<&Segment> {
        let too_early = self.segments.partition_point(|segment| segment.cumulative_max_timestamp() < timestamp);
        let mut candidates = self.segments.range(too_early.max(self.count_ending_by(offset))..);
        candidates.find(|segment| segment.max_timestamp() >= timestamp && !segment.is_empty())
    }

    /// Adds a segment after all others.
    pub fn push(&mut self, mut segment: Segment) {
        debug_assert!(
            self.last().is_none_or(|last| last.base_offset() < segment.base_offset()),
            "the new segment at offset {} does not follow the last one",
            segment.base_offset()
        );
        segment.earlier_max_timestamp = self.last().map_or(NO_TIMESTAMP, Segment::cumulative_max_timestamp);
        // Most logs have one segment, and there can be very many logs.
        if self.segments.is_empty() {
            self.segments.reserve_exact(1);
        }
        self.segments.push_back(segment);
    }

    /// Removes the oldest segment.
    pub fn pop_first(&mut self) -> Option<Segment> {
        let first = self.segments.pop_front();
        self.update_earlier_max_timestamps();
        first
    }

    /// Removes the last segment if `predicate` holds for it.
    pub fn pop_last_if(&mut self, predicate: impl FnOnce(&Segment) -> bool) -> Option<Segment> {
        self.segments.pop_back_if(|last| predicate(last))
    }

    /// Puts `new` in the place of `count` segments, the first of which has the same base offset. The caller has checked
    /// under the file lock that these segments exist.
    ///
    /// Returns the old segments. Closing their files can take long, so the caller drops them after unlocking the state.
    #[must_use]
    pub fn replace(&mut self, count: usize, new: Segment) -> Vec<Segment> {
        let first = self.count_starting_before(new.base_offset());
        debug_assert_eq!(self.index_of(new.base_offset()), Some(first), "the segment to replace does not exist");
        let old = self.segments.drain(first..first + count).collect();
        self.segments.insert(first, new);
        self.update_earlier_max_timestamps();
        debug_assert!(
            self.iter().is_sorted_by(|earlier, later| earlier.base_offset() < later.base_offset()),
            "the segments are out of order"
        );
        old
    }

    fn update_earlier_max_timestamps(&mut self) {
        let mut max_timestamp = NO_TIMESTAMP;
        for segment in &mut self.segments {
            segment.earlier_max_timestamp = max_timestamp;
            max_timestamp = segment.cumulative_max_timestamp();
        }
    }

    fn index_of(&self, base_offset: Offset) -> Option<usize> {
        self.segments.binary_search_by_key(&base_offset, Segment::base_offset).ok()
    }

    fn count_starting_before(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base_offset() < offset)
    }

    fn count_ending_by(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.next_offset() <= offset)
    }
}
