//! Whether a broker gives memory back after large requests on many connections.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::startup::IDLE_TIME;
use crate::batch::Batch;
use crate::broker::{Launch, Product};
use crate::figure::Figure;
use crate::link::Transport;
use crate::options::Options;
use crate::pipeline::Until;
use crate::report::{Report, Table};
use crate::trial::Trial;
use crate::workloads::produce::Shape;

const REQUESTS_EACH: usize = 10;
const RECOVERY_TIME: Duration = Duration::from_secs(5);

pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    let shape =
        Shape { connections: 64, partitions_each: 1, batch: Batch::plain(1000, 1000)?, transport: Transport::Plain };
    for mode in super::modes(product, options) {
        let broker = Launch::new(product, Some(mode)).start()?;
        let process = broker.process;
        sleep(IDLE_TIME);
        let idle = process.resident_bytes()?;

        let mut trial = Trial::new(&broker, mode, options.seconds, options.max_bytes());
        let (connected, _) = shape.drive(&mut trial, |pipeline| {
            pipeline.run(Until::Requests(REQUESTS_EACH))?;
            sleep(RECOVERY_TIME);
            process.resident_bytes()
        })?;
        let figures = vec![
            Figure::memory("RSS before", idle),
            Figure::memory("peak RSS", process.peak_resident_bytes()?),
            Figure::memory("RSS 5 s after", connected),
        ];
        report.add(Table::Load(mode), "burst", product, figures);
    }
    Ok(())
}
