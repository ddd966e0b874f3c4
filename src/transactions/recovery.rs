//! Brings the coordinator and the partitions to agree after a start, so that each transaction is whole and none hangs.
//!
//! `__transaction_state` and the partitions are synced independently, so a crash can leave either one ahead. Recovery
//! lists the transactions that the partitions have open, and then gives each one an owner in three passes.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::{TransactionCoordinator, TransactionError, TransactionMetadata};
use crate::log::LogError;
use crate::protocol::{ProducerId, ProducerIdAndEpoch, TopicPartition};
use crate::record::{TxnMarker, TxnResult};
use crate::topics::{Topic, Topics};

/// A transaction that one partition has open.
struct OpenTransaction {
    topic: Arc<Topic>,
    partition: i32,
    producer: ProducerIdAndEpoch,
}

/// The open transactions that no transactional id has claimed yet.
struct Unclaimed {
    by_producer: HashMap<ProducerId, Vec<OpenTransaction>>,
}

impl Unclaimed {
    fn find_in(topics: &Topics) -> Self {
        let mut by_producer: HashMap<_, Vec<_>> = HashMap::new();
        for topic in topics.all() {
            for (partition, log) in (0..).zip(&topic.partitions) {
                for state in log.producers().into_iter().filter(|state| state.current_txn_first_offset.is_some()) {
                    let producer = ProducerIdAndEpoch { id: state.id, epoch: state.epoch };
                    let open = OpenTransaction { topic: topic.clone(), partition, producer };
                    by_producer.entry(producer.id).or_default().push(open);
                }
            }
        }
        Self { by_producer }
    }

    /// Takes the producer's open transactions whose epoch `is_own_epoch` accepts, and returns their partitions.
    fn claim(&mut self, producer_id: ProducerId, is_own_epoch: impl Fn(i16) -> bool) -> Vec<TopicPartition> {
        let Some(open) = self.by_producer.get_mut(&producer_id) else { return Vec::new() };
        open.extract_if(.., |open| is_own_epoch(open.producer.epoch))
            .map(|open| TopicPartition::new(open.topic.name.clone(), open.partition))
            .collect()
    }
}

/// The transactions that partitions had open at the start, that no id claimed, and that are not aborted yet.
#[derive(Default)]
pub(super) struct Orphans(Mutex<Vec<OpenTransaction>>);

impl TransactionCoordinator {
    /// Must run before the first request. What cannot be written now, as on a full disk, is left to `run_timeouts`.
    pub async fn recover(&self) {
        let mut unclaimed = Unclaimed::find_in(&self.services.topics);

        // Pass 1: the crash came between a decision and its last marker.
        self.find_missing_markers(&mut unclaimed).await;

        // Pass 2: a batch reached the disk before the record that added its partition did.
        self.restore_added_partitions(&mut unclaimed).await;

        // Pass 3: nobody will ever end the rest, as after a takeover from another cluster.
        *self.orphans.0.lock().await = unclaimed.by_producer.into_values().flatten().collect();
        self.abort_orphans().await;
    }

    /// Takes the place of `recover` in data that comes from a backup. It completes the decided transactions, aborts the
    /// open ones, and removes all ids. The producers have gone on since the backup, so one that could continue would
    /// commit a transaction of which some records are gone.
    pub async fn recover_and_remove_all_ids(&self) -> Result<(), TransactionError> {
        self.recover().await;
        if !self.orphans.0.lock().await.is_empty() {
            return Err(TransactionError::Unavailable);
        }
        for id in self.ids() {
            self.lock_without_evicting(&id).await.abort_and_remove().await?;
        }
        Ok(())
    }

    /// Leaves each prepared transaction with the partitions that still have it open. It needs a marker in those, and
    /// in no other.
    async fn find_missing_markers(&self, unclaimed: &mut Unclaimed) {
        for id in self.ids() {
            // `Self::lock` would write the markers at once, to the partitions of the stored record.
            let mut entry = self.entries.lock(id.clone(), Clone::clone).await;
            if let Some(transaction) = &mut entry.transaction
                && transaction.is_prepared()
            {
                let partitions = unclaimed.claim(transaction.producer.id, |epoch| transaction.was_written_under(epoch));
                transaction.partitions = partitions.into_iter().collect();
                self.usage.recount(&id, &mut entry);
            }
        }
    }

    /// Completes the prepared transactions, and adds to each id's transaction the partitions that have batches under
    /// its current epoch. If the producer goes on, it sends those batches again and is told that they are there, so
    /// they have to be part of its transaction.
    async fn restore_added_partitions(&self, unclaimed: &mut Unclaimed) {
        for id in self.ids() {
            // An id that looks idle must not be dropped before it has claimed its partitions.
            let mut guard = self.lock_without_evicting(&id).await;
            let Some(producer) = guard.transaction().map(TransactionMetadata::next_producer) else { continue };

            let partitions = unclaimed.claim(producer.id, |epoch| epoch == producer.epoch);
            if !partitions.is_empty() && guard.add_recovered_partitions(&partitions).await.is_err() {
                tracing::error!("the transaction of {id:?} has batches in partitions that only the next start can add");
            }
            self.services.log_manager.wait_durable(guard.ticket().without_min_in_sync()).await;
        }
    }

    /// Aborts the orphans. Those whose marker cannot be written stay, for the next try.
    pub(super) async fn abort_orphans(&self) {
        let mut orphans = self.orphans.0.lock().await;
        for orphan in std::mem::take(&mut *orphans) {
            let OpenTransaction { topic, partition, producer } = &orphan;
            tracing::warn!(
                "aborting a transaction of producer {} in {}-{partition}, which no id claims",
                producer.id,
                topic.name
            );

            let marker = TxnMarker {
                producer_id: producer.id,
                producer_epoch: producer.epoch,
                result: TxnResult::Abort,
                coordinator_epoch: 0,
            };
            match self.write_marker(topic, *partition, marker).await {
                Ok(ticket) => self.services.log_manager.wait_durable(ticket.without_min_in_sync()).await,
                // The topic was deleted, or an administrator's marker has ended the transaction already.
                Err(LogError::Deleted | LogError::StaleProducerEpoch { .. }) => {}
                Err(error) => {
                    if !error.is_refusal_of_set() {
                        tracing::error!("{error}");
                    }
                    orphans.push(orphan);
                }
            }
        }
    }
}
