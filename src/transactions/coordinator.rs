//! Holds all transactional ids, each under its own lock, and runs their timeouts and their expiry.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::sleep;

use super::recovery::Orphans;
use super::usage::{Counted, Usage};
use super::{TransactionError, TransactionGuard, TransactionMetadata};
use crate::coordinator::{KeyedMutex, Services, StateTopic, Time, Vacancy};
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
    /// When the last transaction was opened. This and `used_at_ms` are in the unit of `Time::steady_ms`, so that
    /// setting the wall clock moves no timeout.
    pub opened_at_ms: i64,
    /// When the id last took a step.
    pub used_at_ms: i64,
    pub counted: Counted,
}

impl TransactionEntry {
    /// Returns the entry for a stored state. Only the wall clock can tell how long the broker was down. If that clock
    /// was set back, a stored time can lie in the future, and then counts as now.
    fn loaded(transaction: TransactionMetadata, now: Time) -> Self {
        let to_steady = |wall_ms: i64| now.steady_ms - now.wall_ms.saturating_sub(wall_ms).max(0);
        Self {
            opened_at_ms: to_steady(transaction.started_ms),
            used_at_ms: to_steady(transaction.updated_ms),
            transaction: Some(transaction),
            ..Self::default()
        }
    }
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
    pub(super) usage: Usage,
    pub(super) orphans: Orphans,
}

impl TransactionCoordinator {
    /// Replays `__transaction_state`. This blocks on the disk.
    pub fn load(services: &Services, groups: Arc<GroupCoordinator>) -> Result<Self, LogError> {
        let settings = &services.config.at_start().transactions;
        let topic = StateTopic::new(name::TRANSACTION_STATE, settings.topic.clone(), services.clone());

        let now = Time::now();
        let mut entries = HashMap::new();
        topic.replay(|_, batch, key, value| {
            // A client can have a marker written to any partition, even to one of this topic.
            if batch.has_flag(BatchHeader::CONTROL) {
                return Some(());
            }
            let (id, transaction) = TransactionMetadata::from_record(key, value)?;
            match transaction {
                Some(transaction) => entries.insert(id, TransactionEntry::loaded(transaction, now)),
                None => entries.remove(&id),
            };
            Some(())
        })?;

        let usage = Usage::new(&services.log_manager.caps, settings);
        for (id, entry) in &mut entries {
            usage.recount(id, entry);
        }
        Ok(Self {
            services: services.clone(),
            groups,
            entries: KeyedMutex::new(entries),
            topic,
            usage,
            orphans: Orphans::default(),
        })
    }

    pub(super) fn settings(&self) -> &TransactionSettings {
        &self.services.config.at_start().transactions
    }

    /// Returns whether the broker is a mirror. A mirror writes no markers, because each would take an offset that
    /// belongs to a record of the source.
    pub fn is_read_only(&self) -> bool {
        self.services.is_mirror.load(Ordering::Acquire)
    }

    pub fn id_count(&self) -> usize {
        self.entries.key_count()
    }

    pub fn ids(&self) -> Vec<Str> {
        self.entries.keys_where(|_| true)
    }

    /// Takes the lock of a transactional id. When this returns, the id's last transaction is complete, unless one of
    /// its markers cannot be written. The caller must hold the lock of no other id.
    pub async fn lock(&self, id: &Str) -> Result<TransactionGuard<'_>, TransactionError> {
        if self.is_read_only() {
            return Err(TransactionError::ReadOnly);
        }
        if id.is_empty() {
            return Err(TransactionError::EmptyId);
        }

        self.evict_idle_ids().await;
        let guard = self.lock_without_evicting(id).await;
        guard.check_min_in_sync(guard.ticket())?;
        Ok(guard)
    }

    pub(super) async fn lock_without_evicting(&self, id: &Str) -> TransactionGuard<'_> {
        let mut guard = self.lock_as_it_is(id).await;
        guard.complete_prepared().await;
        guard
    }

    async fn lock_as_it_is(&self, id: &Str) -> TransactionGuard<'_> {
        TransactionGuard::new(self, self.entries.lock(id.clone(), |id| owned(id)).await)
    }

    /// Drops idle ids until the rest fit into `transaction.idle.max.bytes`. Doing this before each request, while no
    /// lock is held, means that no new id has to be refused. The limit is passed only by the requests under way.
    async fn evict_idle_ids(&self) {
        while let Some(idle) = self.usage.next_to_evict() {
            match self.lock_as_it_is(&idle.id).await.remove_if_still_idle(&idle).await {
                Ok(true) => self.usage.idle.count_eviction(format_args!("the idle transactional id {:?}", idle.id)),
                Ok(false) => {}
                // The failure is logged where it happens, and the next request tries again.
                Err(_) => return,
            }
        }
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
            for id in self.usage.unfinished_ids() {
                let mut guard = self.lock_without_evicting(&id).await;
                // A failure is logged where it happens, and the next round tries again.
                if guard.abort_if_expired().await.is_ok() {
                    let _ = guard.follow_wall_clock().await;
                    let _ = guard.write_completion().await;
                }
            }
        }
    }

    /// Removes the ids that were not used for `transactional.id.expiration.ms`. This never returns.
    pub async fn run_id_expiry(self: Arc<Self>) {
        loop {
            sleep(self.settings().expiry_check_interval).await;
            for idle in self.usage.ids_idle_since(Time::now().steady_ms - self.settings().id_expiration_ms) {
                // A failure is logged where it happens, and the next round tries again.
                let _ = self.lock_as_it_is(&idle.id).await.remove_if_still_idle(&idle).await;
            }
        }
    }
}
