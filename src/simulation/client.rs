//! Sends encoded requests to the broker, as a connection does, and records in the ledger what the responses say.

use std::collections::HashSet;
use std::error::Error;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parking_lot::Mutex;

use super::ledger::{Fact, Ledger, RecordContent};
use super::{DATA_DIR, RUNTIME};
use crate::api::{self, Peer};
use crate::broker::{Broker, ConnectionInfo, DataDir, Loggers};
use crate::disk::recorder::Recorder;
use crate::log::{IsolationLevel, Ticket};
use crate::protocol::messages::fetch::*;
use crate::protocol::messages::init_producer_id::*;
use crate::protocol::messages::produce::*;
use crate::protocol::schema::{Encoding, Wire};
use crate::protocol::{ErrorCode, Frame, Message, Offset, ProducerIdAndEpoch, Reader, Records, Str, TopicIdPartition};
use crate::record::{Batch, BatchHeader};
use crate::security::{Principal, SaslAuthenticator};
use crate::settings::{Durability, Settings, Sources};
use crate::topics::Topic;

pub const FETCH_VERSION: i16 = 13;
pub const INIT_PRODUCER_ID_VERSION: i16 = 5;
/// The first version of Produce that names topics by id.
pub const PRODUCE_VERSION: i16 = 13;

static SETTINGS: LazyLock<Arc<Settings>> = LazyLock::new(|| Settings::load(&Sources::default()).unwrap().into());

/// A broker on the recording disk, one connection to it, and the ledger. Clones share all three.
#[derive(Clone)]
pub struct Client {
    pub broker: Arc<Broker>,
    pub recorder: Arc<Recorder>,
    pub ledger: Arc<Mutex<Ledger>>,
    peer: Arc<Peer>,
}

/// A batch that the broker has appended. It counts as acknowledged once the ticket is complete.
#[derive(Debug, PartialEq)]
pub struct SimulatedBatch {
    pub ticket: Ticket,
    pub base_offset: Offset,
}

#[derive(Clone, Debug)]
pub struct ConsumedRecord {
    pub offset: Offset,
    pub content: RecordContent,
}

/// What a consumer finds in a partition.
#[derive(Debug)]
pub struct ConsumedPartition {
    pub start: Offset,
    pub end: Offset,
    pub records: Vec<ConsumedRecord>,
}

impl Client {
    /// Starts a broker on the recorder's disk, and connects to it.
    pub fn start(recorder: &Arc<Recorder>, ledger: Ledger) -> Result<Self, Box<dyn Error>> {
        Self::start_with(SETTINGS.clone(), recorder, ledger)
    }

    /// Does what `start` does, with other settings than the defaults.
    pub fn start_with(
        settings: Arc<Settings>,
        recorder: &Arc<Recorder>,
        ledger: Ledger,
    ) -> Result<Self, Box<dyn Error>> {
        let dir = DataDir::open(recorder.disk(), &recorder.root().join(DATA_DIR), None)?;
        Self::connect(Broker::open(settings, Loggers::default(), dir)?, recorder, ledger)
    }

    /// Completes the start of a broker that has just been opened on the recorder's disk, and connects to it.
    pub fn connect(broker: Broker, recorder: &Arc<Recorder>, ledger: Ledger) -> Result<Self, Box<dyn Error>> {
        RUNTIME.block_on(broker.finish_startup())?;
        let peer = Arc::new(anonymous_peer(&broker));
        Ok(Self { broker: Arc::new(broker), recorder: recorder.clone(), ledger: Arc::new(Mutex::new(ledger)), peer })
    }

    /// Adds a fact that is true from now on to the ledger.
    pub fn record(&self, fact: Fact) {
        self.ledger.lock().record(self.recorder.now(), fact);
    }

    /// Records that the topic exists as it is now.
    pub fn record_topic(&self, topic: &Topic) {
        self.record(Fact::TopicSeen {
            id: topic.id,
            name: topic.name.clone(),
            partition_count: topic.partitions.len(),
            jitter_ms: topic.settings.segment_jitter_ms,
        });
    }

    /// Records what a consumer has found in a partition.
    pub fn record_consumed(&self, topic: &Topic, index: i32, consumed: &ConsumedPartition) {
        let partition = TopicIdPartition::new(topic.id, index);
        let is_volatile = is_volatile(topic);
        for ConsumedRecord { offset, content } in consumed.records.iter().cloned() {
            self.record(Fact::RecordStored { partition, offset, content, is_volatile });
        }
        self.record(Fact::EndSeen { partition, offset: consumed.end, is_volatile });
    }

    /// Returns a number that is greater than all that were used before.
    pub fn take_number(&self) -> u64 {
        self.ledger.lock().take_numbers(1).start
    }

    /// Returns the topics that are not internal, sorted by name.
    pub fn user_topics(&self) -> Vec<Arc<Topic>> {
        let mut topics = self.broker.topics.all();
        topics.retain(|topic| !topic.is_internal());
        topics
    }

    /// Sends a request and returns its response, which a real client would get only once the ticket is complete.
    async fn send<Q: Message, R: Message>(&self, version: i16, request: Q) -> (Ticket, R) {
        let form = Q::form(version);
        let mut frame = request_header(Q::KEY, version, form);
        request.write(&mut frame, form);
        let reply = api::handle(&self.broker, &self.peer, frame_to_bytes(frame)).await.unwrap();

        // A response begins with its size and its correlation id. A flexible one adds an empty list of tagged fields.
        let header_size = if form.flexible { 9 } else { 8 };
        let body = frame_to_bytes(reply.frame.unwrap()).slice(header_size..);
        (reply.ticket, R::decode(&mut Reader::new(body), version).unwrap())
    }

    /// Sends a request, and returns its response when a real client would get it.
    pub async fn call<Q: Message, R: Message>(&self, version: i16, request: Q) -> R {
        let (ticket, response) = self.send(version, request).await;
        self.wait_durable(ticket).await;
        response
    }

    pub async fn wait_durable(&self, ticket: Ticket) {
        self.broker.log_manager.wait_durable(ticket).await;
    }

    /// Sends InitProducerId. Returns `None` if the broker answers with an error.
    pub async fn init_producer(&self, transactional_id: Option<Str>) -> Option<ProducerIdAndEpoch> {
        let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms: 60_000, ..Default::default() };
        let response: InitProducerIdResponse = self.call(INIT_PRODUCER_ID_VERSION, request).await;
        if response.error_code != ErrorCode::NONE {
            return None;
        }
        Some(ProducerIdAndEpoch { id: response.producer_id, epoch: response.producer_epoch })
    }

    /// Sends one batch, without waiting until it is durable. Versions before `PRODUCE_VERSION` name the topic by name,
    /// so they must not be used on a topic that is deleted and created again.
    pub async fn produce(
        &self,
        version: i16,
        transactional_id: Option<Str>,
        topic: &Topic,
        index: i32,
        batch: Bytes,
    ) -> Result<SimulatedBatch, ErrorCode> {
        let partition_data = vec![PartitionProduceData { index, records: Some(Records::Bytes(batch)) }];
        let topic_data = vec![TopicProduceData { name: topic.name.clone(), topic_id: topic.id, partition_data }];
        let request = ProduceRequest { transactional_id, acks: -1, timeout_ms: 0, topic_data };
        let (ticket, response): (_, ProduceResponse) = self.send(version, request).await;

        let result = &response.responses[0].partition_responses[0];
        if result.error_code != ErrorCode::NONE {
            return Err(result.error_code);
        }
        Ok(SimulatedBatch { ticket, base_offset: result.base_offset })
    }

    async fn fetch(&self, partition: TopicIdPartition, offset: Offset, isolation: IsolationLevel) -> PartitionData {
        let TopicIdPartition { topic_id, partition } = partition;
        let requested =
            FetchPartition { partition, fetch_offset: offset, partition_max_bytes: 1 << 20, ..Default::default() };
        let topics = vec![FetchTopic { topic_id, partitions: vec![requested], ..Default::default() }];
        let isolation_level = match isolation {
            IsolationLevel::Uncommitted => 0,
            IsolationLevel::Committed => 1,
        };
        let request = FetchRequest { topics, isolation_level, ..Default::default() };
        let mut response: FetchResponse = self.call(FETCH_VERSION, request).await;
        response.responses.remove(0).partitions.remove(0)
    }

    /// Reads a partition from its start to its end.
    pub async fn consume(
        &self,
        topic: &Topic,
        index: i32,
        isolation: IsolationLevel,
    ) -> Result<ConsumedPartition, ErrorCode> {
        let start = topic.partitions[index as usize].offset_snapshot().log_start_offset;
        let mut consumed = ConsumedPartition { start, end: start, records: Vec::new() };
        loop {
            let data = self.fetch(TopicIdPartition::new(topic.id, index), consumed.end, isolation).await;
            if data.error_code != ErrorCode::NONE {
                return Err(data.error_code);
            }
            let Some(Records::Bytes(batches)) = data.records else { return Err(data.error_code) };

            if batches.is_empty() {
                let end = match isolation {
                    IsolationLevel::Uncommitted => data.high_watermark,
                    IsolationLevel::Committed => data.last_stable_offset,
                };
                assert!(consumed.end >= end, "a consumer is stuck at {} in {}-{index}", consumed.end, topic.name);
                return Ok(consumed);
            }
            consumed.add_batches(&batches, data.aborted_transactions.unwrap_or_default());
        }
    }
}

impl ConsumedPartition {
    /// Adds the batches of one response. As a consumer does, it skips markers, the records of aborted transactions, and
    /// the records before the offset that was fetched.
    pub fn add_batches(&mut self, mut batches: &[u8], aborted_txns: Vec<AbortedTransaction>) {
        let fetch_offset = self.end;
        let mut upcoming_aborts = aborted_txns.into_iter().peekable();
        let mut aborting_producers = HashSet::new();

        while !batches.is_empty() {
            let batch = Batch::parse(batches).expect("only valid batches are served");
            let header = batch.header;
            assert!(header.next_offset() > self.end, "offsets rise");
            batches = &batches[header.size as usize..];
            self.end = header.next_offset();

            while let Some(aborted) = upcoming_aborts.next_if(|txn| txn.first_offset <= header.last_offset()) {
                aborting_producers.insert(aborted.producer_id);
            }
            if header.has_flag(BatchHeader::CONTROL) {
                aborting_producers.remove(&header.producer_id);
            } else if !aborting_producers.contains(&header.producer_id) {
                self.records.extend(decode_records(&batch).into_iter().filter(|record| record.offset >= fetch_offset));
            }
        }
    }
}

/// Returns whether a power cut may take acknowledged records of this topic.
pub fn is_volatile(topic: &Topic) -> bool {
    topic.settings.durability == Durability::PageCache
}

/// Returns the records of a batch that the simulation has produced.
pub fn decode_records(batch: &Batch<'_>) -> Vec<ConsumedRecord> {
    let to_text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let mut records = Vec::new();
    let walked = batch.for_each_record(|record| {
        let key = to_text(record.key.unwrap_or_default());
        let value = record.value.map(|value| to_text(value).trim().parse().expect("a value that was sent"));
        records.push(ConsumedRecord { offset: record.offset(&batch.header), content: RecordContent { key, value } });
    });
    walked.unwrap();
    records
}

pub fn anonymous_peer(broker: &Broker) -> Peer {
    Peer {
        info: ConnectionInfo::new(Peer::next_connection_number(), ([127, 0, 0, 1], 1).into(), "PLAINTEXT".into())
            .into(),
        realm: None,
        authenticator: SaslAuthenticator::authenticated_as(Principal::anonymous()).into(),
        meter: Default::default(),
        broker_host: "localhost".into(),
        broker_port: 1,
        can_reach_advertised_address: true,
        closing: Default::default(),
        request_memory: api::RequestMemory::new(broker.clients.memory.clone()),
        has_share_sessions: false.into(),
        replication_session: Mutex::default(),
    }
}

/// Returns a frame that holds the header of a request whose body has this form.
fn request_header(api_key: i16, version: i16, body_form: Encoding) -> Frame {
    let correlation_id = 0_i32;
    let client_id_length = 0_i16;
    let header_form = Encoding { version: 0, flexible: false };

    let mut frame = Frame::default();
    api_key.write(&mut frame, header_form);
    version.write(&mut frame, header_form);
    correlation_id.write(&mut frame, header_form);
    client_id_length.write(&mut frame, header_form);
    if body_form.flexible {
        frame.put_tagged_fields(Vec::new());
    }
    frame
}

pub fn frame_to_bytes(frame: Frame) -> Bytes {
    let mut bytes = Vec::new();
    frame.into_chunks(|chunk| bytes.extend(chunk.into_bytes().unwrap()));
    bytes.into()
}
