//! One measured number, with its name, its unit and the direction in which it gets better.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    unit: &'static str,
    higher_is_better: bool,
}

impl Figure {
    pub fn rate(value: f64, unit: &'static str) -> Self {
        Self { name: "rate", value, unit, higher_is_better: true }
    }

    pub fn cost(name: &'static str, value: f64, unit: &'static str) -> Self {
        Self { name, value, unit, higher_is_better: false }
    }

    pub fn memory(name: &'static str, bytes: u64) -> Self {
        Self::cost(name, bytes as f64 / f64::from(1 << 20), "MiB")
    }

    pub fn millis(name: &'static str, time: Duration) -> Self {
        Self::cost(name, time.as_secs_f64() * 1e3, "ms")
    }

    /// In microseconds. There must be a sample.
    pub fn percentile(name: &'static str, samples: &mut [Duration], per_mille: usize) -> Self {
        samples.sort_unstable();
        let rank = (samples.len() * per_mille).div_ceil(1000);
        Self::cost(name, samples[rank - 1].as_secs_f64() * 1e6, "µs")
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn median(mut runs: Vec<Self>) -> Option<Self> {
        runs.sort_by(|a, b| a.value.total_cmp(&b.value));
        let (upper, lower) = (*runs.get(runs.len() / 2)?, runs[(runs.len() - 1) / 2]);
        Some(Self { value: lower.value.midpoint(upper.value), ..upper })
    }

    /// How many times better this is than `other`: below 1 if it is worse.
    pub fn advantage_over(self, other: Self) -> f64 {
        if self.higher_is_better { self.value / other.value } else { other.value / self.value }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", rounded(self.value), self.unit)
    }
}

/// About three significant digits, with all of the whole part.
pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}
