//! One group's committed offsets, and their records in Kafka's format.

use std::collections::BTreeMap;

use crate::protocol::messages::group_records::{OffsetCommitKey, OffsetCommitValue};
use crate::protocol::{Str, owned};
use crate::record::Entry;

/// An offset as it is stored.
pub type Committed = OffsetCommitValue;

#[derive(Default)]
pub(super) struct Offsets(BTreeMap<Str, BTreeMap<i32, Committed>>);

pub(super) fn bytes_of(committed: &Committed) -> usize {
    size_of::<Committed>() * 3 / 2 + committed.metadata.len()
}

/// `None` removes the offset.
pub(super) fn entry(group: &Str, topic: &Str, partition: i32, committed: Option<&Committed>) -> Entry {
    let key = OffsetCommitKey { group: group.clone(), topic: topic.clone(), partition };
    match committed {
        // Only the oldest format has a place for the expiry that old clients can ask for.
        Some(committed) => Entry::new(&key, committed, if committed.expire_timestamp >= 0 { 1 } else { 4 }),
        None => Entry::tombstone(&key),
    }
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.iter().map(|(_, _, committed)| bytes_of(committed)).sum()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.0.get(topic)?.get(&partition)
    }

    /// By topic and partition.
    pub fn iter(&self) -> impl Iterator<Item = (&Str, i32, &Committed)> {
        self.0
            .iter()
            .flat_map(|(topic, partitions)| partitions.iter().map(move |(index, committed)| (topic, *index, committed)))
    }

    /// Applies a record, live or at start.
    pub fn set(&mut self, topic: &Str, partition: i32, committed: Option<Committed>) {
        match (self.0.get_mut(topic), committed) {
            (Some(partitions), Some(committed)) => _ = partitions.insert(partition, committed),
            (None, Some(committed)) => _ = self.0.insert(owned(topic), [(partition, committed)].into()),
            (Some(partitions), None) => {
                partitions.remove(&partition);
                if partitions.is_empty() {
                    self.0.remove(topic);
                }
            }
            (None, None) => {}
        }
    }
}
