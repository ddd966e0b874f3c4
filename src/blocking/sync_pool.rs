//! A pool of threads that sync files side by side, round after round. Starting the threads for each round would cost as
//! much as a sync, so they stay until they have been idle for a while.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// A thread exits after it has had no work for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

struct WorkQueue<T> {
    /// The items that no thread has taken yet.
    pending: Vec<T>,
    /// The number of items that are pending or being worked on.
    unfinished: usize,
    /// The first error since the last `finish`.
    first_error: Option<io::Error>,
    /// The panic of an item's work, which `finish` passes on to its caller.
    panic: Option<Box<dyn Any + Send>>,
    /// The number of the pool's threads that are alive.
    threads: usize,
}

struct SyncPoolState<T> {
    work: fn(T) -> io::Result<()>,
    queue: Mutex<WorkQueue<T>>,
    items_added: Condvar,
    all_finished: Condvar,
}

/// Calls one function for each item of a round, on several threads. A round is any calls of `begin`, then `finish`.
pub struct SyncPool<T> {
    shared: Arc<SyncPoolState<T>>,
}

impl<T: Send + 'static> SyncPool<T> {
    /// Creates a pool that calls `work` for each item. It has no threads yet.
    pub fn new(work: fn(T) -> io::Result<()>) -> Self {
        let queue =
            Mutex::new(WorkQueue { pending: Vec::new(), unfinished: 0, first_error: None, panic: None, threads: 0 });
        let shared = SyncPoolState { work, queue, items_added: Condvar::new(), all_finished: Condvar::new() };
        Self { shared: Arc::new(shared) }
    }

    /// Queues the items and has up to `threads` threads start on them. This does not wait for the work.
    pub fn submit(&mut self, items: impl IntoIterator<Item = T>, threads: usize) {
        let mut queue = self.shared.queue.lock();
        let pending_before = queue.pending.len();
        queue.pending.extend(items);
        queue.unfinished += queue.pending.len() - pending_before;

        let missing_threads = threads.saturating_sub(queue.threads);
        for _ in 0..missing_threads {
            let shared = self.shared.clone();
            let spawned = std::thread::Builder::new().name("sync".into()).spawn(move || shared.run_until_idle());
            // If a thread cannot be started, the others do its share.
            if spawned.is_ok() {
                queue.threads += 1;
            }
        }
        drop(queue);

        for _ in 0..threads {
            self.shared.items_added.notify_one();
        }
    }

    /// Helps with the pending items, waits until all items are done, and returns the first error.
    pub fn finish(&mut self) -> io::Result<()> {
        let mut queue = self.shared.queue.lock();
        self.shared.process_pending(&mut queue);
        self.shared.all_finished.wait_while(&mut queue, |queue| queue.unfinished > 0);
        if let Some(panic) = queue.panic.take() {
            resume_unwind(panic);
        }
        match queue.first_error.take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

impl<T> SyncPoolState<T> {
    /// Runs one of the pool's threads.
    fn run_until_idle(&self) {
        let mut queue = self.queue.lock();
        loop {
            self.process_pending(&mut queue);
            let timed_out = self.items_added.wait_for(&mut queue, IDLE_TIMEOUT).timed_out();
            if timed_out && queue.pending.is_empty() {
                queue.threads -= 1;
                return;
            }
        }
    }

    /// Takes items until none is pending. The queue is unlocked during the work on each.
    fn process_pending(&self, queue: &mut MutexGuard<'_, WorkQueue<T>>) {
        while let Some(item) = queue.pending.pop() {
            let work = AssertUnwindSafe(|| (self.work)(item));
            match MutexGuard::unlocked(queue, || catch_unwind(work)) {
                Ok(Err(error)) if queue.first_error.is_none() => queue.first_error = Some(error),
                Ok(_) => {}
                Err(panic) => queue.panic = Some(panic),
            }
            queue.unfinished -= 1;
            if queue.unfinished == 0 {
                self.all_finished.notify_one();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::SyncPool;

    #[test]
    #[should_panic(expected = "a bug in a sync")]
    fn a_panic_on_one_of_the_threads_reaches_the_caller() {
        let mut pool = SyncPool::new(|_dropped_by_the_panic: Sender<()>| panic!("a bug in a sync"));
        let (sender, receiver) = channel();
        pool.submit([sender], 1);
        receiver.recv().unwrap_err();
        pool.finish().unwrap();
    }
}
