//! Group commit. An append gets a ticket, and one thread completes tickets in rounds.
//!
//! A ticket says "durable", not how. Rounds end in order, so of several tickets it is enough to wait for the greatest.
//! Neither getting one nor waiting for it takes a lock that all connections share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::log::Log;

const WAITING_ROOMS: usize = 8;

/// The round that makes an append durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    /// Needs no wait.
    pub const DONE: Self = Self(0);
}

pub(in crate::log) struct Scheduler {
    enlisting: Sender<Arc<Log>>,
    /// Only the thread that runs the rounds takes this lock.
    enlisted: Mutex<Receiver<Arc<Log>>>,
    runner: OnceLock<Thread>,
    /// The last round that a ticket names, that has begun, and that has ended.
    wanted: AtomicU64,
    started: AtomicU64,
    completed: AtomicU64,
    stopping: AtomicBool,
    progress: [Notify; WAITING_ROOMS],
}

impl Scheduler {
    pub fn new() -> Self {
        let ((enlisting, enlisted), [wanted, started, completed]) = (channel(), [0; 3].map(AtomicU64::new));
        let (runner, stopping, progress) = Default::default();
        Self { enlisting, enlisted: enlisted.into(), runner, wanted, started, completed, stopping, progress }
    }

    /// To be called before the first ticket is given out.
    pub fn set_runner(&self, thread: Thread) {
        self.runner.get_or_init(|| thread);
    }

    pub fn enlist(&self, log: Arc<Log>) -> Ticket {
        // The receiver lives as long as the sender.
        let _ = self.enlisting.send(log);
        // A round counts itself as started before it takes the logs, so any later one finds this log, or comes after
        // the one that did.
        let round = self.started.load(Ordering::SeqCst) + 1;
        if self.wanted.fetch_max(round, Ordering::SeqCst) < round {
            self.runner.get().map(Thread::unpark);
        }
        Ticket(round)
    }

    pub fn is_complete(&self, ticket: Ticket) -> bool {
        self.completed.load(Ordering::Acquire) >= ticket.0
    }

    pub async fn wait(&self, ticket: Ticket) {
        while !self.is_complete(ticket) {
            let progress = self.progress[fastrand::usize(..WAITING_ROOMS)].notified();
            if !self.is_complete(ticket) {
                progress.await;
            }
        }
    }

    /// Waits until a round is wanted. `None` once none is and `stop` was called.
    pub fn begin_round(&self) -> Option<Vec<Arc<Log>>> {
        loop {
            let stopping = self.is_stopping();
            if self.wanted.load(Ordering::SeqCst) > self.started.load(Ordering::SeqCst) {
                self.started.fetch_add(1, Ordering::SeqCst);
                return Some(self.enlisted.lock().try_iter().collect());
            }
            if stopping {
                return None;
            }
            std::thread::park();
        }
    }

    pub fn end_round(&self) {
        self.completed.store(self.started.load(Ordering::SeqCst), Ordering::Release);
        self.progress.iter().for_each(Notify::notify_waiters);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.runner.get().map(Thread::unpark);
    }

    /// Lets go of the logs that no round will take, which would otherwise keep their store alive.
    pub fn clear(&self) {
        self.enlisted.lock().try_iter().for_each(drop);
    }
}
