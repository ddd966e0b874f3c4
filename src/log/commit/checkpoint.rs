//! Takes and loads the checkpoint: one file that describes every log up to its recovery point, so that a start has to
//! read only what was written after it.
//!
//! The checkpoint holds no records. If it is lost, recovery finds everything again by reading all segments.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::MutexGuard;

use super::checkpoint_format::{checkpoint_path, encode};
use super::{CheckpointedLogs, LogCheckpoint, RedoIndex, TRUNCATION_THREADS, sync_threads_for};
use crate::blocking::in_parallel;
use crate::disk::if_found;
use crate::log::segment::Segment;
use crate::log::state::LogState;
use crate::log::{Log, LogError, LogManager};
use crate::protocol::{Offset, TopicIdPartition};

/// A checkpoint frees at least one of the redo log's two files, and the next checkpoint makes that file's removal
/// durable. So after this many, both files are gone for good.
const CHECKPOINTS_TO_CLEAR_REDO_LOG: usize = 3;

/// What recovery starts from: the last checkpoint, and the redo log that was written since.
pub struct Checkpoint {
    /// This is `None` if the file is missing or damaged.
    pub logs: Option<CheckpointedLogs>,
    /// When the file was written.
    pub written_at: SystemTime,
    pub redo_index: RedoIndex,
    pub after_clean_stop: bool,
    /// The logs that are known to have been compacted, although `logs` is `None`.
    pub logs_with_gaps: HashSet<TopicIdPartition>,
}

/// One log's part of a checkpoint that is being taken.
struct LogSnapshot {
    description: LogCheckpoint,
    /// The generation of the log that is described.
    generation: u32,
}

/// What a log is told once a checkpoint is durable.
struct LogInCheckpoint<'a> {
    log: &'a Log,
    recovery_point: Offset,
    generation: u32,
}

impl Checkpoint {
    /// Reads the checkpoint and the redo log. This blocks on the disk.
    pub fn load(manager: &LogManager, after_clean_stop: bool) -> Result<Self, LogError> {
        let checkpoint = Self::load_with_known_gaps(manager, after_clean_stop, HashSet::new())?;
        if checkpoint.logs.is_none() {
            let path = checkpoint_path(manager.root());
            tracing::warn!("{} is missing or damaged, so every segment is read", path.display());
        }
        Ok(checkpoint)
    }

    /// Does what `load` does, for segments that come from a backup and so may have no checkpoint yet. The backup tells
    /// which logs have been compacted.
    pub fn load_with_known_gaps(
        manager: &LogManager,
        after_clean_stop: bool,
        logs_with_gaps: HashSet<TopicIdPartition>,
    ) -> Result<Self, LogError> {
        let disk = manager.disk();
        let path = checkpoint_path(manager.root());
        let logs = CheckpointedLogs::read(disk, manager.root())?;
        let written_at = if_found(disk.stat(&path))?.map_or(SystemTime::UNIX_EPOCH, |stat| stat.modified);
        let redo_index = RedoIndex::load(disk, manager.root())?;
        Ok(Self { logs, written_at, redo_index, after_clean_stop, logs_with_gaps })
    }

    /// Returns the path of the checkpoint file in a data directory.
    pub fn path(root: &Path) -> PathBuf {
        checkpoint_path(root)
    }

    /// Returns a checkpoint that knows nothing, so that recovery reads every segment.
    pub fn empty() -> Self {
        Self {
            logs: None,
            written_at: SystemTime::UNIX_EPOCH,
            redo_index: RedoIndex::default(),
            after_clean_stop: true,
            logs_with_gaps: HashSet::new(),
        }
    }

    /// Returns whether recovery may have found more than the checkpoint describes. A new checkpoint is then due before
    /// the broker serves anything.
    pub fn is_outdated(&self) -> bool {
        self.logs.is_none() || !self.after_clean_stop || !self.redo_index.is_empty()
    }

    /// Syncs all logs and writes a checkpoint that describes them. This blocks on the disk.
    ///
    /// `all_logs` is called only once no other checkpoint is running. An older list could lack a new log that the
    /// previous checkpoint described, and that has been compacted in reliance on that description.
    pub fn write(manager: &LogManager, all_logs: impl FnOnce() -> Vec<Arc<Log>>) -> io::Result<()> {
        let stopping = false;
        Self::sync_and_write(manager, all_logs, stopping)
    }

    /// Writes the last checkpoint of a broker that is stopping. It also completes the time indexes and removes the
    /// redo log. This blocks on the disk.
    pub fn write_at_stop(manager: &LogManager, all_logs: impl FnOnce() -> Vec<Arc<Log>>) -> io::Result<()> {
        let stopping = true;
        Self::sync_and_write(manager, all_logs, stopping)
    }

    /// Syncs these logs, and replaces their descriptions in `checkpoint`, which the caller has read under the checkpoint
    /// lock. The other logs keep their descriptions, so the redo log is still needed. This blocks on the disk.
    pub(in crate::log) fn update(
        manager: &LogManager,
        _checkpoint_lock: &MutexGuard<'_, ()>,
        mut checkpoint: CheckpointedLogs,
        logs: &[Arc<Log>],
    ) -> io::Result<()> {
        let stopping = false;
        let (mut descriptions, checkpointed_logs) = describe_and_sync(logs, TRUNCATION_THREADS, stopping)?;
        for log in logs {
            checkpoint.by_name.remove(log.name());
        }
        descriptions.extend(checkpoint.by_name.into_values());
        manager.disk().replace(&checkpoint_path(manager.root()), &encode(descriptions))?;

        for checkpointed in checkpointed_logs {
            checkpointed.on_checkpoint_durable()?;
        }
        Ok(())
    }

    fn sync_and_write(
        manager: &LogManager,
        all_logs: impl FnOnce() -> Vec<Arc<Log>>,
        stopping: bool,
    ) -> io::Result<()> {
        let _checkpoint_lock = manager.checkpoint_lock.lock();
        let closed_redo_files = manager.redo_log.lock().begin_checkpoint();

        let logs = all_logs();
        let (descriptions, checkpointed_logs) = describe_and_sync(&logs, sync_threads_for(&logs), stopping)?;
        manager.disk().replace(&checkpoint_path(manager.root()), &encode(descriptions))?;

        manager.redo_log.lock().end_checkpoint(closed_redo_files);
        if stopping {
            manager.redo_log.lock().remove_all_files()?;
        }
        for checkpointed in checkpointed_logs {
            checkpointed.on_checkpoint_durable()?;
        }
        Ok(())
    }
}

impl LogManager {
    /// Replaces the checkpoint and removes the redo log's files, so that no later start applies what they say about a
    /// log that has since been truncated or deleted. This blocks on the disk.
    pub fn reset_checkpoint_and_redo_log(&self, all_logs: impl Fn() -> Vec<Arc<Log>>) -> io::Result<()> {
        for _ in 0..CHECKPOINTS_TO_CLEAR_REDO_LOG {
            Checkpoint::write(self, &all_logs)?;
            self.redo_log.lock().remove_free_files()?;
        }
        Ok(())
    }
}

/// Describes and syncs the logs. Returns the descriptions, and what to tell the logs once those are durable.
fn describe_and_sync(
    logs: &[Arc<Log>],
    threads: usize,
    stopping: bool,
) -> io::Result<(Vec<LogCheckpoint>, Vec<LogInCheckpoint<'_>>)> {
    let snapshots = in_parallel(logs, threads, |log| snapshot_and_sync(log, stopping));
    let mut descriptions = Vec::new();
    let mut checkpointed_logs = Vec::new();
    for (log, snapshot) in logs.iter().zip(snapshots) {
        let Some(LogSnapshot { description, generation }) = snapshot? else { continue };
        checkpointed_logs.push(LogInCheckpoint { log, recovery_point: description.recovery_point, generation });
        descriptions.push(description);
    }
    Ok((descriptions, checkpointed_logs))
}

/// Describes the log, and then makes at least that much of it durable. Returns `None` for a log that is deleted or has
/// never had a record.
fn snapshot_and_sync(log: &Log, stopping: bool) -> io::Result<Option<LogSnapshot>> {
    let file_lock = match log.lock_files() {
        Ok(file_lock) => file_lock,
        Err(LogError::Deleted) => return Ok(None),
        Err(error) => return Err(io::Error::other(error)),
    };

    let mut state = log.state.lock();
    if stopping && let Some(active) = state.segments.last_mut() {
        active.index_max_timestamp();
    }
    let snapshot = take_snapshot(log, &state);
    drop(state);

    log.flush_indexes(&file_lock)?;
    drop(file_lock);
    log.sync()?;
    Ok(snapshot)
}

fn take_snapshot(log: &Log, state: &LogState) -> Option<LogSnapshot> {
    if state.log_end_offset() <= Offset(0) {
        return None;
    }
    let description = LogCheckpoint {
        name: log.name().into(),
        topic_id: log.id.topic_id,
        recovery_point: state.log_end_offset(),
        segments: state.segments.iter().map(Segment::to_checkpoint).collect(),
        epochs: state.epochs.to_checkpoint(),
        producers: state.producers.to_checkpoint(),
        compaction: state.compaction.progress.clone(),
    };
    Some(LogSnapshot { description, generation: state.generation() })
}

impl LogInCheckpoint<'_> {
    /// Lets compaction work up to the new recovery point, and removes the markers of the swaps whose results the
    /// checkpoint describes.
    fn on_checkpoint_durable(&self) -> io::Result<()> {
        let Ok(_file_lock) = self.log.lock_files() else { return Ok(()) };
        let mut state = self.log.state.lock();
        state.compaction.recovery_point = self.recovery_point;
        // A swap since the snapshot is not described, so the markers have to stay until the next checkpoint.
        if state.generation() != self.generation {
            return Ok(());
        }
        let described_swaps = std::mem::take(&mut state.compaction.swaps_with_markers);
        drop(state);

        for swap in described_swaps {
            self.log.disk().remove_file(&swap.marker_path(&self.log.dir()))?;
        }
        Ok(())
    }
}
