//! Holds all transactional ids, each under its own lock, and runs their timeouts and their expiry.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use tokio::time::sleep;

use super::recovery::Orphans;
use super::{TransactionError, TransactionGuard, TransactionMetadata};
use crate::coordinator::{KeyedMutex, Services, StateTopic, Vacancy};
use crate::groups::GroupCoordinator;
use crate::log::{LogError, Ticket};
use crate::protocol::{Str, owned};
use crate::record::{BatchHeader, TxnMarker, now_ms};
use crate::settings::TransactionSettings;
use crate::topics::{Topic, name};

/// What the coordinator keeps for one transactional id.
#[derive(Default)]
pub(super) struct TransactionEntry {
    /// This is `None` before the id's first record and after its tombstone.
    pub transaction: Option<TransactionMetadata>,
    /// This is complete when the id's last record, and the markers written since, are durable.
    pub ticket: Ticket,
    /// Whether the transaction is complete while its last record still says "prepared". Recovery treats the two
    /// alike, so the write is left to the timeout task, and the next record of a busy producer makes it needless.
    pub completion_unwritten: bool,
    /// What the entry adds to `TransactionCoordinator::used_bytes`.
    pub bytes: usize,
}

impl Vacancy for TransactionEntry {
    fn is_vacant(&self) -> bool {
        self.transaction.is_none()
    }
}

pub struct TransactionCoordinator {
    pub(super) services: Services,
    groups: Arc<GroupCoordinator>,
    pub(super) entries: KeyedMutex<Str, TransactionEntry>,
    /// This is `__transaction_state`.
    pub topic: StateTopic,
    /// An estimate of the memory that all entries take.
    pub(super) used_bytes: AtomicUsize,
    pub(super) orphans: Orphans,
}

impl TransactionCoordinator {
    /// Replays `__transaction_state`. This blocks on the disk.
    pub fn load(services: &Services, groups: Arc<GroupCoordinator>) -> Result<Self, LogError> {
        let topic_settings = services.config.at_start().transactions.topic.clone();
        let topic = StateTopic::new(name::TRANSACTION_STATE, topic_settings, services.clone());

        let mut entries = HashMap::new();
        topic.replay(|_, batch, key, value| {
            // A client can have a marker written to any partition, even to one of this topic.
            if batch.has_flag(BatchHeader::CONTROL) {
                return Some(());
            }
            let (id, transaction) = TransactionMetadata::from_record(key, value)?;
            match transaction {
                Some(transaction) => {
                    let bytes = id.len() + transaction.estimated_bytes();
                    entries.insert(id, TransactionEntry { transaction: Some(transaction), bytes, ..Default::default() })
                }
                None => entries.remove(&id),
            };
            Some(())
        })?;

        let used_bytes = entries.values().map(|entry| entry.bytes).sum();
        Ok(Self {
            services: services.clone(),
            groups,
            entries: KeyedMutex::new(entries),
            topic,
            used_bytes: AtomicUsize::new(used_bytes),
            orphans: Orphans::default(),
        })
    }

    pub(super) fn settings(&self) -> &TransactionSettings {
        &self.services.config.at_start().transactions
    }

    /// Returns whether the broker is a mirror. A mirror writes no markers, because each would take an offset that
    /// belongs to a record of the source.
    pub fn is_read_only(&self) -> bool {
        self.services.config.at_start().mirror.is_some()
    }

    pub fn ids(&self) -> Vec<Str> {
        self.entries.keys_where(|_| true)
    }

    /// Takes the lock of a transactional id. When this returns, the id's last transaction is complete, unless one of
    /// its markers cannot be written.
    pub async fn lock(&self, id: &Str) -> Result<TransactionGuard<'_>, TransactionError> {
        if self.is_read_only() {
            return Err(TransactionError::ReadOnly);
        }
        if id.is_empty() {
            return Err(TransactionError::EmptyId);
        }

        let entry = self.entries.lock(id.clone(), |id| owned(id)).await;
        let mut guard = TransactionGuard::new(self, entry);
        guard.complete_prepared().await;
        Ok(guard)
    }

    /// Ends a producer's transaction in one partition.
    pub async fn write_marker(&self, topic: &Topic, partition: i32, marker: TxnMarker) -> Result<Ticket, LogError> {
        let log = topic.partition(partition).map_err(|_| LogError::Deleted)?;
        if topic.name == self.groups.topic.name {
            return self.groups.complete_transaction(topic, partition, log, marker).await;
        }

        let batch = marker.to_batch(now_ms());
        let appended =
            self.services.pools.write.try_inline_then_run(|blocking| log.append(&batch, now_ms(), blocking)).await?;
        Ok(appended.ticket)
    }

    /// Aborts the transactions that have run out of time, and writes what earlier steps left unwritten. This never
    /// returns.
    pub async fn run_timeouts(self: Arc<Self>) {
        loop {
            sleep(self.settings().timeout_check_interval).await;
            self.abort_orphans().await;
            for id in self.ids() {
                let Ok(mut guard) = self.lock(&id).await else { continue };
                // A failure is logged where it happens, and the next round tries again.
                if guard.abort_if_expired().await.is_ok() {
                    let _ = guard.write_completion().await;
                }
            }
        }
    }

    /// Removes the ids that were not used for `transactional.id.expiration.ms`. This never returns.
    pub async fn run_id_expiry(self: Arc<Self>) {
        loop {
            sleep(self.settings().expiry_check_interval).await;
            for id in self.ids() {
                let Ok(mut guard) = self.lock(&id).await else { continue };
                // A failure is logged where it happens, and the next round tries again.
                let _ = guard.remove_if_idle_since(now_ms() - self.settings().id_expiration_ms).await;
            }
        }
    }
}
