//! One partition's log: its segments and their indexes, its producers, and what keeps it durable and bounded.
//!
//! Three offsets, in rising order, say how far a log has come:
//! - the *recovery point*, up to which the last checkpoint describes it;
//! - the *high watermark*, up to which consumers see it. Under `fsync` that is what is durable;
//! - the *end*, where the next record goes.
//!
//! `state` is held only for work in memory and for writes to the page cache. Anything slower is a `Chore`: it runs in
//! a lane, holding `chores`, and the operation that needed it is then tried again.

mod append;
mod blocking_op;
mod commit;
mod compact;
mod epochs;
mod follower;
mod manager;
mod offline;
mod producer;
mod read;
mod recovery;
mod retention;
mod segment;
mod state;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use append::Appended;
pub use commit::checkpoint::Checkpoint;
pub use commit::scheduler::Ticket;
pub use compact::{Cleaner, LogKind, Throttler};
pub use manager::LogManager;
pub use manager::health::{StorageHealthError, StorageStats};
pub use offline::reader::{OfflineLog, OfflineLogDir};
pub use offline::verify::{Finding, Inspection};
use parking_lot::Mutex;
pub use producer::state::ProducerInfo;
pub use read::by_time::TimestampAndOffset;
pub use read::watch::{Watch, Watchers};
pub use read::{IsolationLevel, LogReadInfo, ReadLimit, ReadPosition};
pub use recovery::repair::Loss;
pub use segment::txn_index::AbortedTxn;
pub use state::LogOffsetSnapshot;
use state::{LogState, Phase};

use crate::blocking::WouldBlock;
use crate::protocol::{LeaderEpoch, Offset, ProducerId, TopicIdPartition, Uuid};
use crate::settings::{Durability, TopicSettings};

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("offset {offset} is outside the partition's range, {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    #[error("producer {producer} sent sequence number {got}, where {expected} was next")]
    OutOfSequence { producer: ProducerId, expected: i32, got: i32 },
    #[error("producer {producer} sent epoch {got}, and has moved on to {current}")]
    StaleProducerEpoch { producer: ProducerId, current: i16, got: i16 },
    #[error("producer {0} has an open transaction, and sent a batch that is not part of it")]
    OutsideTransaction(ProducerId),
    #[error("the topic was deleted")]
    Deleted,
    #[error("{} is damaged at byte {position}", file.display())]
    Damaged { file: PathBuf, position: u64 },
    #[error("{log} has a record at offset {offset} that this version of kbroker cannot read")]
    Unreadable { log: String, offset: Offset },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a worker thread may not wait for the disk")]
    WouldBlock,
}

impl WouldBlock for LogError {
    fn would_block(&self) -> bool {
        matches!(self, Self::WouldBlock)
    }
}

/// What the registry knows of a partition.
pub struct LogSpec {
    /// Of its directory.
    pub name: String,
    /// Tells it from an earlier partition of the same name.
    pub topic_id: Uuid,
    pub index: i32,
    pub kind: LogKind,
    pub settings: Arc<TopicSettings>,
    pub leader_epoch: LeaderEpoch,
    /// Records before this offset were deleted on request.
    pub deleted_before: Offset,
}

pub struct Log {
    manager: Arc<LogManager>,
    name: Box<str>,
    key: TopicIdPartition,
    kind: LogKind,
    state: Mutex<LogState>,
    /// Held by whoever opens, adds, replaces or removes the log's files. Taken before `state`, and only in a lane.
    file_lock: Mutex<()>,
}

impl Log {
    /// A log without records. Its directory appears with the first.
    pub fn new(store: &Arc<LogManager>, spec: LogSpec) -> Arc<Self> {
        let state = Mutex::new(LogState::new(spec.settings, spec.leader_epoch, spec.deleted_before));
        let log = Arc::new(Self {
            manager: store.clone(),
            name: spec.name.into(),
            key: TopicIdPartition::new(spec.topic_id, spec.index),
            kind: spec.kind,
            state,
            file_lock: Mutex::new(()),
        });
        store.cap.iter().for_each(|cap| cap.register(&log));
        log
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn dir(&self) -> PathBuf {
        self.manager.root().join(&*self.name)
    }

    /// Puts new settings in force.
    ///
    /// The high watermark never falls, so on the way to `fsync` it is ahead of the disk until `last_ticket` is
    /// complete. On the way to `page-cache`, the tickets that are out still wait for their sync.
    pub fn configure(self: &Arc<Self>, settings: Arc<TopicSettings>) {
        let mut state = self.state.lock();
        let tightens = (state.settings.durability, settings.durability) == (Durability::PageCache, Durability::Fsync);
        state.settings = settings;
        if !state.segments.is_empty() {
            if tightens {
                // A retry of an earlier batch is answered with this ticket too.
                self.request_sync(&mut state);
            }
            self.tell_cleaner(&mut state);
        }
        if state.unsynced.awaits_flush_ms(&state.settings) {
            self.note_activity(&mut state, 0);
        }
    }

    pub fn offset_snapshot(&self) -> LogOffsetSnapshot {
        self.state.lock().bounds()
    }

    /// The bytes of all segments, without their indexes.
    pub fn size(&self) -> u64 {
        self.state.lock().segments.iter().map(|segment| u64::from(segment.size())).sum()
    }

    /// The epoch under which the record at `offset` was written, or would be.
    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        let state = self.state.lock();
        if offset >= state.log_end_offset { state.epochs.current() } else { state.epochs.at(offset) }
    }

    /// The last epoch up to `epoch`, and the offset at which it ended. `None` for an epoch that is yet to come.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let state = self.state.lock();
        state
            .epochs
            .end_of(epoch, state.high_watermark.offset)
            .map(|(epoch, end)| (epoch, end.max(state.log_start_offset)))
    }

    pub fn producers(&self) -> Vec<ProducerInfo> {
        self.state.lock().producers.describe()
    }

    pub fn producer(&self, id: ProducerId) -> Option<ProducerInfo> {
        self.state.lock().producers.get(id)
    }

    /// Ends all use of the log and lets go of its files, which are then the caller's to remove. May block.
    pub fn close_for_deletion(&self) {
        let _chores = self.file_lock.lock();
        let mut state = self.state.lock();
        state.phase = Phase::Deleted;
        let _closed_after_unlocking = std::mem::take(&mut state.segments);
        state.watchers.wake();
        drop(state);
    }
}
