//! The threads on which everything about object storage runs, so that the workers that serve clients never spend their
//! time on TLS, HTTP or checksums for the store.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::disk::platform::BackgroundPriority;

const WORKER_THREADS: usize = 2;

/// A tokio runtime that may be dropped anywhere, even by one of its own tasks.
pub struct RemoteRuntime {
    handle: Handle,
    /// This is `None` only during the drop.
    runtime: Option<Runtime>,
}

impl RemoteRuntime {
    pub fn start() -> io::Result<Self> {
        let priority = BackgroundPriority::below_this_thread();
        let runtime = Builder::new_multi_thread()
            .worker_threads(WORKER_THREADS)
            .thread_name("remote")
            .on_thread_start(move || priority.apply_to_this_thread())
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for RemoteRuntime {
    fn drop(&mut self) {
        // An ordinary drop waits for the threads. It would panic in a task, and hang on a dead network disk.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
