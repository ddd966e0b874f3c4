//! A tailing consumer's latency alone, and while the broker reads cold data, compacts, or deletes a large topic.
//!
//! Only samples taken while the other work runs count. That work is short, so it is repeated until there are enough.

use std::fs::{self, File};
use std::iter::{repeat_n, repeat_with};
use std::path::PathBuf;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rustix::fs::{Advice, fadvise};

use crate::batch::Batch;
use crate::broker::{Broker, Launch, Product};
use crate::client::{Client, PATIENCE};
use crate::figure::Figure;
use crate::options::Options;
use crate::report::{Column, Report, Table};
use crate::topic::{self, Topic};
use crate::trial::settle;
use crate::workloads::fetch;
use crate::workloads::latency::Relay;
use crate::workloads::produce::fill;

const ENOUGH_SAMPLES: usize = 2000;
const MAX_ROUNDS: usize = 5;
const ALONE_TIME: Duration = Duration::from_secs(1);

const LARGE_BYTES: usize = 1_000_000_000;
const COMPACTED_BATCHES: usize = 8000;
/// Half as many as there are records, so that every segment is rewritten and a good part of it stays.
const KEYS: u32 = 600_000;

/// The other topics are synced once they are full, which is quicker than syncing as they fill.
const UNSYNCED: (&str, &str) = ("durability", "page-cache");

pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in options.modes() {
        let broker = Launch { settings: &["log.cleaner.backoff.ms=10"], ..Launch::new(product, Some(mode)) }.start()?;
        let topic = Topic::create(1, &[])?;
        let mut tail = Tail { broker: &broker, relay: Relay::connect(&topic)? };
        tail.relay.pass_record()?;

        let [mut alone, mut cold, mut deletion, mut compaction] = [const { Vec::new() }; 4];
        for _ in 0..MAX_ROUNDS {
            let needs_large = cold.len().min(deletion.len()) < ENOUGH_SAMPLES;
            let needs_compacted = compaction.len() < ENOUGH_SAMPLES;
            if needs_large || needs_compacted || alone.len() < ENOUGH_SAMPLES {
                alone.extend(tail.beside(|| {
                    sleep(ALONE_TIME);
                    Ok(())
                })?);
            }
            if needs_large {
                let (large, batch) = (Topic::create(1, &[UNSYNCED])?, Batch::plain(150, 100)?);
                let end = fill(&large, 0, repeat_n(batch.clone(), LARGE_BYTES / batch.bytes.len()).map(Ok))?;
                if cold.len() < ENOUGH_SAMPLES {
                    cold.extend(tail.beside_cold_read(&large, &batch, end)?);
                }
                deletion.extend(tail.beside(|| delete(&broker, large))?);
            }
            if needs_compacted {
                compaction.extend(tail.beside_compaction()?);
            }
        }
        tail.relay.verify()?;

        for (name, mut samples) in [("cold read", cold), ("compaction", compaction), ("deletion", deletion)] {
            eprintln!("{name} ({mode}): {} samples, and {} alone", samples.len(), alone.len());
            report.add(Table::Neighbours(mode), name, Column::Alone, figures(&mut alone));
            report.add(Table::Neighbours(mode), name, Column::Beside, figures(&mut samples));
        }
    }
    Ok(())
}

/// One record is under way at a time, so a long stall is a single sample, which the p99 would hide.
fn figures(samples: &mut [Duration]) -> Vec<Figure> {
    vec![Figure::percentile("p99", samples, 990), Figure::percentile("longest", samples, 1000)]
}

struct Tail<'a> {
    broker: &'a Broker,
    relay: Relay<'a>,
}

impl Tail<'_> {
    /// The latencies for as long as `work` runs.
    fn beside(&mut self, work: impl FnOnce() -> Result<()> + Send) -> Result<Vec<Duration>> {
        settle(self.broker)?;
        thread::scope(|scope| {
            let worker = scope.spawn(work);
            let mut samples = vec![self.relay.pass_record()?];
            while !worker.is_finished() {
                samples.push(self.relay.pass_record()?);
            }
            worker.join().expect("the work does not panic").map(|()| samples)
        })
    }

    fn beside_cold_read(&mut self, topic: &Topic, batch: &Batch, end_offset: i64) -> Result<Vec<Duration>> {
        // Only clean pages can be evicted.
        settle(self.broker)?;
        for segment in segments(self.broker, topic)? {
            fadvise(File::open(segment)?, 0, None, Advice::DontNeed)?;
        }
        let read_before = self.broker.process.disk_read_bytes()?;
        let samples = self.beside(|| {
            let (mut client, mut offset) = (Client::connect()?, 0);
            while offset < end_offset {
                client.send(&fetch::request(topic, 0, offset)?)?;
                offset += batch.offset_after(batch.count_copies(&fetch::records(client.receive()?)?, offset)?);
            }
            Ok(())
        })?;
        let read = self.broker.process.disk_read_bytes()? - read_before;
        ensure!(read as usize > LARGE_BYTES / 2, "the data was not cold: only {read} bytes came from the disk");
        Ok(samples)
    }

    fn beside_compaction(&mut self) -> Result<Vec<Duration>> {
        let (topic, mut rng) = (Topic::create(1, &[UNSYNCED, ("segment.bytes", "16777216")])?, Rng::with_seed(1));
        let batches = repeat_with(|| Batch::keyed(repeat_with(|| rng.u32(..KEYS)).take(150), 100));
        let end_offset = fill(&topic, 0, batches.take(COMPACTED_BATCHES))?;

        // Segments are compacted in order, and the active one never.
        let last_sealed = segments(self.broker, &topic)?.into_iter().nth_back(1).context("no segment is sealed")?;
        let size = || fs::metadata(&last_sealed).map_or(0, |metadata| metadata.len());
        let full_size = size();
        let samples = self.beside(|| {
            topic::configure(&topic.name, "cleanup.policy", "compact".into())?;
            await_end("compaction", || size() < full_size)
        })?;
        topic.verify_end_offsets([end_offset])?;
        delete(self.broker, topic)?;
        Ok(samples)
    }
}

/// Returns once the files are gone, which is after the reply.
fn delete(broker: &Broker, topic: Topic) -> Result<()> {
    let (directory, deleted) = (directory(broker, &topic), broker.scratch.data().join("deleted"));
    topic.delete()?;
    await_end("deletion", || !directory.exists() && !fs::read_dir(&deleted).is_ok_and(|mut left| left.next().is_some()))
}

fn await_end(work: &str, has_ended: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !has_ended() {
        ensure!(started.elapsed() < PATIENCE, "{work} has not ended in {PATIENCE:?}");
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn directory(broker: &Broker, topic: &Topic) -> PathBuf {
    broker.scratch.data().join(format!("{}-0", topic.name.as_str()))
}

/// The first partition's files of records, oldest first.
fn segments(broker: &Broker, topic: &Topic) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory(broker, topic))?.flatten().map(|entry| entry.path());
    let mut segments: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == "log")).collect();
    segments.sort();
    Ok(segments)
}
