//! Reads of 1 MiB from the page cache: each connection goes round and round a partition of its own.

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::per_byte;
use super::produce::Producer;
use crate::batch::Batch;
use crate::client::{self, PATIENCE_MS, check_code};
use crate::figure::Figure;
use crate::link::Transport;
use crate::pipeline::{Conversation, Pipeline, Until};
use crate::topic::Topic;
use crate::trial::Trial;

const CONNECTIONS: i32 = 4;
const READ_BYTES: usize = 1 << 20;
const READS_PER_PARTITION: usize = 32;

pub fn plain(trial: &mut Trial) -> Result<Vec<Figure>> {
    run(trial, Transport::Plain)
}

pub fn tls(trial: &mut Trial) -> Result<Vec<Figure>> {
    run(trial, Transport::Tls)
}

fn run(trial: &mut Trial, transport: Transport) -> Result<Vec<Figure>> {
    let topic = trial.topic(CONNECTIONS)?;
    let batch = Batch::plain(150, 100)?;
    let batches_per_read = READ_BYTES / batch.bytes.len();
    let batches = batches_per_read * READS_PER_PARTITION;
    let producers = (0..CONNECTIONS).map(|partition| Producer::new(&topic, partition..partition + 1, &batch));
    Pipeline::connect(producers)?.run(Until::Requests(batches))?;
    topic.verify_end_offsets((0..CONNECTIONS).map(|_| batch.offset_after(batches)))?;

    let readers = (0..CONNECTIONS).map(|partition| {
        let offsets = (0..READS_PER_PARTITION).map(|read| batch.offset_after(read * batches_per_read));
        let reads = offsets.map(|offset| Ok((offset, request(&topic, partition, offset)?)));
        Ok(Reader { reads: reads.collect::<Result<_>>()?, batch: &batch })
    });
    let mut pipeline = Pipeline::connect_over(transport, readers)?;
    pipeline.run(Until::Requests(READS_PER_PARTITION))?;

    // Reading fills no disk, so only time bounds it.
    let until = Until::Spent { time: trial.time, bytes: u64::MAX };
    trial.measure(|| pipeline.run(until)).map(per_byte)
}

struct Reader<'a> {
    /// Each request's offset and frame.
    reads: Vec<(i64, Vec<u8>)>,
    batch: &'a Batch,
}

impl Conversation for Reader<'_> {
    fn request(&self, number: usize) -> &[u8] {
        &self.reads[number % self.reads.len()].1
    }

    /// A batch cut short at the end of a reply is of no use to a consumer, and does not count.
    fn check(&self, number: usize, reply: Bytes) -> Result<u64> {
        let offset = self.reads[number % self.reads.len()].0;
        Ok((self.batch.count_copies(&records(reply)?, offset)? * self.batch.bytes.len()) as u64)
    }
}

/// The frame of a fetch without a session, which waits for its first byte.
pub fn request(topic: &Topic, partition: i32, offset: i64) -> Result<Vec<u8>> {
    request_of(READ_BYTES, topic, partition, offset)
}

/// A [`request`] for at most this many bytes.
pub fn request_of(bytes: usize, topic: &Topic, partition: i32, offset: i64) -> Result<Vec<u8>> {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(bytes.try_into()?);
    let topic = FetchTopic::default().with_topic_id(topic.id).with_partitions(vec![partition]);
    client::encode(&FetchRequest::default().with_max_wait_ms(PATIENCE_MS).with_min_bytes(1).with_topics(vec![topic]))
}

/// The records in the reply to a [`request`].
pub fn records(reply: Bytes) -> Result<Bytes> {
    let reply = client::decode::<FetchRequest>(reply)?;
    check_code(reply.error_code)?;
    let partition = reply.responses.into_iter().flat_map(|topic| topic.partitions).next();
    let partition = partition.context("Fetch answered for no partition")?;
    check_code(partition.error_code)?;
    partition.records.context("Fetch answered with null records")
}
