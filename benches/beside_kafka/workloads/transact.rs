//! Transactions of the second protocol. Their epochs change, so each connection has a thread that encodes as it goes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::BytesMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{EndTxnRequest, InitProducerIdRequest, ProduceRequest, TransactionalId};
use kafka_protocol::records::{Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};

use crate::batch::Batch;
use crate::client::{Client, PATIENCE_MS, check_code};
use crate::coordinator::TRANSACTIONS;
use crate::figure::Figure;
use crate::topic::Topic;
use crate::trial::Trial;

const CONNECTIONS: i32 = 4;
const PARTITIONS_EACH: i32 = 2;

pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let (topic, time) = (trial.topic(CONNECTIONS * PARTITIONS_EACH)?, trial.time);
    let mut producers = (0..CONNECTIONS).map(|index| Producer::new(&topic, index)).collect::<Result<Vec<_>>>()?;
    trial.apply_mode(TRANSACTIONS.topic)?;
    producers.iter_mut().try_for_each(|producer| producer.transact().map(drop))?;

    let (latencies, cost) = trial.measure(|| {
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                producers.iter_mut().map(|producer| scope.spawn(move || producer.run(time))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a producer does not panic"))
                .collect::<Result<Vec<_>>>()
        })
    })?;
    let mut latencies = latencies.concat();
    latencies.sort_unstable();
    let (count, percentile) = (latencies.len() as f64, |percent| latencies[latencies.len() * percent / 100_usize]);
    Ok(vec![
        Figure::cost("CPU", cost.broker_cpu.as_secs_f64() * 1e6 / count, "µs/transaction"),
        Figure::rate(count / cost.elapsed.as_secs_f64(), "transactions/s"),
        Figure::cost("commit, p50", percentile(50).as_secs_f64() * 1e6, "µs"),
        Figure::cost("commit, p99", percentile(99).as_secs_f64() * 1e6, "µs"),
    ])
}

struct Producer {
    client: Client,
    batch: Batch,
    produce: ProduceRequest,
    /// Has the producer's current id and epoch.
    commit: EndTxnRequest,
    committed: i64,
}

impl Producer {
    fn new(topic: &Topic, index: i32) -> Result<Self> {
        let (id, mut client) = (TransactionalId(format!("{}-{index}", topic.name.0).into()), Client::connect()?);
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(PATIENCE_MS);
        let given = TRANSACTIONS
            .when_ready(&id, || client.call(&init).and_then(|it| check_code(it.error_code).map(|()| it)))?;
        let partitions =
            (0..PARTITIONS_EACH).map(|own| PartitionProduceData::default().with_index(index * PARTITIONS_EACH + own));
        let data = TopicProduceData::default().with_topic_id(topic.id).with_partition_data(partitions.collect());
        let produce = ProduceRequest::default().with_acks(-1).with_timeout_ms(PATIENCE_MS).with_topic_data(vec![data]);
        let commit = EndTxnRequest::default()
            .with_committed(true)
            .with_producer_id(given.producer_id)
            .with_producer_epoch(given.producer_epoch);
        let (produce, commit) = (produce.with_transactional_id(Some(id.clone())), commit.with_transactional_id(id));
        Ok(Self { client, batch: Batch::plain(1, 100)?, produce, commit, committed: 0 })
    }

    fn run(&mut self, time: Duration) -> Result<Vec<Duration>> {
        let started = Instant::now();
        std::iter::from_fn(|| (started.elapsed() < time).then(|| self.transact())).collect()
    }

    /// Gives the time that the commit took.
    fn transact(&mut self) -> Result<Duration> {
        let (mut records, mut batch) =
            (RecordBatchDecoder::decode(&mut self.batch.bytes.clone())?.records, BytesMut::new());
        let record = records.first_mut().context("the batch is empty")?;
        (record.transactional, record.sequence) = (true, 0);
        (record.producer_id, record.producer_epoch) = (self.commit.producer_id.0, self.commit.producer_epoch);
        RecordBatchEncoder::encode(
            &mut batch,
            &records,
            &RecordEncodeOptions { version: 2, compression: Compression::None },
        )?;
        self.produce.topic_data[0]
            .partition_data
            .iter_mut()
            .for_each(|data| data.records = Some(batch.clone().freeze()));
        // Kafka refuses while it is still ending the last transaction.
        let is_early = |code| code == ResponseError::ConcurrentTransactions.code();
        let answers = loop {
            let answers =
                self.client.call(&self.produce)?.responses.pop().context("no topic answered")?.partition_responses;
            if !answers.iter().any(|answer| is_early(answer.error_code)) {
                break answers;
            }
        };
        for answer in answers {
            check_code(answer.error_code)?;
            anyhow::ensure!(answer.base_offset == 2 * self.committed, "a record or a marker is missing or doubled");
        }
        let started = Instant::now();
        let ended = self.client.call(&self.commit)?;
        check_code(ended.error_code)?;
        (self.commit.producer_id, self.commit.producer_epoch) = (ended.producer_id, ended.producer_epoch);
        self.committed += 1;
        Ok(started.elapsed())
    }
}
