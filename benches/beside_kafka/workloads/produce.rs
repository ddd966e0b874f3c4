//! Defines the workloads that only produce, and the producer with which other workloads fill their topics.
//!
//! Each connection has partitions of its own, so every offset is known in advance.

use std::iter::{repeat, repeat_n};
use std::ops::Range;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::records::Compression;

use super::{byte_figures, request_figures};
use crate::batch::Batch;
use crate::client::{self, Client, TIMEOUT_MS, check_code};
use crate::figure::Figure;
use crate::pipeline::{Pipeline, RequestSequence, Totals, Until};
use crate::topic::Topic;
use crate::transport::Transport;
use crate::trial::{Cost, Trial};

/// With this value of `acks`, the broker answers once all in-sync replicas have the records.
pub const ACKS_ALL: i16 = -1;

/// How many requests [`append_batches`] sends before it reads their replies.
const APPEND_WINDOW: usize = 64;

/// Runs the `small` workload.
pub fn small(trial: &mut Trial) -> Result<Vec<Figure>> {
    let (totals, cost) = ProduceLoad::small()?.run(trial)?;
    Ok(request_figures(&totals, &cost))
}

/// Runs the `bulk` workload.
pub fn bulk(trial: &mut Trial) -> Result<Vec<Figure>> {
    measure_throughput(&ProduceLoad::bulk()?, trial)
}

/// Runs the `bulk` workload over TLS.
pub fn bulk_tls(trial: &mut Trial) -> Result<Vec<Figure>> {
    let load = ProduceLoad { transport: Transport::Tls, ..ProduceLoad::bulk()? };
    measure_throughput(&load, trial)
}

/// Runs the `bulk` workload with compressed batches of 600 JSON records.
pub fn lz4(trial: &mut Trial) -> Result<Vec<Figure>> {
    let load = ProduceLoad { batch: Batch::json(600, Compression::Lz4)?, ..ProduceLoad::bulk()? };
    measure_throughput(&load, trial)
}

/// Runs the `wide` workload.
pub fn wide(trial: &mut Trial) -> Result<Vec<Figure>> {
    measure_throughput(&ProduceLoad::wide()?, trial)
}

fn measure_throughput(load: &ProduceLoad, trial: &mut Trial) -> Result<Vec<Figure>> {
    let (totals, cost) = load.run(trial)?;
    Ok(byte_figures(&totals, &cost))
}

/// Appends batches to a topic's first partition, which ends at `end_offset`. Returns the new end offset.
pub fn append_batches(topic: &Topic, mut end_offset: i64, batches: impl Iterator<Item = Result<Batch>>) -> Result<i64> {
    let mut client = Client::connect()?;
    let mut batches = batches.peekable();
    while batches.peek().is_some() {
        // Each batch gets a producer of its own, which knows the offset to expect in the reply.
        let mut in_flight = Vec::new();
        for batch in batches.by_ref().take(APPEND_WINDOW) {
            let producer = Producer::new(topic, 0..1, &batch?)?.starting_at(end_offset);
            client.send(producer.request(0))?;
            end_offset += producer.batch.offset_after(1);
            in_flight.push(producer);
        }
        for producer in &in_flight {
            producer.check(0, client.receive()?)?;
        }
    }
    Ok(end_offset)
}

/// Appends `copies` of a batch to every partition of an empty topic, and verifies the end offsets.
pub fn fill_partitions(topic: &Topic, batch: &Batch, copies: usize) -> Result<()> {
    let producers = (0..topic.partitions).map(|partition| Producer::new(topic, partition..partition + 1, batch));
    Pipeline::connect(producers)?.run(Until::Requests(copies))?;
    topic.verify_end_offsets(repeat(batch.offset_after(copies)))
}

/// Describes a load of Produce requests. Every request carries the batch to each of its connection's partitions.
pub struct ProduceLoad {
    pub connections: i32,
    pub partitions_per_connection: i32,
    pub batch: Batch,
    pub transport: Transport,
}

impl ProduceLoad {
    /// Returns a load with one small record in each request.
    pub fn small() -> Result<Self> {
        Ok(Self { connections: 16, partitions_per_connection: 1, batch: Batch::small()?, transport: Transport::Plain })
    }

    /// Returns a load with full batches for a few partitions in each request.
    pub fn bulk() -> Result<Self> {
        Ok(Self { connections: 4, partitions_per_connection: 4, batch: Batch::bulk()?, transport: Transport::Plain })
    }

    /// Returns a load with one record of 1 KiB for each of many partitions in each request.
    pub fn wide() -> Result<Self> {
        let batch = Batch::plain(1, 1024)?;
        Ok(Self { connections: 4, partitions_per_connection: 250, batch, transport: Transport::Plain })
    }

    /// Returns how many partitions the load's topic needs.
    pub fn partitions(&self) -> i32 {
        self.connections * self.partitions_per_connection
    }

    /// Measures the load until the trial's limit on time or bytes is reached.
    fn run(&self, trial: &mut Trial) -> Result<(Totals, Cost)> {
        let until = trial.write_limit();
        self.measure(trial, |pipeline| pipeline.run(until))
    }

    /// Creates a topic, connects the producers, measures `send_requests`, and verifies the end offsets.
    pub fn measure<T>(
        &self,
        trial: &mut Trial,
        send_requests: impl FnOnce(&mut Pipeline<Producer>) -> Result<T>,
    ) -> Result<(T, Cost)> {
        let topic = trial.create_topic(self.partitions())?;
        self.measure_on(&topic, trial, send_requests)
    }

    /// Does what [`Self::measure`] does, on an existing topic. The topic must be empty and have [`Self::partitions`].
    pub fn measure_on<T>(
        &self,
        topic: &Topic,
        trial: &mut Trial,
        send_requests: impl FnOnce(&mut Pipeline<Producer>) -> Result<T>,
    ) -> Result<(T, Cost)> {
        let producers = (0..self.connections).map(|connection| {
            let first = connection * self.partitions_per_connection;
            Producer::new(topic, first..first + self.partitions_per_connection, &self.batch)
        });
        let mut pipeline = Pipeline::connect_over(self.transport, producers)?;
        // A partition's first append may create its files, so that append is not measured.
        pipeline.run(Until::Requests(1))?;

        let measured = trial.measure(|| send_requests(&mut pipeline))?;

        let acknowledged_ends = pipeline
            .progress()
            .flat_map(|(producer, answered)| repeat_n(self.batch.offset_after(answered), producer.partitions.len()));
        topic.verify_end_offsets(acknowledged_ends)?;
        Ok(measured)
    }
}

/// Appends one batch again and again to partitions that have no other writer.
pub struct Producer {
    /// The one Produce request, which is sent every time.
    frame: Vec<u8>,
    partitions: Range<i32>,
    batch: Batch,
    /// The offset at which the first request is expected to append.
    first_offset: i64,
}

impl Producer {
    /// Returns a producer that expects its partitions to be empty.
    pub fn new(topic: &Topic, partitions: Range<i32>, batch: &Batch) -> Result<Self> {
        let appends = partitions
            .clone()
            .map(|index| PartitionProduceData::default().with_index(index).with_records(Some(batch.bytes.clone())));
        let data = TopicProduceData::default().with_topic_id(topic.id).with_partition_data(appends.collect());
        let request =
            ProduceRequest::default().with_acks(ACKS_ALL).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![data]);
        Ok(Self { frame: client::encode(&request)?, partitions, batch: batch.clone(), first_offset: 0 })
    }

    /// Makes the producer expect partitions that already end at `first_offset`.
    pub fn starting_at(self, first_offset: i64) -> Self {
        Self { first_offset, ..self }
    }

    /// Sends the request with the given number, waits for the reply and checks it.
    pub fn append(&self, client: &mut Client, number: usize) -> Result<()> {
        client.send(&self.frame)?;
        self.check(number, client.receive()?)?;
        Ok(())
    }
}

impl RequestSequence for Producer {
    fn request(&self, _number: usize) -> &[u8] {
        &self.frame
    }

    fn check(&self, number: usize, reply: Bytes) -> Result<u64> {
        let reply = client::decode::<ProduceRequest>(reply)?;
        let expected = self.first_offset + self.batch.offset_after(number);
        let mut appended = 0;
        for partition in reply.responses.iter().flat_map(|topic| &topic.partition_responses) {
            check_code(partition.error_code)?;
            let offset = partition.base_offset;
            ensure!(offset == expected, "partition {} appended at offset {offset}, not {expected}", partition.index);
            appended += 1;
        }
        ensure!(appended == self.partitions.len(), "Produce did not answer for each partition");
        Ok((appended * self.batch.bytes.len()) as u64)
    }
}
