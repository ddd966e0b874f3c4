//! Whether a mirror keeps up with the bulk workload, and what that costs.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::broker::{Broker, Launch, Product, mirror_address};
use crate::client::{Client, PATIENCE};
use crate::figure::Figure;
use crate::options::Options;
use crate::pipeline::Until;
use crate::report::{Report, Table};
use crate::topic::Topic;
use crate::trial::Trial;
use crate::workloads::produce::Shape;

const LAG_SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
const CATCH_UP_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in options.modes() {
        // Fresh brokers for each run, so that the disk never holds the records of two.
        for _ in 0..options.runs {
            let launch = Launch::new(product, Some(mode));
            let source = launch.start()?;
            let mirror = Launch { is_mirror: true, ..launch }.start()?;
            let figures = measure(&mut Trial::new(&source, mode, options.seconds, options.max_bytes()), &mirror)
                .map_err(|error| anyhow!("{error:#}\nOn the mirror: {}", mirror.scratch.log_tail()))?;
            report.add(Table::Load(mode), "mirror", product, figures);
        }
    }
    Ok(())
}

fn measure(trial: &mut Trial, mirror: &Broker) -> Result<Vec<Figure>> {
    let shape = Shape::bulk()?;
    let bytes_per_offset = shape.batch.bytes.len() as f64 / shape.batch.offset_after(1) as f64;
    let until = Until::Spent { time: trial.time, bytes: trial.max_bytes };
    let topic = trial.topic(shape.partitions())?;
    // A mirror looks for new topics once a second, which would otherwise show as lag.
    await_copy(&topic)?;

    // The copy is compared with the source, and `drive_into` compares that with the acknowledgements.
    let (figures, _) = shape.drive_into(&topic, trial, |pipeline| {
        thread::scope(|scope| {
            let (running, ended) = mpsc::channel();
            let sampler = scope.spawn(|| largest_lag(&topic, ended));
            let (cpu_before, started) = (mirror.process.cpu_time()?, Instant::now());
            let bytes = pipeline.run(until)?.bytes as f64;
            let acknowledged = Instant::now();
            await_copy(&topic)?;
            let (catching_up, cpu) = (acknowledged.elapsed(), mirror.process.cpu_time()? - cpu_before);
            drop(running);
            let lag = sampler.join().expect("the sampler does not panic")?;
            Ok(vec![
                Figure::rate(bytes / 1e6 / (acknowledged - started).as_secs_f64(), "MB/s").named("source's rate"),
                Figure::cost("largest lag", lag as f64 * bytes_per_offset / 1e6, "MB"),
                Figure::millis("time to catch up", catching_up),
                Figure::cost("mirror's CPU", cpu.as_secs_f64() * 1e9 / bytes, "s/GB"),
            ])
        })
    })?;
    Ok(figures)
}

/// Waits until every partition of the copy ends where the source's does now.
fn await_copy(topic: &Topic) -> Result<()> {
    let (wanted, mut mirror, started) = (topic.end_offsets()?, Client::connect_to(mirror_address())?, Instant::now());
    loop {
        let copied = topic.end_offsets_through(&mut mirror);
        if copied.as_ref().is_ok_and(|copied| *copied == wanted) {
            return Ok(());
        }
        ensure!(started.elapsed() < PATIENCE, "the copy ends at {:?}, and the source at {wanted:?}", copied?);
        sleep(CATCH_UP_POLL_INTERVAL);
    }
}

/// In offsets over all partitions, sampled until the channel closes.
fn largest_lag(topic: &Topic, ended: Receiver<()>) -> Result<i64> {
    let (mut mirror, mut source, mut largest) = (Client::connect_to(mirror_address())?, Client::connect()?, 0);
    while ended.recv_timeout(LAG_SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        // The mirror is asked first, so that the time between the two answers cannot hide any lag.
        let copied: i64 = topic.end_offsets_through(&mut mirror)?.iter().sum();
        let written: i64 = topic.end_offsets_through(&mut source)?.iter().sum();
        largest = largest.max(written - copied);
    }
    Ok(largest)
}
