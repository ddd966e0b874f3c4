//! Stores a share-partition as one record of `__share_group_state`, in Kafka's format. Each record is a whole
//! snapshot, so only the last one for a key counts.

use super::SharePartitionKey;
use super::partition::{InFlightBatch, InFlightRecords, RecordState};
use crate::protocol::messages::share_records::{ShareSnapshotKey, ShareSnapshotValue, StateBatch};
use crate::protocol::{Message, Offset, TopicIdPartition, uuid_text};
use crate::record::KeyValue;

const VALUE_VERSION: i16 = 0;
/// Kafka's ids for the states of a record.
const AVAILABLE: i8 = 0;
const ACKNOWLEDGED: i8 = 2;
/// Kafka stores this for a count that is not known.
const UNKNOWN_COUNT: i32 = -1;

/// Returns the text by whose hash Kafka picks the partition of `__share_group_state`.
pub(super) fn partitioning_key(key: &SharePartitionKey) -> String {
    format!("{}:{}:{}", key.group_id, uuid_text(key.partition.topic_id), key.partition.partition)
}

pub(super) fn tombstone(key: &SharePartitionKey) -> KeyValue {
    KeyValue::tombstone(&snapshot_key(key))
}

fn snapshot_key(key: &SharePartitionKey) -> ShareSnapshotKey {
    let TopicIdPartition { topic_id, partition } = key.partition;
    ShareSnapshotKey { group_id: key.group_id.clone(), topic_id, partition }
}

impl InFlightRecords {
    pub fn to_record(&self, key: &SharePartitionKey, now_ms: i64) -> KeyValue {
        let value = ShareSnapshotValue {
            start_offset: self.start_offset(),
            delivery_complete_count: i32::try_from(self.archived_count()).unwrap_or(UNKNOWN_COUNT),
            create_timestamp: now_ms,
            write_timestamp: now_ms,
            state_batches: self.state_batches(),
            ..Default::default()
        };
        KeyValue::new(&snapshot_key(key), &value, VALUE_VERSION)
    }

    /// Returns whether the two would be stored alike.
    pub fn has_same_stored_state(&self, other: &Self) -> bool {
        self.start_offset() == other.start_offset() && self.state_batches() == other.state_batches()
    }

    /// Returns the batches as they are stored. Acquired records are stored as available, and their current delivery is
    /// not counted, so acquiring records needs no write.
    fn state_batches(&self) -> Vec<StateBatch> {
        let mut stored: Vec<StateBatch> = Vec::new();
        for (offsets, batch) in self.iter() {
            let (delivery_state, delivery_count) = match batch.state {
                RecordState::Available => (AVAILABLE, batch.delivery_count),
                RecordState::Acquired { .. } => (AVAILABLE, batch.delivery_count - 1),
                RecordState::Archived => (ACKNOWLEDGED, batch.delivery_count),
            };
            let last_offset = offsets.end.previous();

            if let Some(previous) = stored.last_mut()
                && previous.delivery_state == delivery_state
                && previous.delivery_count == delivery_count
            {
                previous.last_offset = last_offset;
            } else {
                stored.push(StateBatch { first_offset: offsets.start, last_offset, delivery_state, delivery_count });
            }
        }

        // An offset that no stored batch covers is available and has never been delivered.
        stored.retain(|batch| batch.delivery_state != AVAILABLE || batch.delivery_count != 0);
        stored
    }

    /// Returns a record's share-partition and its state, which is `None` for a tombstone. The whole result is `None`
    /// if the record cannot be read.
    pub fn from_record(key: &[u8], value: Option<&[u8]>) -> Option<(SharePartitionKey, Option<Self>)> {
        let ShareSnapshotKey { group_id, topic_id, partition } = ShareSnapshotKey::from_key(key)?;
        let key = SharePartitionKey { group_id, partition: TopicIdPartition::new(topic_id, partition) };
        let snapshot = ShareSnapshotValue::from_value_or_tombstone(value)?;
        Some((key, snapshot.map(Self::from_snapshot)))
    }

    fn from_snapshot(snapshot: ShareSnapshotValue) -> Self {
        let mut in_flight = Self::starting_at(snapshot.start_offset.max(Offset(0)));
        for stored in snapshot.state_batches {
            let offsets = stored.first_offset.max(in_flight.end_offset)..stored.last_offset + 1;
            if offsets.is_empty() {
                continue;
            }

            let never_delivered = in_flight.end_offset..offsets.start;
            if !never_delivered.is_empty() {
                in_flight.batches.insert(never_delivered.start, InFlightBatch::available(never_delivered, 0));
            }
            let batch = match stored.delivery_state {
                AVAILABLE => InFlightBatch::available(offsets.clone(), stored.delivery_count),
                _ => InFlightBatch::ARCHIVED,
            };
            in_flight.batches.insert(offsets.start, batch);
            in_flight.end_offset = offsets.end;
        }
        in_flight.merge_batches();
        in_flight
    }
}
