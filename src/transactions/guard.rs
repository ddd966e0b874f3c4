//! One transactional id while its lock is held. The state machine decides each step, the step is written to
//! `__transaction_state`, and only then does it become the id's state.

use super::coordinator::TransactionEntry;
use super::usage::IdleId;
use super::{EndTxn, RequestOrigin, TransactionCoordinator, TransactionError, TransactionMetadata, TransactionState};
use crate::coordinator::{KeyedGuard, Time};
use crate::log::{LogError, Ticket};
use crate::protocol::{ProducerId, ProducerIdAndEpoch, Str, TopicPartition};
use crate::record::now_ms;

/// The stored start of an open transaction is corrected once the wall clock has been set by more than this.
const MAX_CLOCK_DRIFT_MS: u64 = 1000;

pub struct TransactionGuard<'a> {
    coordinator: &'a TransactionCoordinator,
    entry: KeyedGuard<'a, Str, TransactionEntry>,
}

impl<'a> TransactionGuard<'a> {
    pub(super) fn new(coordinator: &'a TransactionCoordinator, entry: KeyedGuard<'a, Str, TransactionEntry>) -> Self {
        Self { coordinator, entry }
    }

    /// Returns the id's state, or `None` if the id is not known.
    pub fn transaction(&self) -> Option<&TransactionMetadata> {
        self.entry.transaction.as_ref()
    }

    /// Returns the ticket that must be complete before a client is told anything about this id.
    pub fn ticket(&self) -> Ticket {
        self.entry.ticket
    }

    /// Serves InitProducerId: fences earlier instances of the producer, and aborts what they left open. `claimed` is
    /// the id and epoch that the producer says it has.
    pub async fn init_producer_id(
        &mut self,
        claimed: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
    ) -> Result<ProducerIdAndEpoch, TransactionError> {
        if !(1..=self.coordinator.settings().max_timeout_ms).contains(&timeout_ms) {
            return Err(TransactionError::InvalidTimeout);
        }

        if self.transaction().is_none() {
            let producer_id = self.new_producer_id().await?;
            self.transition_to(Some(TransactionMetadata::new(producer_id, timeout_ms, now_ms()))).await?;
        } else if !self.current()?.is_repeated_init(claimed)? {
            if self.current()?.state == TransactionState::Ongoing {
                self.fence().await?;
            }
            let spare_id = self.spare_producer_id().await?;
            let next = self.current()?.prepare_init(claimed, timeout_ms, spare_id, now_ms());
            self.transition_to(Some(next)).await?;
        }
        Ok(self.current()?.producer)
    }

    /// Adds partitions, which must exist, to the producer's transaction, and opens the transaction if need be.
    pub async fn add_partitions(
        &mut self,
        producer: ProducerIdAndEpoch,
        partitions: &[TopicPartition],
        origin: Option<RequestOrigin>,
    ) -> Result<(), TransactionError> {
        let current = self.current()?;
        current.check_producer(producer)?;
        if let Some(next) = current.prepare_add_partitions(partitions, now_ms()) {
            self.coordinator.usage.check_room(self.entry.key(), &self.entry, &next)?;
            self.transition_to(Some(next)).await?;
        }

        if let Some(origin) = origin
            && let Some(transaction) = &mut self.entry.transaction
        {
            transaction.remember_add_origin(origin);
        }
        Ok(())
    }

    /// Adds partitions in which recovery found records of the transaction. They are added in memory even if that
    /// cannot be written, since the next start would find them again.
    pub(super) async fn add_recovered_partitions(
        &mut self,
        partitions: &[TopicPartition],
    ) -> Result<(), TransactionError> {
        let Some(next) = self.current()?.prepare_add_partitions(partitions, now_ms()) else { return Ok(()) };
        if self.transition_to(Some(next.clone())).await.is_err() {
            self.set_state(Some(next));
        }
        Ok(())
    }

    /// Checks that the producer may write to the partition. The answer holds for as long as this guard does.
    pub async fn verify_partition(
        &self,
        producer: ProducerIdAndEpoch,
        partition: &TopicPartition,
    ) -> Result<(), TransactionError> {
        let current = self.current()?;
        current.check_producer(producer)?;
        if !current.is_ongoing_in(partition) {
            return Err(TransactionError::NotAdded);
        }

        // If the previous transaction had the same epoch, recovery would take the batch for a part of that one,
        // unless it finds this transaction's Ongoing record.
        if !current.ended_with_epoch_bump {
            self.wait_durable().await;
        }
        Ok(())
    }

    /// Serves EndTxn. It returns when the decision is durable, with the id and epoch that the producer goes on with.
    pub async fn end_transaction(&mut self, request: &EndTxn) -> Result<ProducerIdAndEpoch, TransactionError> {
        let spare_id = if request.is_v2 { self.spare_producer_id().await? } else { ProducerId::NONE };
        if let Some(prepared) = self.current()?.prepare_end(request, spare_id, now_ms())? {
            let decision_ticket = self.write_decision_and_markers(prepared).await?;
            self.check_min_in_sync(decision_ticket)?;
        } else if let Some(transaction) = &mut self.entry.transaction {
            transaction.remember_end_origin(request);
        }
        self.transaction().map(TransactionMetadata::next_producer).ok_or(TransactionError::WrongProducer)
    }

    /// Completes a prepared transaction, if all its markers can be written.
    pub(super) async fn complete_prepared(&mut self) {
        self.write_markers().await;

        let has_all_markers = self
            .transaction()
            .is_some_and(|transaction| transaction.is_prepared() && transaction.partitions.is_empty());
        if !has_all_markers {
            return;
        }
        self.wait_durable().await;
        if let Some(transaction) = &mut self.entry.transaction {
            transaction.complete();
        }
        self.entry.completion_unwritten = true;
        self.recount();
    }

    /// Aborts the transaction if it has run out of time.
    pub(super) async fn abort_if_expired(&mut self) -> Result<(), TransactionError> {
        if self.current()?.has_timed_out(Time::now().steady_ms - self.entry.opened_at_ms) {
            self.fence().await?;
            tracing::warn!("aborting the transaction of {:?}, which has run out of time", self.entry.key());
        }
        Ok(())
    }

    /// Stores the start of an open transaction anew if the wall clock has been set since. Otherwise a restart, and a
    /// client that asks, would take the transaction for older or younger than it is.
    pub(super) async fn follow_wall_clock(&mut self) -> Result<(), TransactionError> {
        let current = self.current()?;
        let now = Time::now();
        let started_ms = now.wall_ms - (now.steady_ms - self.entry.opened_at_ms);
        if current.state == TransactionState::Ongoing && current.started_ms.abs_diff(started_ms) > MAX_CLOCK_DRIFT_MS {
            let corrected = TransactionMetadata { started_ms, updated_ms: now.wall_ms, ..current.clone() };
            self.transition_to(Some(corrected)).await?;
        }
        Ok(())
    }

    /// Writes that the transaction is complete, if its last record still says that it is prepared.
    pub(super) async fn write_completion(&mut self) -> Result<(), TransactionError> {
        if self.entry.completion_unwritten {
            self.entry.ticket = self.write_record(self.transaction()).await?;
            self.entry.completion_unwritten = false;
            self.recount();
        }
        Ok(())
    }

    /// Removes the id unless it has been used since it was found idle, and returns whether it did.
    pub(super) async fn remove_if_still_idle(&mut self, idle: &IdleId) -> Result<bool, TransactionError> {
        if !idle.is_still_idle(&self.entry) {
            return Ok(false);
        }
        // The markers of the last transaction must be durable before the tombstone replaces its decision.
        self.complete_prepared().await;
        self.transition_to(None).await?;
        Ok(true)
    }

    /// Aborts the open transaction, if there is one, and removes the id.
    pub(super) async fn abort_and_remove(&mut self) -> Result<(), TransactionError> {
        if self.current()?.state == TransactionState::Ongoing {
            self.fence().await?;
        }
        // This fails while a marker is missing, because only the decision tells the next start to write it.
        self.current()?;
        self.transition_to(None).await
    }

    /// Returns the id's state for a step that needs the last transaction to be complete.
    fn current(&self) -> Result<&TransactionMetadata, TransactionError> {
        let transaction = self.transaction().ok_or(TransactionError::WrongProducer)?;
        if transaction.is_prepared() {
            return Err(TransactionError::Concurrent);
        }
        Ok(transaction)
    }

    /// Waits until all in-sync nodes have what was written for this id. That is enough to keep the steps in order, and
    /// `min.insync.replicas` decides only what a client is told.
    async fn wait_durable(&self) {
        self.coordinator.services.log_manager.wait_durable(self.entry.ticket.without_min_in_sync()).await;
    }

    /// Checks that no client is told of a step that too few nodes have.
    pub(super) fn check_min_in_sync(&self, ticket: Ticket) -> Result<(), TransactionError> {
        if self.coordinator.services.log_manager.lacks_min_in_sync(ticket) {
            return Err(TransactionError::Unavailable);
        }
        Ok(())
    }

    /// Writes `next`, or a tombstone for `None`, and then makes it the id's state.
    async fn transition_to(&mut self, next: Option<TransactionMetadata>) -> Result<(), TransactionError> {
        self.entry.ticket = self.write_record(next.as_ref()).await?;
        self.entry.completion_unwritten = false;
        self.set_state(next);
        Ok(())
    }

    async fn write_record(&self, state: Option<&TransactionMetadata>) -> Result<Ticket, TransactionError> {
        let id = self.entry.key();
        let record = match state {
            Some(state) => state.to_record(id),
            None => TransactionMetadata::tombstone(id),
        };
        self.coordinator.topic.append_on_pool(id, record).await.ok_or(TransactionError::Unavailable)
    }

    fn set_state(&mut self, next: Option<TransactionMetadata>) {
        let now_ms = Time::now().steady_ms;
        let was_ongoing = self.transaction().is_some_and(|current| current.state == TransactionState::Ongoing);
        if !was_ongoing {
            self.entry.opened_at_ms = now_ms;
        }
        self.entry.used_at_ms = now_ms;
        self.entry.transaction = next;
        self.recount();
    }

    fn recount(&mut self) {
        let id = self.entry.key().clone();
        self.coordinator.usage.recount(&id, &mut self.entry);
    }

    async fn new_producer_id(&self) -> Result<ProducerId, TransactionError> {
        let services = &self.coordinator.services;
        services.producer_ids.allocate(&services.pools).await.map_err(|error| {
            if !error.is_refusal_of_set() {
                tracing::error!("{error}");
            }
            TransactionError::Unavailable
        })
    }

    /// Returns a new producer id if the current one has used up its epochs, and otherwise `ProducerId::NONE`.
    async fn spare_producer_id(&self) -> Result<ProducerId, TransactionError> {
        if self.transaction().is_some_and(TransactionMetadata::is_epoch_exhausted) {
            return self.new_producer_id().await;
        }
        Ok(ProducerId::NONE)
    }

    /// Aborts the open transaction under an epoch that its producer does not have.
    async fn fence(&mut self) -> Result<(), TransactionError> {
        let spare_id = self.spare_producer_id().await?;
        let prepared = self.current()?.prepare_fence(spare_id, now_ms());
        self.write_decision_and_markers(prepared).await?;
        self.complete_prepared().await;
        Ok(())
    }

    /// Makes the decision durable, and only then writes the markers. If a marker came first, a crash could leave the
    /// transaction committed in one partition while the coordinator goes on to abort it in the others. Returns
    /// the decision's ticket.
    async fn write_decision_and_markers(&mut self, prepared: TransactionMetadata) -> Result<Ticket, TransactionError> {
        self.transition_to(Some(prepared)).await?;
        let decision_ticket = self.entry.ticket;
        self.wait_durable().await;
        self.write_markers().await;
        Ok(decision_ticket)
    }

    /// Writes the markers that a prepared transaction still needs. A partition leaves the transaction when it has its
    /// marker. One whose write fails stays, for the next try.
    async fn write_markers(&mut self) {
        let Some(marker) = self.transaction().and_then(TransactionMetadata::marker) else { return };
        let id = self.entry.key().clone();
        let TransactionEntry { transaction: Some(transaction), ticket, .. } = &mut *self.entry else { return };
        if transaction.partitions.is_empty() {
            return;
        }

        for partition in std::mem::take(&mut transaction.partitions) {
            let Ok(topic) = self.coordinator.services.topics.get_by_name(&partition.topic) else { continue };
            match self.coordinator.write_marker(&topic, partition.partition, marker).await {
                // A partition that is below its minimum holds back its readers, but not the producer's next transaction.
                Ok(marker_ticket) => *ticket = marker_ticket.without_min_in_sync().max(*ticket),
                // The topic was deleted, or an administrator's marker has ended the transaction already.
                Err(LogError::Deleted | LogError::StaleProducerEpoch { .. }) => {}
                Err(error) => {
                    if !error.is_refusal_of_set() {
                        tracing::error!("the transaction of {id:?} cannot be ended in {partition} yet: {error}");
                    }
                    transaction.partitions.insert(partition);
                }
            }
        }
        self.recount();
    }
}
