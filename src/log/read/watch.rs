//! Tells a waiting reader which of its partitions have changed. So the cost of a wait depends on how many partitions
//! change, and not on how many are watched.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// One reader's side of a wait. The reader registers with each log under a token of its choice, and collects the tokens
/// of the logs that have changed.
#[derive(Default)]
pub struct Watch {
    changed: Mutex<Vec<u64>>,
    notify: Notify,
}

impl Watch {
    /// Returns the tokens that have arrived since the last call.
    pub fn take_changed(&self) -> Vec<u64> {
        std::mem::take(&mut self.changed.lock())
    }

    /// Waits until a token arrives. Returns at once if one has arrived since the last wait.
    pub async fn wait(&self) {
        self.notify.notified().await;
    }
}

/// One log's side of a wait: the readers to wake at the next change.
#[derive(Default)]
pub struct Watchers {
    watchers: Vec<Watcher>,
}

struct Watcher {
    watch: Weak<Watch>,
    token: u64,
}

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.watchers.is_empty()
    }

    /// Has the next `wake` send `token` to `watch`.
    pub fn add(&mut self, watch: &Arc<Watch>, token: u64) {
        // Readers leave without unregistering. Sweeping only when the list is full, and then doubling its room, keeps
        // the cost per call constant on average.
        if self.watchers.len() == self.watchers.capacity() {
            self.remove_stale();
            self.watchers.reserve(self.watchers.len());
        }
        self.watchers.push(Watcher { watch: Arc::downgrade(watch), token });
    }

    /// Sends each reader its token, and empties the list.
    pub fn wake(&mut self) {
        for watcher in self.watchers.drain(..) {
            if let Some(watch) = watcher.watch.upgrade() {
                watch.changed.lock().push(watcher.token);
                watch.notify.notify_one();
            }
        }
    }

    /// Removes the readers that are gone, and all but the highest token of each other reader. A fetch session that
    /// names a partition again registers with a new, higher token.
    fn remove_stale(&mut self) {
        self.watchers.retain(|watcher| watcher.watch.strong_count() > 0);
        self.watchers.sort_unstable_by_key(|watcher| (watcher.watch.as_ptr(), Reverse(watcher.token)));
        self.watchers.dedup_by_key(|watcher| watcher.watch.as_ptr());
    }
}
