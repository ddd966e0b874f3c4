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

const ADD_OFFSETS_TO_TXN_VERSION: i16 = 3;
const ADD_PARTITIONS_TO_TXN_VERSION: i16 = 3;

/// The request versions by which the broker tells which transaction version a producer uses.
struct TxnRequestVersions {
    produce: i16,
    txn_offset_commit: i16,
    end_txn: i16,
}

const V1_REQUESTS: TxnRequestVersions = TxnRequestVersions { produce: 11, txn_offset_commit: 4, end_txn: 4 };
const V2_REQUESTS: TxnRequestVersions =
    TxnRequestVersions { produce: PRODUCE_VERSION, txn_offset_commit: 5, end_txn: 5 };

/// Runs the producers of one transactional id. Each transaction writes to `TRANSACTIONAL_TOPIC`, and commits an offset
/// for the group that is named after the transactional id.
pub async fn run(client: Client, mut random: Rng, transactional_id: Str) {
    for _ in 0..INSTANCES_PER_RUN {
        let Some(producer) = client.init_producer(Some(transactional_id.clone())).await else { continue };
        let mut instance = TransactionalProducer {
            client: &client,
            transactional_id: transactional_id.clone(),
            producer,
            next_sequences: Default::default(),
        };
        while instance.run_transaction(&mut random).await.is_ok() {}
    }
}

/// A producer instance has left its transaction open, for the next instance to abort. It does so when a request fails,
/// and now and then by choice.
struct TxnAbandoned;

fn abandon_on_error(code: ErrorCode) -> Result<(), TxnAbandoned> {
    if code == ErrorCode::NONE { Ok(()) } else { Err(TxnAbandoned) }
}

struct TransactionalProducer<'a> {
    client: &'a Client,
    transactional_id: Str,
    producer: ProducerIdAndEpoch,
    /// The next sequence number of each partition.
    next_sequences: [i32; TRANSACTIONAL_TOPIC_PARTITIONS as usize],
}

impl TransactionalProducer<'_> {
    fn is_v1(&self) -> bool {
        self.transactional_id == V1_TRANSACTIONAL_ID
    }

    fn versions(&self) -> TxnRequestVersions {
        if self.is_v1() { V1_REQUESTS } else { V2_REQUESTS }
    }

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
            self.client.record(Fact::TxnCommitRequested { transactional_id: self.transactional_id.clone(), numbers });
        }
        self.end_transaction(commits).await?;
        if commits {
            self.client.record(Fact::TxnCommitted { first_number });
        }
        Ok(())
    }

    /// Writes one record, whose key and value are both `number`, and waits until it is acknowledged.
    async fn write_record(&mut self, index: i32, number: u64, random: &mut Rng) -> Result<(), TxnAbandoned> {
        let client = self.client;
        let topic = client.broker.topics.get_by_name(TRANSACTIONAL_TOPIC).map_err(|_| TxnAbandoned)?;
        if self.is_v1() {
            self.add_partition(index).await;
        }

        let header = BatchHeader {
            attributes: BatchHeader::TRANSACTIONAL,
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            base_sequence: self.next_sequences[index as usize],
            ..BatchHeader::EMPTY
        };
        let batch = encode_batch(&[RecordContent { key: number.to_string(), value: Some(number) }], header, random);
        let transactional_id = Some(self.transactional_id.clone());
        let result = client.produce(self.versions().produce, transactional_id, &topic, index, batch).await;
        let produced = result.map_err(|_| TxnAbandoned)?;

        client.wait_durable(produced.ticket).await;
        self.next_sequences[index as usize] += 1;
        Ok(())
    }

    /// Sends AddPartitionsToTxn. If that fails, so does the write that follows.
    async fn add_partition(&self, index: i32) {
        let topic = AddPartitionsToTxnTopic { name: TRANSACTIONAL_TOPIC.into(), partitions: vec![index] };
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.transactional_id.clone(),
            v3_and_below_producer_id: self.producer.id,
            v3_and_below_producer_epoch: self.producer.epoch,
            v3_and_below_topics: vec![topic],
            ..Default::default()
        };
        self.client.call::<_, AddPartitionsToTxnResponse>(ADD_PARTITIONS_TO_TXN_VERSION, request).await;
    }

    async fn commit_offset(&self, committed_offset: Offset) -> Result<(), TxnAbandoned> {
        let group_id = &self.transactional_id;
        if self.is_v1() {
            let request = AddOffsetsToTxnRequest {
                transactional_id: self.transactional_id.clone(),
                producer_id: self.producer.id,
                producer_epoch: self.producer.epoch,
                group_id: group_id.clone(),
            };
            self.client.call::<_, AddOffsetsToTxnResponse>(ADD_OFFSETS_TO_TXN_VERSION, request).await;
        }

        let partitions = vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let topic = TxnOffsetCommitRequestTopic { name: TRANSACTIONAL_TOPIC.into(), partitions, ..Default::default() };
        let request = TxnOffsetCommitRequest {
            transactional_id: self.transactional_id.clone(),
            group_id: group_id.clone(),
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            topics: vec![topic],
            ..Default::default()
        };
        let response: TxnOffsetCommitResponse = self.client.call(self.versions().txn_offset_commit, request).await;
        abandon_on_error(response.topics[0].partitions[0].error_code)
    }

    async fn end_transaction(&mut self, commits: bool) -> Result<(), TxnAbandoned> {
        let request = EndTxnRequest {
            transactional_id: self.transactional_id.clone(),
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            committed: commits,
        };
        let response: EndTxnResponse = self.client.call(self.versions().end_txn, request).await;
        abandon_on_error(response.error_code)?;

        // Under transaction version 2, every transaction has its own epoch, in which sequences start again.
        if !self.is_v1() {
            self.producer = ProducerIdAndEpoch { id: response.producer_id, epoch: response.producer_epoch };
            self.next_sequences = Default::default();
        }
        Ok(())
    }
}
