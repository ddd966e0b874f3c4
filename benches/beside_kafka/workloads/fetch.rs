//! Measures reads of 1 MiB from the page cache, and builds the Fetch requests of other workloads.
//!
//! Each connection reads a partition of its own from start to end, again and again.

use std::ops::Range;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::byte_figures;
use super::produce::fill_partitions;
use crate::batch::Batch;
use crate::client::{self, Client, TIMEOUT_MS, check_code};
use crate::figure::Figure;
use crate::pipeline::{Pipeline, RequestSequence, Until};
use crate::topic::Topic;
use crate::transport::Transport;
use crate::trial::Trial;

const CONNECTIONS: i32 = 4;
/// How many bytes a fetch asks for from one partition. This is also the Java consumer's default.
const READ_BYTES: usize = 1 << 20;
const READS_PER_PARTITION: usize = 32;

/// Runs the `fetch` workload.
pub fn plain(trial: &mut Trial) -> Result<Vec<Figure>> {
    run(trial, Transport::Plain)
}

/// Runs the `fetch` workload over TLS.
pub fn tls(trial: &mut Trial) -> Result<Vec<Figure>> {
    run(trial, Transport::Tls)
}

fn run(trial: &mut Trial, transport: Transport) -> Result<Vec<Figure>> {
    let topic = trial.create_topic(CONNECTIONS)?;
    let batch = Batch::bulk()?;
    let batches_per_read = READ_BYTES / batch.bytes.len();
    fill_partitions(&topic, &batch, batches_per_read * READS_PER_PARTITION)?;

    let readers = (0..CONNECTIONS).map(|partition| Reader::new(&topic, partition, &batch, batches_per_read));
    let mut pipeline = Pipeline::connect_over(transport, readers)?;
    // The first pass over each partition is not measured.
    pipeline.run(Until::Requests(READS_PER_PARTITION))?;

    // Reading fills no disk, so only time limits the run.
    let until = Until::time(trial.duration);
    let (totals, cost) = trial.measure(|| pipeline.run(until))?;
    Ok(byte_figures(&totals, &cost))
}

/// Reads one partition, which holds copies of `batch`, and starts over at the end.
struct Reader<'a> {
    fetches: Vec<EncodedFetch>,
    batch: &'a Batch,
}

struct EncodedFetch {
    offset: i64,
    frame: Vec<u8>,
}

impl<'a> Reader<'a> {
    fn new(topic: &Topic, partition: i32, batch: &'a Batch, batches_per_read: usize) -> Result<Self> {
        let mut fetches = Vec::new();
        for read in 0..READS_PER_PARTITION {
            let offset = batch.offset_after(read * batches_per_read);
            fetches.push(EncodedFetch { offset, frame: request(topic, partition, offset)? });
        }
        Ok(Self { fetches, batch })
    }

    fn fetch(&self, number: usize) -> &EncodedFetch {
        &self.fetches[number % self.fetches.len()]
    }
}

impl RequestSequence for Reader<'_> {
    fn request(&self, number: usize) -> &[u8] {
        &self.fetch(number).frame
    }

    fn check(&self, number: usize, reply: Bytes) -> Result<u64> {
        // A batch cut short at the end of a reply is of no use to a consumer, and does not count.
        let whole_batches = self.batch.count_copies(&decode_records(reply)?, self.fetch(number).offset)?;
        Ok((whole_batches * self.batch.bytes.len()) as u64)
    }
}

/// Encodes a fetch without a session, which waits for its first byte and asks for up to [`READ_BYTES`].
pub fn request(topic: &Topic, partition: i32, offset: i64) -> Result<Vec<u8>> {
    request_with_limit(topic, partition, offset, READ_BYTES)
}

/// Encodes a fetch like [`request`], which asks for up to `max_bytes`.
pub fn request_with_limit(topic: &Topic, partition: i32, offset: i64, max_bytes: usize) -> Result<Vec<u8>> {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(max_bytes.try_into()?);
    let topic = FetchTopic::default().with_topic_id(topic.id).with_partitions(vec![partition]);
    client::encode(&FetchRequest::default().with_max_wait_ms(TIMEOUT_MS).with_min_bytes(1).with_topics(vec![topic]))
}

/// Builds a fetch that does not wait, for up to [`READ_BYTES`] from each of `partitions`.
pub fn immediate_request(topic: &Topic, partitions: Range<i32>, offset: i64) -> FetchRequest {
    let partitions = partitions.map(|index| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(READ_BYTES as i32)
    });
    let topic = FetchTopic::default().with_topic_id(topic.id).with_partitions(partitions.collect());
    FetchRequest::default().with_topics(vec![topic])
}

/// Decodes the reply to a [`request`], checks its error codes, and returns its records.
pub fn decode_records(reply: Bytes) -> Result<Bytes> {
    let reply = client::decode::<FetchRequest>(reply)?;
    check_code(reply.error_code)?;
    let mut partitions = reply.responses.into_iter().flat_map(|topic| topic.partitions);
    let partition = partitions.next().context("Fetch answered for no partition")?;
    check_code(partition.error_code)?;
    partition.records.context("Fetch answered with null records")
}

/// Fetches the topic's first partition, which holds copies of `batch`, from offset 0 to `end_offset`.
pub fn read_to_end(topic: &Topic, batch: &Batch, end_offset: i64) -> Result<()> {
    let mut client = Client::connect()?;
    let mut offset = 0;
    while offset < end_offset {
        client.send(&request(topic, 0, offset)?)?;
        let records = decode_records(client.receive()?)?;
        let batches = batch.count_copies(&records, offset)?;
        offset += batch.offset_after(batches);
    }
    Ok(())
}
