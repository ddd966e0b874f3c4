//! Measures memory, idle CPU time and restart times with very many partitions that all hold data.

use std::iter::repeat;
use std::time::Duration;

use anyhow::Result;

use crate::batch::Batch;
use crate::broker::{Broker, LaunchOptions, Mode, Product, Stop};
use crate::client::Client;
use crate::figure::Figure;
use crate::options::Options;
use crate::process::TICK;
use crate::report::{Report, Table};
use crate::topic::Topic;
use crate::trial::{wait_or_warn, wait_until_idle};
use crate::workloads::produce::Producer;

const PARTITIONS_PER_TOPIC: i32 = 10_000;
const PARTITIONS_PER_REQUEST: i32 = 250;
/// The `many` study has this many topics, and a limit on open files that is far below its number of partitions.
const MANY_TOPICS: usize = 10;
const MANY_MAX_OPEN_FILES: u32 = 4096;

/// The broker counts as idle after this long without work. That is longer than kbroker holds index entries back, so
/// the work that follows a write is over.
const IDLE_INTERVAL: Duration = Duration::from_secs(3);
const MAX_WAIT_FOR_IDLE: Duration = Duration::from_secs(120);
const IDLE_MEASUREMENT_TIME: Duration = Duration::from_secs(10);

/// Runs the `partitions` study, which has one topic.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in super::modes_to_study(product, options) {
        let broker = LaunchOptions::new(product, Some(mode)).start()?;
        let mut filled = FilledBroker::create(broker, mode, 1)?;
        wait_until_idle(&filled.broker)?;

        let mut figures = filled.memory_figures()?;
        figures.push(Figure::millis("restart", filled.restart(Stop::Clean)?));
        filled.append_to_every_partition()?;
        figures.push(Figure::millis("restart after a kill", filled.restart(Stop::Kill)?));
        report.add(Table::Load(mode), "partitions", product, figures);
    }
    Ok(())
}

/// Runs the `many` study.
pub fn run_many(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in options.modes() {
        let launch =
            LaunchOptions { max_open_files: Some(MANY_MAX_OPEN_FILES), ..LaunchOptions::new(product, Some(mode)) };
        let mut filled = FilledBroker::create(launch.start()?, mode, MANY_TOPICS)?;

        let process = filled.broker.process;
        rustix::fs::sync();
        wait_or_warn(MAX_WAIT_FOR_IDLE, || Ok(process.cpu_time_over(IDLE_INTERVAL)? <= TICK))?;
        let idle_cpu = process.cpu_time_over(IDLE_MEASUREMENT_TIME)?;

        let mut figures = filled.memory_figures()?;
        figures.push(Figure::millis("CPU in 10 idle seconds", idle_cpu));
        figures.push(Figure::millis("restart", filled.restart(Stop::Clean)?));
        report.add(Table::Load(mode), "many", product, figures);
    }
    Ok(())
}

/// A broker whose partitions all hold the same number of copies of `batch`.
struct FilledBroker {
    broker: Broker,
    topics: Vec<Topic>,
    batch: Batch,
    batches_per_partition: usize,
}

impl FilledBroker {
    /// Creates the topics, and appends one batch of three records to every partition.
    fn create(broker: Broker, mode: Mode, topic_count: usize) -> Result<Self> {
        let mut topics = Vec::new();
        for _ in 0..topic_count {
            topics.push(Topic::create_in_mode(broker.product, mode, PARTITIONS_PER_TOPIC)?);
        }
        let mut filled = Self { broker, topics, batch: Batch::plain(3, 100)?, batches_per_partition: 0 };
        filled.append_to_every_partition()?;
        Ok(filled)
    }

    fn append_to_every_partition(&mut self) -> Result<()> {
        let mut client = Client::connect()?;
        for topic in &self.topics {
            for first in (0..topic.partitions).step_by(PARTITIONS_PER_REQUEST as usize) {
                let producer = Producer::new(topic, first..first + PARTITIONS_PER_REQUEST, &self.batch)?;
                producer.append(&mut client, self.batches_per_partition)?;
            }
        }
        self.batches_per_partition += 1;
        Ok(())
    }

    fn memory_figures(&self) -> Result<Vec<Figure>> {
        Ok(vec![
            Figure::memory("anonymous memory", self.broker.process.anonymous_bytes()?),
            Figure::memory("RSS", self.broker.process.resident_bytes()?),
        ])
    }

    /// Restarts the broker, and returns the time that the start took. Fails unless every end offset has survived.
    fn restart(&mut self, stop: Stop) -> Result<Duration> {
        let start_time = self.broker.restart(stop)?;
        let end_offset = self.batch.offset_after(self.batches_per_partition);
        for topic in &self.topics {
            topic.wait_until_ready()?;
            topic.verify_end_offsets(repeat(end_offset))?;
        }
        Ok(start_time)
    }
}
