//! The storage's counters for metrics, and its part of the health check.

use std::io;
use std::time::Duration;

use super::LogManager;
use crate::disk::is_disk_full;
use crate::metrics::{Counter, Histogram};

/// With less free space than this, a batch of the default maximum size may not fit.
const MIN_FREE_BYTES: u64 = 1 << 20;
/// A round of the group commit that takes longer than this counts as stalled.
const MAX_ROUND_TIME: Duration = Duration::from_secs(10);

/// What the logs of one data directory have done since the start.
#[derive(Default)]
pub struct StorageStats {
    /// The durations of the rounds of the group commit.
    pub sync_times: Histogram,
    pub compactions: Counter,
    pub failed_compactions: Counter,
    /// The size of the segments that compaction has replaced.
    pub compacted_bytes: Counter,
    /// The size of the segments that compaction has put in their place.
    pub kept_bytes: Counter,
    /// The number of logs that recovery has to open.
    pub logs_to_recover: Counter,
    /// The number of logs that recovery has opened.
    pub recovered_logs: Counter,
    /// The size of the batches that were read to rebuild segments.
    pub scanned_bytes: Counter,
}

/// Why the storage cannot take records. These messages are shown without a login, so none may contain a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageHealthError {
    #[error("the disk is full")]
    Full,
    #[error("log.disk.max.bytes is reached, and no segment can be dropped")]
    DiskLimitReached,
    #[error("a sync has been waiting for the disk for over {MAX_ROUND_TIME:?}")]
    Stalled,
    #[error("the disk gives errors; the log has them")]
    Failing,
}

impl From<io::Error> for StorageHealthError {
    fn from(error: io::Error) -> Self {
        if is_disk_full(&error) { Self::Full } else { Self::Failing }
    }
}

impl LogManager {
    /// Checks that a producer's batch could be written now. This changes nothing, and blocks on the disk.
    pub fn check_writable(&self) -> Result<(), StorageHealthError> {
        if self.round_started_at.lock().is_some_and(|started_at| started_at.elapsed() > MAX_ROUND_TIME) {
            return Err(StorageHealthError::Stalled);
        }

        if self.disk.failure().is_some() {
            return Err(StorageHealthError::Failing);
        }

        self.disk.check_writable(&self.root)?;
        if !self.disk.has_free_space(&self.root, MIN_FREE_BYTES)? {
            return Err(StorageHealthError::Full);
        }
        match &self.disk_limit {
            Some(limit) => limit.check_room(self),
            None => Ok(()),
        }
    }
}
