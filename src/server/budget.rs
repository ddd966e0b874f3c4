//! One budget for the memory of all requests that are on their way in (`queued.max.request.bytes`).
//!
//! A connection is charged for what it has received, not for what it announced, so claiming memory takes sending
//! bytes. While the budget is overdrawn, requests that have not arrived whole wait, except for one, which then
//! no longer counts. So some request always completes, and one that is larger than the budget holds up no other.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

pub(super) struct Budget {
    limit: usize,
    used: AtomicUsize,
    pass_taken: AtomicBool,
    waiting: Mutex<Vec<Waker>>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0.into(), pass_taken: false.into(), waiting: Mutex::default() }
    }

    pub fn is_overdrawn(&self) -> bool {
        self.used.load(Ordering::SeqCst) > self.limit
    }
}

/// One connection's share.
pub(super) struct Charge<'a> {
    budget: &'a Budget,
    bytes: usize,
    /// Whether this is the one that may go on regardless.
    pub has_pass: bool,
}

impl<'a> Charge<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, bytes: 0, has_pass: false }
    }

    pub fn is_limited(&self) -> bool {
        !self.has_pass && self.budget.is_overdrawn()
    }

    /// Whether there is room past the limit for a request that will not wait for its sender.
    pub fn has_margin(&self) -> bool {
        self.budget.used.load(Ordering::SeqCst) <= self.budget.limit.saturating_add(self.budget.limit / 4)
    }

    pub fn set(&mut self, bytes: usize) {
        let bytes = if self.has_pass { 0 } else { bytes };
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            self.budget.used.fetch_add(bytes - before, Ordering::SeqCst);
        } else if bytes < before {
            let used = self.budget.used.fetch_sub(before - bytes, Ordering::SeqCst);
            if used > self.budget.limit && used - (before - bytes) <= self.budget.limit {
                self.wake_others();
            }
        }
    }

    pub fn release(&mut self) {
        self.set(0);
        if std::mem::take(&mut self.has_pass) {
            self.budget.pass_taken.store(false, Ordering::SeqCst);
            self.wake_others();
        }
    }

    fn wake_others(&self) {
        std::mem::take(&mut *self.budget.waiting.lock()).into_iter().for_each(Waker::wake);
    }

    /// Ready when more may be read.
    pub fn poll_allowed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.has_pass || !self.budget.is_overdrawn() {
            return Poll::Ready(());
        }
        // Looking again under the lock means that no release slips between the look and the wait.
        let mut waiting = self.budget.waiting.lock();
        self.has_pass = !self.budget.pass_taken.swap(true, Ordering::SeqCst);
        if self.has_pass || !self.budget.is_overdrawn() {
            drop(waiting);
            self.set(self.bytes);
            return Poll::Ready(());
        }
        if !waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
