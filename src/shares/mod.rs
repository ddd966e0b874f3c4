//! The delivery state of share groups: which records of each partition are available, acquired or archived.
//! Who is a member of a share group is known to the group coordinator.
//!
//! `partition` and `acquire` are the state machine for one group on one partition, and touch no log. `coordinator`
//! keeps each such state under a lock of its own, and `guard` writes each change before it takes effect. `fetch` reads
//! and acquires records, and `sessions` holds the share sessions. `usage` limits the size of the state.
//!
//! The group coordinator knows in which partitions a group has state. It is asked only while the share-partition's
//! lock is held.
//!
//! There is no timer. An acquisition lock expires when its share-partition is next used, and a waiting fetch wakes
//! when the next one is due.

mod acquire;
mod coordinator;
mod fetch;
mod guard;
mod partition;
mod record;
mod sessions;
#[cfg(test)]
mod tests;
mod usage;

pub use acquire::{AcquireLimits, AcquiredRecords};
pub use coordinator::{ShareCoordinator, SharePosition};
pub use fetch::{Delivery, ShareFetch, ShareFetchError};
pub use partition::{AcknowledgeType, Acknowledgement};
pub use sessions::{FINAL_EPOCH, INITIAL_EPOCH, ShareSessionKey};

use crate::protocol::{Str, TopicIdPartition};

/// A share-partition: one partition as one share group sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SharePartitionKey {
    pub group_id: Str,
    pub partition: TopicIdPartition,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShareError {
    #[error("{0}")]
    InvalidRequest(&'static str),
    #[error("The member does not hold these records. Their lock may have expired.")]
    NotHeld,
    #[error("Renewing acquisition locks is not enabled for the group.")]
    NoRenewal,
    #[error("No member of the share group has been given this partition.")]
    NotAssigned,
    #[error("There is no such share session.")]
    NoSession,
    #[error("The share session is at another epoch.")]
    WrongEpoch,
    #[error("The share sessions have reached group.share.max.share.sessions or group.share.max.session.partitions.")]
    TooManySessions,
    #[error("The share group has as much delivery state as group.share.max.state.entries leaves room for.")]
    Full,
    #[error("The share group's state cannot be written at the moment.")]
    Unavailable,
}
