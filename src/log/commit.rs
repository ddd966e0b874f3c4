//! Group commit. An append gets a ticket; one thread completes tickets in rounds, syncing each log of a round once.
//!
//! A ticket says "durable", not how. Rounds end in order, so of several tickets it is enough to wait for the greatest.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::Log;
use super::state::{Phase, State};
use crate::disk::{Disk, in_parallel};
use crate::protocol::Offset;
use crate::settings::TopicSettings;

/// Syncs that run at once. More gave no shorter rounds.
pub(super) const SYNC_THREADS: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

const MAX_RETRIES: u32 = 300;

/// The round that makes an append durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    /// Needs no wait.
    pub const DONE: Self = Self(0);
}

#[derive(Default)]
struct Round {
    /// How many have been started.
    started: u64,
    logs: Vec<Arc<Log>>,
    stopping: bool,
}

#[derive(Default)]
pub(super) struct Scheduler {
    next: Mutex<Round>,
    wanted: Condvar,
    completed: AtomicU64,
    progress: Notify,
}

impl Scheduler {
    fn enlist(&self, log: Arc<Log>) -> Ticket {
        let mut next = self.next.lock();
        next.logs.push(log);
        self.wanted.notify_one();
        Ticket(next.started + 1)
    }

    pub fn is_complete(&self, ticket: Ticket) -> bool {
        self.completed.load(Ordering::Acquire) >= ticket.0
    }

    pub async fn wait(&self, ticket: Ticket) {
        while !self.is_complete(ticket) {
            let progress = self.progress.notified();
            if !self.is_complete(ticket) {
                progress.await;
            }
        }
    }

    /// Runs rounds until `stop`, or until a sync fails: then no further ticket is ever completed.
    pub fn run(&self, disk: &Disk) {
        while let Some((round, logs)) = self.next_round() {
            // From here on, an append needs the next round.
            logs.iter().for_each(|log| log.state.lock().unsynced.enlisted = false);
            let mut retries = 0..MAX_RETRIES;
            while let Some(error) =
                in_parallel(&logs, SYNC_THREADS, |log| log.sync().err()).into_iter().flatten().next()
            {
                if disk.failure().is_some() || self.next.lock().stopping || retries.next().is_none() {
                    return disk.fail(&error);
                }
                // No sync was tried: a directory could not be opened, for want of a descriptor as a rule.
                tracing::error!("acknowledgements are held up: {error}");
                std::thread::sleep(RETRY_PAUSE);
            }
            self.completed.store(round, Ordering::Release);
            self.progress.notify_waiters();
        }
    }

    fn next_round(&self) -> Option<(u64, Vec<Arc<Log>>)> {
        let mut next = self.next.lock();
        self.wanted.wait_while(&mut next, |next| next.logs.is_empty() && !next.stopping);
        next.started += 1;
        (!next.logs.is_empty()).then(|| (next.started, std::mem::take(&mut next.logs)))
    }

    /// Has `run` return after the rounds that are wanted.
    pub fn stop(&self) {
        self.next.lock().stopping = true;
        self.wanted.notify_one();
    }
}

/// What of a log may not be on the disk yet.
#[derive(Default)]
pub(super) struct Unsynced {
    /// The base offset of the first segment that may have unsynced writes.
    pub first_segment: Offset,
    /// How many files were made in the log's directory, and how many of those names are durable.
    names: u32,
    synced_names: u32,
    /// Whether the directory's own name may not be durable.
    new_dir: bool,
    /// Whether the round of `last_ticket` has yet to look at the log.
    enlisted: bool,
    pub last_ticket: Ticket,
    /// For `flush.messages` and `flush.ms`: how many records no sync was requested for, and when the first came.
    records: i64,
    since_ms: i64,
}

impl Unsynced {
    pub fn note_new_file(&mut self, in_new_dir: bool) {
        self.names += 1;
        self.new_dir |= in_new_dir;
    }

    pub fn add(&mut self, records: i32, now_ms: i64) {
        if self.records == 0 {
            self.since_ms = now_ms;
        }
        self.records += i64::from(records);
    }

    pub fn is_due(&self, settings: &TopicSettings, now_ms: i64) -> bool {
        self.records >= settings.flush_messages || (self.records > 0 && now_ms - self.since_ms >= settings.flush_ms)
    }

    pub fn awaits_flush_ms(&self, settings: &TopicSettings) -> bool {
        self.records > 0 && settings.flush_ms < i64::MAX
    }
}

impl Log {
    pub(super) fn request_sync(self: &Arc<Self>, state: &mut State) -> Ticket {
        let unsynced = &mut state.unsynced;
        if !unsynced.enlisted {
            (unsynced.enlisted, unsynced.last_ticket) = (true, self.store.commits.enlist(self.clone()));
        }
        unsynced.records = 0;
        unsynced.last_ticket
    }

    /// Complete when all that has been appended so far is visible.
    pub fn last_ticket(&self) -> Ticket {
        self.state.lock().unsynced.last_ticket
    }

    /// Makes all that has been appended so far durable and visible. Blocks.
    pub fn sync(&self) -> io::Result<()> {
        let (names, new_dir, end) = {
            let state = self.state.lock();
            let unsynced = &state.unsynced;
            ((unsynced.names > unsynced.synced_names).then_some(unsynced.names), unsynced.new_dir, state.end_mark())
        };
        self.sync_files()?;
        if let Some(names) = names {
            match self.store.disk().sync_dir(&self.dir()) {
                Err(_) if self.state.lock().phase == Phase::Deleted => return Ok(()),
                other => other?,
            }
            if new_dir {
                self.store.disk().sync_dir(self.store.root())?;
            }
            let unsynced = &mut self.state.lock().unsynced;
            (unsynced.synced_names, unsynced.new_dir) = (unsynced.synced_names.max(names), false);
        }
        self.state.lock().reveal(end);
        Ok(())
    }

    /// A file that is not open has no unsynced writes: the cache sees to that.
    pub(super) fn sync_files(&self) -> io::Result<()> {
        let (files, last_segment) = {
            let state = self.state.lock();
            let recent =
                state.segments.iter().rev().take_while(|segment| segment.base() >= state.unsynced.first_segment);
            (recent.filter_map(|segment| segment.file.get()).collect::<Vec<_>>(), state.end_mark().segment)
        };
        files.iter().rev().try_for_each(|file| file.sync())?;
        let unsynced = &mut self.state.lock().unsynced;
        unsynced.first_segment = unsynced.first_segment.max(last_segment);
        Ok(())
    }
}
