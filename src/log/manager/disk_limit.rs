//! `log.disk.max.bytes`. Appends spend an allowance. When it is used up, the directory is measured, and the segments
//! that were written longest ago are dropped until there is a new one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::log::{Log, LogError, LogManager};

/// While nothing can be dropped, the directory is measured no more often than this.
const PAUSE: Duration = Duration::from_millis(250);
/// What a new segment takes in blocks, with its indexes and its directory.
pub(in crate::log) const SEGMENT_OVERHEAD_BYTES: u32 = 16 << 10;

pub(in crate::log) struct DiskUsageLimit {
    max_bytes: u64,
    allowance: AtomicU64,
    logs: Mutex<Vec<Weak<Log>>>,
    /// Held while room is made. Has the time at which that last failed.
    last_failure: Mutex<Option<Instant>>,
}

/// With a share for the indexes.
fn cost(bytes: u32) -> u64 {
    u64::from(bytes + bytes / 64)
}

impl DiskUsageLimit {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, allowance: 0.into(), logs: Mutex::default(), last_failure: Mutex::default() }
    }

    /// Segments are kept this small, so that dropping one takes little of the whole.
    pub fn segment_bytes(&self) -> u32 {
        u32::try_from(self.max_bytes / 32).unwrap_or(u32::MAX)
    }

    pub fn register(&self, log: &Arc<Log>) {
        let mut logs = self.logs.lock();
        if logs.len() == logs.capacity() {
            logs.retain(|log| log.strong_count() > 0);
            let alive = logs.len();
            logs.reserve(alive);
        }
        logs.push(Arc::downgrade(log));
    }

    /// False, and nothing is spent, if too little is left.
    pub fn try_spend(&self, bytes: u32) -> bool {
        self.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(cost(bytes))).is_ok()
    }

    /// For what is written in any case.
    pub fn spend(&self, bytes: u32) {
        if !self.try_spend(bytes) {
            self.allowance.store(0, Ordering::Relaxed);
        }
    }

    /// Sees to it that the allowance covers this much. Blocks.
    pub fn make_room(&self, store: &LogManager, bytes: u32) -> Result<(), LogError> {
        let mut last_failure = self.last_failure.lock();
        if self.allowance.load(Ordering::Relaxed) > cost(bytes) {
            return Ok(());
        }
        // A batch that would push out most of the others is refused.
        if cost(bytes) <= self.max_bytes / 2 && last_failure.is_none_or(|time| time.elapsed() > PAUSE) {
            self.allowance.store(0, Ordering::Relaxed);
            let allowance = self.drop_segments(store, cost(bytes) + self.max_bytes / 32)?;
            self.allowance.store(allowance, Ordering::Relaxed);
            *last_failure = (allowance <= cost(bytes)).then(Instant::now);
            if last_failure.is_none() {
                return Ok(());
            }
        }
        let message = format!("log.disk.max.bytes ({}) leaves no room, and no segment can be dropped", self.max_bytes);
        Err(io::Error::new(io::ErrorKind::QuotaExceeded, message).into())
    }

    /// Whether the last batch found no room, and a small one would find none now. Blocks.
    pub fn is_reached(&self, store: &LogManager) -> bool {
        let has_failed = self.last_failure.lock().is_some();
        has_failed && self.make_room(store, self.segment_bytes()).is_err()
    }

    /// Gives what is free afterwards.
    fn drop_segments(&self, store: &LogManager, wanted: u64) -> Result<u64, LogError> {
        // Kept free: for the redo log, for the segment that compaction writes, and for the checkpoint and the coordinators.
        let kept_free = store.redo.lock().room_to_grow()? + u64::from(self.segment_bytes()) + self.max_bytes / 64;
        let mut taken = store.disk().usage(store.root())? + kept_free;
        if taken + wanted > self.max_bytes {
            let logs: Vec<_> = self.logs.lock().iter().filter_map(Weak::upgrade).collect();
            let candidate = |index: usize| logs[index].oldest_droppable().map(|written| (Reverse(written), index));
            let mut oldest: BinaryHeap<_> = (0..logs.len()).filter_map(candidate).collect();
            while taken + wanted > self.max_bytes
                && let Some((_, index)) = oldest.pop()
            {
                if let Some(freed) = logs[index].drop_for_cap()? {
                    taken = taken.saturating_sub(freed);
                    oldest.extend(candidate(index));
                }
            }
        }
        Ok(self.max_bytes.saturating_sub(taken))
    }
}
