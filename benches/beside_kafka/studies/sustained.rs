//! Measures whether the rates of the fsync mode hold for a minute, which is the interval between checkpoints.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::broker::{LaunchOptions, Mode, Product};
use crate::figure::{BYTES_PER_MB, Figure};
use crate::options::Options;
use crate::pipeline::{Pipeline, Totals, Until};
use crate::report::{Report, Table};
use crate::trial::Trial;
use crate::workloads::produce::{ProduceLoad, Producer};

const DURATION: Duration = Duration::from_secs(60);
const MAX_BYTES: u64 = 18_000_000_000;
/// The load is counted in slices of this length, and the worst rate is that of the slowest window of slices.
const SLICE_TIME: Duration = Duration::from_secs(1);
const SLICES_PER_WINDOW: usize = 10;

/// What a rate counts.
#[derive(Clone, Copy)]
enum RateUnit {
    Requests,
    Megabytes,
}

impl RateUnit {
    fn label(self) -> &'static str {
        match self {
            Self::Requests => "requests/s",
            Self::Megabytes => "MB/s",
        }
    }

    /// Returns the mean rate over the slices, in this unit.
    fn rate(self, slices: &[Slice]) -> f64 {
        let amounts = slices.iter().map(|slice| match self {
            Self::Requests => slice.totals.requests as f64,
            Self::Megabytes => slice.totals.bytes as f64 / BYTES_PER_MB,
        });
        let elapsed: Duration = slices.iter().map(|slice| slice.elapsed).sum();
        amounts.sum::<f64>() / elapsed.as_secs_f64()
    }
}

/// What was answered in one slice of the load, and how long the slice really took.
struct Slice {
    totals: Totals,
    elapsed: Duration,
}

/// Runs the `sustained` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    if !options.modes().contains(&Mode::Fsync) {
        return Ok(());
    }
    for (name, load, unit) in [
        ("sustained small", ProduceLoad::small()?, RateUnit::Requests),
        ("sustained bulk", ProduceLoad::bulk()?, RateUnit::Megabytes),
        ("sustained wide", ProduceLoad::wide()?, RateUnit::Megabytes),
    ] {
        // Each load has a fresh broker, so that the disk never holds the records of two loads.
        let broker = LaunchOptions::new(product, Some(Mode::Fsync)).start()?;
        let mut trial = Trial::new(&broker, Mode::Fsync, DURATION, MAX_BYTES);
        let (slices, cost) = load.measure(&mut trial, run_in_slices)?;

        let mean_rate = unit.rate(&slices);
        // A run that is shorter than one window gives its mean rate as the worst.
        let worst_rate = slices.windows(SLICES_PER_WINDOW).map(|window| unit.rate(window)).fold(mean_rate, f64::min);
        let figures = vec![
            Figure::rate(mean_rate, unit.label()).named("mean rate"),
            Figure::rate(worst_rate, unit.label()).named("rate in the worst 10 s"),
            Figure::cost("length", cost.elapsed.as_secs_f64(), "s"),
        ];
        report.add(Table::Load(Mode::Fsync), name, product, figures);
    }
    Ok(())
}

/// Produces until [`DURATION`] has passed or [`MAX_BYTES`] are written.
fn run_in_slices(pipeline: &mut Pipeline<Producer>) -> Result<Vec<Slice>> {
    let started = Instant::now();
    let mut remaining_bytes = MAX_BYTES;
    let mut slices = Vec::new();
    while started.elapsed() < DURATION && remaining_bytes > 0 {
        let slice_started = Instant::now();
        let totals = pipeline.run(Until::TimeOrBytes { time: SLICE_TIME, bytes: remaining_bytes })?;
        remaining_bytes = remaining_bytes.saturating_sub(totals.bytes);
        slices.push(Slice { totals, elapsed: slice_started.elapsed() });
    }
    Ok(slices)
}
