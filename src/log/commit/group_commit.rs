//! The rounds of the group commit. A round copies small writes into the redo log and syncs that file once. Meanwhile,
//! a pool of threads syncs the segments of the other logs in parallel.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::PendingRedoEntry;
use crate::blocking::{FailOnPanic, SyncPool};
use crate::log::{Log, LogManager};

/// At most this many syncs run at once. More threads did not make the rounds shorter.
const MAX_SYNC_THREADS: usize = 16;
/// A thread that is started for one checkpoint or one recovery pays off only if it gets this many logs.
const LOGS_PER_THREAD: usize = 16;
/// A round that fails without a failed sync is retried this often, with this pause, before the broker stops.
const MAX_RETRIES: u32 = 300;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Returns how many threads a checkpoint or a recovery of these logs should use.
pub fn sync_threads_for(logs: &[Arc<Log>]) -> usize {
    logs.len().div_ceil(LOGS_PER_THREAD).min(MAX_SYNC_THREADS)
}

/// Runs rounds until the scheduler is stopped, or until a round fails for good. After a failure, no further ticket is
/// ever completed.
pub fn run_group_commit(manager: &LogManager) {
    let _guard = FailOnPanic(manager.disk());
    let mut group_commit = GroupCommit { manager, sync_pool: SyncPool::new(|log: Arc<Log>| log.sync()) };
    while let Some(logs) = manager.scheduler.begin_round() {
        let started_at = Instant::now();
        *manager.round_started_at.lock() = Some(started_at);
        if let Err(error) = group_commit.commit_with_retries(&logs) {
            manager.disk().fail(&error);
            return;
        }
        manager.scheduler.end_round();
        *manager.round_started_at.lock() = None;
        manager.stats.sync_times.observe(started_at.elapsed());
    }
}

impl Log {
    /// Writes to the redo log how far `sync` has made the log durable, so that recovery does not take damage before
    /// that point for a torn write. The group commit does the same, but only in its next round.
    pub fn record_synced_end(&self) {
        let entry = PendingRedoEntry::without_copy(self.id, self.state.lock().high_watermark());
        record_synced_ends(&self.manager, &[entry]);
    }
}

struct GroupCommit<'a> {
    manager: &'a LogManager,
    sync_pool: SyncPool<Arc<Log>>,
}

/// The logs of a round that become durable in the same way, and their entries for the redo log in the same order.
#[derive(Default)]
struct CommitGroup {
    logs: Vec<Arc<Log>>,
    entries: Vec<PendingRedoEntry>,
}

impl GroupCommit<'_> {
    fn commit_with_retries(&mut self, logs: &[Arc<Log>]) -> io::Result<()> {
        let mut retries = 0;
        while let Err(error) = self.commit(logs) {
            let sync_has_failed = self.manager.disk().failure().is_some();
            if sync_has_failed || self.manager.scheduler.is_stopping() || retries == MAX_RETRIES {
                return Err(error);
            }
            // No sync was attempted, so a retry is safe. Usually the process had no descriptor left for a directory.
            tracing::error!("acknowledgements are held up: {error}");
            std::thread::sleep(RETRY_PAUSE);
            retries += 1;
        }
        Ok(())
    }

    /// Makes everything durable that has been appended to these logs.
    fn commit(&mut self, logs: &[Arc<Log>]) -> io::Result<()> {
        let mut via_redo_log = CommitGroup::default();
        let mut via_segments = CommitGroup::default();
        for log in logs {
            let entry = log.begin_commit();
            let group = if entry.copy_from.is_some() { &mut via_redo_log } else { &mut via_segments };
            group.logs.push(log.clone());
            group.entries.push(entry);
        }

        // This thread takes one of the syncs itself, unless it has the redo log to write.
        let mut helpers = via_segments.logs.len().min(MAX_SYNC_THREADS);
        if via_redo_log.logs.is_empty() {
            helpers = helpers.saturating_sub(1);
        }
        self.sync_pool.submit(via_segments.logs, helpers);
        let mut synced_ends = via_segments.entries;

        if !via_redo_log.logs.is_empty() && self.commit_via_redo_log(&via_redo_log).is_err() {
            // The redo log is full or has failed, so these logs are synced in their segments too.
            let helpers = via_redo_log.logs.len().min(MAX_SYNC_THREADS) - 1;
            self.sync_pool.submit(via_redo_log.logs, helpers);
            for PendingRedoEntry { entry, .. } in via_redo_log.entries {
                synced_ends.push(PendingRedoEntry::without_copy(entry.log, entry.end));
            }
        }
        self.sync_pool.finish()?;

        record_synced_ends(self.manager, &synced_ends);
        Ok(())
    }

    /// Copies the group's new bytes into the redo log and syncs it, which makes them durable.
    fn commit_via_redo_log(&self, group: &CommitGroup) -> io::Result<()> {
        let mut redo_log = self.manager.redo_log.lock();
        redo_log.append(&group.entries)?.sync()?;
        drop(redo_log);

        for (log, pending) in group.logs.iter().zip(&group.entries) {
            log.state.lock().mark_durable(pending.entry.end);
        }
        Ok(())
    }
}

/// Writes to the redo log, without a sync, how far the logs that were synced in their segments are durable. Asks
/// for a checkpoint if the redo log is filling up.
fn record_synced_ends(manager: &LogManager, entries: &[PendingRedoEntry]) {
    let mut redo_log = manager.redo_log.lock();
    if !entries.is_empty() {
        // A failure loses no records. It only keeps recovery from telling damage in them from a torn write.
        let _ = redo_log.append(entries);
    }
    if redo_log.needs_checkpoint() {
        manager.checkpoint_needed.notify_one();
    }
}
