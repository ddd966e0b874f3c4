//! The clients that write records: idempotent producers, and transactional ones of both protocols.

use std::collections::HashMap;

use bytes::Bytes;
use fastrand::Rng;

use super::client::{Client, contents, is_volatile};
use super::ledger::{Content, Fact, Place};
use super::workload::{BOOKS, TABLE};
use crate::protocol::messages::add_offsets_to_txn::*;
use crate::protocol::messages::add_partitions_to_txn::*;
use crate::protocol::messages::end_txn::*;
use crate::protocol::messages::txn_offset_commit::*;
use crate::protocol::{ErrorCode, Offset, ProducerId, Str};
use crate::record::{Batch, BatchBuilder, BatchHeader, now_ms};

/// By the protocol that each speaks.
pub const TRANSACTIONAL_IDS: [&str; 2] = ["first", "second"];

fn encode(records: &[Content], header: BatchHeader, random: &mut Rng) -> Bytes {
    let mut builder = BatchBuilder::like(BatchHeader { base_timestamp: now_ms(), max_timestamp: now_ms(), ..header });
    for Content { key, value } in records {
        let value = value.map(|value| format!("{value:<width$}", width = random.usize(..80)));
        builder.push(Some(key.as_bytes()), value.as_ref().map(String::as_bytes));
    }
    builder.finish().to_vec().into()
}

/// Keeps a few batches in flight, and sends one that was refused again before the next for its partition.
pub async fn produce(client: Client, mut random: Rng, name: usize) -> Option<()> {
    let (producer, _) = client.init_producer(None).await?;
    client.note(Fact::GotProducerId(producer));
    let (mut sequences, mut in_flight) = (HashMap::<Place, i32>::new(), Vec::new());
    for left in (0..25).rev() {
        let mut topics = client.broker.topics.all();
        topics.retain(|topic| !topic.is_internal() && topic.name != BOOKS);
        let topic = random.choice(topics)?;
        let index = random.i32(0..topic.partitions.len() as i32);
        let (place, numbers) = ((topic.id, index), client.ledger.lock().numbers(random.u64(1..4)));
        let record = |number| {
            let key = format!("{name}{}", random.u8(..3));
            let erases = topic.name == TABLE && random.u8(..4) == 0;
            if erases {
                client.note(Fact::Erasing { place, key: key.clone(), number });
            }
            Content { key, value: Some(number).filter(|_| !erases) }
        };
        let (records, sequence) = (Vec::from_iter(numbers.clone().map(record)), sequences.entry(place).or_default());
        let header =
            BatchHeader { producer_id: producer, producer_epoch: 0, base_sequence: *sequence, ..BatchHeader::EMPTY };
        let batch = encode(&records, header, &mut random);
        client.note(Fact::Sending { place, producer, batch: batch.clone(), numbers });
        loop {
            match client.produce(13, None, (&topic, index), batch.clone()).await {
                Ok((ticket, offset)) => {
                    break in_flight.push((ticket, place, offset, records.clone(), is_volatile(&topic)));
                }
                Err(ErrorCode::UNKNOWN_TOPIC_ID | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => break,
                Err(code) => assert_eq!(code, ErrorCode::KAFKA_STORAGE_ERROR),
            }
            tokio::task::yield_now().await;
        }
        *sequence += records.len() as i32;
        if left == 0 || random.bool() {
            for (ticket, place, base, records, volatile) in in_flight.drain(..) {
                client.broker.log_manager.wait_durable(ticket).await;
                for (delta, content) in (0..).zip(records) {
                    client.note(Fact::Stored { place, offset: base + delta, content, volatile });
                }
            }
        }
    }
    Some(())
}

/// Each transaction writes to the books, and commits an offset for the group that has the producer's name.
pub async fn transact(client: Client, mut random: Rng, id: Str) -> Option<()> {
    for _ in 0..3 {
        if let Some((producer_id, epoch)) = client.init_producer(Some(id.clone())).await {
            let (client, id, sequences) = (&client, id.clone(), [0; 2]);
            let mut producer = Transactional { client, id, producer_id, epoch, sequences };
            // Now and then one is left open, for the next instance to abort.
            while producer.run_one(&mut random).await.is_some() {}
        }
    }
    Some(())
}

struct Transactional<'a> {
    client: &'a Client,
    id: Str,
    producer_id: ProducerId,
    epoch: i16,
    sequences: [i32; 2],
}

impl Transactional<'_> {
    fn is_first_protocol(&self) -> bool {
        self.id == TRANSACTIONAL_IDS[0]
    }

    async fn run_one(&mut self, random: &mut Rng) -> Option<()> {
        let numbers = Vec::from_iter(self.client.ledger.lock().numbers(random.u64(1..4)));
        for number in &numbers {
            self.write(random.i32(0..2), *number, random).await?;
        }
        self.commit_offset(Offset(numbers[0] as i64)).await?;
        let committed = [None, Some(false), Some(true), Some(true), Some(true)][random.usize(..5)]?;
        if committed {
            self.client.note(Fact::Ending(self.id.clone(), numbers.clone()));
        }
        let (transactional_id, producer_id, producer_epoch) = (self.id.clone(), self.producer_id, self.epoch);
        let request = EndTxnRequest { transactional_id, producer_id, producer_epoch, committed };
        let ended: EndTxnResponse = self.client.call(if self.is_first_protocol() { 4 } else { 5 }, request).await;
        (ended.error_code == ErrorCode::NONE).then_some(())?;
        if committed {
            self.client.note(Fact::Ended(numbers[0]));
        }
        if !self.is_first_protocol() {
            (self.producer_id, self.epoch, self.sequences) = (ended.producer_id, ended.producer_epoch, [0; 2]);
        }
        Some(())
    }

    async fn write(&mut self, index: i32, number: u64, random: &mut Rng) -> Option<()> {
        let (client, topic) = (self.client, self.client.broker.topics.named(BOOKS).ok()?);
        if self.is_first_protocol() {
            let request = AddPartitionsToTxnRequest {
                v3_and_below_transactional_id: self.id.clone(),
                v3_and_below_producer_id: self.producer_id,
                v3_and_below_producer_epoch: self.epoch,
                v3_and_below_topics: vec![AddPartitionsToTxnTopic { name: BOOKS.into(), partitions: vec![index] }],
                ..Default::default()
            };
            client.call::<_, AddPartitionsToTxnResponse>(3, request).await;
        }
        let header = BatchHeader {
            attributes: BatchHeader::TRANSACTIONAL,
            producer_id: self.producer_id,
            producer_epoch: self.epoch,
            base_sequence: self.sequences[index as usize],
            ..BatchHeader::EMPTY
        };
        let batch = encode(&[Content { key: number.to_string(), value: Some(number) }], header, random);
        let version = if self.is_first_protocol() { 11 } else { 13 };
        let (ticket, _) = client.produce(version, Some(self.id.clone()), (&topic, index), batch).await.ok()?;
        client.broker.log_manager.wait_durable(ticket).await;
        self.sequences[index as usize] += 1;
        Some(())
    }

    async fn commit_offset(&self, committed_offset: Offset) -> Option<()> {
        let (id, producer_id, producer_epoch) = (|| self.id.clone(), self.producer_id, self.epoch);
        if self.is_first_protocol() {
            let request =
                AddOffsetsToTxnRequest { transactional_id: id(), producer_id, producer_epoch, group_id: id() };
            self.client.call::<_, AddOffsetsToTxnResponse>(3, request).await;
        }
        let partitions = vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let topics = vec![TxnOffsetCommitRequestTopic { name: BOOKS.into(), partitions, ..Default::default() }];
        let request = TxnOffsetCommitRequest {
            transactional_id: id(),
            group_id: id(),
            producer_id,
            producer_epoch,
            topics,
            ..Default::default()
        };
        let version = if self.is_first_protocol() { 4 } else { 5 };
        let response: TxnOffsetCommitResponse = self.client.call(version, request).await;
        (response.topics[0].partitions[0].error_code == ErrorCode::NONE).then_some(())
    }
}

/// Sends each producer's last batch again, as one does that has not heard of it. It must not be there twice then.
pub async fn retry_last_batches(client: &Client) {
    let mut last = HashMap::new();
    for fact in client.ledger.lock().facts() {
        if let Fact::Sending { place, producer, batch, .. } = fact {
            last.insert(*producer, (*place, batch.clone()));
        }
    }
    for (place, batch) in last.into_values() {
        // A producer that others have followed would write an old value over theirs.
        let Some(topic) = client.broker.topics.with_id(place.0).ok().filter(|topic| topic.name != TABLE) else {
            continue;
        };
        // What it sent before may have been lost too, and is then missed.
        if let Ok((ticket, base)) = client.produce(13, None, (&topic, place.1), batch.clone()).await {
            client.broker.log_manager.wait_durable(ticket).await;
            for (delta, content) in contents(&Batch::parse(&batch).unwrap()) {
                client.note(Fact::Stored { place, offset: base + delta.0, content, volatile: is_volatile(&topic) });
            }
        }
    }
}
