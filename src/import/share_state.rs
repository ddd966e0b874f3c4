//! Folds the records of `__share_group_state`. Kafka stores a snapshot of a share-partition and then updates to it, and
//! kbroker stores only snapshots.

use std::collections::{BTreeMap, BTreeSet};

use super::records::{ShareUpdateKey, ShareUpdateValue};
use crate::protocol::messages::share_records::{ShareSnapshotKey, ShareSnapshotValue, StateBatch};
use crate::protocol::{Message, Offset};
use crate::record::{Batch, BatchError, BatchHeader, KeyValue};

const SNAPSHOT_VERSION: i16 = 0;

#[derive(Default)]
pub(super) struct ShareState {
    /// The state of each share-partition, by its encoded snapshot key. Its state batches may overlap.
    snapshots: BTreeMap<Vec<u8>, ShareSnapshotValue>,
    pub unreadable_records: u64,
}

impl ShareState {
    pub fn replay(&mut self, batch: &Batch<'_>) -> Result<(), BatchError> {
        if batch.header.has_flag(BatchHeader::CONTROL) {
            return Ok(());
        }
        batch.for_each_record(|record| {
            if record.key.and_then(|key| self.replay_record(key, record.value)).is_none() {
                self.unreadable_records += 1;
            }
        })
    }

    /// Returns `None` if the record cannot be read.
    fn replay_record(&mut self, key: &[u8], value: Option<&[u8]>) -> Option<()> {
        if let Some(key) = ShareSnapshotKey::from_key(key) {
            match ShareSnapshotValue::from_value_or_tombstone(value)? {
                Some(snapshot) => self.snapshots.insert(key.to_key(), snapshot),
                None => self.snapshots.remove(&key.to_key()),
            };
            return Some(());
        }

        let ShareUpdateKey { group_id, topic_id, partition } = ShareUpdateKey::from_key(key)?;
        let Some(update) = ShareUpdateValue::from_value_or_tombstone(value)? else { return Some(()) };
        let key = ShareSnapshotKey { group_id, topic_id, partition }.to_key();
        let not_started = || ShareSnapshotValue { start_offset: Offset::NONE, ..Default::default() };
        let snapshot = self.snapshots.entry(key).or_insert_with(not_started);
        if update.start_offset != Offset::NONE {
            snapshot.start_offset = update.start_offset;
        }
        snapshot.delivery_complete_count = update.delivery_complete_count;
        snapshot.state_batches.extend(update.state_batches);
        Some(())
    }

    /// Returns a record for each share-partition that has a start offset. The others get theirs from
    /// `share.auto.offset.reset` at the first fetch, as they would have in Kafka.
    pub fn into_snapshots(self) -> Vec<KeyValue> {
        let mut records = Vec::new();
        for (key, mut snapshot) in self.snapshots {
            if snapshot.start_offset != Offset::NONE {
                snapshot.state_batches = without_overlaps(&snapshot.state_batches, snapshot.start_offset);
                records.push(KeyValue { key, value: Some(snapshot.to_value(SNAPSHOT_VERSION)) });
            }
        }
        records
    }
}

/// Returns the state of the offsets from `start_offset` on, in order. Where batches overlap, Kafka takes the one with
/// the most deliveries, and of those the one with the latest state.
fn without_overlaps(batches: &[StateBatch], start_offset: Offset) -> Vec<StateBatch> {
    let bounds = batches.iter().flat_map(|batch| [batch.first_offset, batch.last_offset + 1]);
    let bounds: BTreeSet<_> = bounds.map(|offset| offset.max(start_offset)).collect();

    let mut disjoint = Vec::new();
    for (&first_offset, end_offset) in bounds.iter().zip(bounds.iter().skip(1)) {
        let covering = batches.iter().filter(|batch| (batch.first_offset..=batch.last_offset).contains(&first_offset));
        if let Some(latest) = covering.max_by_key(|batch| (batch.delivery_count, batch.delivery_state)) {
            disjoint.push(StateBatch { first_offset, last_offset: end_offset.previous(), ..latest.clone() });
        }
    }
    disjoint
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::BatchBuilder;

    const AVAILABLE: i8 = 0;
    const ACKNOWLEDGED: i8 = 2;

    fn batch(first: i64, last: i64, delivery_state: i8, delivery_count: i16) -> StateBatch {
        StateBatch { first_offset: Offset(first), last_offset: Offset(last), delivery_state, delivery_count }
    }

    fn fold(records: &[KeyValue]) -> Vec<ShareSnapshotValue> {
        let mut state = ShareState::default();
        state.replay(&BatchBuilder::with_records(records, 0).finish()).unwrap();
        assert_eq!(state.unreadable_records, 0);
        let decode = |record: KeyValue| ShareSnapshotValue::from_value(&record.value.unwrap()).unwrap();
        state.into_snapshots().into_iter().map(decode).collect()
    }

    #[test]
    fn updates_are_folded_into_their_snapshot() {
        let update = |start_offset, state_batch| {
            let value = ShareUpdateValue { start_offset, state_batches: vec![state_batch], ..Default::default() };
            KeyValue::new(&ShareUpdateKey::default(), &value, 0)
        };
        let not_started = ShareSnapshotValue { start_offset: Offset::NONE, ..Default::default() };
        let mut records = vec![KeyValue::new(&ShareSnapshotKey::default(), &not_started, 0)];
        assert_eq!(fold(&records), []);

        records.push(update(Offset(2), batch(0, 9, AVAILABLE, 1)));
        records.push(update(Offset::NONE, batch(4, 5, ACKNOWLEDGED, 2)));
        let folded = fold(&records).remove(0);
        assert_eq!(folded.start_offset, Offset(2));
        let expected = [batch(2, 3, AVAILABLE, 1), batch(4, 5, ACKNOWLEDGED, 2), batch(6, 9, AVAILABLE, 1)];
        assert_eq!(folded.state_batches, expected);

        records.push(KeyValue::tombstone(&ShareSnapshotKey::default()));
        assert_eq!(fold(&records), []);
    }
}
