//! What the logs of one data directory share: the bounds on open files and maps, the commit scheduler, and the list
//! of logs that were written lately, so that upkeep costs nothing for the others.

pub(super) mod disk_limit;
pub(super) mod health;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::commit::redo::Redo;
use super::commit::scheduler::Scheduler;
use super::compact::Inbox;
use super::manager::disk_limit::DiskUsageLimit;
use super::state::LogState;
use super::{Log, LogError, Loss, StorageStats, Ticket};
use crate::disk::{Disk, File, FileCache, Map};
use crate::settings::TopicSettings;

/// Linux allows a process about 65,000 maps.
const MAX_MAPS: usize = 16_384;
/// The reserve and each file of the redo log take a 32nd of the disk, or of `log.disk.max.bytes`, up to these sizes.
const MAX_RESERVE_BYTES: u64 = 4 << 20;
const MAX_REDO_BYTES: u64 = 128 << 20;
const RESERVE: &str = "reserve";

pub struct LogManager {
    disk: Disk,
    root: PathBuf,
    pub stats: StorageStats,
    pub(super) files: FileCache<File>,
    pub(super) maps: FileCache<Map>,
    pub(super) commits: Scheduler,
    pub(super) redo: Mutex<Redo>,
    pub(super) checkpoint_wanted: Notify,
    pub(super) cap: Option<DiskUsageLimit>,
    /// The first of those since the start.
    pub(super) losses: Mutex<Vec<Loss>>,
    commit_thread: Mutex<Option<JoinHandle<()>>>,
    active: Mutex<Vec<Arc<Log>>>,
    became_active: Notify,
    /// For each `Audience`.
    pub(super) cleaner_inboxes: [Inbox; 2],
    /// Held while a checkpoint is taken, so that none replaces a later one.
    pub(super) checkpointing: Mutex<()>,
}

/// What happened to a log since `LogManager::tend` last looked.
#[derive(Default)]
pub(super) struct Activity {
    listed: bool,
    bytes: u64,
}

impl LogManager {
    /// Starts the commit thread, which runs until `stop`.
    pub fn start(disk: Disk, root: PathBuf, max_open_files: usize, max_bytes: Option<u64>) -> io::Result<Arc<Self>> {
        // Some filesystems do not tell their size.
        let disk_bytes = Some(disk.space(&root)?.0).filter(|bytes| *bytes > 0);
        let share = disk_bytes.into_iter().chain(max_bytes).min().unwrap_or(u64::MAX) / 32;
        disk.keep_reserve(&root.join(RESERVE), share.min(MAX_RESERVE_BYTES))?;
        let store = Arc::new(Self {
            redo: Redo::new(disk.clone(), &root, share.min(MAX_REDO_BYTES))?.into(),
            checkpoint_wanted: Notify::new(),
            cap: max_bytes.map(DiskUsageLimit::new),
            losses: Mutex::default(),
            disk,
            root,
            stats: StorageStats::default(),
            files: FileCache::new(max_open_files),
            maps: FileCache::new(MAX_MAPS),
            commits: Scheduler::new(),
            commit_thread: Mutex::default(),
            active: Mutex::default(),
            became_active: Notify::new(),
            cleaner_inboxes: Default::default(),
            checkpointing: Mutex::default(),
        });
        let shared = store.clone();
        let thread = std::thread::Builder::new().name("commit".into()).spawn(move || shared.run_commits())?;
        store.commits.set_runner(thread.thread().clone());
        *store.commit_thread.lock() = Some(thread);
        Ok(store)
    }

    /// Completes the tickets that were given out, and lets go of all logs.
    pub fn stop(&self) {
        self.commits.stop();
        if self.commit_thread.lock().take().is_some_and(|thread| thread.join().is_err()) {
            self.disk.fail(&io::Error::other("the commit thread panicked"));
        }
        self.commits.clear();
        self.active.lock().clear();
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_durable(&self, ticket: Ticket) -> bool {
        self.commits.is_complete(ticket)
    }

    /// Never returns if a sync fails; the broker stops then.
    pub async fn wait_durable(&self, ticket: Ticket) {
        self.commits.wait(ticket).await;
    }

    /// Waits until the redo log needs a checkpoint to make room in it.
    pub async fn redo_filling(&self) {
        loop {
            self.checkpoint_wanted.notified().await;
            if tokio::task::block_in_place(|| self.redo.lock().wants_checkpoint()) {
                return;
            }
        }
    }

    /// Drops segments if the directory has outgrown `log.disk.max.bytes`. Blocks.
    pub fn enforce_disk_limit(&self) -> Result<(), LogError> {
        self.cap.as_ref().map_or(Ok(()), |cap| cap.make_room(self, 0))
    }

    pub(super) fn segment_bytes(&self, settings: &TopicSettings) -> u32 {
        self.cap.as_ref().map_or(u32::MAX, DiskUsageLimit::segment_bytes).min(settings.segment_bytes)
    }

    /// The records that were found to be lost.
    pub fn losses(&self) -> Vec<Loss> {
        self.losses.lock().clone()
    }

    /// Waits until there is something for `tend` to do.
    pub async fn activity(&self) {
        while self.active.lock().is_empty() {
            self.became_active.notified().await;
        }
    }

    /// Honours `flush.ms`, and writes the index entries of logs that went quiet. To be called about once a second.
    /// Gives the number of bytes appended since the last call. Blocks.
    pub fn flush_idle_logs(&self, now_ms: i64) -> u64 {
        let (logs, mut total) = (std::mem::take(&mut *self.active.lock()), 0);
        for log in logs {
            let mut state = log.state.lock();
            let bytes = std::mem::take(&mut state.activity.bytes);
            total += bytes;
            if state.unsynced.is_due(&state.settings, now_ms) {
                log.request_sync(&mut state);
            }
            state.activity.listed = bytes > 0 || state.unsynced.awaits_flush_ms(&state.settings);
            if state.activity.listed {
                self.active.lock().push(log.clone());
            }
            drop(state);
            if bytes == 0
                && let Ok(chores) = log.begin_chores()
                && let Err(error) = log.flush_indexes(&chores)
            {
                tracing::warn!("{error}");
            }
        }
        total
    }
}

impl Log {
    pub(super) fn note_activity(self: &Arc<Self>, state: &mut LogState, bytes: u32) {
        state.activity.bytes += u64::from(bytes);
        if !std::mem::replace(&mut state.activity.listed, true) {
            self.manager.active.lock().push(self.clone());
            self.manager.became_active.notify_one();
        }
    }
}
