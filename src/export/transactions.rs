//! Makes sure that every exported transaction ends in the same way in all of its partitions.
//!
//! An ongoing transaction is left to Kafka's coordinator, so that its producer can go on. A prepared transaction is
//! completed here, or Kafka would write all its markers again. A transaction that belongs to no transactional id would
//! hang, and is aborted.

use std::collections::HashMap;

use super::ExportedTopic;
use super::partition::ExportedPartition;
use crate::log::LogError;
use crate::protocol::{ProducerId, ProducerIdAndEpoch, Str, TopicPartition};
use crate::record::{Batch, BatchBuilder, TxnMarker, TxnResult, now_ms};
use crate::topics::name::TRANSACTION_STATE;
use crate::transactions::{TransactionMetadata, TransactionState};

/// The last state of one transactional id.
struct StoredTransaction {
    transactional_id: Str,
    /// The partition of `__transaction_state` that holds the id's records.
    state_partition: i32,
    metadata: TransactionMetadata,
}

/// What the source's `__transaction_state` says of each transactional id.
pub(super) struct StoredTransactions {
    by_producer: HashMap<ProducerId, StoredTransaction>,
}

impl StoredTransactions {
    /// Replays `__transaction_state`, if it is among the topics.
    pub fn read(topics: &[ExportedTopic]) -> Result<Self, LogError> {
        let state_topics = topics.iter().filter(|topic| topic.record.name == TRANSACTION_STATE);
        let mut by_id = HashMap::new();
        for partition in state_topics.flat_map(|topic| &topic.partitions) {
            partition.log.visit_keyed_records(|key, value| {
                let (transactional_id, metadata) = TransactionMetadata::from_record(key, value)?;
                if let Some(metadata) = metadata {
                    let stored = StoredTransaction { transactional_id, state_partition: partition.index, metadata };
                    by_id.insert(stored.transactional_id.clone(), stored);
                } else {
                    by_id.remove(&transactional_id);
                }
                Some(())
            })?;
        }

        let by_producer = by_id.into_values().map(|stored| (stored.metadata.producer.id, stored)).collect();
        Ok(Self { by_producer })
    }

    /// Returns the marker to write for a producer whose last transaction has none in the partition. Returns `None` if
    /// Kafka's coordinator will write the marker.
    pub fn missing_marker(&self, partition: &ExportedPartition, producer: ProducerIdAndEpoch) -> Option<TxnMarker> {
        let marker = |decision| TxnMarker {
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            result: decision,
            coordinator_epoch: 0,
        };
        if !partition.log.has_open_transaction(producer.id) {
            // The marker was lost to damage, and consumers have been served the transaction's records as committed.
            return Some(marker(TxnResult::Commit));
        }
        let Some(StoredTransaction { metadata, .. }) = self.by_producer.get(&producer.id) else {
            return Some(marker(TxnResult::Abort));
        };

        let includes_partition =
            metadata.partitions.contains(&TopicPartition::new(partition.topic.clone(), partition.index));
        match metadata.state {
            TransactionState::Ongoing if includes_partition => None,
            TransactionState::Prepared(_) if metadata.was_written_under(producer.epoch) => metadata.marker(),
            _ => Some(marker(TxnResult::Abort)),
        }
    }

    /// Returns the batches that record the prepared transactions of a `__transaction_state` partition as complete.
    /// A partition of any other topic gets none.
    pub fn completion_batches(&self, partition: &ExportedPartition) -> Vec<Batch<'static>> {
        if partition.topic != TRANSACTION_STATE {
            return Vec::new();
        }

        let mut batches = Vec::new();
        for stored in self.by_producer.values() {
            let is_prepared = stored.metadata.marker().is_some();
            if is_prepared && stored.state_partition == partition.index {
                let mut completed = stored.metadata.clone();
                completed.complete();
                batches.push(
                    BatchBuilder::with_records(&[completed.to_record(&stored.transactional_id)], now_ms()).finish(),
                );
            }
        }
        batches
    }
}
