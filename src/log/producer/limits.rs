//! Limits how many producers the logs remember, in each partition and in all of them together.
//!
//! A producer counts once for each partition that it has written to. It is *idle* once it has no open transaction and
//! has not been seen for 15 minutes. Both limits work in the same way:
//!
//! 1. Up to three quarters of the limit, every new producer is accepted.
//! 2. From there on, the idle producers that were seen least recently are forgotten to make room.
//! 3. If none is idle, new producers use the last quarter, of which each client gets only a share.
//! 4. Beyond that, a new producer is refused, and tries again.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::client_shares::{ClientShares, ProducingClient};
use crate::log::state::LogState;
use crate::log::{Log, LogError};
use crate::metrics::{Cap, Caps};
use crate::protocol::{ProducerId, TopicIdPartition};
use crate::record::BatchHeader;

/// A producer that was seen within this time may still retry a batch.
pub const MIN_IDLE_MS: i64 = 15 * 60_000;
/// An eviction has to look at every producer, so it frees this fraction of the limit beyond what is needed.
const EVICTION_DIVISOR: usize = 20;
/// After an eviction that has freed too little, the next one waits this long.
const EVICTION_PAUSE_MS: i64 = 1000;
/// For this long after a batch was refused, the producer's later batches are refused too.
const RETRY_WAIT_MS: i64 = 30_000;
/// At most this many refused batches are remembered.
const MAX_REFUSED_BATCHES: usize = 100_000;

/// The limits on producers that the logs of one data directory share.
pub struct ProducerLimits {
    pub(super) total: Arc<Cap>,
    /// The use of this cap is the largest number of producers that one partition has had.
    pub(super) per_partition: Arc<Cap>,
    created_at: Instant,
    #[cfg(test)]
    skipped_ms: AtomicI64,
    /// All logs of the directory, and some that have been dropped.
    logs: Mutex<Vec<Weak<Log>>>,
    /// This lock is held during an eviction from all logs. It is taken before their state locks.
    eviction_lock: Mutex<()>,
    next_eviction_ms: AtomicI64,
    /// This lock is taken after a log's state lock.
    admissions: Mutex<Admissions>,
}

#[derive(Default)]
struct Admissions {
    shares: ClientShares,
    refused_batches: HashMap<(TopicIdPartition, ProducerId), RefusedBatch>,
}

/// The earliest batch of a new producer that a partition has refused.
struct RefusedBatch {
    epoch: i16,
    base_sequence: i32,
    refused_at_ms: i64,
}

impl RefusedBatch {
    /// Returns whether `batch` has to wait for the retry of this batch. A new producer may start at any sequence
    /// number, so `batch` would otherwise be stored first, and the retry would be out of order.
    fn holds_back(&self, batch: &BatchHeader, now_ms: i64) -> bool {
        let is_later = batch.producer_epoch == self.epoch && batch.base_sequence > self.base_sequence;
        is_later && now_ms - self.refused_at_ms < RETRY_WAIT_MS
    }
}

/// What a partition keeps only while it is above the eviction threshold of its own limit.
#[derive(Default)]
pub struct CrowdedPartition {
    shares: ClientShares,
    next_eviction_ms: i64,
}

impl ProducerLimits {
    /// Creates limits that refuse nothing until `configure` is called.
    pub fn new(caps: &Caps) -> Self {
        Self {
            total: caps.register("max.producers", usize::MAX),
            per_partition: caps.register("max.producers.per.partition", usize::MAX),
            created_at: Instant::now(),
            #[cfg(test)]
            skipped_ms: AtomicI64::new(0),
            logs: Mutex::default(),
            eviction_lock: Mutex::default(),
            next_eviction_ms: AtomicI64::new(0),
            admissions: Mutex::default(),
        }
    }

    pub fn configure(&self, max_producers: usize, max_producers_per_partition: usize) {
        self.total.set_limit(max_producers);
        self.per_partition.set_limit(max_producers_per_partition);
    }

    /// Returns the time on a clock that cannot jump. It starts again with each start of the broker.
    pub(super) fn steady_ms(&self) -> i64 {
        let elapsed_ms = self.created_at.elapsed().as_millis() as i64;
        #[cfg(test)]
        let elapsed_ms = elapsed_ms + self.skipped_ms.load(Ordering::Relaxed);
        elapsed_ms
    }

    #[cfg(test)]
    pub fn advance_clock(&self, duration_ms: i64) {
        self.skipped_ms.fetch_add(duration_ms, Ordering::Relaxed);
    }

    /// Adds a log to those whose idle producers may be forgotten.
    pub(in crate::log) fn register(&self, log: &Arc<Log>) {
        let mut logs = self.logs.lock();
        // Sweeping only when the list is full, and then doubling its room, keeps the cost per call constant on average.
        if logs.len() == logs.capacity() {
            logs.retain(|log| log.strong_count() > 0);
            let live_logs = logs.len();
            logs.reserve(live_logs);
        }
        logs.push(Arc::downgrade(log));
    }

    /// Returns whether a partition with this many producers is above the eviction threshold of either limit.
    pub(super) fn is_crowded(&self, partition_count: usize) -> bool {
        is_above_threshold(&self.total, self.total.used()) || is_above_threshold(&self.per_partition, partition_count)
    }

    /// Returns whether `evict_idle` has work to do.
    pub(in crate::log) fn is_eviction_due(&self) -> bool {
        is_above_threshold(&self.total, self.total.used())
            && self.steady_ms() >= self.next_eviction_ms.load(Ordering::Relaxed)
    }

    /// Forgets the idle producers that were seen least recently in all logs, if room is needed. This looks at every
    /// producer, so the caller must be allowed to block, and must hold no log's state lock.
    pub(in crate::log) fn evict_idle(&self) {
        let _eviction_lock = self.eviction_lock.lock();
        if !self.is_eviction_due() {
            return;
        }

        let logs: Vec<_> = self.logs.lock().iter().filter_map(Weak::upgrade).collect();
        let mut idle_times = Vec::new();
        for log in &logs {
            idle_times.extend(log.state.lock().producers.seen_times_of_idle());
        }
        if let Some(seen_until_ms) = eviction_cutoff(&self.total, self.total.used(), idle_times) {
            let mut evicted = 0;
            for log in &logs {
                evicted += log.state.lock().producers.forget_seen_until(seen_until_ms);
            }
            count_evictions(&self.total, evicted);
        }

        if is_above_threshold(&self.total, self.total.used()) {
            self.next_eviction_ms.store(self.steady_ms() + EVICTION_PAUSE_MS, Ordering::Relaxed);
        }
    }

    /// Decides whether `log` takes a batch from a producer that it does not know. The write may fail or be tried again,
    /// so the producer is not counted until `count_new_producer`.
    pub(in crate::log) fn admit(
        &self,
        log: &Log,
        state: &mut LogState,
        batch: &BatchHeader,
        client: ProducingClient<'_>,
    ) -> Result<(), LogError> {
        let now_ms = self.steady_ms();
        self.evict_idle_in_partition(state, now_ms);

        let producer = batch.producer_id;
        let key = (log.id, producer);
        let mut admissions = self.admissions.lock();
        if admissions.refused_batches.get(&key).is_some_and(|refused| refused.holds_back(batch, now_ms)) {
            return Err(LogError::TooManyProducers(producer));
        }

        if let Err(cap) = self.check_room(&mut admissions.shares, state, client) {
            if admissions.refused_batches.len() >= MAX_REFUSED_BATCHES {
                admissions.refused_batches.clear();
            }
            let refused =
                RefusedBatch { epoch: batch.producer_epoch, base_sequence: batch.base_sequence, refused_at_ms: now_ms };
            admissions.refused_batches.insert(key, refused);
            drop(admissions);

            cap.count_refusal(format_args!("the new producer {producer} of {} from {}", log.name(), client.address));
            return Err(LogError::TooManyProducers(producer));
        }
        Ok(())
    }

    /// Counts an admitted producer against the client's shares, once its first batch is written. Its later batches are
    /// no longer held back.
    pub(in crate::log) fn count_new_producer(
        &self,
        log: &Log,
        state: &mut LogState,
        producer: ProducerId,
        client: ProducingClient<'_>,
    ) {
        if let Some(crowded) = &mut state.producers.crowded {
            crowded.shares.add(client, self.per_partition.limit());
        }

        let mut admissions = self.admissions.lock();
        if is_above_threshold(&self.total, self.total.used()) {
            admissions.shares.add(client, self.total.limit());
        }
        admissions.refused_batches.remove(&(log.id, producer));
    }

    /// Forgets the partition's idle producers that were seen least recently, if its own limit needs room.
    fn evict_idle_in_partition(&self, state: &mut LogState, now_ms: i64) {
        let cap = &self.per_partition;
        let producers = &mut state.producers;
        let is_paused = producers.crowded.as_ref().is_some_and(|crowded| now_ms < crowded.next_eviction_ms);
        if is_above_threshold(cap, producers.count()) && !is_paused {
            let idle_times = producers.seen_times_of_idle().collect();
            if let Some(seen_until_ms) = eviction_cutoff(cap, producers.count(), idle_times) {
                count_evictions(cap, producers.forget_seen_until(seen_until_ms));
            }
            producers.crowded.get_or_insert_default().next_eviction_ms = now_ms + EVICTION_PAUSE_MS;
        }
        if !is_above_threshold(cap, producers.count()) {
            producers.crowded = None;
        }
    }

    /// Fails with the cap that has no room for another producer of this client.
    fn check_room(
        &self,
        total_shares: &mut ClientShares,
        state: &LogState,
        client: ProducingClient<'_>,
    ) -> Result<(), &Cap> {
        let total_count = self.total.used();
        if !is_above_threshold(&self.total, total_count) {
            *total_shares = ClientShares::default();
        }
        if !total_shares.allows(client, self.total.limit().saturating_sub(total_count)) {
            return Err(&self.total);
        }

        let free_in_partition = self.per_partition.limit().saturating_sub(state.producers.count());
        if let Some(crowded) = &state.producers.crowded
            && !crowded.shares.allows(client, free_in_partition)
        {
            return Err(&self.per_partition);
        }
        Ok(())
    }
}

/// Returns the count from which idle producers are forgotten.
fn eviction_threshold(cap: &Cap) -> usize {
    cap.limit() - cap.limit() / 4
}

fn is_above_threshold(cap: &Cap, count: usize) -> bool {
    count >= eviction_threshold(cap)
}

/// Returns the time up to which idle producers have to be forgotten, so that `count` falls below the cap's threshold.
/// `idle_times` says when each idle producer was seen.
fn eviction_cutoff(cap: &Cap, count: usize, mut idle_times: Vec<i64>) -> Option<i64> {
    let excess = count.checked_sub(eviction_threshold(cap))?;
    let last_index = idle_times.len().checked_sub(1)?;
    let index = last_index.min(excess + cap.limit() / EVICTION_DIVISOR);
    let (_, cutoff_ms, _) = idle_times.select_nth_unstable(index);
    Some(*cutoff_ms)
}

fn count_evictions(cap: &Cap, count: usize) {
    if count > 0 {
        // `count_eviction` counts one itself.
        cap.evictions.add(count as u64 - 1);
        cap.count_eviction(format_args!("{count} idle producers"));
    }
}
