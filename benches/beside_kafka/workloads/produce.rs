//! The workloads that only produce. Each connection has partitions of its own, so every offset is known in advance.

use std::ops::Range;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::records::Compression;

use super::{per_byte, per_request};
use crate::batch::Batch;
use crate::client::{self, Client, PATIENCE_MS, check_code};
use crate::figure::Figure;
use crate::link::Transport;
use crate::pipeline::{Conversation, Pipeline, Totals, Until};
use crate::topic::Topic;
use crate::trial::{Cost, Trial};

const ACKS_ALL: i16 = -1;

/// How many requests [`fill`] sends before it reads their replies.
const FILL_WINDOW: usize = 64;

pub fn small(trial: &mut Trial) -> Result<Vec<Figure>> {
    Shape::small()?.run(trial).map(per_request)
}

pub fn bulk(trial: &mut Trial) -> Result<Vec<Figure>> {
    Shape::bulk()?.run(trial).map(per_byte)
}

pub fn bulk_tls(trial: &mut Trial) -> Result<Vec<Figure>> {
    Shape { transport: Transport::Tls, ..Shape::bulk()? }.run(trial).map(per_byte)
}

pub fn lz4(trial: &mut Trial) -> Result<Vec<Figure>> {
    Shape { batch: Batch::json(600, Compression::Lz4)?, ..Shape::bulk()? }.run(trial).map(per_byte)
}

pub fn wide(trial: &mut Trial) -> Result<Vec<Figure>> {
    Shape::wide()?.run(trial).map(per_byte)
}

/// Appends batches to a topic's first partition, which ends at `offset`. Returns where it ends afterwards.
pub fn fill(topic: &Topic, mut offset: i64, batches: impl Iterator<Item = Result<Batch>>) -> Result<i64> {
    let (mut client, mut batches) = (Client::connect()?, batches.peekable());
    while batches.peek().is_some() {
        let mut window = Vec::new();
        for batch in batches.by_ref().take(FILL_WINDOW) {
            let producer = Producer::new(topic, 0..1, &batch?)?.starting_at(offset);
            client.send(producer.request(0))?;
            offset += producer.batch.offset_after(1);
            window.push(producer);
        }
        window.iter().try_for_each(|producer| producer.check(0, client.receive()?).map(drop))?;
    }
    Ok(offset)
}

/// Every request carries the batch to each of its connection's partitions.
pub struct Shape {
    pub connections: i32,
    pub partitions_each: i32,
    pub batch: Batch,
    pub transport: Transport,
}

impl Shape {
    pub fn small() -> Result<Self> {
        Ok(Self { connections: 16, partitions_each: 1, batch: Batch::plain(1, 100)?, transport: Transport::Plain })
    }

    pub fn bulk() -> Result<Self> {
        Ok(Self { connections: 4, partitions_each: 4, batch: Batch::plain(150, 100)?, transport: Transport::Plain })
    }

    pub fn wide() -> Result<Self> {
        Ok(Self { connections: 4, partitions_each: 250, batch: Batch::plain(1, 1024)?, transport: Transport::Plain })
    }

    pub fn partitions(&self) -> i32 {
        self.connections * self.partitions_each
    }

    fn run(&self, trial: &mut Trial) -> Result<(Totals, Cost)> {
        let until = Until::Spent { time: trial.time, bytes: trial.max_bytes };
        self.drive(trial, |pipeline| pipeline.run(until))
    }

    /// Sets the producers up, measures `load`, and verifies the end offsets.
    pub fn drive<T>(
        &self,
        trial: &mut Trial,
        load: impl FnOnce(&mut Pipeline<Producer>) -> Result<T>,
    ) -> Result<(T, Cost)> {
        self.drive_into(&trial.topic(self.partitions())?, trial, load)
    }

    /// As [`Self::drive`], on an empty topic with [`Self::partitions`].
    pub fn drive_into<T>(
        &self,
        topic: &Topic,
        trial: &mut Trial,
        load: impl FnOnce(&mut Pipeline<Producer>) -> Result<T>,
    ) -> Result<(T, Cost)> {
        let producers = (0..self.connections).map(|connection| {
            let first = connection * self.partitions_each;
            Producer::new(topic, first..first + self.partitions_each, &self.batch)
        });
        let mut pipeline = Pipeline::connect_over(self.transport, producers)?;
        // A partition's first append may create its files.
        pipeline.run(Until::Requests(1))?;

        let measured = trial.measure(|| load(&mut pipeline))?;

        topic.verify_end_offsets(pipeline.progress().flat_map(|(producer, answered)| {
            producer.partitions.clone().map(move |_| self.batch.offset_after(answered))
        }))?;
        Ok(measured)
    }
}

/// Appends one batch again and again to partitions that have no other writer, and by default start empty.
pub struct Producer {
    frame: Vec<u8>,
    partitions: Range<i32>,
    batch: Batch,
    first_offset: i64,
}

impl Producer {
    pub fn new(topic: &Topic, partitions: Range<i32>, batch: &Batch) -> Result<Self> {
        let appends = partitions
            .clone()
            .map(|index| PartitionProduceData::default().with_index(index).with_records(Some(batch.bytes.clone())));
        let data = TopicProduceData::default().with_topic_id(topic.id).with_partition_data(appends.collect());
        let request =
            ProduceRequest::default().with_acks(ACKS_ALL).with_timeout_ms(PATIENCE_MS).with_topic_data(vec![data]);
        Ok(Self { frame: client::encode(&request)?, partitions, batch: batch.clone(), first_offset: 0 })
    }

    pub fn starting_at(self, first_offset: i64) -> Self {
        Self { first_offset, ..self }
    }

    /// Sends the request of this number, and waits for the right reply.
    pub fn append(&self, client: &mut Client, number: usize) -> Result<()> {
        client.send(&self.frame)?;
        self.check(number, client.receive()?).map(drop)
    }
}

impl Conversation for Producer {
    fn request(&self, _: usize) -> &[u8] {
        &self.frame
    }

    fn check(&self, number: usize, reply: Bytes) -> Result<u64> {
        let reply = client::decode::<ProduceRequest>(reply)?;
        let expected = self.first_offset + self.batch.offset_after(number);
        let mut appended = 0;
        for partition in reply.responses.iter().flat_map(|topic| &topic.partition_responses) {
            check_code(partition.error_code)?;
            let (index, offset) = (partition.index, partition.base_offset);
            ensure!(offset == expected, "partition {index} appended at offset {offset}, not {expected}");
            appended += 1;
        }
        ensure!(appended == self.partitions.len(), "Produce did not answer for each partition");
        Ok((appended * self.batch.bytes.len()) as u64)
    }
}
