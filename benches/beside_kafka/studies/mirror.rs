//! Measures whether a mirror keeps up with the `bulk` workload, and how much CPU time the mirror needs for that.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::broker::{Broker, LaunchOptions, Product, Role, mirror_address};
use crate::client::{Client, TIMEOUT};
use crate::figure::{BYTES_PER_MB, Figure};
use crate::options::Options;
use crate::pipeline::{Pipeline, Until};
use crate::report::{Report, Table};
use crate::topic::Topic;
use crate::trial::Trial;
use crate::workloads::produce::{ProduceLoad, Producer};

const LAG_SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
const CATCH_UP_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Runs the `mirror` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in options.modes() {
        // Each run has fresh brokers, so that the disk never holds the records of two runs.
        for _ in 0..options.runs {
            let launch = LaunchOptions::new(product, Some(mode));
            let source = launch.start()?;
            let mirror = LaunchOptions { role: Role::Mirror, ..launch }.start()?;

            let mut trial = Trial::new(&source, mode, options.seconds, options.max_bytes());
            let figures = measure(&mut trial, &mirror)
                .map_err(|error| anyhow!("{error:#}\nOn the mirror: {}", mirror.scratch.log_tail()))?;
            report.add(Table::Load(mode), "mirror", product, figures);
        }
    }
    Ok(())
}

fn measure(trial: &mut Trial, mirror: &Broker) -> Result<Vec<Figure>> {
    let load = ProduceLoad::bulk()?;
    let until = trial.write_limit();
    let topic = trial.create_topic(load.partitions())?;
    // A mirror looks for new topics once a second, and that wait would otherwise show as lag.
    wait_until_caught_up(&topic)?;

    // The mirror's end offsets are compared with the source's, and `measure_on` compares those with the
    // acknowledgements.
    let (run, _) = load.measure_on(&topic, trial, |pipeline| produce_and_catch_up(pipeline, until, &topic, mirror))?;

    let bytes_per_offset = load.batch.bytes.len() as f64 / load.batch.offset_after(1) as f64;
    Ok(vec![
        Figure::throughput(run.bytes, run.produce_time).named("source's rate"),
        Figure::cost("largest lag", run.largest_lag as f64 * bytes_per_offset / BYTES_PER_MB, "MB"),
        Figure::millis("time to catch up", run.catch_up_time),
        Figure::cpu_per_gigabyte("mirror's CPU", run.mirror_cpu, run.bytes),
    ])
}

/// What was observed while the source took the load and the mirror copied it.
struct MirroredRun {
    /// The bytes that the source acknowledged.
    bytes: u64,
    /// The time until the source's last acknowledgement.
    produce_time: Duration,
    /// The time from the source's last acknowledgement until the mirror had every record.
    catch_up_time: Duration,
    mirror_cpu: Duration,
    /// The largest lag in offsets, summed over the partitions.
    largest_lag: i64,
}

fn produce_and_catch_up(
    pipeline: &mut Pipeline<Producer>,
    until: Until,
    topic: &Topic,
    mirror: &Broker,
) -> Result<MirroredRun> {
    thread::scope(|scope| {
        let (stop_sender, stop_receiver) = mpsc::channel();
        let sampler = scope.spawn(|| sample_largest_lag(topic, stop_receiver));

        let cpu_before = mirror.process.cpu_time()?;
        let started_at = Instant::now();
        let bytes = pipeline.run(until)?.bytes;
        let acknowledged_at = Instant::now();

        wait_until_caught_up(topic)?;
        let catch_up_time = acknowledged_at.elapsed();
        let mirror_cpu = mirror.process.cpu_time()? - cpu_before;

        drop(stop_sender);
        let largest_lag = sampler.join().expect("the sampler does not panic")?;
        Ok(MirroredRun { bytes, produce_time: acknowledged_at - started_at, catch_up_time, mirror_cpu, largest_lag })
    })
}

/// Waits until every partition on the mirror ends where the source's partition ends now.
fn wait_until_caught_up(topic: &Topic) -> Result<()> {
    let source_ends = topic.end_offsets()?;
    let mut mirror = Client::connect_to(mirror_address())?;
    let started = Instant::now();
    loop {
        // The mirror answers with an error until it has the topic, so an error counts only at the timeout.
        let mirror_ends = topic.end_offsets_from(&mut mirror);
        if mirror_ends.as_ref().is_ok_and(|ends| *ends == source_ends) {
            return Ok(());
        }
        ensure!(started.elapsed() < TIMEOUT, "the copy ends at {:?}, and the source at {source_ends:?}", mirror_ends?);
        sleep(CATCH_UP_POLL_INTERVAL);
    }
}

/// Samples the mirror's lag until `stop` is closed. Returns the largest lag in offsets, summed over the partitions.
fn sample_largest_lag(topic: &Topic, stop: Receiver<()>) -> Result<i64> {
    let mut mirror = Client::connect_to(mirror_address())?;
    let mut source = Client::connect()?;
    let mut largest = 0;
    while stop.recv_timeout(LAG_SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        // The mirror is asked first, so that the time between the two answers cannot hide any lag.
        let copied: i64 = topic.end_offsets_from(&mut mirror)?.iter().sum();
        let written: i64 = topic.end_offsets_from(&mut source)?.iter().sum();
        largest = largest.max(written - copied);
    }
    Ok(largest)
}
