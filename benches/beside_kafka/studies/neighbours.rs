//! Measures a tailing consumer's latency alone, and while the broker reads cold data, compacts or deletes a topic.
//!
//! Only samples taken while the other work runs count. That work is short, so it is repeated until there are enough
//! samples.

use std::fs::{self, File};
use std::iter::{repeat_n, repeat_with};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rustix::fs::{Advice, fadvise};

use crate::batch::Batch;
use crate::broker::{Broker, LaunchOptions, Product};
use crate::client::TIMEOUT;
use crate::figure::{Figure, Percentile};
use crate::options::Options;
use crate::report::{Column, Report, Table};
use crate::topic::{self, ResourceType, Topic};
use crate::trial::wait_until_idle;
use crate::workloads::fetch::read_to_end;
use crate::workloads::latency::LatencyProbe;
use crate::workloads::produce::append_batches;

const ENOUGH_SAMPLES: usize = 2000;
const MAX_ROUNDS: usize = 5;
const ALONE_TIME: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The size of the topic that is read cold and then deleted.
const LARGE_TOPIC_BYTES: usize = 1_000_000_000;

const COMPACTED_BATCHES: usize = 8000;
const COMPACTED_RECORDS_PER_BATCH: usize = 150;
const COMPACTED_VALUE_BYTES: usize = 100;
/// There are half as many keys as records, so that every segment is rewritten and a good part of it stays.
const COMPACTED_KEYS: u32 = 600_000;
const COMPACTED_SEGMENT_BYTES: &str = "16777216";
const SEED: u64 = 1;

/// The topics for the other work are synced once they are full, which is quicker than syncing as they fill.
const PAGE_CACHE_DURABILITY: (&str, &str) = ("durability", "page-cache");

/// The consumer's latencies, by the work that ran beside the consumer.
#[derive(Default)]
struct Latencies {
    alone: Vec<Duration>,
    cold_read: Vec<Duration>,
    deletion: Vec<Duration>,
    compaction: Vec<Duration>,
}

/// Runs the `neighbours` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in options.modes() {
        let settings = &["log.cleaner.backoff.ms=10"];
        let broker = LaunchOptions { settings, ..LaunchOptions::new(product, Some(mode)) }.start()?;
        let topic = Topic::create(1, &[])?;
        let mut consumer = TailingConsumer { broker: &broker, probe: LatencyProbe::connect(&topic)? };
        // The first append may create the partition's files, so its latency does not count.
        consumer.probe.measure_one_record()?;

        let mut latencies = Latencies::default();
        for _ in 0..MAX_ROUNDS {
            consumer.sample_round(&mut latencies)?;
        }
        consumer.probe.verify_end_offset()?;

        let Latencies { mut alone, cold_read, deletion, compaction } = latencies;
        for (name, mut beside) in [("cold read", cold_read), ("compaction", compaction), ("deletion", deletion)] {
            eprintln!("{name} ({mode}): {} samples, and {} alone", beside.len(), alone.len());
            report.add(Table::Neighbours(mode), name, Column::Alone, latency_figures(&mut alone));
            report.add(Table::Neighbours(mode), name, Column::Beside, latency_figures(&mut beside));
        }
    }
    Ok(())
}

/// Returns the p99 and the longest latency.
///
/// One record is under way at a time, so a long stall is a single sample, which the p99 alone would hide.
fn latency_figures(samples: &mut [Duration]) -> Vec<Figure> {
    vec![Figure::percentile("p99", samples, Percentile::P99), Figure::percentile("longest", samples, Percentile::Max)]
}

/// The consumer whose latency is measured, and the broker on which the other work runs.
struct TailingConsumer<'a> {
    broker: &'a Broker,
    probe: LatencyProbe<'a>,
}

impl TailingConsumer<'_> {
    /// Runs once each kind of work that still lacks samples.
    fn sample_round(&mut self, latencies: &mut Latencies) -> Result<()> {
        let needs_cold_read = latencies.cold_read.len() < ENOUGH_SAMPLES;
        let needs_large_topic = needs_cold_read || latencies.deletion.len() < ENOUGH_SAMPLES;
        let needs_compaction = latencies.compaction.len() < ENOUGH_SAMPLES;

        // Every round with other work also takes samples without it.
        if needs_large_topic || needs_compaction || latencies.alone.len() < ENOUGH_SAMPLES {
            latencies.alone.extend(self.sample_alone()?);
        }

        if needs_large_topic {
            let topic = Topic::create(1, &[PAGE_CACHE_DURABILITY])?;
            let batch = Batch::bulk()?;
            let batches = repeat_n(batch.clone(), LARGE_TOPIC_BYTES / batch.bytes.len());
            let end_offset = append_batches(&topic, 0, batches.map(Ok))?;
            if needs_cold_read {
                latencies.cold_read.extend(self.sample_during_cold_read(&topic, &batch, end_offset)?);
            }
            let broker = self.broker;
            latencies.deletion.extend(self.sample_during(|| delete_with_files(broker, topic))?);
        }

        if needs_compaction {
            latencies.compaction.extend(self.sample_during_compaction()?);
        }
        Ok(())
    }

    /// Returns the latencies beside `work`, which begins once the broker is idle.
    fn sample_during(&mut self, work: impl FnOnce() -> Result<()> + Send) -> Result<Vec<Duration>> {
        wait_until_idle(self.broker)?;
        self.probe.sample_during(work)
    }

    fn sample_alone(&mut self) -> Result<Vec<Duration>> {
        self.sample_during(|| {
            sleep(ALONE_TIME);
            Ok(())
        })
    }

    /// Evicts the topic from the page cache, and samples while another consumer reads all of it.
    fn sample_during_cold_read(&mut self, topic: &Topic, batch: &Batch, end_offset: i64) -> Result<Vec<Duration>> {
        // Only clean pages can be evicted, and this syncs the dirty ones.
        wait_until_idle(self.broker)?;
        for segment in segment_files(self.broker, topic)? {
            fadvise(File::open(segment)?, 0, None, Advice::DontNeed)?;
        }

        let read_before = self.broker.process.disk_read_bytes()?;
        let samples = self.sample_during(|| read_to_end(topic, batch, end_offset))?;
        let read = self.broker.process.disk_read_bytes()? - read_before;
        ensure!(read as usize > LARGE_TOPIC_BYTES / 2, "the data was not cold: only {read} bytes came from the disk");
        Ok(samples)
    }

    /// Fills a topic with keyed records, and samples while the broker compacts it.
    fn sample_during_compaction(&mut self) -> Result<Vec<Duration>> {
        let topic = Topic::create(1, &[PAGE_CACHE_DURABILITY, ("segment.bytes", COMPACTED_SEGMENT_BYTES)])?;
        let mut rng = Rng::with_seed(SEED);
        let batches = (0..COMPACTED_BATCHES).map(|_| {
            let keys = repeat_with(|| rng.u32(..COMPACTED_KEYS)).take(COMPACTED_RECORDS_PER_BATCH);
            Batch::keyed(keys, COMPACTED_VALUE_BYTES)
        });
        let end_offset = append_batches(&topic, 0, batches)?;

        // Segments are compacted in order and the active segment is left alone, so the compaction is over once the
        // last sealed segment has shrunk or gone.
        let last_sealed =
            segment_files(self.broker, &topic)?.into_iter().nth_back(1).context("no segment is sealed")?;
        let last_sealed_size = || fs::metadata(&last_sealed).map_or(0, |metadata| metadata.len());
        let size_before = last_sealed_size();
        let samples = self.sample_during(|| {
            topic::alter_config(ResourceType::Topic, &topic.name, "cleanup.policy", "compact".into())?;
            wait_for_end_of("compaction", || last_sealed_size() < size_before)
        })?;

        topic.verify_end_offsets([end_offset])?;
        delete_with_files(self.broker, topic)?;
        Ok(samples)
    }
}

/// Deletes the topic, and waits until its files are gone, which happens after the reply.
fn delete_with_files(broker: &Broker, topic: Topic) -> Result<()> {
    let partition_dir = first_partition_dir(broker, &topic);
    // kbroker moves a deleted partition into this directory, and removes its files from there.
    let deleted_dir = broker.scratch.data_dir().join("deleted");
    topic.delete()?;
    wait_for_end_of("deletion", || !partition_dir.exists() && !has_entries(&deleted_dir))
}

fn has_entries(directory: &Path) -> bool {
    fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some())
}

/// Polls `has_ended`, and fails after [`TIMEOUT`]. `work` names what is awaited, for the error message.
fn wait_for_end_of(work: &str, has_ended: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !has_ended() {
        ensure!(started.elapsed() < TIMEOUT, "{work} has not ended in {TIMEOUT:?}");
        sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn first_partition_dir(broker: &Broker, topic: &Topic) -> PathBuf {
    broker.scratch.data_dir().join(format!("{}-0", topic.name.as_str()))
}

/// Returns the `.log` files of the topic's first partition, oldest first.
fn segment_files(broker: &Broker, topic: &Topic) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(first_partition_dir(broker, topic))?.flatten().map(|entry| entry.path());
    let mut segments: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "log")).collect();
    segments.sort();
    Ok(segments)
}
