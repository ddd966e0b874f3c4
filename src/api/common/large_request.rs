//! Requests that take tens of megabytes to answer are handled one at a time, so that their memory does not add up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A request needs the permit if its arrays or its strings take more than this once decoded.
pub const LARGE_REQUEST_BYTES: usize = 2 << 20;

/// One connection's handle on the single permit to handle a large request.
pub struct LargeRequestPermit {
    /// All connections of a server share this semaphore.
    semaphore: Arc<Semaphore>,
    /// Whether the current request has begun a wait that may take long.
    is_long_polling: AtomicBool,
    /// The permit, while this connection has it.
    permit: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Default for LargeRequestPermit {
    fn default() -> Self {
        Self::with_semaphore(Arc::new(Semaphore::new(1)))
    }
}

impl LargeRequestPermit {
    fn with_semaphore(semaphore: Arc<Semaphore>) -> Self {
        Self { semaphore, is_long_polling: AtomicBool::new(false), permit: Mutex::default() }
    }

    /// Returns a handle on the same permit for another connection.
    pub fn for_new_connection(&self) -> Self {
        Self::with_semaphore(self.semaphore.clone())
    }

    /// Waits for the permit. Returns `None` if the request has the permit already.
    pub(in crate::api) async fn acquire(&self) -> Option<LargeRequestGuard<'_>> {
        if self.permit.lock().is_some() {
            return None;
        }
        let permit = self.semaphore.clone().acquire_owned().await.ok();
        *self.permit.lock() = permit;
        Some(LargeRequestGuard { owner: self })
    }

    /// Releases the permit early. A request calls this when it has dropped its frame and is about to wait for other
    /// clients, which may take long.
    pub fn release_for_long_poll(&self) {
        self.is_long_polling.store(true, Ordering::Relaxed);
        self.release();
    }

    /// Returns whether the current request has called `release_for_long_poll`.
    pub fn is_long_polling(&self) -> bool {
        self.is_long_polling.load(Ordering::Relaxed)
    }

    /// Forgets that the previous request was a long poll.
    pub(in crate::api) fn begin_request(&self) {
        self.is_long_polling.store(false, Ordering::Relaxed);
    }

    fn release(&self) {
        *self.permit.lock() = None;
    }
}

/// Releases the permit when dropped, unless a long poll has released it before.
pub(in crate::api) struct LargeRequestGuard<'a> {
    owner: &'a LargeRequestPermit,
}

impl Drop for LargeRequestGuard<'_> {
    fn drop(&mut self) {
        self.owner.release();
    }
}
