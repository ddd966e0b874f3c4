//! The checkpoint: one file that describes every log up to its recovery point, so that a start reads only what came
//! after. It is a shortcut and never the truth: without it, all is found again by reading the segments.
//!
//! The file is the CRC-32C of the rest, then a version and `CheckpointFile`.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::threads_for;
use crate::blocking::in_parallel;
use crate::disk::{Disk, if_found};
use crate::log::recovery::redo_replay::Redone;
use crate::log::segment::Segment;
use crate::log::{Log, LogError, LogManager};
use crate::protocol::schema::*;

const FILE_NAME: &str = "checkpoint";

messages! {
    pub message CheckpointFile [0..=0] flexible[0..] {
        logs: Vec<LogCheckpoint> [0..];
    }
    pub struct LogCheckpoint {
        name: Str [0..];
        topic_id: Uuid [0..];
        recovery_point: Offset [0..];
        segments: Vec<SegmentCheckpoint> [0..];
        epochs: Vec<EpochStart> [0..];
        producers: Vec<Producer> [0..];
        compacted: Compacted [0..];
    }
    pub struct Compacted {
        /// No key occurs twice before this offset.
        clean_offset: Offset [0..];
        /// When the first of the tombstones before it may go.
        next_horizon_ms: i64 [0..] = i64::MAX;
    }
    pub struct SegmentCheckpoint {
        summary: SegmentSummary [0..];
        offset_index: IndexSummary [0..];
        time_index: IndexSummary [0..];
        abort_index: IndexSummary [0..];
    }
    pub struct SegmentSummary {
        base: Offset [0..];
        next: Offset [0..];
        size: u32 [0..];
        /// The largest timestamp of the first batch.
        first_timestamp: i64 [0..] = -1;
        max_timestamp: i64 [0..] = -1;
        /// The last offset of the first batch that has `max_timestamp`.
        offset_of_max_timestamp: Offset [0..];
        /// Of the last entries of the two indexes.
        indexed_position: u32 [0..];
        indexed_timestamp: i64 [0..] = -1;
        /// Of the last batch. They tell whether a file that has grown still begins as described.
        last_position: u32 [0..];
        last_crc: u32 [0..];
        /// No transaction that began before this offset was still open at the segment's end.
        stable_at_end: Offset [0..];
        /// Whether there are offsets in its range that no batch has.
        has_gaps: bool [0..] tag[0] = true;
    }
    pub struct IndexSummary {
        bytes: u32 [0..];
        crc: u32 [0..];
    }
    pub struct EpochStart {
        epoch: LeaderEpoch [0..];
        start: Offset [0..];
    }
    pub struct Producer {
        id: ProducerId [0..];
        epoch: i16 [0..];
        last_timestamp: i64 [0..];
        /// By the broker's clock.
        seen_ms: i64 [0..];
        /// The first offset of its open transaction.
        open_since: Offset [0..] = Offset::NONE;
        /// Of its last marker.
        coordinator_epoch: i32 [0..] = -1;
        /// Its last ones, oldest first.
        batches: Vec<ProducerBatch> [0..];
    }
    pub struct ProducerBatch {
        first_sequence: i32 [0..];
        last_sequence: i32 [0..];
        base_offset: Offset [0..];
        timestamp: i64 [0..];
    }
}

/// What recovery starts from: the last checkpoint, and the redo log since.
pub struct Checkpoint {
    /// `None` if there is none to be trusted.
    logs: Option<HashMap<Str, LogCheckpoint>>,
    pub(in crate::log) taken: SystemTime,
    pub(in crate::log) redone: Redone,
    pub(in crate::log) after_clean_stop: bool,
}

impl Checkpoint {
    pub fn load(store: &LogManager, after_clean_stop: bool) -> Result<Self, LogError> {
        let (disk, path) = (store.disk(), store.root().join(FILE_NAME));
        let logs = read(disk, store.root())?;
        if logs.is_none() {
            tracing::warn!("{} is missing or damaged, so every segment is read", path.display());
        }
        let taken = if_found(disk.stat(&path))?.map_or(SystemTime::UNIX_EPOCH, |stat| stat.modified);
        Ok(Self { logs, taken, redone: Redone::load(store)?, after_clean_stop })
    }

    pub(in crate::log) fn none() -> Self {
        Self { logs: None, taken: SystemTime::UNIX_EPOCH, redone: Redone::default(), after_clean_stop: true }
    }

    /// Whether recovery had more to go by, so that a new one is due before anything is served.
    pub fn is_outdated(&self) -> bool {
        self.logs.is_none() || !self.after_clean_stop || !self.redone.is_empty()
    }

    /// A log that the checkpoint does not know had no records then, so its recovery point is 0.
    pub(in crate::log) fn of(&self, log: &Log) -> Option<LogCheckpoint> {
        let saved = self.logs.as_ref()?.get(log.name()).filter(|saved| saved.topic_id == log.key.topic_id);
        Some(saved.cloned().unwrap_or_default())
    }

    /// Syncs the logs and writes down how far they have come. Blocks.
    ///
    /// `all_logs` is asked only when it is this checkpoint's turn. With an older list it could leave out a log that was
    /// compacted on the word of the checkpoint before.
    pub fn write(store: &LogManager, all_logs: impl FnOnce() -> Vec<Arc<Log>>, stopping: bool) -> io::Result<()> {
        let _alone = store.checkpointing.lock();
        let closed = store.redo.lock().begin_checkpoint();
        let (all_logs, mut logs, mut seen) = (all_logs(), Vec::new(), Vec::new());
        for (log, outcome) in
            all_logs.iter().zip(in_parallel(&all_logs, threads_for(&all_logs), |log| log.checkpoint(stopping)))
        {
            if let Some((saved, generation)) = outcome? {
                seen.push((log, saved.recovery_point, generation));
                logs.push(saved);
            }
        }
        let body = CheckpointFile { logs }.to_value(0);
        let content = [&crc32c::crc32c(&body).to_be_bytes()[..], &body].concat();
        store.disk().replace(&store.root().join(FILE_NAME), &content)?;
        store.redo.lock().end_checkpoint(closed);
        if stopping {
            store.redo.lock().remove()?;
        }
        seen.into_iter()
            .try_for_each(|(log, recovery_point, generation)| log.note_checkpoint(recovery_point, generation))
    }
}

/// By the names of the logs.
pub(in crate::log) fn read(disk: &Disk, root: &Path) -> io::Result<Option<HashMap<Str, LogCheckpoint>>> {
    let file = if_found(disk.read(&root.join(FILE_NAME)))?.and_then(|bytes| decode(&bytes));
    Ok(file.map(|file| file.logs.into_iter().map(|log| (log.name.clone(), log)).collect()))
}

fn decode(bytes: &[u8]) -> Option<CheckpointFile> {
    let (crc, body) = bytes.split_first_chunk()?;
    CheckpointFile::from_value(Some(body).filter(|body| crc32c::crc32c(body).to_be_bytes() == *crc)?)
}

impl Log {
    /// Also gives the generation of compaction that is described.
    fn checkpoint(&self, stopping: bool) -> io::Result<Option<(LogCheckpoint, u32)>> {
        let chores = match self.begin_chores() {
            Err(LogError::Deleted) => return Ok(None),
            other => other.map_err(io::Error::other)?,
        };
        let saved = {
            let mut state = self.state.lock();
            if stopping {
                state.segments.back_mut().map(Segment::index_max_timestamp);
            }
            let saved = (state.log_end_offset > Offset(0)).then(|| LogCheckpoint {
                name: self.name().into(),
                topic_id: self.key.topic_id,
                recovery_point: state.log_end_offset,
                segments: state.segments.iter().map(Segment::checkpoint).collect(),
                epochs: state.epochs.history.clone(),
                producers: state.producers.checkpoint(),
                compacted: state.compaction.done.clone(),
            });
            saved.zip(Some(state.compaction.generation))
        };
        self.flush_indexes(&chores)?;
        drop(chores);
        self.sync().map(|()| saved)
    }
}
