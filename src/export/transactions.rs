//! Sees to it that every transaction ends whole.
//!
//! An ongoing one is left to Kafka's coordinator, so that its producer can go on. A prepared one is completed here, or
//! Kafka would write all its markers again. One that no id claims would hang, and is aborted.

use std::collections::HashMap;

use super::Topic;
use super::partition::Partition;
use crate::log::LogError;
use crate::protocol::{ProducerId, Str, TopicPartition};
use crate::record::{Batch, BatchBuilder, TxnMarker, TxnResult, now_ms};
use crate::topics::name::TRANSACTION_STATE;
use crate::transactions::{TransactionMetadata, TransactionState};

struct Claim {
    id: Str,
    /// The partition that has its records.
    home: i32,
    transaction: TransactionMetadata,
}

pub(super) struct Claims(HashMap<ProducerId, Claim>);

impl Claims {
    pub fn read(topics: &[Topic]) -> Result<Self, LogError> {
        let mut by_id = HashMap::new();
        for partition in topics.iter().filter(|it| it.record.name == TRANSACTION_STATE).flat_map(|it| &it.partitions) {
            partition.log.walk_keyed(|key, value| {
                let (id, transaction) = TransactionMetadata::from_record(key, value)?;
                by_id.insert(
                    id.clone(),
                    transaction.map(|transaction| Claim { id, home: partition.index, transaction }),
                );
                Some(())
            })?;
        }
        Ok(Self(by_id.into_values().flatten().map(|claim| (claim.transaction.producer.id, claim)).collect()))
    }

    /// For a transaction that has no marker in the partition. `None` if Kafka's coordinator will write one.
    pub fn missing_marker(&self, partition: &Partition, id: ProducerId, epoch: i16) -> Option<TxnMarker> {
        let marker = |decision| TxnMarker { producer_id: id, producer_epoch: epoch, decision, coordinator_epoch: 0 };
        if !partition.log.has_open_transaction(id) {
            // Its marker was lost to damage, and consumers have been served its records as committed.
            return Some(marker(TxnResult::Commit));
        }
        let Some(Claim { transaction, .. }) = self.0.get(&id) else { return Some(marker(TxnResult::Abort)) };
        match transaction.state {
            TransactionState::Ongoing
                if transaction.partitions.contains(&TopicPartition::new(partition.topic.clone(), partition.index)) =>
            {
                None
            }
            TransactionState::Prepared(_) if transaction.was_written_under(epoch) => transaction.marker(),
            _ => Some(marker(TxnResult::Abort)),
        }
    }

    /// What the partition lacks to say that the prepared transactions are complete.
    pub fn completions(&self, partition: &Partition) -> impl Iterator<Item = Batch<'static>> {
        let own = (partition.topic == TRANSACTION_STATE).then(|| self.0.values()).into_iter().flatten();
        own.filter(|claim| claim.home == partition.index && claim.transaction.marker().is_some()).map(|claim| {
            let mut transaction = claim.transaction.clone();
            transaction.complete();
            BatchBuilder::of(&[transaction.to_record(&claim.id)], now_ms()).finish()
        })
    }
}
