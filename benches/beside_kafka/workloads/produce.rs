//! The workloads that only produce. Each connection has partitions of its own, so every offset is known in advance.

use std::ops::Range;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use super::{per_byte, per_request};
use crate::batch::Batch;
use crate::client::{self, PATIENCE_MS, check_code};
use crate::figure::Figure;
use crate::pipeline::{Conversation, Pipeline, Totals, Until};
use crate::topic::Topic;
use crate::trial::{Cost, Trial};

const ACKS_ALL: i16 = -1;

pub fn small(trial: &mut Trial) -> Result<Vec<Figure>> {
    Shape { connections: 16, partitions_each: 1, batch: Batch::plain(1, 100)? }.run(trial).map(per_request)
}

pub fn bulk(trial: &mut Trial) -> Result<Vec<Figure>> {
    Shape { connections: 4, partitions_each: 4, batch: Batch::plain(150, 100)? }.run(trial).map(per_byte)
}

pub fn lz4(trial: &mut Trial) -> Result<Vec<Figure>> {
    Shape { connections: 4, partitions_each: 4, batch: Batch::json_lz4(600)? }.run(trial).map(per_byte)
}

pub fn wide(trial: &mut Trial) -> Result<Vec<Figure>> {
    Shape { connections: 4, partitions_each: 250, batch: Batch::plain(1, 1024)? }.run(trial).map(per_byte)
}

/// Every request carries the batch to each of its connection's partitions.
struct Shape {
    connections: i32,
    partitions_each: i32,
    batch: Batch,
}

impl Shape {
    fn run(&self, trial: &mut Trial) -> Result<(Totals, Cost)> {
        let topic = trial.topic(self.connections * self.partitions_each)?;
        let producers = (0..self.connections).map(|connection| {
            let first = connection * self.partitions_each;
            Producer::new(&topic, first..first + self.partitions_each, &self.batch)
        });
        let mut pipeline = Pipeline::connect(producers)?;
        // A partition's first append may create its files.
        pipeline.run(Until::Requests(1))?;

        let until = Until::Spent { time: trial.time, bytes: trial.max_bytes };
        let measured = trial.measure(|| pipeline.run(until))?;

        topic.verify_end_offsets(pipeline.progress().flat_map(|(producer, answered)| {
            producer.partitions.clone().map(move |_| self.batch.offset_after(answered))
        }))?;
        Ok(measured)
    }
}

/// Appends one batch again and again to partitions that start empty and have no other writer.
pub struct Producer {
    frame: Vec<u8>,
    partitions: Range<i32>,
    batch: Batch,
}

impl Producer {
    pub fn new(topic: &Topic, partitions: Range<i32>, batch: &Batch) -> Result<Self> {
        let appends = partitions
            .clone()
            .map(|index| PartitionProduceData::default().with_index(index).with_records(Some(batch.bytes.clone())));
        let data = TopicProduceData::default().with_topic_id(topic.id).with_partition_data(appends.collect());
        let request =
            ProduceRequest::default().with_acks(ACKS_ALL).with_timeout_ms(PATIENCE_MS).with_topic_data(vec![data]);
        Ok(Self { frame: client::encode(&request)?, partitions, batch: batch.clone() })
    }
}

impl Conversation for Producer {
    fn request(&self, _: usize) -> &[u8] {
        &self.frame
    }

    fn check(&self, number: usize, reply: Bytes) -> Result<u64> {
        let reply = client::decode::<ProduceRequest>(reply)?;
        let expected = self.batch.offset_after(number);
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
