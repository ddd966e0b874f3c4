//! Truncates logs that are in use. Any number of logs are truncated together, with the same few syncs in a row, and
//! without reading more of a large log than of a small one.
//!
//! 1. `LogTruncations::plan` works out what is left of each log, and makes that durable.
//! 2. The caller stores the new ends durably. From here on, a start after a crash completes the truncations with
//!    `Log::recover_until`.
//! 3. `LogTruncations::cut` closes the logs and cuts their files. New logs take their places, so that no high watermark
//!    falls, and no reader or compaction goes on with what it has seen of the removed batches.
//! 4. `CutLogs::make_durable` syncs the new logs, and takes the removed batches out of the redo log and the checkpoint.
//! 5. The caller removes the stored ends. Only then may the logs be appended to.
//!
//! | Module | Job |
//! |---|---|
//! | `plan` | finds the last segment and the producers of one log at its new end |
//! | `cut` | cuts the files of one log |
//! | `quarantine` | saves the removed batches |

mod cut;
mod plan;
mod quarantine;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::plan::TruncationPlan;
use super::blocking_op::FileLockGuard;
use super::commit::{CheckpointedLogs, LogCheckpoint, TRUNCATION_THREADS};
use super::state::LogPhase;
use super::{Checkpoint, Log, LogError, LogManager, Ticket};
use crate::blocking::in_parallel;
use crate::protocol::Offset;

/// The truncation of one log that has been planned.
pub struct PlannedTruncation<'a> {
    pub log: &'a Arc<Log>,
    /// The new log end offset.
    pub end_offset: Offset,
    /// The value that `Log::deleted_before` has afterwards. It is `end_offset` if everything is removed.
    pub deleted_before: Offset,
    /// The thread that cuts the log takes this.
    kept: Mutex<Option<plan::KeptEnd>>,
    /// The lock keeps retention, compaction and repairs from outdating the plan.
    _file_lock: FileLockGuard<'a>,
}

impl PlannedTruncation<'_> {
    /// Returns the base offsets of the remote segments that the truncation removes. A standby removes none, because its
    /// list is the leader's.
    pub fn removed_remote_segments(&self) -> Vec<Offset> {
        if self.log.manager.is_standby() {
            return Vec::new();
        }
        let state = self.log.state.lock();
        state.remote_segments.ending_after(self.end_offset).map(|segment| segment.base_offset).collect()
    }
}

/// Truncations that have been planned. Dropping them leaves the logs as they are.
pub struct LogTruncations<'a> {
    manager: &'a LogManager,
    planned: Vec<PlannedTruncation<'a>>,
    /// This is `None` if the file is missing or damaged.
    checkpoint: Option<CheckpointedLogs>,
    checkpoint_lock: MutexGuard<'a, ()>,
}

/// Logs whose files have been cut, and not yet synced.
pub struct CutLogs<'a> {
    manager: &'a LogManager,
    logs: Vec<Arc<Log>>,
    checkpoint: Option<CheckpointedLogs>,
    checkpoint_lock: MutexGuard<'a, ()>,
}

impl<'a> LogTruncations<'a> {
    /// Plans to remove the batches that reach past the given offsets, which are not negative. No log may be named
    /// twice, and nobody may be appending to these logs. This blocks on the disk.
    pub fn plan(manager: &'a LogManager, ends: &'a [(Arc<Log>, Offset)]) -> Result<Self, LogError> {
        let checkpoint_lock = manager.checkpoint_lock.lock();
        let checkpoint = CheckpointedLogs::read(manager.disk(), manager.root())?;

        let mut locked_logs = Vec::new();
        for (log, end_offset) in ends {
            let file_lock = log.lock_files()?;
            locked_logs.push((log, reachable_end(log, *end_offset), file_lock));
        }
        let plans = in_parallel(&locked_logs, TRUNCATION_THREADS, |(log, end_offset, file_lock)| {
            let described = checkpoint.as_ref().map(|logs| logs.describe(log.name(), log.id.topic_id));
            plan_and_sync(log, file_lock, *end_offset, described.as_ref())
        });

        let mut planned = Vec::new();
        for ((log, _, file_lock), plan) in locked_logs.into_iter().zip(plans) {
            let Some(TruncationPlan { end_offset, kept }) = plan? else { continue };
            let keeps_records = end_offset > log.offset_snapshot().log_start_offset;
            let deleted_before = if keeps_records { log.deleted_before() } else { end_offset };
            planned.push(PlannedTruncation {
                log,
                end_offset,
                deleted_before,
                kept: kept.into(),
                _file_lock: file_lock,
            });
        }
        Ok(Self { manager, planned, checkpoint, checkpoint_lock })
    }

    /// Returns the truncations that change a log.
    pub fn planned(&self) -> &[PlannedTruncation<'a>] {
        &self.planned
    }

    /// Closes the logs, and moves what is left of them into `new_logs`. These were just created, one for each of
    /// `planned`, with its `deleted_before`. This blocks on the disk.
    pub fn cut(self, new_logs: Vec<Arc<Log>>) -> io::Result<CutLogs<'a>> {
        let Self { manager, planned, checkpoint, checkpoint_lock } = self;

        // `flush.ms` can have requested a round, which would write an old end into the redo log.
        let last_ticket = planned.iter().map(|truncation| close(truncation.log)).fold(Ticket::DONE, Ticket::max);
        manager.scheduler.block_until_complete(last_ticket.without_min_in_sync());

        let pairs: Vec<_> = planned.iter().zip(&new_logs).collect();
        let results = in_parallel(&pairs, TRUNCATION_THREADS, |(truncation, new_log)| {
            move_remote_segments(truncation, new_log);
            match truncation.kept.lock().take() {
                Some(kept) => cut::cut_tail(truncation.log, new_log, kept, truncation.end_offset),
                None => {
                    new_log.state.lock().restart_at(truncation.end_offset);
                    remove_everything(truncation.log)
                }
            }
        });
        results.into_iter().collect::<io::Result<()>>()?;
        Ok(CutLogs { manager, logs: new_logs, checkpoint, checkpoint_lock })
    }
}

impl CutLogs<'_> {
    /// Makes sure that no later start finds the removed batches. `all_logs` has the new logs in the places of the old
    /// ones. This blocks on the disk.
    pub fn make_durable(self, all_logs: Vec<Arc<Log>>) -> Result<(), LogError> {
        let mut new_ends = HashMap::new();
        for log in &self.logs {
            let state = log.state.lock();
            new_ends.insert(log.id, (!state.segments.is_empty()).then(|| state.log_end()));
        }
        self.manager.remove_redo_entries_past(&new_ends, &all_logs)?;

        // Replacing the checkpoint syncs the data directory, and with it the removal of directories and redo files.
        let Some(checkpoint) = self.checkpoint else {
            drop(self.checkpoint_lock);
            return Ok(Checkpoint::write(self.manager, || all_logs)?);
        };
        Ok(Checkpoint::update(self.manager, &self.checkpoint_lock, checkpoint, &self.logs)?)
    }
}

/// Returns the highest offset up to `end_offset` at which the log can end. A remote segment cannot be shortened, so the
/// one that holds the new end is removed, and with it those of its records that the disk no longer has.
fn reachable_end(log: &Log, end_offset: Offset) -> Offset {
    let state = log.state.lock();
    match state.remote_segments.ending_after(end_offset).next() {
        Some(removed) if removed.base_offset < state.local_log_start_offset() && !log.manager.is_standby() => {
            end_offset.min(removed.base_offset.max(state.log_start_offset()))
        }
        _ => end_offset,
    }
}

/// Hands the remote segments that stay to the log that replaces a truncated one.
fn move_remote_segments(truncation: &PlannedTruncation<'_>, new_log: &Log) {
    let old_log = truncation.log;
    let removed = truncation.removed_remote_segments().into_iter().map(|base_offset| (base_offset, None)).collect();
    let mut segments = old_log.change_remote_segments(&mut old_log.state.lock(), std::mem::take);
    segments.apply(&removed);
    new_log.change_remote_segments(&mut new_log.state.lock(), |empty| *empty = segments);
}

fn plan_and_sync(
    log: &Log,
    file_lock: &FileLockGuard<'_>,
    end_offset: Offset,
    checkpoint: Option<&LogCheckpoint>,
) -> Result<Option<TruncationPlan>, LogError> {
    let Some(plan) = TruncationPlan::new(log, file_lock, end_offset, checkpoint)? else { return Ok(None) };

    // A start that completes the truncation takes anything that is missing before the new end for a loss.
    let state = log.state.lock();
    let needs_sync = plan.kept.is_some() && !state.flush.is_durable_up_to(plan.end_offset);
    drop(state);
    if needs_sync {
        log.sync()?;
    }
    Ok(Some(plan))
}

/// Ends all use of a log whose file lock the caller holds. Returns the ticket of the last round that can take the log.
fn close(log: &Log) -> Ticket {
    let mut state = log.state.lock();
    state.phase = LogPhase::Deleted;
    state.watchers.wake();
    state.flush.forget_unflushed_records();
    state.flush.last_ticket()
}

/// Removes the directory of a closed log.
fn remove_everything(log: &Log) -> io::Result<()> {
    let mut state = log.state.lock();
    let segments = std::mem::take(&mut state.segments);
    state.producers.clear();
    drop(state);

    drop(segments);
    log.disk().remove_dir(&log.dir())
}
