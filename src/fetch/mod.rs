//! What consumers are reading: fetch sessions, and the long poll over the partitions of one.
//!
//! A fetch without a session gets one that lasts as long as the request, so there is one way to read. A session looks
//! only at the partitions that are *due*: those that changed, that have more to give, or that the client just named.

mod backlog;
mod poll;
mod room;
mod session;
mod sessions;

pub use backlog::{Reservation, ResponseMemory};
pub use poll::{FetchLimits, Fetched, LongPoll, PartitionResult};
pub use room::FetchBudget;
pub use session::{FetchSession, RequestedPartition};
pub use sessions::{FetchSessions, SessionError};

use crate::log::LogError;
use crate::security::Denied;
use crate::topics::{EpochError, TopicError};

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Epoch(#[from] EpochError),
    #[error(transparent)]
    Log(#[from] LogError),
}
