//! Whether the rates of the fsync mode hold for a minute, which is the interval between checkpoints.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::broker::{Launch, Mode, Product};
use crate::figure::Figure;
use crate::options::Options;
use crate::pipeline::{Pipeline, Totals, Until};
use crate::report::{Report, Table};
use crate::trial::Trial;
use crate::workloads::produce::{Producer, Shape};

const TIME: Duration = Duration::from_secs(60);
const MAX_BYTES: u64 = 18_000_000_000;
const SLICE: Duration = Duration::from_secs(1);
const SLICES_PER_WINDOW: usize = 10;

/// A rate's unit, and how many of it some load amounts to.
type Unit = (&'static str, fn(&Totals) -> f64);
const REQUESTS: Unit = ("requests/s", |totals| totals.requests as f64);
const MEGABYTES: Unit = ("MB/s", |totals| totals.bytes as f64 / 1e6);

pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    if !options.modes().contains(&Mode::Fsync) {
        return Ok(());
    }
    for (name, shape, (unit, amount)) in [
        ("sustained small", Shape::small()?, REQUESTS),
        ("sustained bulk", Shape::bulk()?, MEGABYTES),
        ("sustained wide", Shape::wide()?, MEGABYTES),
    ] {
        // A broker for each, so that the disk never holds the records of two.
        let broker = Launch::new(product, Some(Mode::Fsync)).start()?;
        let (slices, cost) = shape.drive(&mut Trial::new(&broker, Mode::Fsync, TIME, MAX_BYTES), load)?;
        let rate = |slices: &[(Totals, Duration)]| {
            let time: Duration = slices.iter().map(|(_, time)| time).sum();
            slices.iter().map(|(totals, _)| amount(totals)).sum::<f64>() / time.as_secs_f64()
        };
        let worst = slices.windows(SLICES_PER_WINDOW).map(rate).fold(rate(&slices), f64::min);
        let figures = vec![
            Figure::rate(rate(&slices), unit).named("mean rate"),
            Figure::rate(worst, unit).named("rate in the worst 10 s"),
            Figure::cost("length", cost.elapsed.as_secs_f64(), "s"),
        ];
        report.add(Table::Load(Mode::Fsync), name, product, figures);
    }
    Ok(())
}

/// What was answered in each slice, and how long the slice really took.
fn load(pipeline: &mut Pipeline<Producer>) -> Result<Vec<(Totals, Duration)>> {
    let (started, mut room, mut slices) = (Instant::now(), MAX_BYTES, Vec::new());
    while started.elapsed() < TIME && room > 0 {
        let slice_started = Instant::now();
        let totals = pipeline.run(Until::Spent { time: SLICE, bytes: room })?;
        room = room.saturating_sub(totals.bytes);
        slices.push((totals, slice_started.elapsed()));
    }
    Ok(slices)
}
