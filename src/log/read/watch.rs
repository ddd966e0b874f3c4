//! Tells a reader which of its partitions changed, so that waiting costs what changes and not what is watched.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::log::state::Phase;
use crate::log::{IsolationLevel, Log, LogError, LogOffsetSnapshot, ReadPosition};
use crate::protocol::Offset;

/// Collects the tokens of the logs that changed.
#[derive(Default)]
pub struct Watch {
    changed: Mutex<Vec<u64>>,
    notify: Notify,
}

impl Watch {
    pub fn take_changed(&self) -> Vec<u64> {
        std::mem::take(&mut self.changed.lock())
    }

    /// Waits for a change since the last wait.
    pub async fn wait(&self) {
        self.notify.notified().await;
    }
}

#[derive(Default)]
pub struct Watchers(Vec<(Weak<Watch>, u64)>);

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, watch: &Arc<Watch>, token: u64) {
        // Readers leave without a word. Sweeping only when full, and then making room, costs each a constant.
        let watchers = &mut self.0;
        if watchers.len() == watchers.capacity() {
            watchers.retain(|(watch, _)| watch.strong_count() > 0);
            // A session that names a partition again has a new token for it.
            watchers.sort_unstable_by_key(|(watch, token)| (watch.as_ptr(), std::cmp::Reverse(*token)));
            watchers.dedup_by_key(|(watch, _)| watch.as_ptr());
            watchers.reserve(watchers.len());
        }
        watchers.push((Arc::downgrade(watch), token));
    }

    pub fn wake(&mut self) {
        for (watch, token) in self.0.drain(..) {
            if let Some(watch) = watch.upgrade() {
                watch.changed.lock().push(token);
                watch.notify.notify_one();
            }
        }
    }
}

impl Log {
    /// Whether a read from `offset` would find anything. If not, the watch is handed the token at the next change.
    pub fn has_or_watch(&self, offset: Offset, isolation: IsolationLevel, (watch, token): (&Arc<Watch>, u64)) -> bool {
        let mut state = self.state.lock();
        let has = offset < state.bounds().end(isolation) || state.phase == Phase::Deleted;
        if !has {
            state.watchers.add(watch, token);
        }
        has
    }

    /// The log's bounds, and how many bytes are visible from `place` on, up to `enough`. Reads no file.
    /// If a watch is given, it is handed the token at the next change after this look, once.
    pub fn look(
        &self,
        place: ReadPosition,
        enough: usize,
        watch: Option<(&Arc<Watch>, u64)>,
    ) -> Result<(LogOffsetSnapshot, usize), LogError> {
        let mut state = self.state.lock();
        if state.phase == Phase::Deleted {
            return Err(LogError::Deleted);
        }
        if let Some((watch, token)) = watch {
            state.watchers.add(watch, token);
        }
        Ok((state.bounds(), state.bytes_from(place, enough)))
    }
}
