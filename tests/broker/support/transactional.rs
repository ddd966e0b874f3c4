//! A transactional producer and a `read_committed` consumer, in raw requests. Both use the topic `t`.

use std::collections::{HashMap, HashSet};

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::records::RecordBatchDecoder;

use super::client::{ProducerFields, encode_batch};
use super::{Client, Codec, NONE, compress_batch, text};

const TRANSACTIONAL_ID: &str = "tx";
const READ_COMMITTED: i8 = 1;

/// The version of the transaction protocol.
#[derive(Clone, Copy, PartialEq)]
pub enum TxnVersion {
    /// The producer adds each partition explicitly, and consecutive transactions share an epoch.
    V1,
    /// A produce adds its partition, and the end of each transaction bumps the epoch.
    V2,
}

impl TxnVersion {
    fn produce_version(self) -> i16 {
        match self {
            Self::V1 => 11,
            Self::V2 => 12,
        }
    }

    /// Returns the version of EndTxn and of TxnOffsetCommit.
    fn txn_request_version(self) -> i16 {
        match self {
            Self::V1 => 4,
            Self::V2 => 5,
        }
    }
}

/// How a transaction ends.
#[derive(Clone, Copy, PartialEq)]
pub enum TxnResult {
    Commit,
    Abort,
}

/// The client-side state of a producer with the transactional id `tx`.
///
/// A request sent through a clone leaves the original unchanged, as if the response had been lost.
#[derive(Clone)]
pub struct TransactionalProducer {
    pub version: TxnVersion,
    /// The codec with which the producer compresses its batches, if any.
    pub codec: Option<Codec>,
    pub producer_id: i64,
    epoch: i16,
    /// The next sequence number for each pair of epoch and partition.
    next_sequences: HashMap<(i16, i32), i32>,
}

impl TransactionalProducer {
    /// Sends InitProducerId, which fences any earlier producer, and fails on an error.
    pub fn init(client: &mut Client, version: TxnVersion, timeout_ms: i32) -> Self {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(TRANSACTIONAL_ID)))
            .with_transaction_timeout_ms(timeout_ms);
        let response = client.call(4, &request);
        assert_eq!(response.error_code, NONE);
        Self {
            version,
            codec: None,
            producer_id: response.producer_id.0,
            epoch: response.producer_epoch,
            next_sequences: HashMap::new(),
        }
    }

    /// Produces one record in the current transaction, and returns its offset or the error code.
    pub fn produce(&mut self, client: &mut Client, partition: i32, value: &str) -> Result<i64, i16> {
        if self.version == TxnVersion::V1 {
            self.add_partition(client, partition);
        }

        let sequence = self.next_sequences.entry((self.epoch, partition)).or_default();
        let producer = ProducerFields {
            id: self.producer_id,
            epoch: self.epoch,
            base_sequence: *sequence,
            is_transactional: true,
        };
        let mut batch = encode_batch(&[value], &producer);
        if let Some(codec) = self.codec {
            batch = compress_batch(&batch, codec);
        }
        let request =
            Client::produce_request("t", partition, batch).with_transactional_id(Some(text(TRANSACTIONAL_ID)));
        client.send(self.version.produce_version(), &request);

        let offset = client.receive_produce()?;
        *sequence += 1;
        Ok(offset)
    }

    /// Sends AddPartitionsToTxn. An error is ignored here, because the produce that follows then fails too.
    fn add_partition(&self, client: &mut Client, partition: i32) {
        let topics = vec![AddPartitionsToTxnTopic::default().with_name(text("t")).with_partitions(vec![partition])];
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(TRANSACTIONAL_ID))
            .with_v3_and_below_topics(topics)
            .with_v3_and_below_producer_id(self.producer_id.into())
            .with_v3_and_below_producer_epoch(self.epoch);
        client.call(3, &request);
    }

    /// Commits the offset of the group `g` for partition 0 in the current transaction, and fails on an error.
    pub fn commit_offset(&self, client: &mut Client, offset: i64) {
        if self.version == TxnVersion::V1 {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(text(TRANSACTIONAL_ID))
                .with_group_id(text("g"))
                .with_producer_id(self.producer_id.into())
                .with_producer_epoch(self.epoch);
            client.call(3, &request);
        }

        let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let topics = vec![TxnOffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(partitions)];
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(TRANSACTIONAL_ID))
            .with_group_id(text("g"))
            .with_topics(topics)
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch);
        let response = client.call(self.version.txn_request_version(), &request);
        assert_eq!(response.topics[0].partitions[0].error_code, NONE);
    }

    /// Sends EndTxn, and returns the error code.
    pub fn end(&mut self, client: &mut Client, result: TxnResult) -> i16 {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(TRANSACTIONAL_ID))
            .with_committed(result == TxnResult::Commit)
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch);
        let response = client.call(self.version.txn_request_version(), &request);
        if self.version == TxnVersion::V2 && response.error_code == NONE {
            self.producer_id = response.producer_id.0;
            self.epoch = response.producer_epoch;
        }
        response.error_code
    }

    /// Commits the current transaction, and returns the error code.
    pub fn commit(&mut self, client: &mut Client) -> i16 {
        self.end(client, TxnResult::Commit)
    }

    /// Aborts the current transaction, and returns the error code.
    pub fn abort(&mut self, client: &mut Client) -> i16 {
        self.end(client, TxnResult::Abort)
    }
}

impl Client {
    /// Returns the state of the transactional id `tx`, or an empty string if the broker does not know the id.
    pub fn transaction_state(&mut self) -> String {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(TRANSACTIONAL_ID)]);
        self.call(0, &request).transaction_states[0].transaction_state.to_string()
    }

    /// Waits until the markers of the last transaction are written. The broker answers DescribeTransactions only then.
    pub fn wait_for_markers(&mut self) {
        self.transaction_state();
    }

    /// Returns the values that a `read_committed` consumer gets from one fetch at the start of a partition of `t`.
    pub fn read_committed(&mut self, partition: i32) -> Vec<String> {
        let request = Client::fetch_request("t", partition..partition + 1, 0).with_isolation_level(READ_COMMITTED);
        let fetched = self.call(12, &request).responses.remove(0).partitions.remove(0);
        let batches = RecordBatchDecoder::decode_all(&mut fetched.records.unwrap()).unwrap();
        let mut aborted_txns = fetched.aborted_transactions.unwrap().into_iter().peekable();

        // A producer is in this set from the first offset of an aborted transaction up to the transaction's marker.
        let mut aborted_producers = HashSet::new();
        let mut values = Vec::new();
        for record in batches.into_iter().flat_map(|batch| batch.records) {
            while let Some(txn) = aborted_txns.next_if(|txn| txn.first_offset <= record.offset) {
                aborted_producers.insert(txn.producer_id.0);
            }
            if record.control {
                aborted_producers.remove(&record.producer_id);
            } else if !aborted_producers.contains(&record.producer_id) {
                values.push(String::from_utf8(record.value.unwrap().to_vec()).unwrap());
            }
        }
        values
    }
}
