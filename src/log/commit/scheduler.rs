//! Hands out tickets to appends, and hands their logs to the thread that runs the rounds of the group commit.
//!
//! A ticket says only when an append is durable, and not how. Rounds end in order, so a caller with several tickets
//! needs to wait only for the greatest. Neither getting a ticket nor waiting for one takes a lock that all connections
//! share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::log::Log;

/// Waiters spread over this many `Notify`s, because each `Notify` has a lock of its own.
const NOTIFY_SHARDS: usize = 8;
/// A log with a new segment needs up to three syncs of its own, and every ticket of the round waits for them. So once a
/// round has this many such logs, the appends to further ones wait for the round after it.
const MAX_DIR_SYNCS_PER_ROUND: usize = 32;

/// The number of the round that makes an append durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    /// The ticket of an append that needs no wait.
    pub const DONE: Self = Self(0);
}

/// The queue of logs that wait for a round, and the counters of the rounds.
pub struct CommitScheduler {
    pending_sender: Sender<Arc<Log>>,
    /// The logs that wait for a round. Only the commit thread takes this lock while it runs.
    pending: Mutex<Receiver<Arc<Log>>>,
    commit_thread: OnceLock<Thread>,
    /// The last round that a ticket names.
    requested_round: AtomicU64,
    started_round: AtomicU64,
    completed_round: AtomicU64,
    is_stopping: AtomicBool,
    round_completed: [Notify; NOTIFY_SHARDS],
    /// How many of the logs that wait for a round need their directory synced.
    pending_dir_syncs: Mutex<usize>,
    round_started: Condvar,
}

impl CommitScheduler {
    pub fn new() -> Self {
        let (pending_sender, pending) = channel();
        Self {
            pending_sender,
            pending: Mutex::new(pending),
            commit_thread: OnceLock::new(),
            requested_round: AtomicU64::new(0),
            started_round: AtomicU64::new(0),
            completed_round: AtomicU64::new(0),
            is_stopping: AtomicBool::new(false),
            round_completed: Default::default(),
            pending_dir_syncs: Mutex::new(0),
            round_started: Condvar::new(),
        }
    }

    /// Names the thread to wake when a round is requested. This must be called before the first ticket is given out.
    pub fn set_commit_thread(&self, thread: Thread) {
        self.commit_thread.get_or_init(|| thread);
    }

    /// Queues the log for the next round, and returns that round's ticket.
    pub fn schedule_sync(&self, log: Arc<Log>) -> Ticket {
        // The send cannot fail, because the receiver lives as long as the sender.
        let _ = self.pending_sender.send(log);

        // A round counts itself as started before it takes the pending logs. So the round after the one that is read
        // here either takes this log, or follows the round that took it.
        let round = self.started_round.load(Ordering::SeqCst) + 1;
        let is_first_request = self.requested_round.fetch_max(round, Ordering::SeqCst) < round;
        if is_first_request {
            self.wake_commit_thread();
        }
        Ticket(round)
    }

    /// Counts a log whose directory the next round has to sync. The caller then calls `schedule_sync`, which requests
    /// the round that resets the count.
    pub fn count_dir_sync(&self) {
        *self.pending_dir_syncs.lock() += 1;
    }

    /// Returns whether the next round can take another log whose directory has to be synced.
    pub fn has_room_for_dir_sync(&self) -> bool {
        *self.pending_dir_syncs.lock() < MAX_DIR_SYNCS_PER_ROUND || self.is_stopping()
    }

    /// Blocks until the next round can take another log whose directory has to be synced, or for `timeout`.
    pub fn wait_for_room_for_dir_sync(&self, timeout: Duration) {
        let is_full = |count: &mut usize| *count >= MAX_DIR_SYNCS_PER_ROUND;
        self.round_started.wait_while_for(&mut self.pending_dir_syncs.lock(), is_full, timeout);
    }

    pub fn is_complete(&self, ticket: Ticket) -> bool {
        self.completed_round.load(Ordering::Acquire) >= ticket.0
    }

    /// Waits until the ticket is complete.
    pub async fn wait(&self, ticket: Ticket) {
        while !self.is_complete(ticket) {
            let notified = self.round_completed[fastrand::usize(..NOTIFY_SHARDS)].notified();
            // The round may have ended before `notified` was created.
            if !self.is_complete(ticket) {
                notified.await;
            }
        }
    }

    /// Waits until a round is requested, and returns its logs. Returns `None` once `stop` has been called and all
    /// requested rounds have run.
    pub fn begin_round(&self) -> Option<Vec<Arc<Log>>> {
        loop {
            // The flag is read first, so that a round that was requested before `stop` is not missed.
            let is_stopping = self.is_stopping();
            if self.requested_round.load(Ordering::SeqCst) > self.started_round.load(Ordering::SeqCst) {
                self.started_round.fetch_add(1, Ordering::SeqCst);
                let logs = self.pending.lock().try_iter().collect();
                *self.pending_dir_syncs.lock() = 0;
                self.round_started.notify_all();
                return Some(logs);
            }
            if is_stopping {
                return None;
            }
            std::thread::park();
        }
    }

    /// Completes the tickets of the current round.
    pub fn end_round(&self) {
        self.completed_round.store(self.started_round.load(Ordering::SeqCst), Ordering::Release);
        for shard in &self.round_completed {
            shard.notify_waiters();
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    /// Has the commit thread end after the rounds that are already requested.
    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        self.wake_commit_thread();
    }

    /// Drops the logs that no round will take. They would otherwise keep their `LogManager` alive.
    pub fn clear_pending(&self) {
        let pending = self.pending.lock();
        while pending.try_recv().is_ok() {}
    }

    fn wake_commit_thread(&self) {
        if let Some(thread) = self.commit_thread.get() {
            thread.unpark();
        }
    }
}
