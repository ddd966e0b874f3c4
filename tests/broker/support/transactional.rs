//! A transactional producer and a `read_committed` consumer, in raw requests.

use std::collections::{HashMap, HashSet};

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::records::RecordBatchDecoder;

use super::client::encode;
use super::{Client, text};

const ID: &str = "tx";

/// Writes to topic `t`. Its calls give error codes.
#[derive(Clone)]
pub struct Transactional {
    pub second_protocol: bool,
    pub id: i64,
    pub epoch: i16,
    /// The next sequence number for each epoch and partition.
    sequences: HashMap<(i16, i32), i32>,
}

impl Transactional {
    pub fn init(client: &mut Client, second_protocol: bool, timeout_ms: i32) -> Self {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(ID)))
            .with_transaction_timeout_ms(timeout_ms);
        let response = client.call(4, &request);
        assert_eq!(response.error_code, 0);
        Self { second_protocol, id: response.producer_id.0, epoch: response.producer_epoch, sequences: HashMap::new() }
    }

    pub fn write(&mut self, client: &mut Client, partition: i32, value: &str) -> Result<i64, i16> {
        if !self.second_protocol {
            let topics = vec![AddPartitionsToTxnTopic::default().with_name(text("t")).with_partitions(vec![partition])];
            let add = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(text(ID))
                .with_v3_and_below_topics(topics);
            client.call(
                3,
                &add.with_v3_and_below_producer_id(self.id.into()).with_v3_and_below_producer_epoch(self.epoch),
            );
        }
        let sequence = self.sequences.entry((self.epoch, partition)).or_default();
        let request = Client::produce_request("t", partition, encode(&[value], (self.id, self.epoch, *sequence), true));
        client.send(if self.second_protocol { 12 } else { 11 }, &request.with_transactional_id(Some(text(ID))));
        client.produced().inspect(|_| *sequence += 1)
    }

    /// For partition 0, in group `g`.
    pub fn commit_offset(&self, client: &mut Client, offset: i64) {
        if !self.second_protocol {
            let add = AddOffsetsToTxnRequest::default().with_transactional_id(text(ID)).with_group_id(text("g"));
            client.call(3, &add.with_producer_id(self.id.into()).with_producer_epoch(self.epoch));
        }
        let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let topics = vec![TxnOffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(partitions)];
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(ID))
            .with_group_id(text("g"))
            .with_topics(topics);
        let response =
            client.call(self.version(), &request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch));
        assert_eq!(response.topics[0].partitions[0].error_code, 0);
    }

    fn version(&self) -> i16 {
        if self.second_protocol { 5 } else { 4 }
    }

    pub fn end(&mut self, client: &mut Client, commit: bool) -> i16 {
        let request = EndTxnRequest::default().with_transactional_id(text(ID)).with_committed(commit);
        let response =
            client.call(self.version(), &request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch));
        if self.second_protocol && response.error_code == 0 {
            (self.id, self.epoch) = (response.producer_id.0, response.producer_epoch);
        }
        response.error_code
    }

    /// The state of the id. Asking also waits for its markers.
    pub fn state(client: &mut Client) -> String {
        let response = client.call(0, &DescribeTransactionsRequest::default().with_transactional_ids(vec![text(ID)]));
        response.transaction_states[0].transaction_state.to_string()
    }
}

/// The values that one fetch from the start of a partition of `t` shows.
pub fn read_committed(client: &mut Client, partition: i32) -> Vec<String> {
    let mut response =
        client.call(12, &Client::fetch_request("t", partition..partition + 1, 0).with_isolation_level(1));
    let partition = response.responses.remove(0).partitions.remove(0);
    let (mut aborted, mut aborting) = (partition.aborted_transactions.unwrap().into_iter().peekable(), HashSet::new());
    let records = RecordBatchDecoder::decode_all(&mut partition.records.unwrap())
        .unwrap()
        .into_iter()
        .flat_map(|set| set.records);
    let visible = records.filter(|record| {
        aborting.extend(
            std::iter::from_fn(|| aborted.next_if(|it| it.first_offset <= record.offset)).map(|it| it.producer_id.0),
        );
        if record.control {
            aborting.remove(&record.producer_id);
        }
        !record.control && !aborting.contains(&record.producer_id)
    });
    visible.map(|record| String::from_utf8(record.value.unwrap().to_vec()).unwrap()).collect()
}
