//! At start, brings the coordinator and the partitions to agree, so that each transaction is whole and none can hang.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Slot, TransactionCoordinator};
use crate::broker::internal_topic::StateTopic;
use crate::broker::{Broker, OpenError};
use crate::log::LogError;
use crate::protocol::{ProducerId, Str};
use crate::record::{BatchHeader, TxnMarker, TxnResult};
use crate::settings::TransactionSettings;
use crate::topics::{Topic, Topics, name};
use crate::transactions::TransactionMetadata;

/// A transaction that a partition has open.
pub(super) struct Open {
    topic: Arc<Topic>,
    partition: i32,
    epoch: i16,
}

impl TransactionCoordinator {
    /// Blocks.
    pub(in crate::broker) fn load(topics: &Topics, settings: &TransactionSettings) -> Result<Self, OpenError> {
        let (topic, mut found) = (StateTopic::new(name::TRANSACTION_STATE, settings.topic.clone()), HashMap::new());
        topic.replay(topics, |_, batch, key, value| {
            // A client can have a marker written to any partition, these too.
            if batch.has(BatchHeader::CONTROL) {
                return Some(());
            }
            TransactionMetadata::from_record(key, value).map(|(id, transaction)| _ = found.insert(id, transaction))
        })?;
        let slot = |(id, transaction): (Str, Option<TransactionMetadata>)| {
            let bytes = id.len() + transaction.as_ref()?.bytes();
            Some((id, Slot { transaction, bytes, ..Slot::default() }))
        };
        let slots: Vec<_> = found.into_iter().filter_map(slot).collect();
        let bytes = slots.iter().map(|(_, slot)| slot.bytes).sum::<usize>().into();
        let slots = slots.into_iter().map(|(id, slot)| (id, Arc::new(slot.into()))).collect();
        Ok(Self { slots, topic, bytes, orphans: Default::default() })
    }
}

impl Broker {
    fn open_transactions(&self) -> HashMap<ProducerId, Vec<Open>> {
        let mut open: HashMap<_, Vec<_>> = HashMap::new();
        for topic in self.topics.all() {
            for (partition, log) in (0..).zip(&topic.partitions) {
                for producer in log.producers().into_iter().filter(|producer| producer.open_since.is_some()) {
                    open.entry(producer.id).or_default().push(Open {
                        topic: topic.clone(),
                        partition,
                        epoch: producer.epoch,
                    });
                }
            }
        }
        open
    }

    /// What cannot be written now, as on a full disk, is left to upkeep.
    pub(in crate::broker) async fn recover_transactions(&self) {
        let (mut open, ids) = (self.open_transactions(), self.transactions.ids());
        // A prepared transaction still needs a marker wherever it is open, and nowhere else.
        for slot in &self.transactions.slots {
            let Ok(mut slot) = slot.try_lock() else { continue };
            let Some(transaction) = slot.transaction.as_mut().filter(|transaction| transaction.marker().is_some())
            else {
                continue;
            };
            let own = open
                .entry(transaction.producer.id)
                .or_default()
                .extract_if(.., |it| transaction.was_written_under(it.epoch));
            transaction.partitions = own.map(|it| (it.topic.name.clone(), it.partition)).collect();
        }
        // Records can reach the disk before the note of their partition does. If their producer goes on, it will send
        // them again and be told that they are there, so they have to be part of its transaction.
        for id in &ids {
            let Ok(mut held) = self.hold_transaction(id).await else { continue };
            let Some(producer) = held.transaction().map(TransactionMetadata::next_producer) else { continue };
            let own = open.entry(producer.id).or_default().extract_if(.., |it| it.epoch == producer.epoch);
            let partitions: Vec<_> = own.map(|it| (it.topic.name.clone(), it.partition)).collect();
            if !partitions.is_empty() && held.adopt(&partitions).await.is_err() {
                tracing::error!("the transaction of {id:?} has records that it cannot take in before the next start");
            }
            self.log_manager.wait_durable(held.ticket()).await;
        }
        *self.transactions.orphans.lock().await =
            open.into_iter().flat_map(|(id, all)| all.into_iter().map(move |it| (id, it))).collect();
        self.abort_orphans().await;
    }

    /// Those that cannot be aborted stay, for the next try.
    pub(super) async fn abort_orphans(&self) {
        let mut orphans = self.transactions.orphans.lock().await;
        for (id, open) in std::mem::take(&mut *orphans) {
            let Open { topic, partition, epoch } = &open;
            tracing::warn!("aborting a transaction of producer {id} in {}-{partition}, which no id claims", topic.name);
            let marker =
                TxnMarker { producer_id: id, producer_epoch: *epoch, decision: TxnResult::Abort, coordinator_epoch: 0 };
            match self.write_marker(topic, *partition, marker).await {
                Ok(ticket) => self.log_manager.wait_durable(ticket).await,
                Err(LogError::Deleted | LogError::StaleProducerEpoch { .. }) => {}
                Err(error) => {
                    tracing::error!("{error}");
                    orphans.push((id, open));
                }
            }
        }
    }
}
