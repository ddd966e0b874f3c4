//! Threads that wait for the disk side by side, again and again. Starting them for each round would cost as much as a
//! sync, so they stay until they have been idle for a while.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

const LINGER: Duration = Duration::from_secs(2);

struct WorkQueue<T> {
    todo: Vec<T>,
    unfinished: usize,
    error: Option<io::Error>,
    threads: usize,
}

struct Shared<T> {
    work: fn(T) -> io::Result<()>,
    board: Mutex<WorkQueue<T>>,
    posted: Condvar,
    finished: Condvar,
}

pub struct SyncPool<T>(Arc<Shared<T>>);

impl<T: Send + 'static> SyncPool<T> {
    pub fn new(work: fn(T) -> io::Result<()>) -> Self {
        let board = WorkQueue { todo: Vec::new(), unfinished: 0, error: None, threads: 0 };
        Self(Arc::new(Shared { work, board: board.into(), posted: Condvar::new(), finished: Condvar::new() }))
    }

    /// Has up to this many threads begin with the items.
    pub fn begin(&mut self, items: impl IntoIterator<Item = T>, helpers: usize) {
        let mut board = self.0.board.lock();
        let before = board.todo.len();
        board.todo.extend(items);
        board.unfinished += board.todo.len() - before;
        for _ in board.threads..helpers {
            let shared = self.0.clone();
            // A thread that cannot be had only leaves more to the others.
            board.threads +=
                usize::from(std::thread::Builder::new().name("sync".into()).spawn(move || shared.help()).is_ok());
        }
        drop(board);
        (0..helpers).for_each(|_| _ = self.0.posted.notify_one());
    }

    /// Joins in until all items are done. Gives the first error.
    pub fn finish(&mut self) -> io::Result<()> {
        let mut board = self.0.board.lock();
        self.0.work_off(&mut board);
        self.0.finished.wait_while(&mut board, |board| board.unfinished > 0);
        board.error.take().map_or(Ok(()), Err)
    }
}

impl<T> Shared<T> {
    fn help(&self) {
        let mut board = self.board.lock();
        loop {
            self.work_off(&mut board);
            if self.posted.wait_for(&mut board, LINGER).timed_out() && board.todo.is_empty() {
                return board.threads -= 1;
            }
        }
    }

    fn work_off(&self, board: &mut MutexGuard<'_, WorkQueue<T>>) {
        while let Some(item) = board.todo.pop() {
            let error = MutexGuard::unlocked(board, || (self.work)(item)).err();
            (board.error, board.unfinished) = (board.error.take().or(error), board.unfinished - 1);
            if board.unfinished == 0 {
                self.finished.notify_one();
            }
        }
    }
}
