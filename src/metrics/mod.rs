//! Counters and histograms for the paths that every request takes, and the caps on what clients may hold.
//!
//! Counting a request only adds to atomics, which are sharded by thread so that threads rarely share a cache line.
//! Counting a response with an error also takes a lock, on one shard of a map.

mod cap;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub use cap::{Cap, Caps};
use dashmap::DashMap;

use crate::protocol::ErrorCode;

/// The inclusive upper bound of each bucket of a histogram.
const BUCKET_BOUNDS_MICROS: [u64; 14] =
    [50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 100_000, 250_000, 1_000_000, 5_000_000, u64::MAX];
const MICROS_PER_SECOND: f64 = 1e6;
const SHARDS: usize = 8;
/// Every API key is below this number.
const API_KEYS: usize = 96;

/// A number that only grows, and that any thread may add to.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Counts durations in fixed buckets.
#[derive(Default)]
pub struct Histogram {
    buckets: [Counter; BUCKET_BOUNDS_MICROS.len()],
    sum_micros: Counter,
}

/// The values of a histogram, or the sum of several, at one moment.
#[derive(Default)]
pub struct HistogramSnapshot {
    counts: [u64; BUCKET_BOUNDS_MICROS.len()],
    sum_micros: u64,
}

impl Histogram {
    /// Counts one duration.
    pub fn observe(&self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        let bucket = BUCKET_BOUNDS_MICROS.partition_point(|bound| *bound < micros);
        self.buckets[bucket].add(1);
        self.sum_micros.add(micros);
    }

    /// Returns the current values.
    pub fn snapshot(&self) -> HistogramSnapshot {
        let mut snapshot = HistogramSnapshot::default();
        snapshot.add(self);
        snapshot
    }
}

impl HistogramSnapshot {
    fn add(&mut self, histogram: &Histogram) {
        for (count, bucket) in self.counts.iter_mut().zip(&histogram.buckets) {
            *count += bucket.get();
        }
        self.sum_micros += histogram.sum_micros.get();
    }

    /// Returns the number of durations that were observed.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Returns the sum of the durations in seconds.
    pub fn sum_seconds(&self) -> f64 {
        self.sum_micros as f64 / MICROS_PER_SECOND
    }

    /// Returns each bucket's upper bound in seconds with its own count, not a running sum. The last bound is infinite.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let to_seconds = |micros| if micros == u64::MAX { f64::INFINITY } else { micros as f64 / MICROS_PER_SECOND };
        BUCKET_BOUNDS_MICROS.into_iter().map(to_seconds).zip(self.counts).collect()
    }
}

/// The counters of one API in one shard.
#[derive(Default)]
struct ApiCounters {
    durations: Histogram,
    received_bytes: Counter,
    sent_bytes: Counter,
}

/// One request whose response is ready to be sent.
pub struct CompletedRequest {
    /// The request's API key.
    pub api_key: i16,
    pub received_bytes: usize,
    pub sent_bytes: usize,
    /// The first error in the response.
    pub error: ErrorCode,
    /// How long the request took until its response was ready.
    pub duration: Duration,
}

/// The sums over all requests of one API so far.
#[derive(Default)]
pub struct ApiTotals {
    /// How long the requests took.
    pub durations: HistogramSnapshot,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ErrorCountKey {
    api_key: i16,
    error_code: i16,
}

/// The request metrics of all APIs.
pub struct RequestMetrics {
    /// Each shard has `API_KEYS` consecutive entries, which are indexed by API key.
    counters: Vec<ApiCounters>,
    error_counts: DashMap<ErrorCountKey, u64>,
}

impl Default for RequestMetrics {
    fn default() -> Self {
        let counters = std::iter::repeat_with(ApiCounters::default).take(SHARDS * API_KEYS).collect();
        Self { counters, error_counts: DashMap::new() }
    }
}

impl RequestMetrics {
    /// Counts one request.
    pub fn observe(&self, request: &CompletedRequest) {
        let counters = &self.counters[shard_of_this_thread() * API_KEYS + request.api_key as usize % API_KEYS];
        counters.durations.observe(request.duration);
        counters.received_bytes.add(request.received_bytes as u64);
        counters.sent_bytes.add(request.sent_bytes as u64);

        if request.error != ErrorCode::NONE {
            let key = ErrorCountKey { api_key: request.api_key, error_code: request.error.0 };
            *self.error_counts.entry(key).or_default() += 1;
        }
    }

    /// Returns the sums of one API over all shards.
    pub fn totals(&self, api_key: i16) -> ApiTotals {
        let mut totals = ApiTotals::default();
        for counters in self.counters.iter().skip(api_key as usize).step_by(API_KEYS) {
            totals.durations.add(&counters.durations);
            totals.received_bytes += counters.received_bytes.get();
            totals.sent_bytes += counters.sent_bytes.get();
        }
        totals
    }

    /// Returns each API key and error with the number of responses that had it, sorted by API key and error.
    pub fn error_counts(&self) -> Vec<(i16, ErrorCode, u64)> {
        let mut counts = Vec::new();
        for entry in &self.error_counts {
            let key = entry.key();
            counts.push((key.api_key, ErrorCode(key.error_code), *entry.value()));
        }
        counts.sort_unstable_by_key(|&(api_key, ErrorCode(code), _)| (api_key, code));
        counts
    }
}

/// Returns the calling thread's shard. Threads are assigned to the shards in turn.
fn shard_of_this_thread() -> usize {
    static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static SHARD: usize = THREADS_SEEN.fetch_add(1, Relaxed) % SHARDS);
    SHARD.with(|shard| *shard)
}
