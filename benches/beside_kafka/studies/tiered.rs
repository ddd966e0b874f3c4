//! Measures how fast tiered records are read, and how a start depends on the number of remote segments.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::batch::Batch;
use crate::broker::{LaunchOptions, Mode, Product, RemoteStore, Stop};
use crate::client::Client;
use crate::figure::Figure;
use crate::options::Options;
use crate::report::{Column, Report, Table};
use crate::s3::{Placement, S3Server};
use crate::topic::Topic;
use crate::trial::{wait_until_idle, with_peak_memory};
use crate::workloads::fetch::read_to_end;
use crate::workloads::produce::fill_partitions;

const SETTINGS: &[&str] = &[
    "remote.log.manager.task.interval.ms=100",
    "log.retention.check.interval.ms=100",
    "remote.backup.interval.ms=3600000",
];
const TIERED_BYTES: usize = 1_000_000_000;
const MANY_PARTITIONS: i32 = 100;
const SEGMENTS_PER_PARTITION: usize = 1000;
const MAX_TIERING_TIME: Duration = Duration::from_secs(1800);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// Runs the `tiered` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    let server = S3Server::start(Placement::Shared)?;
    let broker = launch_options(product, RemoteStore::S3).start()?;
    let batch = Batch::bulk()?;
    let copies = TIERED_BYTES / batch.bytes.len();
    let (topic, tiering_peak_bytes) = with_peak_memory(vec![broker.process], MEMORY_SAMPLE_INTERVAL, || {
        fill_and_tier(1, ("segment.bytes", "134217728"), &batch, copies)
    })?;

    for _ in 0..options.runs {
        wait_until_idle(&broker)?;
        let download = server.download("segments", None)?;
        let figures = vec![Figure::throughput(download.bytes, download.elapsed)];
        report.add(Table::Download, "tiered", Column::PlainDownload, figures);

        let (elapsed, peak_bytes) = with_peak_memory(vec![broker.process], MEMORY_SAMPLE_INTERVAL, || {
            let started = Instant::now();
            read_to_end(&topic, &batch, batch.offset_after(copies))?;
            Ok(started.elapsed())
        })?;
        let figures = vec![
            Figure::throughput((copies * batch.bytes.len()) as u64, elapsed),
            Figure::memory("peak anonymous memory", peak_bytes.max(tiering_peak_bytes)),
        ];
        report.add(Table::Download, "tiered", product, figures);
    }
    Ok(())
}

/// Runs the `remote-segments` study. Its store is a directory, which takes 200,000 small objects faster than a server.
pub fn run_many_segments(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    let mut broker = launch_options(product, RemoteStore::Directory).start()?;
    // No second batch fits into such a segment.
    fill_and_tier(MANY_PARTITIONS, ("internal.segment.bytes", "200"), &Batch::small()?, SEGMENTS_PER_PARTITION)?;

    for _ in 0..options.runs {
        let start_time = broker.restart(Stop::Clean)?;
        wait_until_idle(&broker)?;
        let figures = vec![
            Figure::millis("restart", start_time),
            Figure::memory("anonymous memory", broker.process.anonymous_bytes()?),
        ];
        report.add(Table::Load(Mode::PageCache), "remote-segments", product, figures);
    }
    Ok(())
}

fn launch_options(product: Product, store: RemoteStore) -> LaunchOptions {
    LaunchOptions { store: Some(store), settings: SETTINGS, ..LaunchOptions::new(product, Some(Mode::PageCache)) }
}

/// Creates a topic with `copies` of the batch in each partition, and waits until none of them is on the disk any more.
fn fill_and_tier(
    partitions: i32,
    segment_size: (&'static str, &'static str),
    batch: &Batch,
    copies: usize,
) -> Result<Topic> {
    let topic =
        Topic::create(partitions, &[("remote.storage.enable", "true"), ("local.retention.ms", "2000"), segment_size])?;
    fill_partitions(&topic, batch, copies)?;

    let end_offset = batch.offset_after(copies);
    let mut client = Client::connect()?;
    let started = Instant::now();
    while topic.local_start_offsets_from(&mut client)?.iter().any(|offset| *offset < end_offset) {
        ensure!(started.elapsed() < MAX_TIERING_TIME, "the topic was not tiered in {MAX_TIERING_TIME:?}");
        sleep(POLL_INTERVAL);
    }
    Ok(topic)
}
