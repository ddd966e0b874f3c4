//! Runs blocking work without holding up the worker threads, which serve the connections.
//!
//! An operation that is usually quick takes a `Blocking` argument. It is first tried on the worker thread, where
//! blocking is forbidden. If it would have to wait there, it returns before it changes anything, and is run again on a
//! `BlockingPool`, where blocking is allowed.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Semaphore;

/// Whether a call may block its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// The call runs on a worker thread, which other connections are waiting for.
    Forbidden,
    /// The call runs on a thread that nothing else is waiting for.
    Allowed,
}

/// An error type that can say that a call has to be repeated with `Blocking::Allowed`.
pub trait WouldBlock {
    fn would_block(&self) -> bool;
}

/// Runs a bounded number of blocking calls at once.
///
/// The pool owns no threads: it is a semaphore in front of tokio's `block_in_place`. Calls beyond the bound wait for a
/// permit in order, without taking a thread.
pub struct BlockingPool {
    permits: Semaphore,
}

impl BlockingPool {
    pub fn new(max_concurrent_calls: usize) -> Self {
        Self { permits: Semaphore::new(max_concurrent_calls) }
    }

    /// Waits for a permit and runs `work`. It runs on the calling thread, which first hands its other tasks to a new
    /// worker thread, so `work` may borrow from the caller.
    pub async fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _permit = self.permits.acquire().await;
        tokio::task::block_in_place(work)
    }

    /// Tries `work` with blocking forbidden. If it would block, this runs it again on the pool.
    pub async fn try_inline_then_run<T, E: WouldBlock>(
        &self,
        mut work: impl FnMut(Blocking) -> Result<T, E>,
    ) -> Result<T, E> {
        match work(Blocking::Forbidden) {
            Err(error) if error.would_block() => {}
            result => return result,
        }
        self.run(|| work(Blocking::Allowed)).await
    }
}

/// Calls `work` for each item on up to `threads` threads, the caller's included, and returns the results in the order
/// of the items. Syncs that overlap share journal commits and cache flushes, so this pays on any number of cores.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next_index = AtomicUsize::new(0);
    let process_items = || {
        let mut results = Vec::new();
        loop {
            let index = next_index.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return results };
            results.push((index, work(item)));
        }
    };

    let mut results = std::thread::scope(|scope| {
        let mut handles = Vec::new();
        for _ in 1..threads.min(items.len()) {
            // If a thread cannot be started, the others do its share.
            if let Ok(handle) = std::thread::Builder::new().spawn_scoped(scope, process_items) {
                handles.push(handle);
            }
        }

        let mut results = process_items();
        for handle in handles {
            match handle.join() {
                Ok(more_results) => results.extend(more_results),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        results
    });

    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
