//! Pending transactional offsets, which take effect only if their transaction commits.

use super::{CommittedOffset, GroupOffsets, PendingOffset, offset_memory_bytes, supersede};
use crate::groups::Groups;
use crate::protocol::{ProducerId, Str, TopicPartition, owned};
use crate::record::{TxnMarker, TxnResult};
use crate::topics::TopicRef;

impl Groups {
    /// Remembers that the producer has pending offsets in the group, so that its marker finds them.
    pub(in crate::groups) fn add_to_open_transaction(&mut self, producer_id: ProducerId, group_id: &str) {
        self.open_transactions.entry(producer_id).or_default().insert(owned(group_id));
    }

    /// Applies a marker that was written to one partition of `__consumer_offsets`. `is_in_partition` says whether a
    /// group id belongs to that partition. The other groups of the transaction wait for markers of their own.
    pub(in crate::groups) fn apply_txn_marker(&mut self, marker: TxnMarker, is_in_partition: impl Fn(&str) -> bool) {
        let Some(mut group_ids) = self.open_transactions.remove(&marker.producer_id) else {
            return;
        };

        for group_id in group_ids.extract_if(.., |group_id| is_in_partition(group_id)) {
            let Some(group) = self.groups.get_mut(&group_id) else {
                continue;
            };
            let emptied_topics = group.offsets.end_transaction(marker.producer_id, marker.result);
            self.groups_by_topic.update(&group_id, group, emptied_topics.into_iter().map(TopicRef::Name).collect());
            group.update_charge(&group_id, None, &mut self.usage);
            if group.is_blank() {
                self.remove_group(&group_id);
            }
        }

        if !group_ids.is_empty() {
            self.open_transactions.insert(marker.producer_id, group_ids);
        }
    }

    /// Returns whether an open transaction has committed an offset for the group in this partition.
    pub fn has_pending_transactional_offsets(&self, group_id: &str, topic: &Str, partition: i32) -> bool {
        let Some(group) = self.groups.get(group_id) else {
            return false;
        };
        group.offsets.pending.contains_key(&TopicPartition::new(topic.clone(), partition))
    }
}

impl GroupOffsets {
    /// Applies the record of an offset in a transaction, after it has been written or during replay. The offset
    /// replaces an earlier pending offset of the same producer.
    pub fn insert_pending(&mut self, producer_id: ProducerId, partition: &TopicPartition, committed: CommittedOffset) {
        let key = TopicPartition::new(owned(&partition.topic), partition.partition);
        let pending_offsets = self.pending.entry(key).or_default();
        for replaced in pending_offsets.extract_if(.., |pending| pending.producer_id == producer_id) {
            self.memory_bytes -= replaced.memory_bytes;
        }

        let memory_bytes = offset_memory_bytes(&committed);
        self.memory_bytes += memory_bytes;
        pending_offsets.push(PendingOffset { producer_id, committed: Some(committed), memory_bytes });
    }

    /// Puts the producer's pending offsets into effect if its transaction committed, and otherwise discards them.
    /// Returns the names of the topics that may have no offsets left.
    pub fn end_transaction(&mut self, producer_id: ProducerId, result: TxnResult) -> Vec<Str> {
        let mut emptied_topics = Vec::new();
        // The pending offsets are taken out first, because `insert` would supersede those with later records too.
        for (partition, mut pending_offsets) in std::mem::take(&mut self.pending) {
            if let Some(position) = pending_offsets.iter().position(|pending| pending.producer_id == producer_id) {
                let ended = pending_offsets.remove(position);
                self.memory_bytes -= ended.memory_bytes;
                if result == TxnResult::Commit
                    && let Some(committed) = ended.committed
                {
                    self.insert(&partition, committed);
                    supersede(&mut pending_offsets[..position]);
                } else {
                    emptied_topics.push(partition.topic.clone());
                }
            }

            if !pending_offsets.is_empty() {
                self.pending.insert(partition, pending_offsets);
            }
        }
        emptied_topics
    }
}
