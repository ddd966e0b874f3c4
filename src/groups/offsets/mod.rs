//! One group's committed offsets, and their records in Kafka's format.

pub(super) mod commit;
pub(super) mod mirror;
pub(super) mod transactional;

use std::collections::BTreeMap;

use crate::protocol::messages::group_records::{OffsetCommitKey, OffsetCommitValue};
use crate::protocol::{ProducerId, Str, owned};
use crate::record::KeyValue;

/// An offset as it is stored.
pub type CommittedOffset = OffsetCommitValue;

type Waiting = (ProducerId, Option<CommittedOffset>);

#[derive(Default)]
pub(super) struct Offsets {
    committed: BTreeMap<Str, BTreeMap<i32, CommittedOffset>>,
    /// Those of open transactions, in the order of their records. One is `None` once a later record has counted.
    pub pending: BTreeMap<(Str, i32), Vec<Waiting>>,
}

pub(super) fn bytes_of(committed: &CommittedOffset) -> usize {
    size_of::<CommittedOffset>() * 3 / 2 + committed.metadata.len()
}

/// `None` removes the offset.
pub(super) fn entry(group: &Str, topic: &Str, partition: i32, committed: Option<&CommittedOffset>) -> KeyValue {
    let key = OffsetCommitKey { group: group.clone(), topic: topic.clone(), partition };
    match committed {
        // Only the oldest format has a place for the expiry that old clients can ask for.
        Some(committed) => KeyValue::new(&key, committed, if committed.expire_timestamp >= 0 { 1 } else { 4 }),
        None => KeyValue::tombstone(&key),
    }
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.with_pending().map(|(_, _, committed)| bytes_of(committed)).sum()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.committed.get(topic)?.get(&partition)
    }

    /// By topic and partition.
    pub fn iter(&self) -> impl Iterator<Item = (&Str, i32, &CommittedOffset)> {
        self.committed
            .iter()
            .flat_map(|(topic, partitions)| partitions.iter().map(move |(index, committed)| (topic, *index, committed)))
    }

    /// A partition can occur more than once.
    pub fn with_pending(&self) -> impl Iterator<Item = (&Str, i32, &CommittedOffset)> {
        let pending = self.pending.iter().flat_map(|((topic, index), all)| {
            all.iter().filter_map(move |(_, it)| Some((topic, *index, it.as_ref()?)))
        });
        self.iter().chain(pending)
    }

    /// Applies a record, live or at start.
    pub fn set(&mut self, topic: &Str, partition: i32, committed: Option<CommittedOffset>) {
        // A later commit overrules the pending offsets, and a removal takes them with it.
        if let Some((key, waiting)) = self.pending.remove_entry(&(topic.clone(), partition))
            && committed.is_some()
        {
            self.pending.insert(key, waiting.into_iter().map(|(producer, _)| (producer, None)).collect());
        }
        match (self.committed.get_mut(topic), committed) {
            (Some(partitions), Some(committed)) => _ = partitions.insert(partition, committed),
            (None, Some(committed)) => _ = self.committed.insert(owned(topic), [(partition, committed)].into()),
            (Some(partitions), None) => {
                partitions.remove(&partition);
                if partitions.is_empty() {
                    self.committed.remove(topic);
                }
            }
            (None, None) => {}
        }
    }
}
