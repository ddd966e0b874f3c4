//! Compaction: of each key, only the last record stays.
//!
//! `due` says when a log needs it, and `cleaner` looks at the logs that might. A `pass` notes the last offset of each
//! key in `keys`, as many as fit, and goes through the segments from the oldest on: `sieve` says what stays of a batch,
//! `draft` gathers that in a new segment, and `swap` puts it in the place of the old ones.
//!
//! - Only sealed segments below a durable recovery point are touched, since past it recovery takes a gap for the end.
//! - Each swap is durable before the next begins. So a tombstone gets its delete horizon only when the older records of
//!   its key are gone for good, and a crash cannot bring them back.
//! - One compaction runs on a log at a time. It holds `chores` only to open, make and swap files.

mod cleaner;
mod draft;
mod due;
mod keys;
mod pace;
mod pass;
mod sieve;
pub(super) mod swap;

use std::io;

pub use cleaner::Cleaner;
pub(super) use cleaner::Inbox;
pub use pace::Throttler;
use swap::Swap;

use super::LogError;
use super::commit::checkpoint::Compacted;
use crate::protocol::Offset;

/// Who reads a log, which decides how soon it is compacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogKind {
    User,
    /// The broker replays it whole at every start, so it has to stay near the size of its live keys.
    Internal,
}

/// What a log keeps in memory for compaction.
#[derive(Default)]
pub(super) struct Compaction {
    pub done: Compacted,
    /// That of the last checkpoint that this process made durable.
    pub recovery_point: Offset,
    /// Counts the swaps and mendings, each of which moves batches to other positions.
    pub generation: u32,
    /// Those whose markers are still on the disk.
    swaps: Vec<Swap>,
    /// Whether the log is in a cleaner's inbox.
    listed: bool,
}

/// Why a compaction ended early. The swaps that it made stay.
#[derive(Debug, thiserror::Error)]
enum Interrupted {
    #[error("the broker is stopping")]
    Stopping,
    #[error("a segment was deleted or mended meanwhile")]
    Overtaken,
    #[error(transparent)]
    Failed(#[from] LogError),
}

impl From<io::Error> for Interrupted {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.into())
    }
}
