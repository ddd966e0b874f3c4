//! Measures transactions under transaction version 2.
//!
//! The producer epoch changes with every transaction, so each connection has a thread that encodes as it goes.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{EndTxnRequest, InitProducerIdRequest, ProduceRequest, TransactionalId};
use kafka_protocol::records::{Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};

use super::produce::ACKS_ALL;
use crate::batch::Batch;
use crate::client::{Client, TIMEOUT_MS, check_code};
use crate::coordinator::TRANSACTIONS;
use crate::figure::{Figure, micros};
use crate::topic::Topic;
use crate::trial::Trial;

const CONNECTIONS: i32 = 4;
const PARTITIONS_PER_CONNECTION: i32 = 2;
/// A transaction appends one record and one commit marker to each of its partitions.
const OFFSETS_PER_TRANSACTION: i64 = 2;

/// Runs the `transact` workload.
pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let topic = trial.create_topic(CONNECTIONS * PARTITIONS_PER_CONNECTION)?;
    let mut producers =
        (0..CONNECTIONS).map(|index| TransactionalProducer::connect(&topic, index)).collect::<Result<Vec<_>>>()?;
    trial.apply_durability(TRANSACTIONS.topic)?;
    // A partition's first append may create its files, so the first transaction is not measured.
    for producer in &mut producers {
        producer.run_transaction()?;
    }

    let duration = trial.duration;
    let (latencies_by_producer, cost) = trial.measure(|| run_in_parallel(&mut producers, duration))?;

    let mut latencies = latencies_by_producer.concat();
    latencies.sort_unstable();
    let transactions = latencies.len() as f64;
    let percentile = |percent: usize| latencies[latencies.len() * percent / 100];
    Ok(vec![
        Figure::cost("CPU", micros(cost.broker_cpu) / transactions, "µs/transaction"),
        Figure::rate(transactions / cost.elapsed.as_secs_f64(), "transactions/s"),
        Figure::cost("commit, p50", micros(percentile(50)), "µs"),
        Figure::cost("commit, p99", micros(percentile(99)), "µs"),
    ])
}

/// Runs each producer on a thread of its own, and returns the latencies of each producer's commits.
fn run_in_parallel(producers: &mut [TransactionalProducer], duration: Duration) -> Result<Vec<Vec<Duration>>> {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for producer in producers {
            threads.push(scope.spawn(move || producer.run_for(duration)));
        }
        threads.into_iter().map(|thread| thread.join().expect("a producer does not panic")).collect()
    })
}

/// A producer with a transactional id, a connection and partitions of its own.
struct TransactionalProducer {
    client: Client,
    batch: Batch,
    produce_request: ProduceRequest,
    /// This request also holds the producer's current id and epoch.
    commit_request: EndTxnRequest,
    committed_transactions: i64,
}

impl TransactionalProducer {
    fn connect(topic: &Topic, index: i32) -> Result<Self> {
        let transactional_id = TransactionalId(format!("{}-{index}", topic.name.as_str()).into());
        let mut client = Client::connect()?;

        let init_request = InitProducerIdRequest::default()
            .with_transactional_id(Some(transactional_id.clone()))
            .with_transaction_timeout_ms(TIMEOUT_MS);
        let init_reply = TRANSACTIONS.retry_until_ready(&transactional_id, || {
            let reply = client.call(&init_request)?;
            check_code(reply.error_code)?;
            Ok(reply)
        })?;

        let first_partition = index * PARTITIONS_PER_CONNECTION;
        let partitions = (first_partition..first_partition + PARTITIONS_PER_CONNECTION)
            .map(|partition| PartitionProduceData::default().with_index(partition));
        let data = TopicProduceData::default().with_topic_id(topic.id).with_partition_data(partitions.collect());
        let produce_request = ProduceRequest::default()
            .with_transactional_id(Some(transactional_id.clone()))
            .with_acks(ACKS_ALL)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![data]);
        let commit_request = EndTxnRequest::default()
            .with_transactional_id(transactional_id)
            .with_committed(true)
            .with_producer_id(init_reply.producer_id)
            .with_producer_epoch(init_reply.producer_epoch);
        Ok(Self { client, batch: Batch::small()?, produce_request, commit_request, committed_transactions: 0 })
    }

    /// Runs one transaction after the other, and returns the time that each commit took.
    fn run_for(&mut self, duration: Duration) -> Result<Vec<Duration>> {
        let started = Instant::now();
        let mut latencies = Vec::new();
        while started.elapsed() < duration {
            latencies.push(self.run_transaction()?);
        }
        Ok(latencies)
    }

    /// Writes one record to each partition and commits. Returns the time that the commit took.
    fn run_transaction(&mut self) -> Result<Duration> {
        let batch = self.encode_batch()?;
        for partition in &mut self.produce_request.topic_data[0].partition_data {
            partition.records = Some(batch.clone().freeze());
        }

        let expected_offset = OFFSETS_PER_TRANSACTION * self.committed_transactions;
        for answer in self.produce()? {
            check_code(answer.error_code)?;
            ensure!(answer.base_offset == expected_offset, "a record or a marker is missing or doubled");
        }

        let started = Instant::now();
        self.commit()?;
        Ok(started.elapsed())
    }

    /// Encodes the batch as part of a transaction, under the producer's current id and epoch.
    fn encode_batch(&self) -> Result<BytesMut> {
        let mut records = RecordBatchDecoder::decode(&mut self.batch.bytes.clone())?.records;
        let record = records.first_mut().context("the batch is empty")?;
        record.transactional = true;
        record.producer_id = self.commit_request.producer_id.into();
        record.producer_epoch = self.commit_request.producer_epoch;
        // Every transaction has a new epoch, and the sequence numbers of an epoch start at 0.
        record.sequence = 0;

        let mut batch = BytesMut::new();
        let options = RecordEncodeOptions { version: 2, compression: Compression::None };
        RecordBatchEncoder::encode(&mut batch, &records, &options)?;
        Ok(batch)
    }

    /// Sends the Produce request, and repeats it for as long as Kafka is still ending the previous transaction.
    fn produce(&mut self) -> Result<Vec<PartitionProduceResponse>> {
        loop {
            let mut reply = self.client.call(&self.produce_request)?;
            let answers = reply.responses.pop().context("no topic answered")?.partition_responses;
            let must_retry =
                answers.iter().any(|answer| answer.error_code == ResponseError::ConcurrentTransactions.code());
            if !must_retry {
                return Ok(answers);
            }
        }
    }

    /// Commits, and takes the id and epoch for the next transaction from the reply.
    fn commit(&mut self) -> Result<()> {
        let reply = self.client.call(&self.commit_request)?;
        check_code(reply.error_code)?;
        self.commit_request.producer_id = reply.producer_id;
        self.commit_request.producer_epoch = reply.producer_epoch;
        self.committed_transactions += 1;
        Ok(())
    }
}
