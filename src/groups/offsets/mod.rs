//! The offsets of one group, and their records in Kafka's format.
//!
//! An offset that is committed inside a transaction is pending until the transaction's marker is written. Of the
//! offsets that take effect in a partition, the one with the latest record wins, because compaction keeps that record.

mod commit;
mod fetch;
mod mirror;
mod transactional;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub(super) use commit::find_partition;
pub use commit::{CommitRequest, PartitionCommit};
pub(super) use mirror::CappedOffsets;
pub use mirror::{CopyOutcome, CopyProgress, SourceCommit};

use crate::protocol::messages::group_records::{OffsetCommitKey, OffsetCommitValue};
use crate::protocol::{ProducerId, Str, TopicPartition, owned};
use crate::record::KeyValue;

/// Offsets are normally written in this version of `OffsetCommitValue`.
const RECORD_VERSION: i16 = 4;
/// Only this old version has a field for the expiry time that old clients can ask for.
const RECORD_VERSION_WITH_EXPIRY: i16 = 1;
/// This is the `expire_timestamp` of an offset that expires according to the broker's settings.
const NO_EXPIRE_TIMESTAMP: i64 = -1;

/// An offset with its metadata, as it is stored.
pub type CommittedOffset = OffsetCommitValue;

/// Returns whether the client that committed the offset chose the time at which it expires.
pub(super) fn has_own_expiry(committed: &CommittedOffset) -> bool {
    committed.expire_timestamp >= 0
}

/// Returns about how much memory an offset takes, including its part of a map.
fn offset_memory_bytes(committed: &CommittedOffset) -> usize {
    size_of::<CommittedOffset>() * 3 / 2 + committed.metadata.len()
}

fn offset_key(group_id: &Str, topic: &Str, partition: i32) -> OffsetCommitKey {
    OffsetCommitKey { group: group_id.clone(), topic: topic.clone(), partition }
}

/// Returns the record that removes a partition's committed offset and its pending offsets.
pub(super) fn offset_tombstone(group_id: &Str, topic: &Str, partition: i32) -> KeyValue {
    KeyValue::tombstone(&offset_key(group_id, topic, partition))
}

/// An offset that is about to be stored, and its partition.
struct NewOffset {
    partition: TopicPartition,
    committed: CommittedOffset,
}

impl NewOffset {
    fn to_record(&self, group_id: &Str) -> KeyValue {
        let key = offset_key(group_id, &self.partition.topic, self.partition.partition);
        let version = if has_own_expiry(&self.committed) { RECORD_VERSION_WITH_EXPIRY } else { RECORD_VERSION };
        KeyValue::new(&key, &self.committed, version)
    }
}

/// An offset that was committed in a transaction which is still open.
struct PendingOffset {
    producer_id: ProducerId,
    /// This becomes `None` when an offset with a later record takes effect, because this one can then no longer win.
    committed: Option<CommittedOffset>,
    /// The offset counts with this memory until its transaction ends.
    memory_bytes: usize,
}

/// The committed offsets and the pending transactional offsets of one group.
#[derive(Default)]
pub(super) struct GroupOffsets {
    /// The offsets in effect, by topic name and partition index.
    committed: BTreeMap<Str, BTreeMap<i32, CommittedOffset>>,
    /// For each partition, this has at most one offset from each producer, in the order of their records.
    pending: BTreeMap<TopicPartition, Vec<PendingOffset>>,
    /// The memory of all offsets in `committed` and `pending`.
    memory_bytes: usize,
}

impl GroupOffsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Returns the names of the topics that have committed or pending offsets. A name can occur more than once.
    pub fn topic_names(&self) -> impl Iterator<Item = &Str> {
        self.committed.keys().chain(self.pending.keys().map(|partition| &partition.topic))
    }

    /// Returns whether the topic has committed or pending offsets.
    pub fn has_topic(&self, topic: &Str) -> bool {
        self.committed.contains_key(topic) || self.pending.range(all_partitions_of(topic)).next().is_some()
    }

    fn get(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.committed.get(topic)?.get(&partition)
    }

    /// Returns each committed offset with its topic name and partition index, sorted by topic and partition.
    pub fn iter(&self) -> impl Iterator<Item = (&Str, i32, &CommittedOffset)> {
        self.committed
            .iter()
            .flat_map(|(topic, partitions)| partitions.iter().map(move |(index, committed)| (topic, *index, committed)))
    }

    /// Returns what `iter` returns, and then the pending offsets that can still take effect. A partition can therefore
    /// occur more than once.
    pub fn iter_with_pending(&self) -> impl Iterator<Item = (&Str, i32, &CommittedOffset)> {
        self.iter().chain(offsets_that_can_take_effect(self.pending.iter()))
    }

    /// Returns those offsets of `iter_with_pending` that are of this topic.
    pub fn of_topic<'a>(&'a self, topic: &'a Str) -> impl Iterator<Item = (&'a Str, i32, &'a CommittedOffset)> {
        let committed = self.committed.get(topic).into_iter().flatten();
        let pending = offsets_that_can_take_effect(self.pending.range(all_partitions_of(topic)));
        committed.map(move |(index, committed)| (topic, *index, committed)).chain(pending)
    }

    /// Applies the record of an offset, after it has been written or during replay.
    pub fn insert(&mut self, partition: &TopicPartition, committed: CommittedOffset) {
        // This record is later than those of the pending offsets.
        if let Some(pending_offsets) = self.pending.get_mut(partition) {
            supersede(pending_offsets);
        }

        self.memory_bytes += offset_memory_bytes(&committed);
        if let Some(offsets) = self.committed.get_mut(&partition.topic) {
            let replaced = offsets.insert(partition.partition, committed);
            self.memory_bytes -= replaced.as_ref().map_or(0, offset_memory_bytes);
        } else {
            self.committed.insert(owned(&partition.topic), BTreeMap::from([(partition.partition, committed)]));
        }
    }

    /// Applies a tombstone, after it has been written or during replay. It removes the pending offsets too.
    pub fn remove(&mut self, partition: &TopicPartition) {
        for pending in self.pending.remove(partition).unwrap_or_default() {
            self.memory_bytes -= pending.memory_bytes;
        }

        if let Some(offsets) = self.committed.get_mut(&partition.topic) {
            let removed = offsets.remove(&partition.partition);
            self.memory_bytes -= removed.as_ref().map_or(0, offset_memory_bytes);
            if offsets.is_empty() {
                self.committed.remove(&partition.topic);
            }
        }
    }
}

fn all_partitions_of(topic: &Str) -> RangeInclusive<TopicPartition> {
    TopicPartition::new(topic.clone(), i32::MIN)..=TopicPartition::new(topic.clone(), i32::MAX)
}

/// Returns each pending offset that has not been superseded, with its topic name and partition index.
fn offsets_that_can_take_effect<'a>(
    pending: impl Iterator<Item = (&'a TopicPartition, &'a Vec<PendingOffset>)>,
) -> impl Iterator<Item = (&'a Str, i32, &'a CommittedOffset)> {
    pending.flat_map(|(partition, pending_offsets)| {
        let can_take_effect = pending_offsets.iter().filter_map(|pending| pending.committed.as_ref());
        can_take_effect.map(|committed| (&partition.topic, partition.partition, committed))
    })
}

/// Keeps these offsets from ever taking effect. Their entries stay, so the partition counts as having pending offsets
/// until their transactions end.
fn supersede(pending_offsets: &mut [PendingOffset]) {
    for pending in pending_offsets {
        pending.committed = None;
    }
}
