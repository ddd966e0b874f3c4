//! Memory, idle CPU and restart times with very many partitions that all hold data.

use std::iter::repeat;
use std::time::Duration;

use anyhow::Result;

use crate::batch::Batch;
use crate::broker::{Broker, Launch, Mode, Product, Stop};
use crate::client::Client;
use crate::figure::Figure;
use crate::options::Options;
use crate::process::TICK;
use crate::report::{Report, Table};
use crate::topic::Topic;
use crate::trial::{settle, wait_until};
use crate::workloads::produce::Producer;

const PARTITIONS_PER_TOPIC: i32 = 10_000;
const PARTITIONS_PER_REQUEST: i32 = 250;
const MANY_TOPICS: usize = 10;
const MANY_DESCRIPTORS: u32 = 4096;

/// Longer than kbroker holds index entries back, so that the work which follows a write is over.
const QUIET_TIME: Duration = Duration::from_secs(3);
const MAX_SETTLE_TIME: Duration = Duration::from_secs(120);
const IDLE_TIME: Duration = Duration::from_secs(10);

pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in super::modes(product, options) {
        let mut store = Store::create(Launch::new(product, Some(mode)).start()?, mode, 1)?;
        settle(&store.broker)?;
        let mut figures = store.memory()?;
        figures.push(Figure::millis("restart", store.restart(Stop::Clean)?));
        store.write_to_all()?;
        figures.push(Figure::millis("restart after a kill", store.restart(Stop::Kill)?));
        report.add(Table::Load(mode), "partitions", product, figures);
    }
    Ok(())
}

pub fn many(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in options.modes() {
        let launch = Launch { descriptors: Some(MANY_DESCRIPTORS), ..Launch::new(product, Some(mode)) };
        let mut store = Store::create(launch.start()?, mode, MANY_TOPICS)?;
        let process = store.broker.process;
        rustix::fs::sync();
        wait_until(MAX_SETTLE_TIME, || Ok(process.cpu_time_over(QUIET_TIME)? <= TICK))?;
        let idle_cpu = process.cpu_time_over(IDLE_TIME)?;
        let mut figures = store.memory()?;
        figures.push(Figure::millis("CPU in 10 idle seconds", idle_cpu));
        figures.push(Figure::millis("restart", store.restart(Stop::Clean)?));
        report.add(Table::Load(mode), "many", product, figures);
    }
    Ok(())
}

/// A broker whose partitions all hold the same number of batches.
struct Store {
    broker: Broker,
    topics: Vec<Topic>,
    batch: Batch,
    batches: usize,
}

impl Store {
    fn create(broker: Broker, mode: Mode, topics: usize) -> Result<Self> {
        let topics =
            (0..topics).map(|_| Topic::create_in(broker.product, mode, PARTITIONS_PER_TOPIC)).collect::<Result<_>>()?;
        let mut store = Self { broker, topics, batch: Batch::plain(3, 100)?, batches: 0 };
        store.write_to_all()?;
        Ok(store)
    }

    fn write_to_all(&mut self) -> Result<()> {
        let mut client = Client::connect()?;
        for topic in &self.topics {
            for first in (0..topic.partitions).step_by(PARTITIONS_PER_REQUEST as usize) {
                Producer::new(topic, first..first + PARTITIONS_PER_REQUEST, &self.batch)?
                    .append(&mut client, self.batches)?;
            }
        }
        self.batches += 1;
        Ok(())
    }

    fn memory(&self) -> Result<Vec<Figure>> {
        Ok(vec![
            Figure::memory("anonymous memory", self.broker.process.anonymous_bytes()?),
            Figure::memory("RSS", self.broker.process.resident_bytes()?),
        ])
    }

    /// Fails unless every acknowledged record is still counted.
    fn restart(&mut self, stop: Stop) -> Result<Duration> {
        let time = self.broker.restart(stop)?;
        for topic in &self.topics {
            topic.await_service()?;
            topic.verify_end_offsets(repeat(self.batch.offset_after(self.batches)))?;
        }
        Ok(time)
    }
}
