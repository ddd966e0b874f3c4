//! The time from sending one record to receiving it, on another connection, in a fetch that was already waiting.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::fetch;
use super::produce::Producer;
use crate::batch::Batch;
use crate::client::Client;
use crate::figure::Figure;
use crate::pipeline::Conversation;
use crate::topic::Topic;
use crate::trial::Trial;

/// Time for the broker to find that a fetch has nothing to read, and to put it aside. No reply tells when it has.
const PARKING_TIME: Duration = Duration::from_micros(300);

pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let topic = trial.topic(1)?;
    let mut relay = Relay::connect(&topic)?;
    relay.pass_record()?;

    let time = trial.time;
    let (mut samples, _) = trial.measure(|| {
        let started = Instant::now();
        let mut samples = vec![relay.pass_record()?];
        while started.elapsed() < time {
            samples.push(relay.pass_record()?);
        }
        Ok(samples)
    })?;
    relay.verify()?;

    let mut percentile = |name, per_mille| Figure::percentile(name, &mut samples, per_mille);
    Ok(vec![percentile("p50", 500), percentile("p99", 990), percentile("p99.9", 999)])
}

/// A producer and a consumer on one partition.
pub struct Relay<'a> {
    topic: &'a Topic,
    batch: Batch,
    producer: Producer,
    producing: Client,
    consuming: Client,
    passed: usize,
}

impl<'a> Relay<'a> {
    pub fn connect(topic: &'a Topic) -> Result<Self> {
        let batch = Batch::plain(1, 100)?;
        let producer = Producer::new(topic, 0..1, &batch)?;
        Ok(Self { topic, batch, producer, producing: Client::connect()?, consuming: Client::connect()?, passed: 0 })
    }

    pub fn verify(&self) -> Result<()> {
        self.topic.verify_end_offsets([self.batch.offset_after(self.passed)])
    }

    /// Only sending and receiving are timed: the encoding comes before, and the checks after.
    pub fn pass_record(&mut self) -> Result<Duration> {
        let offset = self.batch.offset_after(self.passed);
        self.consuming.send(&fetch::request(self.topic, 0, offset)?)?;
        sleep(PARKING_TIME);

        let sent = Instant::now();
        self.producing.send(self.producer.request(self.passed))?;
        let fetched = self.consuming.receive()?;
        let latency = sent.elapsed();

        self.producer.check(self.passed, self.producing.receive()?)?;
        self.batch.count_copies(&fetch::records(fetched)?, offset)?;
        self.passed += 1;
        Ok(latency)
    }
}
