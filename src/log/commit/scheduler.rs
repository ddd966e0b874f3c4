//! Hands out tickets to appends, and hands their logs to the thread that runs the rounds of the group commit.
//!
//! A ticket says only when an append is committed, and not how. Rounds end in order, so a caller with several tickets
//! needs to wait only for their `max`. Neither getting a ticket nor waiting for one takes a lock that all connections
//! share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::log::{InSyncCount, Log};
use crate::settings::MAX_NODES;

/// Waiters spread over this many `Notify`s, because each `Notify` has a lock of its own.
const NOTIFY_SHARDS: usize = 8;
/// A log with a new segment needs up to three syncs of its own, and every ticket of the round waits for them. So once a
/// round has this many such logs, the appends to further ones wait for the round after it.
const MAX_DIR_SYNCS_PER_ROUND: usize = 32;

/// Says when an append is committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    /// The number of the round that takes the append.
    round: u64,
    /// That round or a later one has to end with this many in-sync standbys.
    min_standbys: u8,
}

impl Ticket {
    /// The ticket of an append that needs no wait.
    pub const DONE: Self = Self { round: 0, min_standbys: 0 };

    /// Returns a ticket that is complete only when both of these are.
    pub fn max(self, other: Self) -> Self {
        Self { round: self.round.max(other.round), min_standbys: self.min_standbys.max(other.min_standbys) }
    }

    /// Returns whether the ticket needs any standby to be in sync.
    pub fn has_min_in_sync(self) -> bool {
        self.min_standbys > 0
    }

    /// Returns a ticket that is complete when the round ends, however few nodes are in sync.
    pub fn without_min_in_sync(self) -> Self {
        self.with_min_in_sync(1)
    }

    /// Returns a ticket for the same round that needs this many in-sync nodes.
    pub fn with_min_in_sync(self, min_in_sync: usize) -> Self {
        let min_standbys = min_in_sync.clamp(1, MAX_NODES) - 1;
        Self { min_standbys: min_standbys as u8, ..self }
    }
}

/// Tells the threads that wait for a ticket that no further round will end, when it is dropped.
pub struct EndOfRounds<'a>(&'a CommitScheduler);

impl Drop for EndOfRounds<'_> {
    fn drop(&mut self) {
        self.0.stop();
        *self.0.have_rounds_ended.lock() = true;
        self.0.round_ended.notify_all();
    }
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
    /// For each number of standbys, the last round that ended with at least that many in sync.
    completed_rounds: [AtomicU64; MAX_NODES],
    is_stopping: AtomicBool,
    round_completed: [Notify; NOTIFY_SHARDS],
    /// Whether the commit thread has ended.
    have_rounds_ended: Mutex<bool>,
    /// Wakes the threads in `block_until_complete`.
    round_ended: Condvar,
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
            completed_rounds: Default::default(),
            is_stopping: AtomicBool::new(false),
            round_completed: Default::default(),
            have_rounds_ended: Mutex::new(false),
            round_ended: Condvar::new(),
            pending_dir_syncs: Mutex::new(0),
            round_started: Condvar::new(),
        }
    }

    /// Names the thread to wake when a round is requested. This must be called before the first ticket is given out.
    pub fn set_commit_thread(&self, thread: Thread) {
        self.commit_thread.get_or_init(|| thread);
    }

    /// Queues the log for the next round, and returns that round's ticket.
    pub fn schedule(&self, log: Arc<Log>) -> Ticket {
        // The send cannot fail, because the receiver lives as long as the sender.
        let _ = self.pending_sender.send(log);

        // A round counts itself as started before it takes the pending logs. So the round that is requested
        // here either takes this log, or follows the round that took it.
        self.request_round()
    }

    /// Has a round run that has not started yet, and returns its ticket.
    pub fn request_round(&self) -> Ticket {
        let round = self.started_round.load(Ordering::SeqCst) + 1;
        let is_first_request = self.requested_round.fetch_max(round, Ordering::SeqCst) < round;
        if is_first_request {
            self.wake_commit_thread();
        }
        Ticket { round, min_standbys: 0 }
    }

    /// Counts a log whose directory the next round has to sync. The caller then calls `schedule`, which requests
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
        self.completed_rounds[usize::from(ticket.min_standbys)].load(Ordering::Acquire) >= ticket.round
    }

    /// Blocks until the ticket is complete or the commit thread has ended, and returns whether it is complete.
    pub fn block_until_complete(&self, ticket: Ticket) -> bool {
        let must_wait = |have_rounds_ended: &mut bool| !*have_rounds_ended && !self.is_complete(ticket);
        self.round_ended.wait_while(&mut self.have_rounds_ended.lock(), must_wait);
        self.is_complete(ticket)
    }

    /// Returns the guard that the commit thread holds while it runs.
    pub fn end_rounds_on_drop(&self) -> EndOfRounds<'_> {
        EndOfRounds(self)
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

    /// Completes the tickets up to the current round that ask for no more in-sync nodes than there are.
    pub fn end_round(&self, in_sync: InSyncCount) {
        let round = self.started_round.load(Ordering::SeqCst);
        // The highest minimum goes first. Whoever sees that the round has ended can then tell whether it met a minimum.
        for completed_round in self.completed_rounds[..in_sync.get()].iter().rev() {
            completed_round.store(round, Ordering::Release);
        }

        // Taking the lock keeps the signal from falling between a waiter's check and its wait.
        drop(self.have_rounds_ended.lock());
        self.round_ended.notify_all();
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
