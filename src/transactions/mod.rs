//! The transaction coordinator.
//!
//! `metadata` is the state machine of one transactional id, and touches no log. `guard` makes each of its steps
//! durable and writes the markers. `coordinator` holds all ids and runs their timers, and `recovery` brings them to
//! agree with the partitions after a start. `usage` counts their memory, and chooses the idle ids to drop.
//!
//! Each transactional id has a lock of its own. A produce holds that lock from its check to its append, and an EndTxn
//! holds it from its decision to its last marker. So no record can slip in behind its transaction's marker, and no
//! marker behind a record of the next transaction.
//!
//! Three rules keep a transaction atomic across a crash, and each costs at most one round of syncs:
//!
//! 1. The decision is durable before any marker is written. A commit is answered at that point.
//! 2. The markers are durable before the id's next record replaces the decision.
//! 3. Under transaction version 1, consecutive transactions share a producer epoch, so recovery cannot tell which one
//!    a batch belongs to. A produce therefore waits until the new transaction's Ongoing record is durable.

mod coordinator;
mod guard;
mod metadata;
mod record;
mod recovery;
#[cfg(test)]
mod tests;
mod usage;

pub use coordinator::TransactionCoordinator;
pub use guard::TransactionGuard;
pub use metadata::{EndTxn, RequestOrigin, TransactionMetadata, TransactionState};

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
    #[error("The open transactions take as much memory as transaction.open.max.bytes allows.")]
    Full,
    #[error("The transaction's state cannot be written at the moment.")]
    Unavailable,
    #[error("This is not the correct coordinator.")]
    NotCoordinator,
}
