//! The transactional producers of a set. Each transaction writes records and commits an offset.
//!
//! The producer of transaction version 2 retries, so its transactions go on across failovers. The one of version 1 gives
//! up when a response is missing, because a request that it repeated could arrive again during its next transaction.

use super::client::Client;
use super::workload::{Partitions, is_retriable};
use crate::protocol::messages::add_offsets_to_txn::*;
use crate::protocol::messages::add_partitions_to_txn::*;
use crate::protocol::messages::end_txn::*;
use crate::protocol::messages::txn_offset_commit::*;
use crate::protocol::{ErrorCode, Message, Offset, Str};
use crate::simulation::ledger::{Fact, RecordContent};
use crate::simulation::transactions::{
    ADD_OFFSETS_TO_TXN_VERSION, ADD_PARTITIONS_TO_TXN_VERSION, TransactionalProducer, TxnAbandoned,
};
use crate::simulation::workload::TRANSACTIONAL_TOPIC;

pub async fn run(mut client: Client, transactional_id: Str, partitions: Partitions) {
    loop {
        if let Some(id) = client.init_producer(Some(transactional_id.clone())).await {
            let producer = TransactionalProducer::new(transactional_id.clone(), id);
            let mut instance = Instance { client: &mut client, producer, partitions };
            while instance.run_transaction().await.is_ok() {
                instance.client.pause(4.0).await;
            }
        }
        client.pause(2.0).await;
    }
}

struct Instance<'a> {
    client: &'a mut Client,
    producer: TransactionalProducer,
    partitions: Partitions,
}

impl Instance<'_> {
    async fn run_transaction(&mut self) -> Result<(), TxnAbandoned> {
        let count = self.client.random.u64(1..4);
        let numbers: Vec<_> = self.client.take_numbers(count).collect();
        let first_number = numbers[0];
        for number in &numbers {
            self.write_record(*number).await?;
            self.client.pause(1.0).await;
        }
        self.commit_offset(Offset(first_number as i64)).await?;

        let commits = match self.client.random.u8(..8) {
            0 => return Err(TxnAbandoned),
            1 | 2 => false,
            _ => true,
        };
        if commits {
            let transactional_id = self.producer.transactional_id.clone();
            self.client.record(Fact::TxnCommitRequested { transactional_id, numbers });
        }
        let request = self.producer.end_txn_request(commits);
        let version = self.producer.versions().end_txn;
        let response = self.call(version, &request, |response: &EndTxnResponse| response.error_code).await?;
        if commits {
            self.client.record(Fact::TxnCommitted { first_number });
        }
        self.producer.on_transaction_ended(&response);
        Ok(())
    }

    /// Writes one record, whose key and value are both `number`.
    async fn write_record(&mut self, number: u64) -> Result<(), TxnAbandoned> {
        let partition = self.client.random.choice(self.partitions.transactional).unwrap();
        if self.producer.is_v1() {
            let request = self.producer.add_partition_request(partition.partition);
            let code_of = |response: &AddPartitionsToTxnResponse| {
                response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            };
            self.call(ADD_PARTITIONS_TO_TXN_VERSION, &request, code_of).await?;
        }

        let header = self.producer.take_batch_header(partition.partition);
        let record = RecordContent { key: number.to_string(), value: Some(number) };
        let mut write = self.client.begin_write(partition, header, number..number + 1, vec![record]);
        write.version = self.producer.versions().produce;
        write.transactional_id = Some(self.producer.transactional_id.clone());
        write.topic_name = TRANSACTIONAL_TOPIC.into();
        loop {
            let node_id = self.client.guess_leader();
            match self.client.produce(node_id, &write).await {
                Some(ErrorCode::NONE) => return Ok(()),
                code => self.wait_before_retry(code).await?,
            }
        }
    }

    async fn commit_offset(&mut self, offset: Offset) -> Result<(), TxnAbandoned> {
        if self.producer.is_v1() {
            let request = self.producer.add_offsets_request();
            let code_of = |response: &AddOffsetsToTxnResponse| response.error_code;
            self.call(ADD_OFFSETS_TO_TXN_VERSION, &request, code_of).await?;
        }

        let request = self.producer.offset_commit_request(offset);
        let code_of = |response: &TxnOffsetCommitResponse| response.topics[0].partitions[0].error_code;
        self.call(self.producer.versions().txn_offset_commit, &request, code_of).await.map(drop)
    }

    /// Sends the request until it succeeds, or until the producer gives up.
    async fn call<Q: Message, R: Message>(
        &mut self,
        version: i16,
        request: &Q,
        code_of: impl Fn(&R) -> ErrorCode,
    ) -> Result<R, TxnAbandoned> {
        loop {
            match self.client.call_leader(version, request).await {
                Some(response) if code_of(&response) == ErrorCode::NONE => return Ok(response),
                response => self.wait_before_retry(response.as_ref().map(&code_of)).await?,
            }
        }
    }

    /// Fails unless the producer retries after this error. `None` stands for a missing response.
    async fn wait_before_retry(&mut self, code: Option<ErrorCode>) -> Result<(), TxnAbandoned> {
        let may_retry = code.map_or(!self.producer.is_v1(), is_retriable);
        if !may_retry {
            return Err(TxnAbandoned);
        }
        self.client.pause(1.0).await;
        Ok(())
    }
}
