//! Defines a measured number, and converts times and sizes into the units of the report.

use std::fmt;
use std::time::Duration;

/// Megabytes in the report are decimal.
pub const BYTES_PER_MB: f64 = 1e6;
const BYTES_PER_GB: f64 = 1e9;
const BYTES_PER_MIB: f64 = 1024.0 * 1024.0;

/// One measured number, with its name, its unit and the direction in which it gets better.
#[derive(Clone, Copy)]
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    unit: &'static str,
    higher_is_better: bool,
}

/// A percentile of latencies. Each variant's number is its rank among a thousand samples.
#[derive(Clone, Copy)]
pub enum Percentile {
    P50 = 500,
    P99 = 990,
    P999 = 999,
    Max = 1000,
}

impl Figure {
    /// Returns a figure named "rate", for which higher is better.
    pub fn rate(value: f64, unit: &'static str) -> Self {
        Self { name: "rate", value, unit, higher_is_better: true }
    }

    /// Returns a figure for which lower is better.
    pub fn cost(name: &'static str, value: f64, unit: &'static str) -> Self {
        Self { name, value, unit, higher_is_better: false }
    }

    /// Returns a rate in MB/s.
    pub fn throughput(bytes: u64, elapsed: Duration) -> Self {
        Self::rate(bytes as f64 / BYTES_PER_MB / elapsed.as_secs_f64(), "MB/s")
    }

    /// Returns a cost in seconds of CPU time for each gigabyte.
    pub fn cpu_per_gigabyte(name: &'static str, cpu_time: Duration, bytes: u64) -> Self {
        Self::cost(name, cpu_time.as_secs_f64() * BYTES_PER_GB / bytes as f64, "s/GB")
    }

    /// Returns a cost in MiB.
    pub fn memory(name: &'static str, bytes: u64) -> Self {
        Self::cost(name, bytes as f64 / BYTES_PER_MIB, "MiB")
    }

    /// Returns a cost in milliseconds.
    pub fn millis(name: &'static str, time: Duration) -> Self {
        Self::cost(name, time.as_secs_f64() * 1e3, "ms")
    }

    /// Sorts the samples, and returns their percentile in microseconds. There must be at least one sample.
    pub fn percentile(name: &'static str, samples: &mut [Duration], percentile: Percentile) -> Self {
        samples.sort_unstable();
        let rank = (samples.len() * percentile as usize).div_ceil(1000);
        Self::cost(name, micros(samples[rank - 1]), "µs")
    }

    /// Returns the same figure under another name.
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Returns the median of several runs of one figure, or `None` if there are no runs.
    pub fn median(mut runs: Vec<Self>) -> Option<Self> {
        if runs.is_empty() {
            return None;
        }
        runs.sort_by(|a, b| a.value.total_cmp(&b.value));

        // With an odd number of runs, these two are the same run.
        let lower = runs[(runs.len() - 1) / 2];
        let upper = runs[runs.len() / 2];
        Some(Self { value: lower.value.midpoint(upper.value), ..upper })
    }

    /// Returns how many times better this figure is than `other`. The result is below 1 if this figure is worse.
    pub fn advantage_over(self, other: Self) -> f64 {
        if self.higher_is_better { self.value / other.value } else { other.value / self.value }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", rounded(self.value), self.unit)
    }
}

/// Converts a time to microseconds.
pub fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Converts a time to nanoseconds.
pub fn nanos(time: Duration) -> f64 {
    time.as_secs_f64() * 1e9
}

/// Formats a number with about three significant digits, but keeps every digit of its whole part.
pub fn rounded(value: f64) -> String {
    let decimals = match value {
        ..1.0 => 3,
        1.0..10.0 => 2,
        10.0..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}
