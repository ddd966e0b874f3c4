//! Keeps slow work off the threads that serve connections.
//!
//! An operation that is usually quick takes an `Blocking`. It is tried on the worker first; if it would have to wait there,
//! it returns before changing anything, and is run again in a `BlockingPool`, where it may.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Semaphore;

/// Where a call runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// A thread that other connections are waiting for.
    Forbidden,
    /// A thread that may block.
    Allowed,
}

/// An error type that can say "not on a worker".
pub trait WouldBlock {
    fn would_block(&self) -> bool;
}

/// Runs a bounded number of blocking calls at once. The others queue, in order and without a thread.
pub struct BlockingPool(Semaphore);

impl BlockingPool {
    pub fn new(width: usize) -> Self {
        Self(Semaphore::new(width))
    }

    /// The calling thread hands its other tasks to a new worker, so `work` may borrow from the caller.
    pub async fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _permit = self.0.acquire().await;
        tokio::task::block_in_place(work)
    }

    pub async fn attempt<T, E: WouldBlock>(&self, mut work: impl FnMut(Blocking) -> Result<T, E>) -> Result<T, E> {
        match work(Blocking::Forbidden) {
            Err(error) if error.would_block() => {}
            done => return done,
        }
        self.run(|| work(Blocking::Allowed)).await
    }
}

/// Calls `work` for each item on up to `threads` threads, this one included. Syncs that overlap share journal commits
/// and cache flushes, so this pays on any number of cores.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let share = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claimed.map_while(|index| Some((index, work(items.get(index)?)))).collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        // A thread that cannot be had only leaves more to the others.
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, share).ok();
        let helpers: Vec<_> = (1..threads.min(items.len())).filter_map(spawn).collect();
        let mut results = share();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
