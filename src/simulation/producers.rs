//! The idempotent producers of the workload.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;

use super::client::{Client, PRODUCE_VERSION, SimulatedBatch, decode_records, is_volatile};
use super::ledger::{Fact, RecordContent};
use super::one_in;
use super::workload::{COMPACTED_TOPIC, TRANSACTIONAL_TOPIC};
use crate::protocol::{ErrorCode, ProducerId, TopicIdPartition};
use crate::record::{Batch, BatchBuilder, BatchHeader, now_ms};
use crate::topics::Topic;

const BATCHES_PER_PRODUCER: usize = 25;
const KEYS_PER_PRODUCER: u8 = 3;

/// Builds a batch with the producer fields of `header`. Values are padded with spaces, so that batches differ in size.
pub fn encode_batch(records: &[RecordContent], header: BatchHeader, random: &mut Rng) -> Bytes {
    let mut builder =
        BatchBuilder::with_header(BatchHeader { base_timestamp: now_ms(), max_timestamp: now_ms(), ..header });
    for RecordContent { key, value } in records {
        let value = value.map(|value| format!("{value:<width$}", width = random.usize(..80)));
        builder.push(Some(key.as_bytes()), value.as_ref().map(String::as_bytes));
    }
    builder.finish().to_vec().into()
}

/// Runs one producer, which keeps a few batches in flight. `producer_index` sets its keys apart from the others'.
pub async fn run(client: Client, mut random: Rng, producer_index: usize) {
    let Some(assigned) = client.init_producer(None).await else { return };
    client.record(Fact::ProducerIdAssigned(assigned.id));
    let mut producer =
        IdempotentProducer { client: &client, producer_index, id: assigned.id, next_sequences: HashMap::new() };

    let mut in_flight = Vec::new();
    for batch_number in 1..=BATCHES_PER_PRODUCER {
        let mut topics = client.user_topics();
        topics.retain(|topic| topic.name != TRANSACTIONAL_TOPIC);
        let Some(topic) = random.choice(topics) else { return };
        let index = random.i32(0..topic.partitions.len() as i32);
        if let Some(batch) = producer.send_batch(&topic, index, &mut random).await {
            in_flight.push(batch);
        }

        let is_last_batch = batch_number == BATCHES_PER_PRODUCER;
        if is_last_batch || random.bool() {
            for batch in in_flight.drain(..) {
                batch.wait_for_acknowledgement(&client).await;
            }
        }
    }
}

struct IdempotentProducer<'a> {
    client: &'a Client,
    producer_index: usize,
    id: ProducerId,
    next_sequences: HashMap<TopicIdPartition, i32>,
}

impl IdempotentProducer<'_> {
    /// Sends a batch of new records. Returns `None` if the partition has been deleted.
    async fn send_batch(&mut self, topic: &Topic, index: i32, random: &mut Rng) -> Option<UnacknowledgedBatch> {
        let partition = TopicIdPartition::new(topic.id, index);
        let numbers = self.client.ledger.lock().take_numbers(random.u64(1..4));
        let records = self.new_records(topic, partition, numbers.clone(), random);

        let next_sequence = self.next_sequences.entry(partition).or_default();
        let header = BatchHeader {
            producer_id: self.id,
            producer_epoch: 0,
            base_sequence: *next_sequence,
            ..BatchHeader::EMPTY
        };
        *next_sequence += records.len() as i32;
        let batch = encode_batch(&records, header, random);

        self.client.record(Fact::BatchSent { partition, producer_id: self.id, batch: batch.clone(), numbers });
        let produced = self.produce_with_retries(topic, index, batch).await?;
        Some(UnacknowledgedBatch { partition, produced, records, is_volatile: is_volatile(topic) })
    }

    /// Returns a record for each number. In the compacted topic, some are tombstones.
    fn new_records(
        &self,
        topic: &Topic,
        partition: TopicIdPartition,
        numbers: Range<u64>,
        random: &mut Rng,
    ) -> Vec<RecordContent> {
        let mut records = Vec::new();
        for number in numbers {
            let key = format!("{}{}", self.producer_index, random.u8(..KEYS_PER_PRODUCER));
            let is_tombstone = topic.name == COMPACTED_TOPIC && one_in(4, random);
            if is_tombstone {
                self.client.record(Fact::TombstoneSent { partition, key: key.clone(), number });
                records.push(RecordContent { key, value: None });
            } else {
                records.push(RecordContent { key, value: Some(number) });
            }
        }
        records
    }

    /// Sends the batch again after each storage error, so that no later batch overtakes it. Returns `None` if the
    /// partition has been deleted.
    async fn produce_with_retries(&self, topic: &Topic, index: i32, batch: Bytes) -> Option<SimulatedBatch> {
        loop {
            match self.client.produce(PRODUCE_VERSION, None, topic, index, batch.clone()).await {
                Ok(produced) => return Some(produced),
                Err(ErrorCode::UNKNOWN_TOPIC_ID | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => return None,
                Err(code) => assert_eq!(code, ErrorCode::KAFKA_STORAGE_ERROR),
            }
            tokio::task::yield_now().await;
        }
    }
}

/// A batch that the broker has appended, and whose response the producer has not got yet.
struct UnacknowledgedBatch {
    partition: TopicIdPartition,
    produced: SimulatedBatch,
    records: Vec<RecordContent>,
    is_volatile: bool,
}

impl UnacknowledgedBatch {
    /// Waits until the producer would get the response, and then records the batch's records as stored.
    async fn wait_for_acknowledgement(self, client: &Client) {
        let Self { partition, produced, records, is_volatile } = self;
        client.wait_durable(produced.ticket).await;
        for (delta, content) in (0..).zip(records) {
            client.record(Fact::RecordStored { partition, offset: produced.base_offset + delta, content, is_volatile });
        }
    }
}

/// Sends each producer's last batch again, as a producer does that got no response. The next audit checks that the
/// batch is not in the log twice.
pub async fn retry_last_batches(client: &Client) {
    let mut last_batches = HashMap::new();
    for fact in client.ledger.lock().facts() {
        if let Fact::BatchSent { partition, producer_id, batch, .. } = fact {
            last_batches.insert(*producer_id, (*partition, batch.clone()));
        }
        // A restore does not read the tiered segments, so it does not know the producers of their batches.
        if let Fact::Restored = fact {
            let is_tiered = |id| client.broker.topics.get_by_id(id).is_ok_and(|topic| topic.settings.remote.is_enabled);
            last_batches.retain(|_, (partition, _)| !is_tiered(partition.topic_id));
        }
    }

    for (partition, batch) in last_batches.into_values() {
        let Ok(topic) = client.broker.topics.get_by_id(partition.topic_id) else { continue };
        // Producers of later runs use the same keys, and this batch would write old values over theirs.
        if topic.name == COMPACTED_TOPIC {
            continue;
        }
        // The broker refuses the batch if the crash also took the producer's earlier ones.
        let Ok(produced) = client.produce(PRODUCE_VERSION, None, &topic, partition.partition, batch.clone()).await
        else {
            continue;
        };

        let records = decode_records(&Batch::parse(&batch).unwrap()).into_iter().map(|record| record.content).collect();
        let retried = UnacknowledgedBatch { partition, produced, records, is_volatile: is_volatile(&topic) };
        retried.wait_for_acknowledgement(client).await;
    }
}
