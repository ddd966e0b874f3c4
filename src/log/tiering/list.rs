//! The ordered list of a log's remote segments.

use std::collections::{BTreeMap, VecDeque};

use super::ObjectId;
use crate::log::commit::EpochEntry;
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::NO_TIMESTAMP;

/// Consecutive batches of one log that are in the object store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteSegment {
    pub base_offset: Offset,
    /// The offset at which the next segment begins.
    pub next_offset: Offset,
    /// The size of the batches in bytes.
    pub size: u32,
    /// The largest timestamp, which is negative if no record has a timestamp.
    pub max_timestamp: i64,
    /// When the segment was copied. This stands in for the timestamps of records that have none.
    pub copied_ms: i64,
    /// All batches of a remote segment have the same epoch. So a node that never had these batches still knows exactly
    /// where each epoch ended.
    pub leader_epoch: LeaderEpoch,
    pub id: ObjectId,
}

impl RemoteSegment {
    /// Returns the time by which retention judges the segment.
    pub fn newest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 { self.max_timestamp } else { self.copied_ms }
    }
}

/// The new value of each remote segment of a log that changes, by base offset. `None` removes the segment.
pub type RemoteSegmentChanges = BTreeMap<Offset, Option<RemoteSegment>>;

/// A log's remote segments, oldest first. Most logs have none, and then this takes the room of one pointer.
#[derive(Default)]
pub struct RemoteSegments {
    list: Option<Box<List>>,
}

#[derive(Default)]
struct List {
    entries: VecDeque<Entry>,
    /// The size of all segments in bytes.
    size: u64,
    /// Every in-sync node is known to have the metadata records of the segments before this offset.
    committed_end_offset: Offset,
}

struct Entry {
    segment: RemoteSegment,
    /// The largest timestamp in this segment and all earlier ones, which lets a search by time bisect the segments.
    cumulative_max_timestamp: i64,
}

static NO_ENTRIES: VecDeque<Entry> = VecDeque::new();

impl RemoteSegments {
    pub fn is_empty(&self) -> bool {
        self.list.is_none()
    }

    pub fn len(&self) -> usize {
        self.entries().len()
    }

    /// Returns the size of all segments in bytes.
    pub fn size(&self) -> u64 {
        self.list.as_ref().map_or(0, |list| list.size)
    }

    pub fn iter(&self) -> impl Iterator<Item = &RemoteSegment> {
        self.entries().iter().map(|entry| &entry.segment)
    }

    pub fn first(&self) -> Option<&RemoteSegment> {
        self.iter().next()
    }

    pub fn last(&self) -> Option<&RemoteSegment> {
        self.entries().back().map(|entry| &entry.segment)
    }

    pub fn end_offset(&self) -> Option<Offset> {
        self.last().map(|last| last.next_offset)
    }

    /// Returns the offset before which a local copy of the records may be deleted.
    pub fn committed_end_offset(&self) -> Option<Offset> {
        Some(self.list.as_ref()?.committed_end_offset.min(self.end_offset()?))
    }

    /// Records that every in-sync node knows the segments before `offset`.
    pub fn commit_until(&mut self, offset: Offset) {
        let end_offset = self.end_offset().unwrap_or_default();
        if let Some(list) = &mut self.list {
            list.committed_end_offset = list.committed_end_offset.max(offset.min(end_offset));
        }
    }

    /// Returns the largest timestamp of all segments, which is negative if no record has a timestamp.
    pub fn max_timestamp(&self) -> i64 {
        self.entries().back().map_or(NO_TIMESTAMP, |last| last.cumulative_max_timestamp)
    }

    /// Returns the segments that have anything at or after `offset`.
    pub fn ending_after(&self, offset: Offset) -> impl Iterator<Item = &RemoteSegment> {
        self.entries().range(self.count_ending_by(offset)..).map(|entry| &entry.segment)
    }

    /// Returns the first segment that ends after `offset` and has a batch that reaches `timestamp`.
    pub fn first_reaching_time(&self, timestamp: i64, offset: Offset) -> Option<&RemoteSegment> {
        let entries = self.entries();
        let too_early = entries.partition_point(|entry| entry.cumulative_max_timestamp < timestamp);
        let candidates = entries.range(too_early.max(self.count_ending_by(offset))..);
        candidates.map(|entry| &entry.segment).find(|segment| segment.max_timestamp >= timestamp)
    }

    /// Returns each leader epoch that begins before `offset`, in rising order.
    pub fn epochs_before(&self, offset: Offset) -> Vec<EpochEntry> {
        let entries = self.entries();
        let mut epochs = Vec::new();
        let mut latest = LeaderEpoch::NONE;
        while let Some(Entry { segment, .. }) =
            entries.get(entries.partition_point(|entry| entry.segment.leader_epoch <= latest))
            && segment.base_offset < offset
            && segment.leader_epoch > latest
        {
            latest = segment.leader_epoch;
            epochs.push(EpochEntry { epoch: latest, start_offset: segment.base_offset });
        }
        epochs
    }

    /// Adds a segment after all others.
    pub fn push(&mut self, segment: RemoteSegment) {
        let cumulative_max_timestamp = self.max_timestamp().max(segment.max_timestamp);
        let list = self.list.get_or_insert_default();
        list.size += u64::from(segment.size);
        list.committed_end_offset = list.committed_end_offset.min(segment.base_offset);
        list.entries.push_back(Entry { segment, cumulative_max_timestamp });
    }

    /// Removes the segments that lie wholly before `offset`, and returns their base offsets.
    pub fn remove_before(&mut self, offset: Offset) -> Vec<Offset> {
        let count = self.count_ending_by(offset);
        let removed = self.iter().take(count).map(|segment| segment.base_offset).collect();
        self.remove_first(count);
        removed
    }

    /// Applies any changes. Removing the oldest segments and adding later ones does not visit the others.
    pub fn apply(&mut self, changes: &RemoteSegmentChanges) {
        let is_removed = |segment: &&RemoteSegment| changes.get(&segment.base_offset) == Some(&None);
        self.remove_first(self.iter().take_while(is_removed).count());

        // The segments from the first one that changes on are taken off, and are then added in their new form.
        let first_changed = changes.iter().find(|(base_offset, new)| self.get(**base_offset) != new.as_ref());
        let Some((&first_changed, _)) = first_changed else { return };
        let mut tail = RemoteSegmentChanges::new();
        while let Some(segment) = self.pop_last_from(first_changed) {
            tail.insert(segment.base_offset, Some(segment));
        }
        tail.extend(changes.range(first_changed..));
        for segment in tail.into_values().flatten() {
            self.push(segment);
        }
    }

    fn entries(&self) -> &VecDeque<Entry> {
        self.list.as_ref().map_or(&NO_ENTRIES, |list| &list.entries)
    }

    fn get(&self, base_offset: Offset) -> Option<&RemoteSegment> {
        let entries = self.entries();
        let index = entries.binary_search_by_key(&base_offset, |entry| entry.segment.base_offset).ok()?;
        Some(&entries[index].segment)
    }

    fn count_ending_by(&self, offset: Offset) -> usize {
        self.entries().partition_point(|entry| entry.segment.next_offset <= offset)
    }

    /// Removes the last segment if its base offset is `offset` or higher.
    fn pop_last_from(&mut self, offset: Offset) -> Option<RemoteSegment> {
        let list = self.list.as_mut()?;
        let Entry { segment, .. } = list.entries.pop_back_if(|last| last.segment.base_offset >= offset)?;
        list.size -= u64::from(segment.size);
        self.list.take_if(|list| list.entries.is_empty());
        Some(segment)
    }

    fn remove_first(&mut self, count: usize) {
        let Some(list) = &mut self.list else { return };
        for removed in list.entries.drain(..count) {
            list.size -= u64::from(removed.segment.size);
        }

        // Once one value is the same without the removed segments, so are all later ones.
        let mut max_timestamp = NO_TIMESTAMP;
        for entry in &mut list.entries {
            max_timestamp = max_timestamp.max(entry.segment.max_timestamp);
            if entry.cumulative_max_timestamp == max_timestamp {
                break;
            }
            entry.cumulative_max_timestamp = max_timestamp;
        }

        let is_mostly_unused = list.entries.len() < list.entries.capacity() / 4;
        if is_mostly_unused {
            list.entries.shrink_to_fit();
        }
        self.list.take_if(|list| list.entries.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const SEGMENT_COUNT: i64 = 12;

    fn random_changes(random: &mut Rng) -> RemoteSegmentChanges {
        let mut changes = RemoteSegmentChanges::new();
        for _ in 0..random.usize(..8) {
            let base_offset = Offset(10 * random.i64(0..SEGMENT_COUNT));
            let segment = RemoteSegment {
                base_offset,
                next_offset: base_offset + 10,
                size: random.u32(1..100),
                max_timestamp: random.i64(-1..20),
                ..RemoteSegment::default()
            };
            changes.insert(base_offset, random.bool().then_some(segment));
        }
        changes
    }

    #[test]
    fn after_any_changes_the_list_answers_as_a_scan_of_its_segments_does() {
        let mut random = Rng::with_seed(0);
        let mut list = RemoteSegments::default();
        let mut model = RemoteSegmentChanges::new();
        for _ in 0..2000 {
            let changes = random_changes(&mut random);
            list.apply(&changes);
            model.extend(changes);

            let segments: Vec<_> = model.values().flatten().collect();
            assert_eq!(list.iter().collect::<Vec<_>>(), segments);
            assert_eq!(list.is_empty(), segments.is_empty());
            assert_eq!(list.size(), segments.iter().map(|segment| u64::from(segment.size)).sum::<u64>());
            assert_eq!(list.max_timestamp(), segments.iter().map(|segment| segment.max_timestamp).max().unwrap_or(-1));

            let timestamp = random.i64(0..20);
            let offset = Offset(random.i64(0..10 * SEGMENT_COUNT));
            let is_match =
                |segment: &&RemoteSegment| segment.next_offset > offset && segment.max_timestamp >= timestamp;
            assert_eq!(list.first_reaching_time(timestamp, offset), segments.iter().copied().find(is_match));
        }
    }

    #[test]
    fn a_segment_that_is_added_or_replaced_is_not_committed() {
        let segment = |base, size| {
            let base_offset = Offset(base);
            (
                base_offset,
                Some(RemoteSegment { base_offset, next_offset: base_offset + 10, size, ..Default::default() }),
            )
        };
        let mut list = RemoteSegments::default();
        list.apply(&[segment(0, 1), segment(10, 1)].into());
        assert_eq!(list.committed_end_offset(), Some(Offset(0)));

        list.commit_until(Offset::MAX);
        list.apply(&[segment(10, 1), segment(20, 1)].into());
        assert_eq!(list.committed_end_offset(), Some(Offset(20)));

        list.apply(&[segment(10, 2)].into());
        assert_eq!(list.committed_end_offset(), Some(Offset(10)));
    }
}
