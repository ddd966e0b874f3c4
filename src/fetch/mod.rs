//! What consumers are reading: fetch sessions, and the long poll over the partitions of one.
//!
//! A fetch without a session gets one that lasts as long as the request, so there is only one way to read. A session
//! reads only its *due* partitions: those whose logs changed, those that have more records, and those that the client
//! has just named.

mod budget;
mod long_poll;
mod replica;
mod session;
mod sessions;

pub use budget::FetchBudget;
pub use long_poll::{FetchLimits, FetchPartitionResult, Fetched, LongPoll};
pub use replica::{FetchReplicas, FetchRole};
pub use session::{FetchSession, RequestedPartition};
pub use sessions::{FetchSessionError, FetchSessions};

use crate::log::{LogError, NotLeader};
use crate::remote::RemoteReadError;
use crate::security::Denied;
use crate::topics::{LeaderEpochError, TopicError};

/// Why one partition of a fetch cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Epoch(#[from] LeaderEpochError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Remote(#[from] RemoteReadError),
    #[error("this standby does not have the offset yet")]
    OffsetNotAvailable,
}

impl From<NotLeader> for FetchError {
    fn from(error: NotLeader) -> Self {
        Self::Log(error.into())
    }
}
