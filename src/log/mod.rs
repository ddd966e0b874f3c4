//! The storage engine: one partition's log, and the `LogManager` that the logs of a data directory share.
//!
//! # Offsets
//!
//! `log start offset <= high watermark <= log end offset` always holds, and the high watermark never falls.
//!
//! - The *log start offset* is the first offset that consumers can read.
//! - The *local log start offset* is the first offset that is on the disk. It is higher only in a tiered log.
//! - The *high watermark* is the offset up to which consumers can read. Under `fsync`, that much is durable.
//! - The *log end offset* is the offset that the next record gets.
//! - The *recovery point* is the offset up to which the last checkpoint describes the log.
//!
//! # Locks
//!
//! `Log::state` is held only for work in memory and for writes to the page cache. Anything slower is a `BlockingOp`:
//! it runs on a blocking pool under `Log::file_lock`, and the operation that needed it is then tried again.
//!
//! # Where to look
//!
//! | Module | Job |
//! |---|---|
//! | `append`, `follower` | write batches for a producer, and for a mirror or a standby |
//! | `flush`, `commit` | make writes durable: group commit, the redo log and the checkpoint |
//! | `replica` | hold the high watermark back until the other nodes of a replica set have the records |
//! | `cut` | fix the ends of all logs at one instant, for a backup |
//! | `read` | read by offset, by time, or from start to end |
//! | `recovery` | open a log after a stop or a crash, and repair damage |
//! | `truncate` | remove the end of a log that has diverged from its leader's or its source's |
//! | `retention`, `compact` | delete old segments and obsolete records |
//! | `tiering` | know which older records are in the object store |
//! | `state`, `segment`, `producer`, `epochs` | hold what a log knows in memory |
//! | `manager` | hold what all logs share |
//! | `offline` | read the logs of a stopped broker |

mod append;
mod blocking_op;
mod commit;
mod compact;
mod cut;
mod epochs;
mod error;
mod filler;
mod flush;
mod follower;
mod listing;
mod manager;
mod offline;
mod producer;
mod read;
mod recovery;
mod replica;
mod retention;
mod segment;
mod state;
#[cfg(test)]
mod tests;
mod tiering;
mod truncate;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::append::Appended;
pub use self::commit::{BatchMetadata, Checkpoint, ProducerStateEntry, Ticket, encode_with_crc};
pub use self::compact::{Cleaner, Throttler};
pub use self::cut::{CompactionHold, LogAtCut};
pub use self::error::{LogError, Loss};
pub use self::manager::{LogManager, StorageHealthError, StorageStats};
pub use self::offline::{Finding, Inspection, OfflineLog, OfflineLogDir};
pub use self::producer::{ProducerInfo, ProducingClient, write_producer_snapshot};
pub use self::read::{
    BackupRead, IsolationLevel, LogReadInfo, ReadLimit, ReadPosition, TimestampAndOffset, Watch, Watchers,
    batch_has_record_from, find_in_batch, max_timestamp_from, visit_keyed_records,
};
pub use self::replica::{DamageRecorder, InSyncCount, LogEnd, NotLeader, Standbys};
pub use self::segment::{AbortedTxn, MAX_SEGMENT_BYTES, MAX_SEGMENT_OFFSETS, log_path, parse_offset_name};
pub use self::state::LogOffsetSnapshot;
use self::state::{LogPhase, LogState};
pub use self::tiering::{MAX_REMOTE_SEGMENTS, ObjectId, RemoteSegment, RemoteSegmentChanges, WriterId};
pub use self::truncate::{LogTruncations, PlannedTruncation};
use crate::disk::Disk;
use crate::protocol::{LeaderEpoch, Offset, OffsetAndEpoch, ProducerId, TopicIdPartition, Uuid};
use crate::settings::{Durability, TopicSettings};

/// Who reads a log. This decides how soon the log is compacted, and whether its writes may use the disk's reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogKind {
    /// Clients read the log.
    User,
    /// The broker replays the whole log at every start, so the log has to stay near the size of its live keys.
    Internal,
}

/// What the broker's metadata says about a partition.
pub struct LogSpec {
    /// The name of the log's directory.
    pub name: String,
    /// The id distinguishes the partition from an earlier partition of the same name.
    pub topic_id: Uuid,
    /// The number of the partition within its topic.
    pub partition: i32,
    pub kind: LogKind,
    pub settings: Arc<TopicSettings>,
    pub leader_epoch: LeaderEpoch,
    /// The offset given to the last DeleteRecords.
    pub deleted_before: Offset,
}

/// The records of one partition, stored in a directory of segments.
pub struct Log {
    manager: Arc<LogManager>,
    name: Box<str>,
    id: TopicIdPartition,
    kind: LogKind,
    state: Mutex<LogState>,
    /// Whoever opens, adds, replaces or removes the log's files holds this lock. It is taken before `state`, and only
    /// on a thread that may block.
    file_lock: Mutex<()>,
}

impl Log {
    /// Creates a log without records. Its directory is created with the first append.
    pub fn new(manager: &Arc<LogManager>, spec: LogSpec) -> Arc<Self> {
        let state =
            LogState::new(spec.settings, spec.leader_epoch, spec.deleted_before, manager.producer_limits.clone());
        let log = Arc::new(Self {
            manager: manager.clone(),
            name: spec.name.into(),
            id: TopicIdPartition::new(spec.topic_id, spec.partition),
            kind: spec.kind,
            state: Mutex::new(state),
            file_lock: Mutex::new(()),
        });
        manager.producer_limits.register(&log);
        if let Some(limit) = &manager.disk_limit {
            limit.register(&log);
        }
        log
    }

    /// Returns the name of the log's directory, such as `orders-0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Applies new settings.
    ///
    /// The high watermark never falls, so after a change to `fsync` it is ahead of the disk until `last_ticket` is
    /// complete. After a change to `page-cache`, the tickets that were already given out still wait for their sync.
    pub fn configure(self: &Arc<Self>, settings: Arc<TopicSettings>) {
        let mut state = self.state.lock();
        let changes_to_fsync =
            state.settings.durability == Durability::PageCache && settings.durability == Durability::Fsync;
        let lowers_min_in_sync = settings.min_in_sync < state.settings.min_in_sync;
        state.settings = settings;

        if !state.segments.is_empty() {
            if lowers_min_in_sync && self.manager.replica.waits_for_standbys() {
                // The high watermark may have been waiting for more in-sync nodes.
                self.request_round(&mut state);
            }
            if changes_to_fsync {
                // A retry of an earlier batch is answered with this ticket too.
                self.request_sync(&mut state);
            }
            self.notify_cleaner(&mut state);
        }
        if state.flush.awaits_flush_ms(&state.settings) {
            self.mark_active(&mut state);
        }
    }

    /// Returns the offsets that consumers are told, all taken at the same moment.
    pub fn offset_snapshot(&self) -> LogOffsetSnapshot {
        self.state.lock().offset_snapshot()
    }

    /// Returns the size of all local segments in bytes, without their indexes.
    pub fn size(&self) -> u64 {
        self.state.lock().segments.size()
    }

    /// Returns the leader epoch under which the record at `offset` was written, or would be written.
    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        let state = self.state.lock();
        if offset >= state.log_end_offset() { state.epochs.current() } else { state.epochs.epoch_at(offset) }
    }

    /// Returns the last leader epoch up to `epoch`, and the offset at which it ended. Returns `None` for an epoch that
    /// the log has not reached.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<OffsetAndEpoch> {
        let state = self.state.lock();
        let (found_epoch, end_offset) = state.epochs.end_offset_for(epoch, state.high_watermark().offset)?;
        Some(OffsetAndEpoch { offset: end_offset.max(state.log_start_offset()), epoch: found_epoch })
    }

    /// Describes every producer that the log remembers.
    pub fn producers(&self) -> Vec<ProducerInfo> {
        self.state.lock().producers.describe_all()
    }

    /// Describes one producer, if the log remembers it.
    pub fn producer(&self, id: ProducerId) -> Option<ProducerInfo> {
        self.state.lock().producers.describe(id)
    }

    /// Ends all use of the log and closes its files, which the caller can then remove. This may block.
    pub fn close_for_deletion(&self) {
        let _file_lock = self.file_lock.lock();
        let mut state = self.state.lock();
        state.phase = LogPhase::Deleted;
        let segments = std::mem::take(&mut state.segments);
        self.change_remote_segments(&mut state, std::mem::take);
        state.producers.clear();
        state.watchers.wake();

        // Closing a file can take long, so the state is unlocked first.
        drop(state);
        drop(segments);
    }

    fn disk(&self) -> &Disk {
        self.manager.disk()
    }

    fn dir(&self) -> PathBuf {
        self.manager.root().join(&*self.name)
    }

    /// Returns the path of the `.log` file of the segment with this base offset.
    fn segment_path(&self, base_offset: Offset) -> PathBuf {
        segment::log_path(&self.dir(), base_offset)
    }

    /// Has the next call of `LogManager::flush_idle_logs` visit this log.
    fn mark_active(self: &Arc<Self>, state: &mut LogState) {
        if !state.activity.is_listed {
            state.activity.is_listed = true;
            self.manager.active_logs.add(self.clone());
        }
    }

    /// Has the cleaner examine this log in its next round, if the log is compacted.
    fn notify_cleaner(self: &Arc<Self>, state: &mut LogState) {
        if state.settings.compact && !state.compaction.is_queued {
            state.compaction.is_queued = true;
            self.manager.cleaner_queue(self.kind).push(self);
        }
    }
}
