//! The transactional producers of the workload: one for transaction version 1, and one for version 2.

use fastrand::Rng;

use super::client::{Client, PRODUCE_VERSION};
use super::ledger::{Fact, RecordContent};
use super::producers::encode_batch;
use super::workload::{TRANSACTIONAL_TOPIC, TRANSACTIONAL_TOPIC_PARTITIONS};
use crate::protocol::messages::add_offsets_to_txn::*;
use crate::protocol::messages::add_partitions_to_txn::*;
use crate::protocol::messages::end_txn::*;
use crate::protocol::messages::txn_offset_commit::*;
use crate::protocol::{ErrorCode, Offset, ProducerIdAndEpoch, Str};
use crate::record::BatchHeader;

const V1_TRANSACTIONAL_ID: &str = "first";
const V2_TRANSACTIONAL_ID: &str = "second";
pub const TRANSACTIONAL_IDS: [&str; 2] = [V1_TRANSACTIONAL_ID, V2_TRANSACTIONAL_ID];

/// Each transactional id has this many producer instances in a run, one after the other.
const INSTANCES_PER_RUN: usize = 3;

pub const ADD_OFFSETS_TO_TXN_VERSION: i16 = 3;
pub const ADD_PARTITIONS_TO_TXN_VERSION: i16 = 3;

/// The request versions by which the broker tells which transaction version a producer uses.
pub struct TxnRequestVersions {
    pub produce: i16,
    pub txn_offset_commit: i16,
    pub end_txn: i16,
}

const V1_REQUESTS: TxnRequestVersions = TxnRequestVersions { produce: 11, txn_offset_commit: 4, end_txn: 4 };
const V2_REQUESTS: TxnRequestVersions =
    TxnRequestVersions { produce: PRODUCE_VERSION, txn_offset_commit: 5, end_txn: 5 };

/// Runs the producers of one transactional id. Each transaction writes to `TRANSACTIONAL_TOPIC`, and commits an offset
/// for the group that is named after the transactional id.
pub async fn run(client: Client, mut random: Rng, transactional_id: Str) {
    for _ in 0..INSTANCES_PER_RUN {
        let Some(id) = client.init_producer(Some(transactional_id.clone())).await else { continue };
        let producer = TransactionalProducer::new(transactional_id.clone(), id);
        let mut instance = Instance { client: &client, producer };
        while instance.run_transaction(&mut random).await.is_ok() {}
    }
}

/// A producer instance has left its transaction open, for the next instance to abort. It does so when a request fails,
/// and now and then by choice.
pub struct TxnAbandoned;

fn abandon_on_error(code: ErrorCode) -> Result<(), TxnAbandoned> {
    if code == ErrorCode::NONE { Ok(()) } else { Err(TxnAbandoned) }
}

/// The state of one producer instance, and the requests that follow from it.
pub struct TransactionalProducer {
    pub transactional_id: Str,
    id: ProducerIdAndEpoch,
    /// The next sequence number of each partition.
    next_sequences: [i32; TRANSACTIONAL_TOPIC_PARTITIONS as usize],
}

impl TransactionalProducer {
    pub fn new(transactional_id: Str, id: ProducerIdAndEpoch) -> Self {
        Self { transactional_id, id, next_sequences: Default::default() }
    }

    pub fn is_v1(&self) -> bool {
        self.transactional_id == V1_TRANSACTIONAL_ID
    }

    pub fn versions(&self) -> TxnRequestVersions {
        if self.is_v1() { V1_REQUESTS } else { V2_REQUESTS }
    }

    /// Returns the header of the partition's next batch, which has one record.
    pub fn take_batch_header(&mut self, index: i32) -> BatchHeader {
        let base_sequence = self.next_sequences[index as usize];
        self.next_sequences[index as usize] += 1;
        BatchHeader {
            attributes: BatchHeader::TRANSACTIONAL,
            producer_id: self.id.id,
            producer_epoch: self.id.epoch,
            base_sequence,
            ..BatchHeader::EMPTY
        }
    }

    pub fn add_partition_request(&self, index: i32) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic { name: TRANSACTIONAL_TOPIC.into(), partitions: vec![index] };
        AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.transactional_id.clone(),
            v3_and_below_producer_id: self.id.id,
            v3_and_below_producer_epoch: self.id.epoch,
            v3_and_below_topics: vec![topic],
            ..Default::default()
        }
    }

    pub fn add_offsets_request(&self) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest {
            transactional_id: self.transactional_id.clone(),
            producer_id: self.id.id,
            producer_epoch: self.id.epoch,
            group_id: self.transactional_id.clone(),
        }
    }

    pub fn offset_commit_request(&self, committed_offset: Offset) -> TxnOffsetCommitRequest {
        let partitions = vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let topic = TxnOffsetCommitRequestTopic { name: TRANSACTIONAL_TOPIC.into(), partitions, ..Default::default() };
        TxnOffsetCommitRequest {
            transactional_id: self.transactional_id.clone(),
            group_id: self.transactional_id.clone(),
            producer_id: self.id.id,
            producer_epoch: self.id.epoch,
            topics: vec![topic],
            ..Default::default()
        }
    }

    pub fn end_txn_request(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest {
            transactional_id: self.transactional_id.clone(),
            producer_id: self.id.id,
            producer_epoch: self.id.epoch,
            committed: commits,
        }
    }

    pub fn on_transaction_ended(&mut self, response: &EndTxnResponse) {
        // Under transaction version 2, every transaction has its own epoch, in which sequences start again.
        if !self.is_v1() {
            self.id = ProducerIdAndEpoch { id: response.producer_id, epoch: response.producer_epoch };
            self.next_sequences = Default::default();
        }
    }
}

struct Instance<'a> {
    client: &'a Client,
    producer: TransactionalProducer,
}

impl Instance<'_> {
    async fn run_transaction(&mut self, random: &mut Rng) -> Result<(), TxnAbandoned> {
        let numbers: Vec<_> = self.client.ledger.lock().take_numbers(random.u64(1..4)).collect();
        let first_number = numbers[0];
        for number in &numbers {
            let index = random.i32(0..TRANSACTIONAL_TOPIC_PARTITIONS);
            self.write_record(index, *number, random).await?;
        }
        self.commit_offset(Offset(first_number as i64)).await?;

        let commits = match random.usize(..5) {
            0 => return Err(TxnAbandoned),
            1 => false,
            _ => true,
        };
        if commits {
            let transactional_id = self.producer.transactional_id.clone();
            self.client.record(Fact::TxnCommitRequested { transactional_id, numbers });
        }
        self.end_transaction(commits).await?;
        if commits {
            self.client.record(Fact::TxnCommitted { first_number });
        }
        Ok(())
    }

    /// Writes one record, whose key and value are both `number`, and waits until it is acknowledged.
    async fn write_record(&mut self, index: i32, number: u64, random: &mut Rng) -> Result<(), TxnAbandoned> {
        let Self { client, producer } = self;
        let topic = client.broker.topics.get_by_name(TRANSACTIONAL_TOPIC).map_err(|_| TxnAbandoned)?;
        // If this request fails, so does the write that follows.
        if producer.is_v1() {
            let request = producer.add_partition_request(index);
            client.call::<_, AddPartitionsToTxnResponse>(ADD_PARTITIONS_TO_TXN_VERSION, request).await;
        }

        let header = producer.take_batch_header(index);
        let batch = encode_batch(&[RecordContent { key: number.to_string(), value: Some(number) }], header, random);
        let transactional_id = Some(producer.transactional_id.clone());
        let result = client.produce(producer.versions().produce, transactional_id, &topic, index, batch).await;
        let produced = result.map_err(|_| TxnAbandoned)?;

        client.wait_durable(produced.ticket).await;
        Ok(())
    }

    async fn commit_offset(&self, offset: Offset) -> Result<(), TxnAbandoned> {
        let Self { client, producer } = self;
        if producer.is_v1() {
            client.call::<_, AddOffsetsToTxnResponse>(ADD_OFFSETS_TO_TXN_VERSION, producer.add_offsets_request()).await;
        }

        let request = producer.offset_commit_request(offset);
        let response: TxnOffsetCommitResponse = client.call(producer.versions().txn_offset_commit, request).await;
        abandon_on_error(response.topics[0].partitions[0].error_code)
    }

    async fn end_transaction(&mut self, commits: bool) -> Result<(), TxnAbandoned> {
        let request = self.producer.end_txn_request(commits);
        let response: EndTxnResponse = self.client.call(self.producer.versions().end_txn, request).await;
        abandon_on_error(response.error_code)?;
        self.producer.on_transaction_ended(&response);
        Ok(())
    }
}
