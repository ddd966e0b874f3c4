//! The log lines of one set's nodes and its faults, in one sequence. A seed does not fix the timing of threads, so this is
//! what explains a failure.

use std::cell::Cell;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::Dispatch;
use tracing::dispatcher::DefaultGuard;
use tracing::span::EnteredSpan;

thread_local!(static NODE_THREAD: Cell<Option<(EnteredSpan, DefaultGuard)>> = const { Cell::new(None) });

#[derive(Default)]
struct Lines(Mutex<Vec<u8>>);

impl io::Write for &Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Journal {
    lines: Arc<Lines>,
    dispatch: Dispatch,
}

impl Journal {
    pub fn new() -> Self {
        let lines = Arc::new(Lines::default());
        let subscriber = tracing_subscriber::fmt()
            .with_writer(lines.clone())
            .with_timer(tracing_subscriber::fmt::time::uptime())
            .with_target(false)
            .with_ansi(false)
            .finish();
        Self { lines, dispatch: subscriber.into() }
    }

    /// Adds what this thread logs to the journal, until the guard is dropped.
    pub fn record_this_thread(&self) -> DefaultGuard {
        tracing::dispatcher::set_default(&self.dispatch)
    }

    /// Adds what this thread of a node logs to the journal, until `leave_node_thread`.
    pub fn enter_node_thread(&self, node_id: i32) {
        let guard = self.record_this_thread();
        NODE_THREAD.set(Some((tracing::info_span!("node", id = node_id).entered(), guard)));
    }

    pub fn leave_node_thread() {
        NODE_THREAD.take();
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.lines.0.lock()).into_owned()
    }
}
