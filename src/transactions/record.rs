//! A transactional id as one record in Kafka's format.

use super::{ProducerIdAndEpoch, TransactionMetadata, TransactionState};
use crate::protocol::messages::transaction_records::{PartitionsSchema, TransactionLogKey, TransactionLogValue};
use crate::protocol::{Message, Str};
use crate::record::KeyValue;

const VERSION: i16 = 1;
/// Kafka's number of the protocol under which transactions end with a new epoch.
const BUMPING: i16 = 2;

impl TransactionMetadata {
    pub fn to_entry(&self, id: &Str) -> KeyValue {
        let topics = self.by_topic().map(|(topic, partition_ids)| PartitionsSchema { topic, partition_ids });
        let value = TransactionLogValue {
            producer_id: self.producer.id,
            previous_producer_id: self.previous_id,
            next_producer_id: self.next_id,
            producer_epoch: self.producer.epoch,
            transaction_timeout_ms: self.timeout_ms,
            transaction_status: self.state.number() as i8,
            transaction_partitions: (self.state != TransactionState::Empty).then(|| topics.collect()),
            transaction_last_update_timestamp_ms: self.updated_ms,
            transaction_start_timestamp_ms: self.started_ms,
            client_transaction_version: if self.bumped { BUMPING } else { 0 },
            ..Default::default()
        };
        KeyValue::new(&TransactionLogKey { transactional_id: id.clone() }, &value, VERSION)
    }

    pub fn tombstone(id: &Str) -> KeyValue {
        KeyValue::tombstone(&TransactionLogKey { transactional_id: id.clone() })
    }

    /// The id and its state, which is `None` once it has expired. The outer `None` is for a record that is unreadable.
    pub fn from_record(key: &[u8], value: Option<&[u8]>) -> Option<(Str, Option<Self>)> {
        let id = TransactionLogKey::from_key(key)?.transactional_id;
        let Some(saved) = TransactionLogValue::from_optional(value)? else { return Some((id, None)) };
        let topics = saved.transaction_partitions.iter().flatten();
        let restored = Self {
            producer: ProducerIdAndEpoch { id: saved.producer_id, epoch: saved.producer_epoch },
            state: *TransactionState::ALL.get(saved.transaction_status as usize)?,
            partitions: topics.flat_map(|it| it.partition_ids.iter().map(|index| (it.topic.clone(), *index))).collect(),
            started_ms: saved.transaction_start_timestamp_ms,
            bumped: saved.client_transaction_version >= BUMPING,
            next_id: saved.next_producer_id,
            previous_id: saved.previous_producer_id,
            ..Self::new(saved.producer_id, saved.transaction_timeout_ms, saved.transaction_last_update_timestamp_ms)
        };
        Some((id, Some(restored)))
    }

    pub fn by_topic(&self) -> impl Iterator<Item = (Str, Vec<i32>)> {
        let mut partitions = self.partitions.iter().peekable();
        std::iter::from_fn(move || {
            let topic = partitions.peek()?.0.clone();
            let indexes = std::iter::from_fn(|| partitions.next_if(|(other, _)| *other == topic))
                .map(|(_, index)| *index)
                .collect();
            Some((topic, indexes))
        })
    }
}
