//! Opens a log after a stop or a crash, and repairs the damage that a read finds later.
//!
//! Recovery trusts what the checkpoint describes, and reads only the rest. The checkpoint and the redo log also tell it
//! how far the log may have been acknowledged, the *acknowledged end*. That offset decides what an invalid batch means:
//!
//! - Before the acknowledged end, the batch is restored from the redo log. If the redo log has no copy, the batch is
//!   damage: it is replaced with a filler and reported as lost, and the batches after it are kept.
//! - From the acknowledged end on, a crash may have left anything. The log ends at the first batch that is invalid or
//!   does not follow its predecessor.
//!
//! Nothing is thrown away. Whatever is removed from a log is *quarantined* in a `*.damaged` file beside the segment.
//!
//! | Module | Job |
//! |---|---|
//! | `passes` | recovers one log at startup |
//! | `rebuild` | reads one segment, indexes it, and finds its holes |
//! | `scanner` | tells valid batches from damage |
//! | `repair` | quarantines the holes and puts fillers in their place |
//! | `damaged_marker` | restores a transaction marker from its damaged bytes |
//! | `lost_markers` | works out which transaction markers lay in a hole |
//! | `txn_history` | finds where aborted transactions began, for a rebuilt index |
//! | `tail` | verifies the last bytes before the recovery point |
//! | `online` | rebuilds a segment while the log is in use |

mod damaged_marker;
mod lost_markers;
mod online;
mod passes;
mod rebuild;
mod repair;
mod scanner;
mod tail;
mod txn_history;

use std::io;
use std::sync::Arc;

use passes::LogRecovery;
pub use repair::{QUARANTINE_SUFFIX, TRUNCATED_SUFFIX, copy_range, quarantine_path_at, quarantine_time_ms};
use repair::{TORN_SUFFIX, quarantine_path};
pub use scanner::{ExpectedEnd, SegmentScanner};

use super::blocking_op::FileLockGuard;
use super::commit::sync_threads_for;
use super::listing::LogDirListing;
use super::segment::{Segment, parse_log_name};
use super::{Checkpoint, Log, LogError};
use crate::blocking::{Blocking, in_parallel};
use crate::protocol::Offset;

impl Log {
    /// Loads what their files hold into logs that were just created. This blocks on the disk.
    pub fn recover_all(logs: &[Arc<Self>], checkpoint: &Checkpoint) -> Result<(), LogError> {
        let Some(first) = logs.first() else { return Ok(()) };
        let stats = &first.manager.stats;
        stats.logs_to_recover.add(logs.len() as u64);

        let results = in_parallel(logs, sync_threads_for(logs), |log| {
            LogRecovery::new(log, checkpoint, None)?.run()?;
            stats.recovered_logs.add(1);
            Ok(())
        });
        results.into_iter().collect()
    }

    /// Completes a truncation that a crash has interrupted: loads what the files hold before `end_offset` into a log
    /// that was just created, and quarantines the rest. This blocks on the disk.
    pub fn recover_until(self: &Arc<Self>, checkpoint: &Checkpoint, end_offset: Offset) -> Result<(), LogError> {
        if end_offset <= self.deleted_before() {
            return Ok(self.disk().remove_dir(&self.dir())?);
        }

        // A checkpoint that describes removed batches is of no use, so every segment is read then.
        let described = checkpoint.logs.as_ref().map(|logs| logs.describe(self.name(), self.id.topic_id));
        let describes_removed_batches = described.is_some_and(|log| log.recovery_point > end_offset);
        let checkpoint = if describes_removed_batches { &Checkpoint::empty() } else { checkpoint };
        LogRecovery::new(self, checkpoint, Some(end_offset))?.run()
    }

    /// Returns whether the log has lost records that may have been acknowledged, since this start or before it. The
    /// answer stays true until somebody removes the log's quarantine files. This blocks on the disk.
    pub fn remember_losses(&self) -> io::Result<bool> {
        let dir = self.dir();
        let listing = LogDirListing::read(self.disk(), dir.clone())?;
        let is_harmless = |name: &str| name.ends_with(TORN_SUFFIX) || name.ends_with(TRUNCATED_SUFFIX);
        if listing.names.iter().any(|name| name.ends_with(QUARANTINE_SUFFIX) && !is_harmless(name)) {
            return Ok(true);
        }

        // A file that is missing or too short leaves no bytes to quarantine, so an empty file stands for them.
        let Some(loss) = self.manager.losses().into_iter().find(|loss| loss.file.starts_with(&dir)) else {
            return Ok(false);
        };
        self.disk().create_dir(&dir)?;
        self.disk().create(&quarantine_path(&loss.file, 0, QUARANTINE_SUFFIX))?;
        Ok(true)
    }

    /// Reads the whole segment that holds `offset`, repairs it and rebuilds its indexes. This blocks on the disk.
    pub fn repair(&self, offset: Offset) -> Result<(), LogError> {
        let file_lock = self.lock_files()?;
        let base_offset = self.state.lock().segments.starting_before(offset + 1).next_back().map(Segment::base_offset);
        match base_offset {
            Some(base_offset) => self.rebuild_segment(&file_lock, base_offset),
            None => Ok(()),
        }
    }

    /// Reads a whole segment while the log is in use, repairs it and rebuilds its indexes.
    pub(super) fn rebuild_segment(&self, file_lock: &FileLockGuard<'_>, base_offset: Offset) -> Result<(), LogError> {
        online::rebuild_in_use(self, file_lock, base_offset)
    }

    /// Runs `read`. If it meets damage, this repairs the segment and runs `read` again.
    pub(super) fn with_repair<T>(
        &self,
        blocking: Blocking,
        mut read: impl FnMut() -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        let mut last_rebuilt = None;
        loop {
            // A caller that may not block never repairs, and is spared the lock.
            let generation_before = match blocking {
                Blocking::Allowed => Some(self.state.lock().generation()),
                Blocking::Forbidden => None,
            };
            let result = read();
            let Some(base_offset) = damaged_segment(&result) else { return result };
            let Some(generation_before) = generation_before else { return Err(LogError::WouldBlock) };

            let file_lock = self.lock_files()?;
            let mut state = self.state.lock();
            if state.generation() != generation_before {
                // Another reader may have repaired the segment in the meantime.
                continue;
            }
            let Some(segment) = state.segments.get_mut(base_offset) else { return result };
            if last_rebuilt == Some(base_offset) {
                // The rebuild did not help. Repeating it for every fetch would only keep the disk busy.
                segment.is_unrepairable = true;
            }
            if segment.is_unrepairable {
                return result;
            }
            drop(state);

            self.rebuild_segment(&file_lock, base_offset)?;
            last_rebuilt = Some(base_offset);
        }
    }
}

/// Returns the base offset of the segment in which a read met damage, if it did.
pub fn damaged_segment<T>(result: &Result<T, LogError>) -> Option<Offset> {
    let Err(LogError::Damaged { file, .. }) = result else { return None };
    parse_log_name(file.file_name()?.to_str()?)
}
