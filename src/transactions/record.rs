//! Stores a transactional id as one record of `__transaction_state`, in Kafka's format.

use std::collections::BTreeSet;

use super::{TransactionMetadata, TransactionState};
use crate::protocol::messages::transaction_records::{PartitionsSchema, TransactionLogKey, TransactionLogValue};
use crate::protocol::{Message, ProducerIdAndEpoch, Str, TopicPartition};
use crate::record::KeyValue;

const VALUE_VERSION: i16 = 1;
/// From this transaction version on, each transaction ends with an epoch bump.
const TRANSACTION_VERSION_2: i16 = 2;

impl TransactionMetadata {
    pub fn to_record(&self, id: &Str) -> KeyValue {
        let transaction_partitions = match self.state {
            TransactionState::Empty => None,
            _ => Some(self.partitions_by_topic()),
        };
        let value = TransactionLogValue {
            producer_id: self.producer.id,
            previous_producer_id: self.previous_producer_id,
            next_producer_id: self.next_producer_id,
            producer_epoch: self.producer.epoch,
            transaction_timeout_ms: self.timeout_ms,
            transaction_status: self.state.id(),
            transaction_partitions,
            transaction_last_update_timestamp_ms: self.updated_ms,
            transaction_start_timestamp_ms: self.started_ms,
            client_transaction_version: if self.ended_with_epoch_bump { TRANSACTION_VERSION_2 } else { 0 },
            ..Default::default()
        };
        KeyValue::new(&TransactionLogKey { transactional_id: id.clone() }, &value, VALUE_VERSION)
    }

    pub fn tombstone(id: &Str) -> KeyValue {
        KeyValue::tombstone(&TransactionLogKey { transactional_id: id.clone() })
    }

    /// Returns a record's transactional id and its state, which is `None` for a tombstone. The whole result is `None`
    /// if the record cannot be read.
    pub fn from_record(key: &[u8], value: Option<&[u8]>) -> Option<(Str, Option<Self>)> {
        let id = TransactionLogKey::from_key(key)?.transactional_id;
        let Some(stored) = TransactionLogValue::from_value_or_tombstone(value)? else { return Some((id, None)) };

        let mut partitions = BTreeSet::new();
        for PartitionsSchema { topic, partition_ids } in stored.transaction_partitions.unwrap_or_default() {
            partitions.extend(partition_ids.into_iter().map(|partition| TopicPartition::new(topic.clone(), partition)));
        }
        let transaction = Self {
            producer: ProducerIdAndEpoch { id: stored.producer_id, epoch: stored.producer_epoch },
            state: TransactionState::from_id(stored.transaction_status)?,
            partitions,
            started_ms: stored.transaction_start_timestamp_ms,
            ended_with_epoch_bump: stored.client_transaction_version >= TRANSACTION_VERSION_2,
            next_producer_id: stored.next_producer_id,
            previous_producer_id: stored.previous_producer_id,
            ..Self::new(stored.producer_id, stored.transaction_timeout_ms, stored.transaction_last_update_timestamp_ms)
        };
        Some((id, Some(transaction)))
    }

    /// Returns the transaction's partitions with one entry for each topic, as records and responses carry them.
    pub fn partitions_by_topic(&self) -> Vec<PartitionsSchema> {
        let mut topics: Vec<PartitionsSchema> = Vec::new();
        for TopicPartition { topic, partition } in &self.partitions {
            match topics.last_mut() {
                Some(last) if last.topic == *topic => last.partition_ids.push(*partition),
                _ => topics.push(PartitionsSchema { topic: topic.clone(), partition_ids: vec![*partition] }),
            }
        }
        topics
    }
}
