//! A client of the set. It sends each request over a new connection, and records what the responses say.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::NODE_IDS;
use super::environment::{Environment, Failure};
use super::observations::Observations;
use crate::protocol::messages::fetch::*;
use crate::protocol::messages::init_producer_id::*;
use crate::protocol::messages::produce::*;
use crate::protocol::{
    ErrorCode, LeaderEpoch, Message, Offset, ProducerIdAndEpoch, Records, RequestHeader, Str, TopicIdPartition,
    read_response,
};
use crate::record::BatchHeader;
use crate::simulation::client::{
    ConsumedPartition, ConsumedRecord, FETCH_VERSION, INIT_PRODUCER_ID_VERSION, PRODUCE_VERSION,
};
use crate::simulation::ledger::{Fact, RecordContent};
use crate::simulation::one_in;
use crate::simulation::producers::encode_batch;

const READ_COMMITTED: i8 = 1;
/// The timeout of a request doubles with each one in a row that got no answer, up to this many times.
const MAX_TIMEOUT_DOUBLINGS: u32 = 8;

pub struct Client {
    pub environment: Arc<Environment>,
    pub random: Rng,
    timeouts_in_a_row: u32,
}

/// A batch that may be sent more than once.
pub struct Write {
    pub partition: TopicIdPartition,
    pub version: i16,
    pub transactional_id: Option<Str>,
    /// Versions before `PRODUCE_VERSION` name the topic by this.
    pub topic_name: Str,
    records: Vec<RecordContent>,
    batch: Bytes,
    epoch_at_start: LeaderEpoch,
}

impl Client {
    pub fn new(environment: &Arc<Environment>) -> Self {
        Self { environment: environment.clone(), random: environment.fork_random(), timeouts_in_a_row: 0 }
    }

    pub fn record(&self, fact: Fact) {
        self.environment.observations.lock().record(fact);
    }

    /// Adds to the observations, and fails the simulation if they contradict each other.
    pub fn observe(&self, add: impl FnOnce(&mut Observations) -> Result<(), Failure>) {
        if let Err(failure) = add(&mut self.environment.observations.lock()) {
            self.environment.fail(failure);
        }
    }

    pub fn take_numbers(&self, count: u64) -> Range<u64> {
        self.environment.observations.lock().ledger.take_numbers(count)
    }

    /// Waits for about this many steps.
    pub async fn pause(&mut self, steps: f32) {
        sleep(self.environment.step_time().mul_f32(2.0 * steps * self.random.f32())).await;
    }

    /// Returns the node that the client takes for the leader. Now and then that is a wrong one.
    pub fn guess_leader(&mut self) -> i32 {
        let leader_id = self.environment.store.leader_id().filter(|_| !one_in(10, &mut self.random));
        leader_id.unwrap_or(NODE_IDS[self.random.usize(..NODE_IDS.len())])
    }

    /// Sends a request to a node. Returns `None` if there is no response.
    pub async fn call<Q: Message, R: Message>(&mut self, node_id: i32, version: i16, request: &Q) -> Option<R> {
        Some(self.call_with_epoch(node_id, version, request).await?.0)
    }

    pub async fn call_leader<Q: Message, R: Message>(&mut self, version: i16, request: &Q) -> Option<R> {
        let node_id = self.guess_leader();
        self.call(node_id, version, request).await
    }

    /// Returns the response, and the epoch of the node that gave it.
    async fn call_with_epoch<Q: Message, R: Message>(
        &mut self,
        node_id: i32,
        version: i16,
        request: &Q,
    ) -> Option<(R, LeaderEpoch)> {
        let Environment { network, store, .. } = &*self.environment;
        let header = RequestHeader { api_key: Q::KEY, version, correlation_id: 0, client_id: Str::new() };
        let frame = Bytes::from(header.encode(request));
        let exchange = async { network.connect_client(node_id).await?.exchange(frame).await };

        // The client gives up early when it learns of another leader.
        let timeouts = self.environment.timeouts();
        let epoch = store.epoch();
        let learn_of_new_leader = async {
            store.wait_for_other_epoch(epoch).await;
            sleep(timeouts.heartbeat * 2).await;
        };
        let max_wait = timeouts.failover * (2 << self.timeouts_in_a_row.min(MAX_TIMEOUT_DOUBLINGS));
        let result = tokio::select! {
            biased;
            result = timeout(max_wait, exchange) => result,
            () = learn_of_new_leader => return None,
        };

        self.timeouts_in_a_row = if result.is_ok() { 0 } else { self.timeouts_in_a_row + 1 };
        let response = result.ok()?.ok()?;
        let (_correlation_id, body) = read_response(response.frame, version).unwrap();
        Some((body, response.epoch))
    }

    pub async fn init_producer(&mut self, transactional_id: Option<Str>) -> Option<ProducerIdAndEpoch> {
        let is_idempotent_only = transactional_id.is_none();
        let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms: 60_000, ..Default::default() };
        let response: InitProducerIdResponse = self.call_leader(INIT_PRODUCER_ID_VERSION, &request).await?;
        if response.error_code != ErrorCode::NONE {
            return None;
        }
        // A transactional id keeps its producer id, and gets each epoch of it once.
        if is_idempotent_only || response.producer_epoch == 0 {
            self.observe(|observations| observations.record_producer_id(response.producer_id));
        }
        Some(ProducerIdAndEpoch { id: response.producer_id, epoch: response.producer_epoch })
    }

    /// Encodes the records, which have these numbers, and records that they may be in the partition from now on.
    pub fn begin_write(
        &mut self,
        partition: TopicIdPartition,
        header: BatchHeader,
        numbers: Range<u64>,
        records: Vec<RecordContent>,
    ) -> Write {
        let batch = encode_batch(&records, header, &mut self.random);
        self.record(Fact::BatchSent { partition, producer_id: header.producer_id, batch: batch.clone(), numbers });
        Write {
            partition,
            version: PRODUCE_VERSION,
            transactional_id: None,
            topic_name: Str::new(),
            records,
            batch,
            epoch_at_start: self.environment.observations.lock().acknowledging_epoch(),
        }
    }

    /// Sends the batch once. Returns the node's error code, or `None` if there is no response.
    pub async fn produce(&mut self, node_id: i32, write: &Write) -> Option<ErrorCode> {
        let TopicIdPartition { topic_id, partition: index } = write.partition;
        let partition_data = vec![PartitionProduceData { index, records: Some(Records::Bytes(write.batch.clone())) }];
        let topic_data = vec![TopicProduceData { name: write.topic_name.clone(), topic_id, partition_data }];
        let transactional_id = write.transactional_id.clone();
        let request = ProduceRequest { transactional_id, acks: -1, timeout_ms: 60_000, topic_data };
        let (response, epoch): (ProduceResponse, _) = self.call_with_epoch(node_id, write.version, &request).await?;

        let result = &response.responses[0].partition_responses[0];
        if result.error_code != ErrorCode::NONE {
            return Some(result.error_code);
        }
        self.observe(|observations| observations.record_acknowledgement(node_id, epoch, write.epoch_at_start));
        // The records of a transaction count only once it is committed.
        if write.transactional_id.is_none() {
            for (delta, content) in (0..).zip(write.records.clone()) {
                let record = ConsumedRecord { offset: result.base_offset + delta, content };
                self.observe(|observations| observations.record_stored(write.partition, record));
            }
        }
        Some(ErrorCode::NONE)
    }

    /// Sends a new record without a producer id. Returns whether it was acknowledged.
    pub async fn write_new_record(&mut self, node_id: i32, partition: TopicIdPartition) -> bool {
        let numbers = self.take_numbers(1);
        let record = RecordContent { key: String::new(), value: Some(numbers.start) };
        let write = self.begin_write(partition, BatchHeader::EMPTY, numbers, vec![record]);
        self.produce(node_id, &write).await == Some(ErrorCode::NONE)
    }

    /// Fetches committed records from `consumed.end` on, and adds them. Returns the node's last stable offset.
    pub async fn fetch(
        &mut self,
        node_id: i32,
        partition: TopicIdPartition,
        consumed: &mut ConsumedPartition,
    ) -> Result<Offset, ErrorCode> {
        let requested = FetchPartition {
            partition: partition.partition,
            fetch_offset: consumed.end,
            partition_max_bytes: 1 << 20,
            ..Default::default()
        };
        let topics =
            vec![FetchTopic { topic_id: partition.topic_id, partitions: vec![requested], ..Default::default() }];
        let request = FetchRequest { topics, isolation_level: READ_COMMITTED, ..Default::default() };
        let response: Option<FetchResponse> = self.call(node_id, FETCH_VERSION, &request).await;

        let data = response.ok_or(ErrorCode::REQUEST_TIMED_OUT)?.responses.remove(0).partitions.remove(0);
        if data.error_code != ErrorCode::NONE {
            return Err(data.error_code);
        }
        if let Some(Records::Bytes(batches)) = data.records {
            consumed.add_batches(&batches, data.aborted_transactions.unwrap_or_default());
        }
        Ok(data.last_stable_offset)
    }

    /// Fetches once from `offset` on, and records what the node shows. Returns the offset of the next fetch.
    pub async fn read(
        &mut self,
        node_id: i32,
        partition: TopicIdPartition,
        offset: Offset,
    ) -> Result<Offset, ErrorCode> {
        let mut consumed = ConsumedPartition { start: offset, end: offset, records: Vec::new() };
        let last_stable_offset = self.fetch(node_id, partition, &mut consumed).await?;

        if !consumed.records.is_empty() && self.environment.store.leader_id() != Some(node_id) {
            self.environment.observations.lock().standby_reads += 1;
        }
        if consumed.end > offset {
            self.record(Fact::EndSeen { partition, offset: last_stable_offset, is_volatile: false });
        }
        for record in consumed.records {
            self.observe(|observations| observations.record_stored(partition, record));
        }
        Ok(consumed.end)
    }
}
