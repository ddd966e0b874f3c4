//! Enforces `log.disk.max.bytes`.
//!
//! Measuring the data directory is slow, so appends spend an *allowance* instead. When that is used up, the directory
//! is measured, and the segments that were written longest ago are deleted until there is a new allowance.
//!
//! Segments that are in the object store go first. A tiered log gives up no others, so while the store is down the limit
//! deletes only the records of other topics, and then refuses writes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::StorageHealthError;
use crate::log::retention::DiskLimitStage;
use crate::log::{Log, LogError, LogManager};

/// The blocks that a new segment takes, with its indexes and its directory.
pub const SEGMENT_OVERHEAD_BYTES: u32 = 16 << 10;
/// While no segment can be deleted, the directory is measured at most once in this time.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A segment grows to at most this fraction of the limit, so that deleting one takes little of the whole.
const SEGMENT_DIVISOR: u64 = 32;
/// Deletions continue until this fraction of the limit is free, beyond the batch that is waiting.
const HEADROOM_DIVISOR: u64 = 32;
/// This fraction of the limit is kept free for the checkpoint and for the coordinators' writes.
const INTERNAL_WRITES_DIVISOR: u64 = 64;
/// The allowance is at most this fraction of the limit, so that tiered logs can prepare before the limit is reached.
const ALLOWANCE_DIVISOR: u64 = 8;
/// Only closed segments are copied, so the active segments of tiered logs may take no more than this fraction of the
/// limit. And once less than this fraction is free, no copy waits for `remote.copy.lag.ms` or `remote.copy.lag.bytes`.
const TIERING_DIVISOR: u64 = 4;
/// A batch is charged this fraction of its size on top, for its index entries.
const INDEX_COST_DIVISOR: u32 = 64;

/// The limit on the size of one data directory.
pub struct DiskUsageLimit {
    max_bytes: u64,
    /// How many bytes may be written before the directory has to be measured again.
    allowance: AtomicU64,
    /// Whether the last measurement found little room left.
    is_nearly_reached: AtomicBool,
    /// Tells the task that copies segments to the object store of each measurement.
    measured: Notify,
    /// All logs of the directory, and some that have been dropped.
    logs: Mutex<Vec<Weak<Log>>>,
    /// Why `make_room` last failed, unless it has found room since. `make_room` holds this lock throughout.
    last_failure: Mutex<Option<RoomFailure>>,
}

#[derive(Clone, Copy)]
enum RoomFailure {
    /// No more segments could be deleted at this time.
    NoRoom { at: Instant },
    /// Measuring the directory or deleting a segment has failed.
    DiskError,
}

impl RoomFailure {
    /// Returns whether the directory was found full too recently to be measured again.
    fn is_recent(self) -> bool {
        matches!(self, Self::NoRoom { at } if at.elapsed() <= RETRY_PAUSE)
    }
}

/// Returns what a batch of this size takes from the allowance.
fn cost_of(bytes: u32) -> u64 {
    u64::from(bytes + bytes / INDEX_COST_DIVISOR)
}

impl LogManager {
    /// Waits until writes have used up an allowance of `log.disk.max.bytes`. Without a limit, this never completes.
    pub async fn wait_for_disk_measurement(&self) {
        match &self.disk_limit {
            Some(limit) => limit.measured.notified().await,
            None => std::future::pending().await,
        }
    }
}

impl DiskUsageLimit {
    pub fn new(max_bytes: u64) -> Self {
        Self {
            max_bytes,
            allowance: AtomicU64::new(0),
            is_nearly_reached: AtomicBool::new(false),
            measured: Notify::new(),
            logs: Mutex::default(),
            last_failure: Mutex::default(),
        }
    }

    pub fn is_nearly_reached(&self) -> bool {
        self.is_nearly_reached.load(Ordering::Relaxed)
    }

    pub fn max_segment_bytes(&self) -> u32 {
        u32::try_from(self.max_bytes / SEGMENT_DIVISOR).unwrap_or(u32::MAX)
    }

    /// Adds a log to those whose segments may be deleted.
    pub fn register(&self, log: &Arc<Log>) {
        let mut logs = self.logs.lock();
        // Sweeping only when the list is full, and then doubling its room, keeps the cost per call constant on average.
        if logs.len() == logs.capacity() {
            logs.retain(|log| log.strong_count() > 0);
            let live_logs = logs.len();
            logs.reserve(live_logs);
        }
        logs.push(Arc::downgrade(log));
    }

    /// Takes a batch of this size from the allowance. Returns false, and takes nothing, if too little is left.
    pub fn try_spend(&self, bytes: u32) -> bool {
        let spend = |allowance: u64| allowance.checked_sub(cost_of(bytes));
        self.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok()
    }

    /// Accounts for bytes that are written even if the allowance does not cover them.
    pub fn spend(&self, bytes: u32) {
        if !self.try_spend(bytes) {
            self.allowance.store(0, Ordering::Relaxed);
        }
    }

    /// Deletes segments until the allowance covers a batch of this size. This blocks on the disk.
    pub fn make_room(&self, manager: &LogManager, bytes: u32) -> Result<(), LogError> {
        let cost = cost_of(bytes);
        let mut last_failure = self.last_failure.lock();
        if self.allowance.load(Ordering::Relaxed) > cost {
            return Ok(());
        }
        let would_displace_most_records = cost > self.max_bytes / 2;
        let has_just_failed = last_failure.is_some_and(RoomFailure::is_recent);
        if would_displace_most_records || has_just_failed {
            return Err(self.no_room_error());
        }

        // Appends that spent the rest of the old allowance during the measurement would not be counted.
        self.allowance.store(0, Ordering::Relaxed);
        let free_bytes = match self.delete_oldest_segments(manager, cost + self.max_bytes / HEADROOM_DIVISOR) {
            Ok(free_bytes) => free_bytes,
            Err(error) => {
                *last_failure = Some(RoomFailure::DiskError);
                return Err(error);
            }
        };
        self.allowance.store(free_bytes.min(cost + self.max_bytes / ALLOWANCE_DIVISOR), Ordering::Relaxed);
        self.is_nearly_reached.store(free_bytes < self.max_bytes / TIERING_DIVISOR, Ordering::Relaxed);
        self.measured.notify_one();

        if free_bytes <= cost {
            *last_failure = Some(RoomFailure::NoRoom { at: Instant::now() });
            return Err(self.no_room_error());
        }
        *last_failure = None;
        Ok(())
    }

    /// Fails if the last batch found no room, and `make_room` would still find none for one segment. This deletes
    /// nothing, and blocks on the disk.
    pub fn check_room(&self, manager: &LogManager) -> Result<(), StorageHealthError> {
        let last_failure = *self.last_failure.lock();
        match last_failure {
            None => Ok(()),
            Some(RoomFailure::DiskError) => Err(StorageHealthError::Failing),
            Some(failure) if failure.is_recent() || !self.could_make_room(manager)? => {
                Err(StorageHealthError::DiskLimitReached)
            }
            Some(RoomFailure::NoRoom { .. }) => Ok(()),
        }
    }

    /// Returns whether one segment would fit if the logs that have segments to give were emptied.
    fn could_make_room(&self, manager: &LogManager) -> io::Result<bool> {
        let deletable_bytes: u64 = self.live_logs().iter().map(|log| log.deletable_size()).sum();
        let kept_bytes = self.used_bytes(manager)?.saturating_sub(deletable_bytes);
        Ok(kept_bytes + cost_of(self.max_segment_bytes()) < self.max_bytes)
    }

    fn no_room_error(&self) -> LogError {
        let message = format!("log.disk.max.bytes ({}) leaves no room, and no segment can be dropped", self.max_bytes);
        io::Error::new(io::ErrorKind::QuotaExceeded, message).into()
    }

    /// Deletes the segments that were written longest ago, until `wanted_bytes` are free or no more can be deleted.
    /// Returns the number of bytes that are free afterwards.
    fn delete_oldest_segments(&self, manager: &LogManager, wanted_bytes: u64) -> Result<u64, LogError> {
        let logs = self.live_logs();
        self.roll_tiered_logs(&logs)?;

        let mut used_bytes = self.used_bytes(manager)?;
        let has_room = |used_bytes: u64| used_bytes + wanted_bytes <= self.max_bytes;
        for stage in [DiskLimitStage::LocalCopies, DiskLimitStage::Records] {
            if has_room(used_bytes) {
                break;
            }
            // The heap has one entry for each log that has a segment to give, and yields the oldest such segment first.
            let heap_entry = |index: usize| Some((Reverse(logs[index].oldest_deletable_segment_time(stage)?), index));
            let mut oldest_first: BinaryHeap<_> = (0..logs.len()).filter_map(heap_entry).collect();
            while !has_room(used_bytes) {
                let Some((_, index)) = oldest_first.pop() else { break };
                let Some(freed_bytes) = logs[index].delete_segment_for_disk_limit(stage)? else { continue };
                used_bytes = used_bytes.saturating_sub(freed_bytes);
                if let Some(entry) = heap_entry(index) {
                    oldest_first.push(entry);
                }
            }
        }
        Ok(self.max_bytes.saturating_sub(used_bytes))
    }

    /// Closes the largest active segments of tiered logs, until the others fit into their share of the limit. Many
    /// partitions could otherwise fill the directory with records that are never copied.
    fn roll_tiered_logs(&self, logs: &[Arc<Log>]) -> Result<(), LogError> {
        let mut active_segments: Vec<_> =
            logs.iter().filter_map(|log| Some((log.active_segment_awaiting_copy()?, log))).collect();
        active_segments.sort_unstable_by_key(|((size, _), _)| Reverse(*size));

        let mut active_bytes: u64 = active_segments.iter().map(|((size, _), _)| u64::from(*size)).sum();
        for ((size, base_offset), log) in active_segments {
            if active_bytes <= self.max_bytes / TIERING_DIVISOR {
                break;
            }
            log.roll_for_copy(base_offset)?;
            active_bytes -= u64::from(size);
        }
        Ok(())
    }

    fn live_logs(&self) -> Vec<Arc<Log>> {
        self.logs.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Measures the directory, and returns how much of the limit is not free for producers.
    fn used_bytes(&self, manager: &LogManager) -> io::Result<u64> {
        Ok(self.reserved_bytes(manager)? + manager.disk().usage(manager.root())?)
    }

    /// Returns the room that is kept free for writes other than those of producers.
    fn reserved_bytes(&self, manager: &LogManager) -> io::Result<u64> {
        let for_redo_log = manager.redo_log.lock().room_to_grow()?;
        let for_compaction = u64::from(self.max_segment_bytes());
        let for_internal_writes = self.max_bytes / INTERNAL_WRITES_DIVISOR;
        Ok(for_redo_log + for_compaction + for_internal_writes)
    }
}
