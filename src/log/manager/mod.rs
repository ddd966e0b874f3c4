//! What the logs of one data directory share: the caches of open files and maps, the group commit, the redo log, the
//! disk limit, and the queues of logs that need periodic work.

mod activity;
mod disk_limit;
mod health;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::thread::JoinHandle;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::activity::ActiveLogs;
pub use self::activity::LogActivity;
use self::disk_limit::DiskUsageLimit;
pub use self::disk_limit::SEGMENT_OVERHEAD_BYTES;
pub use self::health::{StorageHealthError, StorageStats};
use super::commit::{CommitScheduler, RedoLog, run_group_commit};
use super::compact::CleanerQueue;
use super::producer::ProducerLimits;
use super::replica::ReplicaState;
use super::{LogError, LogKind, Loss, Ticket};
use crate::disk::{Disk, File, FileCache, MappedFile};
use crate::metrics::Caps;
use crate::settings::TopicSettings;

/// At most this many index files are mapped at once. Linux allows a process about 65,000 maps.
const MAX_INDEX_MAPS: usize = 16_384;
/// The reserve and each file of the redo log take at most this fraction of the disk, or of `log.disk.max.bytes`.
const CAPACITY_DIVISOR: u64 = 32;
const MAX_RESERVE_BYTES: u64 = 4 << 20;
const MAX_REDO_FILE_BYTES: u64 = 128 << 20;
const RESERVE_FILE_NAME: &str = "reserve";
/// Losses beyond this number are only logged.
const MAX_LOSSES_KEPT: usize = 10_000;

/// The storage of one data directory. Every `Log` in that directory holds a reference to it.
pub struct LogManager {
    disk: Disk,
    root: PathBuf,
    pub stats: StorageStats,
    /// The caps of the whole broker.
    pub caps: Caps,
    pub producer_limits: Arc<ProducerLimits>,
    pub(super) open_files: FileCache<File>,
    pub(super) index_maps: FileCache<MappedFile>,
    pub(super) disk_limit: Option<DiskUsageLimit>,
    pub(super) remote_segment_count: AtomicUsize,

    pub(super) scheduler: CommitScheduler,
    commit_thread: Mutex<Option<JoinHandle<()>>>,
    /// When the current round of the group commit began. This is `None` between rounds.
    pub(super) round_started_at: Mutex<Option<Instant>>,
    pub(super) redo_log: Mutex<RedoLog>,
    /// The group commit signals this when the redo log is filling up.
    pub(super) checkpoint_needed: Notify,
    /// This lock is held while a checkpoint is taken, so that no checkpoint replaces a later one.
    pub(super) checkpoint_lock: Mutex<()>,

    pub(super) replica: ReplicaState,
    /// How many cuts have been begun for backups.
    pub(super) cut_number: AtomicU32,

    pub(super) active_logs: ActiveLogs,
    user_cleaner_queue: CleanerQueue,
    internal_cleaner_queue: CleanerQueue,
    /// The losses that were found since the start.
    losses: Mutex<Vec<Loss>>,
}

impl LogManager {
    /// Sets the disk's reserve aside and starts the commit thread, which runs until `stop`. `max_bytes` is the value of
    /// `log.disk.max.bytes`.
    pub fn start(disk: Disk, root: PathBuf, max_open_files: usize, max_bytes: Option<u64>) -> io::Result<Arc<Self>> {
        let share = capacity(&disk, &root, max_bytes)? / CAPACITY_DIVISOR;
        disk.open_reserve(&root.join(RESERVE_FILE_NAME), share.min(MAX_RESERVE_BYTES))?;
        let redo_log = RedoLog::new(disk.clone(), &root, share.min(MAX_REDO_FILE_BYTES))?;
        let caps = Caps::default();
        let producer_limits = Arc::new(ProducerLimits::new(&caps));

        let manager = Arc::new(Self {
            disk,
            root,
            stats: StorageStats::default(),
            caps,
            producer_limits,
            open_files: FileCache::new(max_open_files),
            index_maps: FileCache::new(MAX_INDEX_MAPS),
            disk_limit: max_bytes.map(DiskUsageLimit::new),
            remote_segment_count: AtomicUsize::new(0),
            scheduler: CommitScheduler::new(),
            commit_thread: Mutex::default(),
            round_started_at: Mutex::default(),
            redo_log: Mutex::new(redo_log),
            checkpoint_needed: Notify::new(),
            checkpoint_lock: Mutex::default(),
            replica: ReplicaState::new(),
            cut_number: AtomicU32::new(0),
            active_logs: ActiveLogs::default(),
            user_cleaner_queue: CleanerQueue::default(),
            internal_cleaner_queue: CleanerQueue::default(),
            losses: Mutex::default(),
        });

        let shared = manager.clone();
        let thread = std::thread::Builder::new().name("commit".into()).spawn(move || run_group_commit(&shared))?;
        manager.scheduler.set_commit_thread(thread.thread().clone());
        *manager.commit_thread.lock() = Some(thread);
        Ok(manager)
    }

    /// Completes the tickets that were given out, ends the commit thread, and drops the manager's references to logs.
    pub fn stop(&self) {
        self.scheduler.stop();
        if let Some(thread) = self.commit_thread.lock().take()
            && thread.join().is_err()
        {
            self.disk.fail(&io::Error::other("the commit thread panicked"));
        }
        self.scheduler.clear_pending();
        self.active_logs.clear();
        self.replica.clear();
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// Returns the path of the data directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns whether the ticket is complete.
    pub fn is_durable(&self, ticket: Ticket) -> bool {
        self.scheduler.is_complete(ticket)
    }

    /// Waits until the ticket is complete. This never returns if a sync fails or the leader steps down, since the
    /// broker is then closed.
    pub async fn wait_durable(&self, ticket: Ticket) {
        self.scheduler.wait(ticket).await;
    }

    /// Waits until the redo log needs a checkpoint to make room in it.
    pub async fn wait_until_checkpoint_needed(&self) {
        loop {
            self.checkpoint_needed.notified().await;
            // The lock is held during a sync, so taking it may block.
            if tokio::task::block_in_place(|| self.redo_log.lock().needs_checkpoint()) {
                return;
            }
        }
    }

    /// Waits until `flush_idle_logs` has a log to visit.
    pub async fn wait_for_activity(&self) {
        self.active_logs.wait_until_any().await;
    }

    /// Enforces `flush.ms`, and writes the index entries of the logs that have gone idle. Returns the number of bytes
    /// that were appended since the last call. The broker calls this about once a second. This blocks on the disk.
    pub fn flush_idle_logs(&self, now_ms: i64) -> u64 {
        self.active_logs.flush_idle(now_ms)
    }

    /// Waits until a compacted log of this kind has changed.
    pub async fn wait_for_compactable_change(&self, kind: LogKind) {
        self.cleaner_queue(kind).wait_until_any().await;
    }

    /// Deletes segments if the data directory has outgrown `log.disk.max.bytes`. This blocks on the disk.
    pub fn enforce_disk_limit(&self) -> Result<(), LogError> {
        self.make_room(0)
    }

    /// Returns the losses that were found since the start.
    pub fn losses(&self) -> Vec<Loss> {
        self.losses.lock().clone()
    }

    /// Logs a loss, and keeps it for `losses`.
    pub(super) fn report_loss(&self, loss: Loss) {
        tracing::error!("{loss}");
        let mut losses = self.losses.lock();
        if losses.len() < MAX_LOSSES_KEPT {
            losses.push(loss);
        }
    }

    /// Deletes segments until a batch of this size fits under `log.disk.max.bytes`. This blocks on the disk.
    pub(super) fn make_room(&self, bytes: u32) -> Result<(), LogError> {
        match &self.disk_limit {
            Some(limit) => limit.make_room(self, bytes),
            None => Ok(()),
        }
    }

    /// Returns the size at which a segment rolls: `segment.bytes`, or less under a disk limit.
    pub(super) fn max_segment_bytes(&self, settings: &TopicSettings) -> u32 {
        match &self.disk_limit {
            Some(limit) => limit.max_segment_bytes().min(settings.segment_bytes),
            None => settings.segment_bytes,
        }
    }

    pub(super) fn cleaner_queue(&self, kind: LogKind) -> &CleanerQueue {
        match kind {
            LogKind::User => &self.user_cleaner_queue,
            LogKind::Internal => &self.internal_cleaner_queue,
        }
    }
}

/// Returns how large the data directory can become: the size of its filesystem, or `max_bytes` if that is less.
fn capacity(disk: &Disk, root: &Path, max_bytes: Option<u64>) -> io::Result<u64> {
    let total_bytes = disk.space(root)?.total_bytes;
    // Some filesystems report a size of 0.
    let filesystem_bytes = if total_bytes > 0 { total_bytes } else { u64::MAX };
    Ok(filesystem_bytes.min(max_bytes.unwrap_or(u64::MAX)))
}
