//! Makes a panic stop the broker, as a failed sync does.
//!
//! A panic can leave a change half made, and the broker's locks are not poisoned. So whatever panics marks the disk as
//! failed: no later sync succeeds, and the next start recovers from what is durable. This needs no panic hook, so it
//! affects neither the process nor the other brokers in it.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::disk::Disk;

/// The cause of failure that a disk reports after a panic.
pub const PANIC_CAUSE: &str = "the broker panicked, which is a bug";

/// Marks the disk as failed because of a panic.
pub fn fail_after_panic(disk: &Disk) {
    disk.fail(&io::Error::other(PANIC_CAUSE));
}

/// Marks the disk as failed if a panic unwinds through the guard's scope.
#[must_use]
pub struct FailOnPanic<'a>(pub &'a Disk);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            fail_after_panic(self.0);
        }
    }
}

/// Runs the tasks whose panic nobody else would notice, such as those of connections.
pub struct Supervisor {
    disk: Disk,
    tasks: TaskTracker,
    aborting: CancellationToken,
}

impl Supervisor {
    pub fn new(disk: Disk) -> Self {
        Self { disk, tasks: TaskTracker::new(), aborting: CancellationToken::new() }
    }

    /// Spawns a task whose panic stops the broker. The task is not polled again once the disk has failed.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        let disk = self.disk.clone();
        // Without the box, each future that wraps the task would reserve room for it again.
        let mut task = Box::pin(task);
        let guarded = poll_fn(move |context| {
            if disk.failure().is_some() {
                return Poll::Ready(());
            }
            let _guard = FailOnPanic(&disk);
            task.as_mut().poll(context)
        });

        // Each poll locks the token, so tasks do not share one.
        let aborting = self.aborting.child_token();
        self.tasks.spawn(async move {
            aborting.run_until_cancelled(guarded).await;
        })
    }

    /// Ends each task at its next `await`, and waits until all have ended.
    pub async fn shutdown(&self) {
        self.aborting.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
