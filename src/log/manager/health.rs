//! What the logs of one data directory have done since the start, and whether they can go on.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::disk::{WritePriority, is_full};
use crate::log::LogManager;
use crate::metrics::{Counter, Histogram};

/// With less than this, a batch of the default size may not fit.
const MIN_FREE_BYTES: u64 = 1 << 20;
const MAX_ROUND: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct StorageStats {
    /// Of the rounds of commits.
    pub sync_times: Histogram,
    pub compactions: Counter,
    pub failed_compactions: Counter,
    /// Of the segments that compaction has replaced, and of those that it put in their place.
    pub compacted_bytes: Counter,
    pub kept_bytes: Counter,
    /// In recovery: the logs that are to be opened and that have been, and what was read for it.
    pub listed_logs: Counter,
    pub recovered_logs: Counter,
    pub scanned_bytes: Counter,
    pub(in crate::log) round_began: Mutex<Option<Instant>>,
}

/// Why records are not taken. Anybody may read these, so they name no path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageHealthError {
    #[error("the disk is full")]
    Full,
    #[error("log.disk.max.bytes is reached, and no segment can be dropped")]
    Capped,
    #[error("a sync has been waiting for the disk for over {MAX_ROUND:?}")]
    Stalled,
    #[error("the disk gives errors; the log has them")]
    Failing,
}

impl LogManager {
    /// Blocks.
    pub fn check_writable(&self) -> Result<(), StorageHealthError> {
        if self.stats.round_began.lock().is_some_and(|began| began.elapsed() > MAX_ROUND) {
            return Err(StorageHealthError::Stalled);
        }
        let (disk, root) = (self.disk(), self.root());
        let space = disk
            .check_writable(root)
            .and_then(|()| disk.refill_reserve(WritePriority::Normal))
            .and_then(|()| disk.space(root));
        match space {
            _ if disk.failure().is_some() => Err(StorageHealthError::Failing),
            Err(error) => Err(if is_full(&error) { StorageHealthError::Full } else { StorageHealthError::Failing }),
            // Some filesystems do not tell their size.
            Ok((1.., ..MIN_FREE_BYTES)) => Err(StorageHealthError::Full),
            Ok(_) if self.cap.as_ref().is_some_and(|cap| cap.is_reached(self)) => Err(StorageHealthError::Capped),
            Ok(_) => Ok(()),
        }
    }
}
