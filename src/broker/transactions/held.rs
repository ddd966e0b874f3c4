//! One transactional id while its lock is held: each step is decided, written, and then taken.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::OwnedMutexGuard;

use super::Slot;
use crate::broker::Broker;
use crate::log::{LogError, Ticket};
use crate::protocol::{ProducerId, Str};
use crate::record::now_ms;
use crate::transactions::{
    EndTxn, ProducerIdAndEpoch, RequestOrigin, TransactionError, TransactionMetadata, TransactionState,
};

/// About what all transactional ids and the partitions of their open transactions may take.
const MAX_BYTES: usize = 80 << 20;
/// New ids are refused earlier, so that idle ones cannot keep the others from opening a transaction.
const MAX_BYTES_FOR_NEW_IDS: usize = 64 << 20;

pub struct TransactionGuard<'a> {
    broker: &'a Broker,
    id: Str,
    slot: OwnedMutexGuard<Slot>,
}

impl Drop for TransactionGuard<'_> {
    /// A slot is kept only while it has a transaction or somebody waits for it.
    fn drop(&mut self) {
        if self.slot.transaction.is_none() {
            self.broker.transactions.slots.remove_if(&self.id, |_, slot| Arc::strong_count(slot) == 2);
        }
    }
}

impl<'a> TransactionGuard<'a> {
    pub(super) fn new(broker: &'a Broker, id: Str, slot: OwnedMutexGuard<Slot>) -> Self {
        Self { broker, id, slot }
    }

    pub fn transaction(&self) -> Option<&TransactionMetadata> {
        self.slot.transaction.as_ref()
    }

    /// What was said of the id may be told to a client once this is complete.
    pub fn ticket(&self) -> Ticket {
        self.slot.ticket
    }

    /// For a step that needs the last transaction to be complete.
    fn current(&self) -> Result<&TransactionMetadata, TransactionError> {
        match self.transaction().ok_or(TransactionError::WrongProducer)? {
            TransactionMetadata { state: TransactionState::Prepared(_), .. } => Err(TransactionError::Concurrent),
            transaction => Ok(transaction),
        }
    }

    pub(super) async fn store(&mut self, next: Option<TransactionMetadata>) -> Result<(), TransactionError> {
        let (coordinator, before) = (&self.broker.transactions, self.slot.bytes);
        let bytes = next.as_ref().map_or(0, |next| self.id.len() + next.bytes());
        let opens =
            next.as_ref().is_some_and(|next| matches!(next.state, TransactionState::Empty | TransactionState::Ongoing));
        let limit = if before == 0 { MAX_BYTES_FOR_NEW_IDS } else { MAX_BYTES };
        if opens && bytes > before && coordinator.bytes.load(Ordering::Relaxed) + bytes - before > limit {
            return Err(TransactionError::Full);
        }
        let entry =
            next.as_ref().map_or_else(|| TransactionMetadata::tombstone(&self.id), |next| next.to_entry(&self.id));
        let ticket = self
            .broker
            .append_internal(&coordinator.topic, &self.id, entry)
            .await
            .ok_or(TransactionError::Unavailable)?;
        coordinator.bytes.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
        *self.slot = Slot { transaction: next, ticket, completion_unwritten: false, bytes };
        Ok(())
    }

    /// A new producer id, if the next step may need one.
    async fn spare_id(&self) -> Result<ProducerId, TransactionError> {
        if self.transaction().is_some_and(|transaction| !transaction.is_exhausted()) {
            return Ok(ProducerId::NONE);
        }
        let id = self.broker.new_producer_id().await;
        id.inspect_err(|error| tracing::error!("{error}")).or(Err(TransactionError::Unavailable))
    }

    /// Fences earlier instances of the producer, and aborts what they left open.
    pub async fn init(
        &mut self,
        claimed: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
    ) -> Result<ProducerIdAndEpoch, TransactionError> {
        if !(1..=self.broker.settings.transactions.max_timeout_ms).contains(&timeout_ms) {
            return Err(TransactionError::InvalidTimeout);
        }
        if self.transaction().is_none() {
            self.store(Some(TransactionMetadata::new(self.spare_id().await?, timeout_ms, now_ms()))).await?;
        } else if !self.current()?.is_repeated_init(claimed)? {
            if self.current()?.state == TransactionState::Ongoing {
                self.fence().await?;
            }
            let spare = self.spare_id().await?;
            self.store(Some(self.current()?.initialised(claimed, timeout_ms, spare, now_ms()))).await?;
        }
        Ok(self.current()?.producer)
    }

    /// The partitions must exist.
    pub async fn add(
        &mut self,
        producer: ProducerIdAndEpoch,
        partitions: &[(Str, i32)],
        origin: Option<RequestOrigin>,
    ) -> Result<(), TransactionError> {
        let current = self.current()?;
        current.check(producer)?;
        if let Some(next) = current.with_partitions(partitions, now_ms()) {
            self.store(Some(next)).await?;
        }
        if let Some((transaction, origin)) = self.slot.transaction.as_mut().zip(origin) {
            transaction.note_addition(origin);
        }
        Ok(())
    }

    /// Takes in partitions that have records of the transaction already. They are its own even if that cannot be
    /// written, since the next start would find them again.
    pub(super) async fn adopt(&mut self, partitions: &[(Str, i32)]) -> Result<(), TransactionError> {
        if let Some(next) = self.current()?.with_partitions(partitions, now_ms())
            && self.store(Some(next.clone())).await.is_err()
        {
            self.slot.transaction = Some(next);
        }
        Ok(())
    }

    /// Whether the producer may write to the partition now, and for as long as this is held.
    pub async fn verify_partition(
        &self,
        producer: ProducerIdAndEpoch,
        topic: &Str,
        partition: i32,
    ) -> Result<(), TransactionError> {
        let current = self.current()?;
        current.check(producer)?;
        if !current.contains(topic, partition) {
            return Err(TransactionError::NotAdded);
        }
        if !current.has_own_epoch() {
            self.broker.log_manager.wait_durable(self.slot.ticket).await;
        }
        Ok(())
    }

    /// Returns when the decision is durable, and gives what the producer goes on as.
    pub async fn end(&mut self, end: &EndTxn) -> Result<ProducerIdAndEpoch, TransactionError> {
        let spare = if end.is_v2 && self.transaction().is_some() { self.spare_id().await? } else { ProducerId::NONE };
        if let Some(prepared) = self.current()?.ended(end, spare, now_ms())? {
            self.decide(prepared).await?;
        } else if let Some(transaction) = &mut self.slot.transaction {
            transaction.note_repeated(end);
        }
        self.transaction().map(TransactionMetadata::next_producer).ok_or(TransactionError::WrongProducer)
    }

    async fn fence(&mut self) -> Result<(), TransactionError> {
        let spare = self.spare_id().await?;
        self.decide(self.current()?.fenced(spare, now_ms())).await?;
        self.complete_prepared().await;
        Ok(())
    }

    async fn decide(&mut self, prepared: TransactionMetadata) -> Result<(), TransactionError> {
        self.store(Some(prepared)).await?;
        self.broker.log_manager.wait_durable(self.slot.ticket).await;
        self.write_markers().await;
        Ok(())
    }

    /// A partition leaves the prepared transaction when it has its marker. One that fails stays, for the next try.
    async fn write_markers(&mut self) {
        let Slot { transaction: Some(transaction), ticket, .. } = &mut *self.slot else { return };
        let Some(marker) = transaction.marker() else { return };
        for (name, index) in std::mem::take(&mut transaction.partitions) {
            let Ok(topic) = self.broker.topics.named(&name) else { continue };
            match self.broker.write_marker(&topic, index, marker).await {
                Ok(written) => *ticket = written.max(*ticket),
                // The topic was deleted, or an administrator's marker has gone before.
                Err(LogError::Deleted | LogError::StaleProducerEpoch { .. }) => {}
                Err(error) => {
                    tracing::error!("the transaction of {:?} cannot be ended in {name}-{index} yet: {error}", self.id);
                    transaction.partitions.insert((name, index));
                }
            }
        }
    }

    /// Completes a prepared transaction, if all its markers can be written.
    pub(super) async fn complete_prepared(&mut self) {
        self.write_markers().await;
        let slot = &mut *self.slot;
        if let Some(transaction) =
            slot.transaction.as_mut().filter(|it| it.marker().is_some() && it.partitions.is_empty())
        {
            self.broker.log_manager.wait_durable(slot.ticket).await;
            transaction.complete();
            slot.completion_unwritten = true;
        }
    }

    /// Aborts a transaction that has run out of time, and writes down one that is complete.
    pub(super) async fn abort_if_expired(&mut self) -> Result<(), TransactionError> {
        if self.current()?.has_timed_out(now_ms()) {
            tracing::warn!("aborting the transaction of {:?}, which has run out of time", self.id);
            self.fence().await?;
        }
        if self.slot.completion_unwritten { self.store(self.slot.transaction.clone()).await } else { Ok(()) }
    }

    pub(super) async fn expire(&mut self, idle_since_ms: i64) -> Result<(), TransactionError> {
        if self.current()?.is_idle_since(idle_since_ms) { self.store(None).await } else { Ok(()) }
    }
}
