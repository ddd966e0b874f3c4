//! The log lines of one set's nodes and its faults, in one sequence. A seed does not fix the timing of threads, so this is
//! what explains a failure.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::Dispatch;
use tracing::dispatcher::DefaultGuard;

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
            .with_thread_names(true)
            .with_target(false)
            .with_ansi(false)
            .finish();
        Self { lines, dispatch: subscriber.into() }
    }

    /// Adds what this thread logs to the journal, until the guard is dropped.
    pub fn record_this_thread(&self) -> DefaultGuard {
        tracing::dispatcher::set_default(&self.dispatch)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.lines.0.lock()).into_owned()
    }
}
