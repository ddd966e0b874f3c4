//! Measures the time from starting a broker on an empty directory to its first answer, and its memory when idle.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::broker::{LaunchOptions, Product};
use crate::figure::Figure;
use crate::options::Options;
use crate::report::{Report, Table};

/// How long a new broker is left alone before its idle memory is read.
pub const IDLE_TIME: Duration = Duration::from_secs(1);

/// kbroker starts this many times for each run that `--runs` asks for. Its start of milliseconds is noisier than
/// Kafka's start of seconds, and cheaper to repeat.
const KBROKER_STARTS_PER_RUN: u32 = 3;

/// Runs the `start` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    let starts = match product {
        Product::Kbroker => options.runs * KBROKER_STARTS_PER_RUN,
        Product::Apache => options.runs,
    };
    for _ in 0..starts {
        // A broker syncs as it starts, and should not wait behind what others wrote.
        rustix::fs::sync();
        let broker = LaunchOptions::new(product, None).start()?;
        sleep(IDLE_TIME);

        let figures = vec![
            Figure::millis("time to first answer", broker.start_time),
            Figure::memory("idle memory (RSS)", broker.process.resident_bytes()?),
            Figure::memory("anonymous memory", broker.process.anonymous_bytes()?),
        ];
        report.add(Table::Startup, "start", product, figures);
    }
    Ok(())
}
