//! Measures whether a broker gives memory back after large requests on many connections.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::startup::IDLE_TIME;
use crate::batch::Batch;
use crate::broker::{LaunchOptions, Product};
use crate::figure::Figure;
use crate::options::Options;
use crate::pipeline::Until;
use crate::report::{Report, Table};
use crate::transport::Transport;
use crate::trial::Trial;
use crate::workloads::produce::ProduceLoad;

const REQUESTS_PER_CONNECTION: usize = 10;
/// How long the broker gets to release memory after the last reply. The connections stay open meanwhile.
const RELEASE_TIME: Duration = Duration::from_secs(5);

/// Runs the `burst` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    let batch_of_1_mb = Batch::plain(1000, 1000)?;
    let load = ProduceLoad {
        connections: 64,
        partitions_per_connection: 1,
        batch: batch_of_1_mb,
        transport: Transport::Plain,
    };

    for mode in super::modes_to_study(product, options) {
        let broker = LaunchOptions::new(product, Some(mode)).start()?;
        let process = broker.process;
        sleep(IDLE_TIME);
        let resident_before = process.resident_bytes()?;

        let mut trial = Trial::new(&broker, mode, options.seconds, options.max_bytes());
        let (resident_after, _) = load.measure(&mut trial, |pipeline| {
            pipeline.run(Until::Requests(REQUESTS_PER_CONNECTION))?;
            sleep(RELEASE_TIME);
            process.resident_bytes()
        })?;

        let figures = vec![
            Figure::memory("RSS before", resident_before),
            Figure::memory("peak RSS", process.peak_resident_bytes()?),
            Figure::memory("RSS 5 s after", resident_after),
        ];
        report.add(Table::Load(mode), "burst", product, figures);
    }
    Ok(())
}
