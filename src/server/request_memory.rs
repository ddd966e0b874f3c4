//! Limits the memory of all requests that are being received (`queued.max.request.bytes`).
//!
//! A connection is charged for the bytes that it has received, not for the size that it announced, so a client has to
//! send bytes to claim memory. While the limit is exceeded, requests that have not arrived in full wait. One of them is
//! *exempt*: it is read on, and no longer counts toward the limit. Some request therefore always completes, and a
//! request that is larger than the limit holds up no other.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

/// The memory that the requests of all connections use together.
pub(super) struct RequestMemory {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    /// Whether some connection is exempt from the limit.
    exemption_taken: AtomicBool,
    /// The connections that wait for memory or for the exemption.
    waiters: Mutex<Vec<Waker>>,
}

impl RequestMemory {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            used_bytes: AtomicUsize::new(0),
            exemption_taken: AtomicBool::new(false),
            waiters: Mutex::default(),
        }
    }

    pub fn is_over_limit(&self) -> bool {
        self.used_bytes.load(Ordering::SeqCst) > self.limit_bytes
    }

    fn wake_waiters(&self) {
        for waker in std::mem::take(&mut *self.waiters.lock()) {
            waker.wake();
        }
    }
}

/// The part of `RequestMemory` that one connection is charged for. Dropping the charge releases it.
pub(super) struct MemoryCharge<'a> {
    memory: &'a RequestMemory,
    bytes: usize,
    is_exempt: bool,
}

impl<'a> MemoryCharge<'a> {
    pub fn new(memory: &'a RequestMemory) -> Self {
        Self { memory, bytes: 0, is_exempt: false }
    }

    /// Returns whether this is the one connection that may read on while the limit is exceeded.
    pub fn is_exempt(&self) -> bool {
        self.is_exempt
    }

    /// Returns whether the limit keeps this connection from reading freely.
    pub fn is_limited(&self) -> bool {
        !self.is_exempt && self.memory.is_over_limit()
    }

    /// Returns whether the limit is exceeded by a quarter at most. This margin is for requests that have arrived in
    /// full, because they do not hold their memory while they wait for a client.
    pub fn is_within_margin(&self) -> bool {
        let limit_bytes = self.memory.limit_bytes;
        self.memory.used_bytes.load(Ordering::SeqCst) <= limit_bytes.saturating_add(limit_bytes / 4)
    }

    /// Changes the charge to `bytes`. An exempt connection is charged nothing.
    pub fn set(&mut self, bytes: usize) {
        let old_bytes = self.bytes;
        let new_bytes = if self.is_exempt { 0 } else { bytes };
        self.bytes = new_bytes;

        if new_bytes > old_bytes {
            self.memory.used_bytes.fetch_add(new_bytes - old_bytes, Ordering::SeqCst);
        } else if new_bytes < old_bytes {
            let freed_bytes = old_bytes - new_bytes;
            let used_before = self.memory.used_bytes.fetch_sub(freed_bytes, Ordering::SeqCst);
            let limit_bytes = self.memory.limit_bytes;
            let fell_within_limit = used_before > limit_bytes && used_before - freed_bytes <= limit_bytes;
            if fell_within_limit {
                self.memory.wake_waiters();
            }
        }
    }

    /// Sets the charge to zero, and gives up the exemption if this connection has it.
    pub fn release(&mut self) {
        self.set(0);
        if self.is_exempt {
            self.is_exempt = false;
            self.memory.exemption_taken.store(false, Ordering::SeqCst);
            self.memory.wake_waiters();
        }
    }

    /// Becomes ready when the connection may read more, because memory is free or because it has become exempt.
    pub fn poll_may_read(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_limited() {
            return Poll::Ready(());
        }

        // The second check is under the lock, so that no release is missed between the check and the wait.
        let mut waiters = self.memory.waiters.lock();
        let was_taken = self.memory.exemption_taken.swap(true, Ordering::SeqCst);
        self.is_exempt = !was_taken;
        if !self.is_limited() {
            drop(waiters);
            // If the connection has just become exempt, this takes its bytes off the total.
            self.set(self.bytes);
            return Poll::Ready(());
        }

        let is_registered = waiters.iter().any(|waker| waker.will_wake(cx.waker()));
        if !is_registered {
            waiters.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for MemoryCharge<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
