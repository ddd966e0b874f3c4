//! The rounds of the group commit. A round copies small writes into the redo log and syncs that file once. Meanwhile,
//! a pool of threads syncs the segments of the other logs in parallel.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::PendingRedoEntry;
use crate::blocking::{FailOnPanic, SyncPool};
use crate::log::{InSyncCount, Log, LogError, LogManager};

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

/// Runs rounds until the scheduler is stopped, a round fails for good, or the leader steps down. After that, no further
/// ticket is ever completed.
pub fn run_group_commit(manager: &LogManager) {
    let _end_of_rounds = manager.scheduler.end_rounds_on_drop();
    let _guard = FailOnPanic(manager.disk());
    let mut group_commit = GroupCommit { manager, sync_pool: SyncPool::new(|log: Arc<Log>| log.sync()) };
    while let Some(logs) = manager.scheduler.begin_round() {
        match group_commit.run_round(logs) {
            Ok(in_sync) => manager.scheduler.end_round(in_sync),
            Err(LogError::Io(error)) => return manager.disk().fail(&error),
            Err(_) => return,
        }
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
    /// Makes the logs durable, while the standbys of a leader copy them. Returns how many nodes have the round.
    fn run_round(&mut self, logs: Vec<Arc<Log>>) -> Result<InSyncCount, LogError> {
        let standbys = self.manager.replica.standbys();
        let mut ends = Vec::new();
        let mut logs_to_sync = Vec::new();
        for log in logs {
            let (end, needs_sync) = log.begin_round();
            if standbys.is_some() {
                ends.push(end);
            }
            if needs_sync {
                logs_to_sync.push(log);
            }
        }

        if let Some(standbys) = &standbys {
            standbys.send_round(&ends);
        }
        if !logs_to_sync.is_empty() {
            let started_at = Instant::now();
            *self.manager.round_started_at.lock() = Some(started_at);
            self.commit_with_retries(&logs_to_sync)?;
            *self.manager.round_started_at.lock() = None;
            self.manager.stats.sync_times.observe(started_at.elapsed());
        }

        let Some(standbys) = standbys else { return Ok(InSyncCount::ALL) };
        let in_sync = standbys.wait_for_round()?;
        self.manager.commit_ends(ends, in_sync);
        Ok(in_sync)
    }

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
            let entry = log.redo_entry();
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
            log.mark_durable(pending.entry.end);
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
