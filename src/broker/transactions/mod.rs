//! Runs the transaction coordinator.
//!
//! Each transactional id has a lock of its own. A produce holds it from its check to its append, and an end from its
//! decision to its last marker, so no record can slip in behind a marker and no marker behind a newer record.
//!
//! Three orders keep a transaction atomic across a crash, and each costs at most one round of syncs:
//! - The decision is durable before any marker is written. A commit is answered then, after that one round.
//! - The markers are durable before the id's next record replaces the decision.
//! - Records that their epoch does not tell from the last transaction's wait until the new one is durably open.

mod held;
mod recover;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use dashmap::DashMap;
pub use held::TransactionGuard;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::Broker;
use super::internal_topic::{StateTopic, append_now};
use crate::log::{LogError, Ticket};
use crate::protocol::{ProducerId, Str, owned};
use crate::record::{TxnMarker, now_ms};
use crate::topics::Topic;
use crate::transactions::{TransactionError, TransactionMetadata};

#[derive(Default)]
struct Slot {
    /// `None` before the id's first record and after its last.
    transaction: Option<TransactionMetadata>,
    /// Of its last record, or of its markers.
    ticket: Ticket,
    /// Whether its last record still says "prepared". That is as good as "complete" to recovery, so it is left for
    /// upkeep, and a busy producer's next record takes its place without a sync of its own.
    completion_unwritten: bool,
    /// What it adds to `TransactionCoordinator::bytes`.
    bytes: usize,
}

pub struct TransactionCoordinator {
    slots: DashMap<Str, Arc<Mutex<Slot>>>,
    pub topic: StateTopic,
    bytes: AtomicUsize,
    /// Transactions that partitions had open at the start, and no id claimed.
    orphans: Mutex<Vec<(ProducerId, recover::Open)>>,
}

impl TransactionCoordinator {
    pub fn ids(&self) -> Vec<Str> {
        self.slots.iter().map(|slot| slot.key().clone()).collect()
    }
}

impl Broker {
    /// Takes the id's lock. Its last transaction is complete by then, unless a marker cannot be written.
    pub async fn hold_transaction(&self, id: &Str) -> Result<TransactionGuard<'_>, TransactionError> {
        self.check_not_mirror().or(Err(TransactionError::ReadOnly))?;
        if id.is_empty() {
            return Err(TransactionError::EmptyId);
        }
        let slots = &self.transactions.slots;
        let slot =
            slots.get(id).map(|slot| slot.clone()).unwrap_or_else(|| slots.entry(owned(id)).or_default().clone());
        let mut held = TransactionGuard::new(self, id.clone(), slot.lock_owned().await);
        held.complete_prepared().await;
        Ok(held)
    }

    /// Ends a producer's transaction in one partition.
    pub async fn write_marker(&self, topic: &Topic, partition: i32, marker: TxnMarker) -> Result<Ticket, LogError> {
        let (log, batch) = (topic.partition(partition).or(Err(LogError::Deleted))?, marker.to_batch(now_ms()));
        let offsets = &self.groups.topic;
        if topic.name != offsets.name {
            return Ok(self.pools.write.attempt(|on| log.append(&batch, now_ms(), on)).await?.ticket);
        }
        // Under the groups' lock, so that the offsets take effect in the order of their records.
        let end = self.with_groups(|groups, _| {
            let ticket = append_now(log, &batch).map(|ticket| offsets.note(ticket))?;
            groups.end_transaction(marker, |group| StateTopic::partition_of(topic, group) == partition);
            Ok(ticket)
        });
        end.await.1
    }

    /// In both loops, a failure is logged where it happens, and the work is tried again next time.
    pub(super) async fn time_out_transactions(self: Arc<Self>) {
        loop {
            sleep(self.settings.transactions.timeout_check_interval).await;
            self.abort_orphans().await;
            for id in self.transactions.ids() {
                let Ok(mut held) = self.hold_transaction(&id).await else { continue };
                let _ = held.abort_if_expired().await;
            }
        }
    }

    pub(super) async fn expire_transactional_ids(self: Arc<Self>) {
        loop {
            sleep(self.settings.transactions.expiry_check_interval).await;
            for id in self.transactions.ids() {
                let Ok(mut held) = self.hold_transaction(&id).await else { continue };
                let _ = held.expire(now_ms() - self.settings.transactions.id_expiration_ms).await;
            }
        }
    }
}
