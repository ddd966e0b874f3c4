//! One transactional id, as a state machine: each step takes the time and gives the next state, which the caller writes
//! before it takes it for the current one.
//!
//! Under the first protocol a producer keeps its epoch until another instance takes the id. Under the second (KIP-890)
//! each transaction ends with a new epoch, so nothing that is left over from it can be taken for a part of the next.

mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::protocol::{ProducerId, Str, owned};
use crate::record::{TxnMarker, TxnResult};

/// No producer is given this epoch, so that there is always one left to fence it with.
const LAST_EPOCH: i16 = i16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransactionError {
    #[error("The transactional id is empty.")]
    EmptyId,
    #[error("This broker is a read-only mirror.")]
    ReadOnly,
    #[error("The transaction timeout is not positive, or is above transaction.max.timeout.ms.")]
    InvalidTimeout,
    #[error("The producer id is not that of the transactional id.")]
    WrongProducer,
    #[error("A newer instance of the producer has taken over, or its transaction timed out.")]
    Fenced,
    #[error("The request does not fit the state of the transaction.")]
    InvalidState,
    #[error("The partition was not added to the transaction.")]
    NotAdded,
    #[error("The last transaction is still being ended.")]
    Concurrent,
    #[error("The broker has as many transactional ids and open transactions as it can keep.")]
    Full,
    #[error("The transaction's state cannot be written at the moment.")]
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerIdAndEpoch {
    pub id: ProducerId,
    pub epoch: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionState {
    Empty,
    Ongoing,
    /// Decided, and its markers may not all be durable.
    Prepared(TxnResult),
    Complete(TxnResult),
}

impl TransactionState {
    /// Kafka's, in the order of its numbers. The last two are never seen here.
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
    const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepared(TxnResult::Commit),
        Self::Prepared(TxnResult::Abort),
        Self::Complete(TxnResult::Commit),
        Self::Complete(TxnResult::Abort),
    ];

    fn number(self) -> usize {
        Self::ALL.iter().position(|state| *state == self).unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.number()]
    }
}

/// Where a request came from. Connections are numbered as they are accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestOrigin {
    pub connection: u64,
    pub newest_connection: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionMetadata {
    /// Once a transaction is prepared, that of its markers.
    pub producer: ProducerIdAndEpoch,
    pub state: TransactionState,
    pub partitions: BTreeSet<(Str, i32)>,
    pub timeout_ms: i32,
    /// By the wall clock, so that they mean the same after a restart.
    pub started_ms: i64,
    pub updated_ms: i64,
    /// Whether the last transaction ended with a new epoch.
    bumped: bool,
    /// When the epochs of one producer id are used up, the id that comes next, and afterwards the one before.
    next_id: ProducerId,
    previous_id: ProducerId,
    /// What the producer was before it asked for its current epoch, in case it lost the answer. Not stored.
    asked_as: Option<ProducerIdAndEpoch>,
    /// Of the EndTxn of the last transaction under this epoch. Not stored, as connections do not outlive the broker.
    last_end: Option<RequestOrigin>,
    /// The connection that last added to the transaction.
    added_by: Option<u64>,
}

impl TransactionMetadata {
    pub fn new(id: ProducerId, timeout_ms: i32, now_ms: i64) -> Self {
        Self {
            producer: ProducerIdAndEpoch { id, epoch: 0 },
            state: TransactionState::Empty,
            partitions: BTreeSet::new(),
            timeout_ms,
            started_ms: -1,
            updated_ms: now_ms,
            bumped: false,
            next_id: ProducerId::NONE,
            previous_id: ProducerId::NONE,
            asked_as: None,
            last_end: None,
            added_by: None,
        }
    }

    /// Whether the next step that gives a new epoch needs a `spare` producer id.
    pub fn is_exhausted(&self) -> bool {
        self.producer.epoch >= LAST_EPOCH - 1
    }

    /// Whether records under the current epoch are known not to belong to the last transaction.
    pub fn has_own_epoch(&self) -> bool {
        self.bumped
    }

    pub fn check(&self, producer: ProducerIdAndEpoch) -> Result<(), TransactionError> {
        match producer {
            _ if producer == self.producer && producer.epoch < LAST_EPOCH => Ok(()),
            ProducerIdAndEpoch { id, .. }
                if id == self.producer.id || (id == self.previous_id && id != ProducerId::NONE) =>
            {
                Err(TransactionError::Fenced)
            }
            _ => Err(TransactionError::WrongProducer),
        }
    }

    /// Whether this is what the producer was until its last transaction ended with a new epoch.
    fn ended_as(&self, producer: ProducerIdAndEpoch) -> bool {
        let before = match self.producer.epoch {
            0 => ProducerIdAndEpoch { id: self.previous_id, epoch: LAST_EPOCH - 1 },
            epoch => ProducerIdAndEpoch { epoch: epoch - 1, ..self.producer },
        };
        self.bumped && matches!(self.state, TransactionState::Complete(_)) && producer == before
    }

    /// Checks a producer that asks for a new epoch and says which it has. True if it was given one already.
    pub fn is_repeated_init(&self, claimed: Option<ProducerIdAndEpoch>) -> Result<bool, TransactionError> {
        match claimed {
            Some(_) if claimed == self.asked_as => Ok(true),
            Some(claimed) if !self.ended_as(claimed) => {
                self.check(claimed).map(|()| false).or(Err(TransactionError::Fenced))
            }
            _ => Ok(false),
        }
    }

    /// For a new instance of the producer, or one that starts afresh. No transaction may be under way.
    pub fn initialised(
        &self,
        claimed: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
        spare: ProducerId,
        now_ms: i64,
    ) -> Self {
        let (producer, previous_id) = match claimed {
            // Nobody has used the epoch with which its transaction ended, as after a timeout.
            Some(claimed) if self.ended_as(claimed) => (self.producer, self.previous_id),
            _ if self.is_exhausted() => (ProducerIdAndEpoch { id: spare, epoch: 0 }, self.producer.id),
            _ => (ProducerIdAndEpoch { epoch: self.producer.epoch + 1, ..self.producer }, self.previous_id),
        };
        Self { producer, previous_id, asked_as: claimed, ..Self::new(spare, timeout_ms, now_ms) }
    }

    pub fn contains(&self, topic: &Str, partition: i32) -> bool {
        self.state == TransactionState::Ongoing && self.partitions.contains(&(topic.clone(), partition))
    }

    /// `None` if it has the partitions already.
    pub fn with_partitions(&self, added: &[(Str, i32)], now_ms: i64) -> Option<Self> {
        if self.state == TransactionState::Ongoing && added.iter().all(|partition| self.partitions.contains(partition))
        {
            return None;
        }
        let started_ms = if self.state == TransactionState::Ongoing { self.started_ms } else { now_ms };
        let mut next = Self { state: TransactionState::Ongoing, started_ms, updated_ms: now_ms, ..self.clone() };
        next.partitions.extend(added.iter().map(|(topic, index)| (owned(topic), *index)));
        Some(next)
    }

    pub fn note_addition(&mut self, origin: RequestOrigin) {
        self.added_by = Some(origin.connection);
    }

    /// Copies of the request may be on their way on any connection that is open by now.
    pub fn note_repeated(&mut self, end: &EndTxn) {
        self.last_end = (!end.is_v2).then_some(end.origin);
    }

    /// `None` if the request repeats the one that ended the last transaction.
    pub fn ended(&self, end: &EndTxn, spare: ProducerId, now_ms: i64) -> Result<Option<Self>, TransactionError> {
        let is_last = |producer| if end.is_v2 { self.ended_as(producer) } else { self.check(producer).is_ok() };
        match self.state {
            TransactionState::Complete(decision) if is_last(end.producer) => {
                return if decision == end.decision { Ok(None) } else { Err(TransactionError::InvalidState) };
            }
            TransactionState::Prepared(_) => return Err(TransactionError::Concurrent),
            _ => self.check(end.producer)?,
        }
        // Under the second protocol a producer may not know whether any write arrived, so it can abort nothing.
        let has_something = self.state == TransactionState::Ongoing || (end.is_v2 && end.decision == TxnResult::Abort);
        if !has_something || (!end.is_v2 && self.is_straggler(end.origin)) {
            return Err(TransactionError::InvalidState);
        }
        let prepared = self.prepared(end.decision, end.is_v2.then_some(spare), now_ms);
        Ok(Some(Self { last_end: (!end.is_v2).then_some(end.origin), ..prepared }))
    }

    /// The first protocol cannot tell an EndTxn from a late copy of the last one. But such a copy comes on a connection
    /// that was open before the last transaction ended on another, and that the producer has not used since.
    fn is_straggler(&self, origin: RequestOrigin) -> bool {
        let passed_over =
            |last: RequestOrigin| origin.connection != last.connection && origin.connection <= last.newest_connection;
        self.last_end.is_some_and(passed_over) && self.added_by.is_some_and(|used| used != origin.connection)
    }

    /// Aborted by the broker, under an epoch that its producer does not have.
    pub fn fenced(&self, spare: ProducerId, now_ms: i64) -> Self {
        Self { last_end: None, ..self.prepared(TxnResult::Abort, Some(spare), now_ms) }
    }

    /// With a spare id, under a new epoch.
    fn prepared(&self, decision: TxnResult, spare: Option<ProducerId>, now_ms: i64) -> Self {
        let producer =
            ProducerIdAndEpoch { epoch: self.producer.epoch.saturating_add(spare.is_some().into()), ..self.producer };
        let next_id = spare.filter(|_| self.is_exhausted()).unwrap_or(ProducerId::NONE);
        let started_ms = if self.state == TransactionState::Ongoing { self.started_ms } else { now_ms };
        Self {
            producer,
            state: TransactionState::Prepared(decision),
            bumped: spare.is_some(),
            next_id,
            started_ms,
            updated_ms: now_ms,
            added_by: None,
            asked_as: None,
            ..self.clone()
        }
    }

    /// What a prepared transaction writes to its partitions.
    pub fn marker(&self) -> Option<TxnMarker> {
        let TransactionState::Prepared(decision) = self.state else { return None };
        Some(TxnMarker {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            decision,
            coordinator_epoch: 0,
        })
    }

    /// Whether a transaction that a partition has open under this epoch is the prepared one, and not the next.
    pub fn was_written_under(&self, epoch: i16) -> bool {
        !self.bumped || epoch < self.producer.epoch
    }

    /// What the producer goes on as.
    pub fn next_producer(&self) -> ProducerIdAndEpoch {
        if self.next_id == ProducerId::NONE { self.producer } else { ProducerIdAndEpoch { id: self.next_id, epoch: 0 } }
    }

    /// For when the markers are durable.
    pub fn complete(&mut self) {
        let TransactionState::Prepared(decision) = self.state else { return };
        if self.next_id != ProducerId::NONE {
            (self.previous_id, self.producer, self.next_id) =
                (self.producer.id, self.next_producer(), ProducerId::NONE);
        }
        self.state = TransactionState::Complete(decision);
        self.partitions.clear();
    }

    pub fn has_timed_out(&self, now_ms: i64) -> bool {
        self.state == TransactionState::Ongoing && now_ms - self.started_ms > self.timeout_ms.into()
    }

    pub fn is_idle_since(&self, time_ms: i64) -> bool {
        matches!(self.state, TransactionState::Empty | TransactionState::Complete(_)) && self.updated_ms <= time_ms
    }

    /// About what it takes in memory.
    pub fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.partitions.iter().map(|(topic, _)| 64 + topic.len()).sum::<usize>()
    }
}

pub struct EndTxn {
    pub producer: ProducerIdAndEpoch,
    pub decision: TxnResult,
    /// Whether it is of the second protocol.
    pub is_v2: bool,
    pub origin: RequestOrigin,
}
