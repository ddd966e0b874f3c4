//! The state machine of one transactional id.
//!
//! Each `prepare_` method takes the time and returns the next state. The caller writes that state before it makes it
//! the current one.
//!
//! Under transaction version 1, a producer keeps its epoch until another instance takes the id. Under transaction
//! version 2 (KIP-890), each transaction ends with a new epoch, so no late request of one transaction can be taken for
//! a part of the next.
//!
//! A producer id has only so many epochs. The steps that bump the epoch therefore take a `spare_id`, which the caller
//! must have allocated if `is_epoch_exhausted` says so, and which is otherwise not used.

use std::collections::BTreeSet;

use super::TransactionError;
use crate::protocol::{ProducerId, ProducerIdAndEpoch, TopicPartition, owned};
use crate::record::{TxnMarker, TxnResult};

/// No producer is given this epoch, so that there is always one left to fence the producer with.
pub(super) const LAST_EPOCH: i16 = i16::MAX;
/// Kafka stores this as the start of a transaction that has not started.
const NOT_STARTED: i64 = -1;
/// A partition in a transaction takes about this much memory, besides the name of its topic.
const PARTITION_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionState {
    Empty,
    Ongoing,
    /// The transaction is decided, but its markers may not all be durable.
    Prepared(TxnResult),
    Complete(TxnResult),
}

impl TransactionState {
    /// Kafka's names for the states, in the order of Kafka's ids. The last two states never occur here.
    pub const NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareCommit",
        "PrepareAbort",
        "CompleteCommit",
        "CompleteAbort",
        "Dead",
        "PrepareEpochFence",
    ];
    const BY_ID: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepared(TxnResult::Commit),
        Self::Prepared(TxnResult::Abort),
        Self::Complete(TxnResult::Commit),
        Self::Complete(TxnResult::Abort),
    ];

    /// Returns the number under which Kafka stores the state.
    pub(super) fn id(self) -> i8 {
        Self::BY_ID.iter().position(|state| *state == self).unwrap_or_default() as i8
    }

    pub(super) fn from_id(id: i8) -> Option<Self> {
        Self::BY_ID.get(usize::try_from(id).ok()?).copied()
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.id() as usize]
    }
}

/// Where a request came from. Connections are numbered in the order in which they are accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestOrigin {
    pub connection: u64,
    /// The last connection that the broker had accepted when the request arrived.
    pub newest_connection: u64,
}

/// A request to commit or abort.
pub struct EndTxn {
    pub producer: ProducerIdAndEpoch,
    pub decision: TxnResult,
    /// Whether the producer speaks transaction version 2.
    pub is_v2: bool,
    pub origin: RequestOrigin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionMetadata {
    /// The producer that owns the id. Once a transaction is prepared, this is the id and epoch of its markers.
    pub producer: ProducerIdAndEpoch,
    pub state: TransactionState,
    pub partitions: BTreeSet<TopicPartition>,
    pub timeout_ms: i32,
    /// When the transaction was opened. Both times are by the wall clock, so that they can be stored.
    pub started_ms: i64,
    pub updated_ms: i64,
    /// Whether the last transaction ended with a new epoch.
    pub(super) ended_with_epoch_bump: bool,
    /// The producer id that takes over when the prepared transaction is complete, if the epochs are used up.
    pub(super) next_producer_id: ProducerId,
    /// The producer id whose epochs were used up before the current one took over.
    pub(super) previous_producer_id: ProducerId,
    /// What the producer claimed in the InitProducerId that gave it the current epoch. It claims the same again if it
    /// lost the answer. This is not stored.
    pub(super) last_init_claim: Option<ProducerIdAndEpoch>,
    /// Where the last EndTxn under the current epoch came from. This is not stored, since connections do not outlive
    /// the broker.
    pub(super) last_end_origin: Option<RequestOrigin>,
    /// The connection that last added a partition to the open transaction. This is not stored either.
    pub(super) last_add_connection: Option<u64>,
}

impl TransactionMetadata {
    pub fn new(producer_id: ProducerId, timeout_ms: i32, now_ms: i64) -> Self {
        Self {
            producer: ProducerIdAndEpoch { id: producer_id, epoch: 0 },
            state: TransactionState::Empty,
            partitions: BTreeSet::new(),
            timeout_ms,
            started_ms: NOT_STARTED,
            updated_ms: now_ms,
            ended_with_epoch_bump: false,
            next_producer_id: ProducerId::NONE,
            previous_producer_id: ProducerId::NONE,
            last_init_claim: None,
            last_end_origin: None,
            last_add_connection: None,
        }
    }

    /// Returns whether the next step that bumps the epoch needs a spare producer id.
    pub fn is_epoch_exhausted(&self) -> bool {
        self.producer.epoch >= LAST_EPOCH - 1
    }

    pub fn is_prepared(&self) -> bool {
        matches!(self.state, TransactionState::Prepared(_))
    }

    /// Returns whether a transaction is open and includes the partition.
    pub fn is_ongoing_in(&self, partition: &TopicPartition) -> bool {
        self.state == TransactionState::Ongoing && self.partitions.contains(partition)
    }

    /// Checks that a request comes from the instance of the producer that owns the id now.
    pub fn check_producer(&self, producer: ProducerIdAndEpoch) -> Result<(), TransactionError> {
        if producer == self.producer && producer.epoch < LAST_EPOCH {
            return Ok(());
        }
        let has_previous_id = producer.id != ProducerId::NONE && producer.id == self.previous_producer_id;
        if producer.id == self.producer.id || has_previous_id {
            return Err(TransactionError::Fenced);
        }
        Err(TransactionError::WrongProducer)
    }

    /// Returns whether the last transaction is complete, ended with an epoch bump, and was run by `producer`.
    fn is_producer_before_bump(&self, producer: ProducerIdAndEpoch) -> bool {
        let before_bump = match self.producer.epoch {
            0 => ProducerIdAndEpoch { id: self.previous_producer_id, epoch: LAST_EPOCH - 1 },
            epoch => ProducerIdAndEpoch { id: self.producer.id, epoch: epoch - 1 },
        };
        self.ended_with_epoch_bump && matches!(self.state, TransactionState::Complete(_)) && producer == before_bump
    }

    /// Checks the id and epoch that an InitProducerId claims, and returns whether the request repeats the one that
    /// gave the current epoch.
    pub fn is_repeated_init(&self, claimed: Option<ProducerIdAndEpoch>) -> Result<bool, TransactionError> {
        let Some(claimed) = claimed else { return Ok(false) };
        if self.last_init_claim == Some(claimed) {
            return Ok(true);
        }
        if self.is_producer_before_bump(claimed) || self.check_producer(claimed).is_ok() {
            return Ok(false);
        }
        Err(TransactionError::Fenced)
    }

    /// Returns the state for a new instance of the producer, or for one that starts afresh. No transaction may be
    /// under way.
    pub fn prepare_init(
        &self,
        claimed: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
        spare_id: ProducerId,
        now_ms: i64,
    ) -> Self {
        let mut next = Self::new(self.producer.id, timeout_ms, now_ms);
        next.previous_producer_id = self.previous_producer_id;
        next.last_init_claim = claimed;

        if claimed.is_some_and(|claimed| self.is_producer_before_bump(claimed)) {
            // Nobody has used the epoch with which this producer's transaction ended, as after a timeout.
            next.producer.epoch = self.producer.epoch;
        } else if self.is_epoch_exhausted() {
            next.producer = ProducerIdAndEpoch { id: spare_id, epoch: 0 };
            next.previous_producer_id = self.producer.id;
        } else {
            next.producer.epoch = self.producer.epoch + 1;
        }
        next
    }

    /// Returns the state with an open transaction that includes the partitions, or `None` if that is the state now.
    pub fn prepare_add_partitions(&self, added: &[TopicPartition], now_ms: i64) -> Option<Self> {
        let is_ongoing = self.state == TransactionState::Ongoing;
        if is_ongoing && added.iter().all(|partition| self.partitions.contains(partition)) {
            return None;
        }

        let mut next = self.clone();
        next.state = TransactionState::Ongoing;
        next.updated_ms = now_ms;
        if !is_ongoing {
            next.started_ms = now_ms;
        }
        // The names are copied, since they are slices of the request.
        next.partitions.extend(added.iter().map(|added| TopicPartition::new(owned(&added.topic), added.partition)));
        Some(next)
    }

    /// Remembers which connection the producer uses now, for `is_late_end_txn`.
    pub fn remember_add_origin(&mut self, origin: RequestOrigin) {
        self.last_add_connection = Some(origin.connection);
    }

    /// Remembers where an EndTxn came from, for `is_late_end_txn`. Copies of the request may be on their way on any
    /// connection that is open by now. Under version 2 the epoch tells them apart, so nothing is kept.
    pub fn remember_end_origin(&mut self, request: &EndTxn) {
        self.last_end_origin = if request.is_v2 { None } else { Some(request.origin) };
    }

    /// Returns the prepared state for an EndTxn, or `None` if the request repeats the one that ended the last
    /// transaction.
    pub fn prepare_end(
        &self,
        request: &EndTxn,
        spare_id: ProducerId,
        now_ms: i64,
    ) -> Result<Option<Self>, TransactionError> {
        if self.is_prepared() {
            return Err(TransactionError::Concurrent);
        }
        if let TransactionState::Complete(decision) = self.state
            && self.ran_last_transaction(request)
        {
            return if decision == request.decision { Ok(None) } else { Err(TransactionError::InvalidState) };
        }
        self.check_producer(request.producer)?;

        // Under version 2 a producer may not know whether any of its writes arrived, so it may abort a transaction
        // that was never opened.
        let may_end_unopened = request.is_v2 && request.decision == TxnResult::Abort;
        if self.state != TransactionState::Ongoing && !may_end_unopened {
            return Err(TransactionError::InvalidState);
        }
        if !request.is_v2 && self.is_late_end_txn(request.origin) {
            return Err(TransactionError::InvalidState);
        }

        let mut prepared = self.decided(request.decision, now_ms);
        if request.is_v2 {
            prepared.bump_epoch(spare_id);
        }
        prepared.remember_end_origin(request);
        Ok(Some(prepared))
    }

    /// Returns whether the request has the id and epoch under which the completed transaction ran.
    fn ran_last_transaction(&self, request: &EndTxn) -> bool {
        if request.is_v2 {
            self.is_producer_before_bump(request.producer)
        } else {
            self.check_producer(request.producer).is_ok()
        }
    }

    /// Under version 1, an EndTxn looks the same as a late copy of the previous one. But a late copy comes on a
    /// connection that was already open when the previous transaction ended on another connection, and that the
    /// producer has not used since.
    fn is_late_end_txn(&self, origin: RequestOrigin) -> bool {
        let Some(last_end) = self.last_end_origin else { return false };
        let was_left_behind =
            origin.connection != last_end.connection && origin.connection <= last_end.newest_connection;
        let producer_uses_another = self.last_add_connection.is_some_and(|used| used != origin.connection);
        was_left_behind && producer_uses_another
    }

    /// Returns the prepared state for an abort by the broker, under an epoch that the producer does not have.
    pub fn prepare_fence(&self, spare_id: ProducerId, now_ms: i64) -> Self {
        let mut prepared = self.decided(TxnResult::Abort, now_ms);
        prepared.bump_epoch(spare_id);
        prepared.last_end_origin = None;
        prepared
    }

    /// Returns the prepared state with this decision, still under the current epoch.
    fn decided(&self, decision: TxnResult, now_ms: i64) -> Self {
        let started_ms = if self.state == TransactionState::Ongoing { self.started_ms } else { now_ms };
        Self {
            state: TransactionState::Prepared(decision),
            started_ms,
            updated_ms: now_ms,
            ended_with_epoch_bump: false,
            next_producer_id: ProducerId::NONE,
            last_init_claim: None,
            last_add_connection: None,
            ..self.clone()
        }
    }

    /// Gives the markers of a prepared transaction a new epoch. If that is the last epoch, the producer goes on with
    /// the spare id.
    fn bump_epoch(&mut self, spare_id: ProducerId) {
        if self.is_epoch_exhausted() {
            self.next_producer_id = spare_id;
        }
        self.producer.epoch = self.producer.epoch.saturating_add(1);
        self.ended_with_epoch_bump = true;
    }

    /// Returns the marker that the transaction writes to its partitions, or `None` unless it is prepared.
    pub fn marker(&self) -> Option<TxnMarker> {
        let TransactionState::Prepared(decision) = self.state else { return None };
        Some(TxnMarker {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            result: decision,
            coordinator_epoch: 0,
        })
    }

    /// Returns whether a transaction that a partition has open under this epoch is the prepared one, and not the next.
    pub fn was_written_under(&self, epoch: i16) -> bool {
        !self.ended_with_epoch_bump || epoch < self.producer.epoch
    }

    /// Returns the id and epoch with which the producer runs its next transaction.
    pub fn next_producer(&self) -> ProducerIdAndEpoch {
        if self.next_producer_id == ProducerId::NONE {
            return self.producer;
        }
        ProducerIdAndEpoch { id: self.next_producer_id, epoch: 0 }
    }

    /// Completes a prepared transaction. Its markers must be durable.
    pub fn complete(&mut self) {
        let TransactionState::Prepared(decision) = self.state else { return };
        if self.next_producer_id != ProducerId::NONE {
            self.previous_producer_id = self.producer.id;
            self.producer = self.next_producer();
            self.next_producer_id = ProducerId::NONE;
        }
        self.state = TransactionState::Complete(decision);
        self.partitions.clear();
    }

    /// Returns whether a transaction is open, given that it was opened `age_ms` ago, for longer than its timeout.
    pub fn has_timed_out(&self, age_ms: i64) -> bool {
        self.state == TransactionState::Ongoing && age_ms > self.timeout_ms.into()
    }

    /// Returns whether a transaction is open or prepared.
    pub fn is_under_way(&self) -> bool {
        matches!(self.state, TransactionState::Ongoing | TransactionState::Prepared(_))
    }

    /// Returns about how much memory the id takes. The struct counts twice, to cover its lock and its place in the map.
    pub fn estimated_bytes(&self) -> usize {
        let partition_bytes: usize =
            self.partitions.iter().map(|partition| PARTITION_BYTES + partition.topic.len()).sum();
        2 * size_of::<Self>() + partition_bytes
    }
}
