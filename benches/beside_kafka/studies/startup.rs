//! The time from starting a broker on an empty directory to its first answer, and its memory when idle.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::broker::{Launch, Product};
use crate::figure::Figure;
use crate::options::Options;
use crate::report::{Report, Table};

pub const IDLE_TIME: Duration = Duration::from_secs(1);

pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    // A start of milliseconds is noisier than one of seconds, and cheaper to repeat.
    let runs = if product == Product::Kbroker { options.runs * 3 } else { options.runs };
    for _ in 0..runs {
        // A broker syncs as it starts, and should not wait behind what others wrote.
        rustix::fs::sync();
        let broker = Launch::new(product, None).start()?;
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
