//! Sends encoded requests to the broker, as a connection does, and notes what they tell.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::ledger::{Content, Fact, Ledger, Place};
use crate::api::{self, Peer};
use crate::broker::{Broker, ConnectionInfo};
use crate::disk::recorder::Recorder;
use crate::fetch::ResponseMemory;
use crate::log::Ticket;
use crate::protocol::messages::fetch::*;
use crate::protocol::messages::init_producer_id::*;
use crate::protocol::messages::produce::*;
use crate::protocol::schema::Form;
use crate::protocol::schema::Wire;
use crate::protocol::{ErrorCode, Frame, Message, Offset, ProducerId, Reader, Records, Str};
use crate::record::{Batch, BatchHeader};
use crate::security::{Principal, SaslAuthenticator};
use crate::settings::Durability;
use crate::topics::Topic;

#[derive(Clone)]
pub struct Client {
    pub broker: Arc<Broker>,
    pub recorder: Arc<Recorder>,
    pub ledger: Arc<Mutex<Ledger>>,
    peer: Arc<Peer>,
}

/// What a consumer finds in a partition.
#[derive(Debug, Default)]
pub struct Seen {
    pub start: Offset,
    pub end: Offset,
    pub records: Vec<(Offset, Content)>,
}

fn to_bytes(frame: Frame) -> Bytes {
    let mut bytes = Vec::new();
    frame.into_chunks(|chunk| bytes.extend(chunk.into_bytes().unwrap()));
    bytes.into()
}

pub fn is_volatile(topic: &Topic) -> bool {
    topic.settings.durability == Durability::PageCache
}

impl Client {
    pub fn start(recorder: &Arc<Recorder>, ledger: Ledger) -> Result<Self, Box<dyn std::error::Error>> {
        let peer = Peer {
            info: ConnectionInfo::new(Peer::next_number(), ([127, 0, 0, 1], 1).into(), "PLAINTEXT".into()).into(),
            realm: None,
            login: SaslAuthenticator::as_principal(Principal::anonymous()).into(),
            meter: Default::default(),
            broker_host: "localhost".into(),
            broker_port: 1,
            came_as_advertised: true,
            closing: Default::default(),
            backlog: ResponseMemory::new(usize::MAX).into(),
            turn: Default::default(),
            has_share_sessions: false.into(),
        };
        let (broker, ledger) = (super::open(recorder)?.into(), Arc::new(ledger.into()));
        Ok(Self { broker, recorder: recorder.clone(), ledger, peer: peer.into() })
    }

    pub fn note(&self, fact: Fact) {
        self.ledger.lock().note(self.recorder.now(), fact);
    }

    pub fn note_topic(&self, topic: &Topic) {
        let (partitions, jitter_ms) = (topic.partitions.len(), topic.settings.segment_jitter_ms);
        self.note(Fact::Made { id: topic.id, name: topic.name.clone(), partitions, jitter_ms });
    }

    /// The response, which may be believed once the ticket is complete.
    pub async fn send<Q: Message, R: Message>(&self, version: i16, request: Q) -> (Ticket, R) {
        let (mut frame, fixed, form) = (Frame::default(), Form { version: 0, flexible: false }, Q::form(version));
        [Q::KEY, version, 0, 0, 0].iter().for_each(|field| field.write(&mut frame, fixed));
        if form.flexible {
            frame.tagged_fields(Vec::new());
        }
        request.write(&mut frame, form);
        let reply = api::handle(&self.broker, &self.peer, to_bytes(frame)).await.unwrap();
        let body = to_bytes(reply.frame.unwrap()).slice(8 + usize::from(form.flexible)..);
        (reply.ticket, R::decode(&mut Reader::new(body), version).unwrap())
    }

    pub async fn call<Q: Message, R: Message>(&self, version: i16, request: Q) -> R {
        let (ticket, response) = self.send(version, request).await;
        self.broker.log_manager.wait_durable(ticket).await;
        response
    }

    pub async fn init_producer(&self, transactional_id: Option<Str>) -> Option<(ProducerId, i16)> {
        let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms: 60_000, ..Default::default() };
        let response: InitProducerIdResponse = self.call(5, request).await;
        (response.error_code == ErrorCode::NONE).then_some((response.producer_id, response.producer_epoch))
    }

    /// Versions before 13 name the topic, and so must not meet one that is made anew.
    pub async fn produce(
        &self,
        version: i16,
        transactional_id: Option<Str>,
        (topic, index): (&Topic, i32),
        batch: Bytes,
    ) -> Result<(Ticket, Offset), ErrorCode> {
        let partition_data = vec![PartitionProduceData { index, records: Some(Records::Bytes(batch)) }];
        let topic_data = vec![TopicProduceData { name: topic.name.clone(), topic_id: topic.id, partition_data }];
        let request = ProduceRequest { transactional_id, acks: -1, timeout_ms: 0, topic_data };
        let (ticket, response): (_, ProduceResponse) = self.send(version, request).await;
        match &response.responses[0].partition_responses[0] {
            PartitionProduceResponse { error_code: ErrorCode::NONE, base_offset, .. } => Ok((ticket, *base_offset)),
            refused => Err(refused.error_code),
        }
    }

    async fn fetch(&self, (topic_id, partition): Place, offset: Offset, committed: bool) -> PartitionData {
        let wanted =
            FetchPartition { partition, fetch_offset: offset, partition_max_bytes: 1 << 20, ..Default::default() };
        let topics = vec![FetchTopic { topic_id, partitions: vec![wanted], ..Default::default() }];
        let request = FetchRequest { topics, isolation_level: committed.into(), ..Default::default() };
        self.call::<_, FetchResponse>(13, request).await.responses.remove(0).partitions.remove(0)
    }

    /// Reads a partition from its start to its end.
    pub async fn consume(&self, topic: &Topic, index: i32, committed: bool) -> Result<Seen, ErrorCode> {
        let start = topic.partitions[index as usize].offset_snapshot().log_start_offset;
        let mut seen = Seen { start, end: start, records: Vec::new() };
        loop {
            let data = self.fetch((topic.id, index), seen.end, committed).await;
            let (ErrorCode::NONE, Some(Records::Bytes(bytes))) = (data.error_code, data.records) else {
                return Err(data.error_code);
            };
            if bytes.is_empty() {
                let end = if committed { data.last_stable_offset } else { data.high_watermark };
                assert!(seen.end >= end, "a consumer is stuck at {} in {}-{index}", seen.end, topic.name);
                return Ok(seen);
            }
            let mut aborted = data.aborted_transactions.unwrap_or_default().into_iter().peekable();
            let (mut rest, mut aborting, from) = (&bytes[..], HashSet::new(), seen.end);
            while !rest.is_empty() {
                let batch = Batch::parse(rest).expect("only sound batches are served");
                let header = batch.header;
                assert!(header.next_offset() > seen.end, "offsets rise");
                (rest, seen.end) = (&rest[header.size as usize..], header.next_offset());
                while let Some(begun) = aborted.next_if(|it| it.first_offset <= header.last_offset()) {
                    aborting.insert(begun.producer_id);
                }
                if header.has(BatchHeader::CONTROL) {
                    aborting.remove(&header.producer_id);
                } else if !aborting.contains(&header.producer_id) {
                    seen.records.extend(contents(&batch).into_iter().filter(|(offset, _)| *offset >= from));
                }
            }
        }
    }

    pub fn note_seen(&self, topic: &Topic, index: i32, seen: &Seen) {
        let (place, volatile) = ((topic.id, index), is_volatile(topic));
        for (offset, content) in seen.records.iter().cloned() {
            self.note(Fact::Stored { place, offset, content, volatile });
        }
        self.note(Fact::Reached { place, offset: seen.end, volatile });
    }
}

pub fn contents(batch: &Batch<'_>) -> Vec<(Offset, Content)> {
    let (text, mut all) = (|bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap(), Vec::new());
    let walked = batch.for_each(|record| {
        let value = record.value.map(|value| text(value).trim().parse().expect("a value that was sent"));
        all.push((record.offset(&batch.header), Content { key: text(record.key.unwrap_or_default()), value }));
    });
    walked.map(|()| all).unwrap()
}
