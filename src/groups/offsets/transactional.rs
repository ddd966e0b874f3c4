//! Offsets that were committed inside a transaction, and take effect only if it commits.

use crate::groups::{Groups, offsets};
use crate::protocol::{ProducerId, Str, owned};
use crate::record::{TxnMarker, TxnResult};

impl Groups {
    pub(in crate::groups) fn note_pending(&mut self, producer: ProducerId, group: &str) {
        self.pending.entry(producer).or_default().insert(owned(group));
    }

    /// Applies a marker that was written to the partition of the groups for which `is_there` holds.
    pub fn end_transaction(&mut self, marker: TxnMarker, is_there: impl Fn(&str) -> bool) {
        let Some(mut ids) = self.pending.remove(&marker.producer_id) else { return };
        for id in ids.extract_if(.., |id| is_there(id)) {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            group.offsets.end_transaction(marker.producer_id, marker.decision);
            if group.is_blank() {
                self.groups.remove(&id);
            }
        }
        if !ids.is_empty() {
            self.pending.insert(marker.producer_id, ids);
        }
    }

    pub fn has_pending(&self, id: &str, topic: &Str, partition: i32) -> bool {
        self.groups.get(id).is_some_and(|group| group.offsets.pending.contains_key(&(topic.clone(), partition)))
    }
}

impl offsets::Offsets {
    /// Applies a record of a transaction, live or at start.
    pub fn set_pending(
        &mut self,
        producer: ProducerId,
        topic: &Str,
        partition: i32,
        committed: offsets::CommittedOffset,
    ) {
        let waiting = self.pending.entry((owned(topic), partition)).or_default();
        waiting.retain(|(other, _)| *other != producer);
        waiting.push((producer, Some(committed)));
    }

    /// Of the offsets that count, the one whose record is last wins, as it does in compaction.
    pub fn end_transaction(&mut self, producer: ProducerId, decision: TxnResult) {
        for ((topic, partition), mut waiting) in std::mem::take(&mut self.pending) {
            if let Some(own) = waiting.iter().position(|(other, _)| *other == producer)
                && let (_, Some(committed)) = waiting.remove(own)
                && decision == TxnResult::Commit
            {
                self.set(&topic, partition, Some(committed));
                waiting[..own].iter_mut().for_each(|(_, earlier)| *earlier = None);
            }
            if !waiting.is_empty() {
                self.pending.insert((topic, partition), waiting);
            }
        }
    }
}
