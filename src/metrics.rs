//! Counters for the paths that every request takes. Counting takes no lock, and threads do not share cache lines.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;

use crate::protocol::ErrorCode;

const BOUNDS_MICROS: [u64; 14] =
    [50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 100_000, 250_000, 1_000_000, 5_000_000, u64::MAX];
const SHARDS: usize = 8;
/// Above every API key.
const KEYS: usize = 96;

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

#[derive(Default)]
pub struct Histogram {
    buckets: [Counter; BOUNDS_MICROS.len()],
    sum_micros: Counter,
}

/// One or more histograms at a moment.
#[derive(Default)]
pub struct Spread {
    counts: [u64; BOUNDS_MICROS.len()],
    sum_micros: u64,
}

impl Histogram {
    pub fn note(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.buckets[BOUNDS_MICROS.partition_point(|bound| *bound < micros)].add(1);
        self.sum_micros.add(micros);
    }

    pub fn spread(&self) -> Spread {
        Spread::default().with(self)
    }
}

impl Spread {
    fn with(mut self, more: &Histogram) -> Self {
        self.counts.iter_mut().zip(&more.buckets).for_each(|(count, more)| *count += more.get());
        Self { sum_micros: self.sum_micros + more.sum_micros.get(), ..self }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn seconds(&self) -> f64 {
        self.sum_micros as f64 / 1e6
    }

    /// Each upper bound in seconds, with the count since the bound before. The last is infinite.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let seconds = |micros| if micros == u64::MAX { f64::INFINITY } else { micros as f64 / 1e6 };
        BOUNDS_MICROS.into_iter().map(seconds).zip(self.counts).collect()
    }
}

#[derive(Default)]
struct Row {
    times: Histogram,
    received_bytes: Counter,
    sent_bytes: Counter,
}

/// One request, once its reply may leave.
pub struct Exchange {
    pub key: i16,
    pub received_bytes: usize,
    pub sent_bytes: usize,
    /// The first in the reply.
    pub error: ErrorCode,
    pub time: Duration,
}

/// All requests of one API so far.
#[derive(Default)]
pub struct Totals {
    pub times: Spread,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

pub struct Traffic {
    /// `KEYS` rows for each shard.
    rows: Vec<Row>,
    errors: DashMap<(i16, i16), u64>,
}

impl Default for Traffic {
    fn default() -> Self {
        Self { rows: std::iter::repeat_with(Row::default).take(SHARDS * KEYS).collect(), errors: DashMap::new() }
    }
}

impl Traffic {
    pub fn note(&self, exchange: &Exchange) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        let row = &self.rows[SHARD.with(|shard| shard * KEYS) + exchange.key as usize % KEYS];
        row.times.note(exchange.time);
        row.received_bytes.add(exchange.received_bytes as u64);
        row.sent_bytes.add(exchange.sent_bytes as u64);
        if exchange.error != ErrorCode::NONE {
            *self.errors.entry((exchange.key, exchange.error.0)).or_default() += 1;
        }
    }

    pub fn of(&self, key: i16) -> Totals {
        self.rows.iter().skip(key as usize).step_by(KEYS).fold(Totals::default(), |all, row| Totals {
            times: all.times.with(&row.times),
            received_bytes: all.received_bytes + row.received_bytes.get(),
            sent_bytes: all.sent_bytes + row.sent_bytes.get(),
        })
    }

    /// How many replies to each API had each error.
    pub fn errors(&self) -> Vec<(i16, ErrorCode, u64)> {
        let mut all: Vec<_> = self.errors.iter().map(|it| (it.key().0, ErrorCode(it.key().1), *it.value())).collect();
        all.sort_unstable_by_key(|(key, error, _)| (*key, error.0));
        all
    }
}
