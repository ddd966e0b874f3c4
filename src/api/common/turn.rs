//! Requests that take tens of megabytes to answer take turns, so that their memory does not add up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A request whose arrays or strings take more than this once decoded needs a turn.
pub(in crate::api) const HEAVY_BYTES: usize = 2 << 20;

/// One connection's place in the line.
pub struct LargeRequestPermit {
    line: Arc<Semaphore>,
    waits_for_others: AtomicBool,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Default for LargeRequestPermit {
    fn default() -> Self {
        Self::in_line(Arc::new(Semaphore::new(1)))
    }
}

impl LargeRequestPermit {
    fn in_line(line: Arc<Semaphore>) -> Self {
        Self { line, waits_for_others: false.into(), permit: Mutex::default() }
    }

    pub fn another(&self) -> Self {
        Self::in_line(self.line.clone())
    }

    /// Gives nothing if the request has its turn already.
    pub(in crate::api) async fn take(&self) -> Option<Taken<'_>> {
        if self.permit.lock().is_some() {
            return None;
        }
        let permit = self.line.clone().acquire_owned().await.ok();
        *self.permit.lock() = permit;
        Some(Taken(self))
    }

    /// For a request that has let go of its frame and is about to wait for other clients, which may take long.
    pub fn release_for_long_poll(&self) {
        self.waits_for_others.store(true, Ordering::Relaxed);
        self.permit.lock().take();
    }

    pub fn has_stepped_aside(&self) -> bool {
        self.waits_for_others.load(Ordering::Relaxed)
    }

    pub(in crate::api) fn begin_request(&self) {
        self.waits_for_others.store(false, Ordering::Relaxed);
    }
}

pub(in crate::api) struct Taken<'a>(&'a LargeRequestPermit);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.permit.lock().take();
    }
}
