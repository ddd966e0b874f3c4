//! Measures the time from sending a record to receiving it on another connection, in a fetch that was already waiting.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::fetch;
use super::produce::Producer;
use crate::batch::Batch;
use crate::client::Client;
use crate::figure::{Figure, Percentile};
use crate::pipeline::RequestSequence;
use crate::topic::Topic;
use crate::trial::Trial;

/// The time that the broker gets to find that a fetch has nothing to read, and to park the fetch. No reply says when
/// the broker has done so.
const PARKING_TIME: Duration = Duration::from_micros(300);

/// Runs the `latency` workload.
pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let topic = trial.create_topic(1)?;
    let mut probe = LatencyProbe::connect(&topic)?;
    // The first append may create the partition's files, so its latency does not count.
    probe.measure_one_record()?;

    let duration = trial.duration;
    let (mut samples, _) = trial.measure(|| {
        let started = Instant::now();
        let mut samples = vec![probe.measure_one_record()?];
        while started.elapsed() < duration {
            samples.push(probe.measure_one_record()?);
        }
        Ok(samples)
    })?;
    probe.verify_end_offset()?;

    Ok(vec![
        Figure::percentile("p50", &mut samples, Percentile::P50),
        Figure::percentile("p99", &mut samples, Percentile::P99),
        Figure::percentile("p99.9", &mut samples, Percentile::P999),
    ])
}

/// A producer and a consumer on one partition, which pass one record at a time.
pub struct LatencyProbe<'a> {
    topic: &'a Topic,
    batch: Batch,
    producer: Producer,
    produce_client: Client,
    fetch_client: Client,
    records_sent: usize,
}

impl<'a> LatencyProbe<'a> {
    /// Connects to the first partition of a topic, which must be empty.
    pub fn connect(topic: &'a Topic) -> Result<Self> {
        let batch = Batch::small()?;
        let producer = Producer::new(topic, 0..1, &batch)?;
        let produce_client = Client::connect()?;
        let fetch_client = Client::connect()?;
        Ok(Self { topic, batch, producer, produce_client, fetch_client, records_sent: 0 })
    }

    /// Fails unless the partition holds exactly as many records as were sent.
    pub fn verify_end_offset(&self) -> Result<()> {
        self.topic.verify_end_offsets([self.batch.offset_after(self.records_sent)])
    }

    /// Runs `work` on another thread, and returns the latencies measured until the work ends. There is at least one.
    pub fn sample_during(&mut self, work: impl FnOnce() -> Result<()> + Send) -> Result<Vec<Duration>> {
        std::thread::scope(|scope| {
            let worker = scope.spawn(work);
            let mut samples = vec![self.measure_one_record()?];
            while !worker.is_finished() {
                samples.push(self.measure_one_record()?);
            }
            worker.join().expect("the work does not panic")?;
            Ok(samples)
        })
    }

    /// Sends one record to a waiting fetch, and returns its latency.
    ///
    /// Only sending and receiving are timed: the encoding comes before, and the checks after.
    pub fn measure_one_record(&mut self) -> Result<Duration> {
        let offset = self.batch.offset_after(self.records_sent);
        self.fetch_client.send(&fetch::request(self.topic, 0, offset)?)?;
        sleep(PARKING_TIME);

        let sent_at = Instant::now();
        self.produce_client.send(self.producer.request(self.records_sent))?;
        let fetch_reply = self.fetch_client.receive()?;
        let latency = sent_at.elapsed();

        self.producer.check(self.records_sent, self.produce_client.receive()?)?;
        self.batch.count_copies(&fetch::decode_records(fetch_reply)?, offset)?;
        self.records_sent += 1;
        Ok(latency)
    }
}
