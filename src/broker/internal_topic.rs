//! A compacted topic in which a coordinator keeps its state. It is created on first use.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::{Broker, OpenError};
use crate::blocking::Blocking;
use crate::log::{Log, LogError, Ticket};
use crate::record::{Batch, BatchBuilder, BatchHeader, Compression, KeyValue, now_ms};
use crate::settings::InternalTopicSettings;
use crate::topics::{NewTopic, Topic, TopicError, Topics};

/// The least that `segment.bytes` can be.
const MIN_SEGMENT_BYTES: u32 = 1 << 20;

pub struct StateTopic {
    pub name: &'static str,
    settings: InternalTopicSettings,
    last_ticket: Mutex<Ticket>,
}

/// Kafka's choice of a partition, so that Kafka would look for the key in the same one.
fn partition_of(key: &str, partitions: usize) -> usize {
    let java_hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    java_hash.checked_abs().unwrap_or(0) as usize % partitions
}

/// For the group coordinator, which writes while it holds its one lock. So at most one thread waits here.
pub(super) fn append_now(log: &Arc<Log>, batch: &Batch<'_>) -> Result<Ticket, LogError> {
    let appended = match log.append(batch, now_ms(), Blocking::Forbidden) {
        Err(LogError::WouldBlock) => block_in_place(|| log.append(batch, now_ms(), Blocking::Allowed)),
        done => done,
    };
    appended.map(|appended| appended.ticket)
}

impl StateTopic {
    pub fn new(name: &'static str, settings: InternalTopicSettings) -> Self {
        Self { name, settings, last_ticket: Mutex::default() }
    }

    pub fn topic_spec(&self) -> NewTopic {
        let segment_bytes = self.settings.segment_bytes.max(MIN_SEGMENT_BYTES).to_string();
        let overrides =
            [("cleanup.policy", "compact"), ("compression.type", "producer"), ("segment.bytes", &segment_bytes)];
        let overrides = overrides.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        NewTopic { name: self.name.into(), partitions: self.settings.partitions, overrides }
    }

    /// Complete when all that was appended is durable.
    pub fn last_ticket(&self) -> Ticket {
        *self.last_ticket.lock()
    }

    fn get_or_create(&self, topics: &Topics) -> Result<Arc<Topic>, TopicError> {
        topics.named(self.name).or_else(|missing| {
            let created =
                block_in_place(|| topics.create(vec![self.topic_spec()], false)).pop().unwrap_or(Err(missing));
            // A client may have had it created meanwhile.
            created.or_else(|error| topics.named(self.name).or(Err(error)))
        })
    }

    pub fn note(&self, ticket: Ticket) -> Ticket {
        let mut last = self.last_ticket.lock();
        *last = ticket.max(*last);
        ticket
    }

    pub fn partition_of(topic: &Topic, key: &str) -> i32 {
        partition_of(key, topic.partitions.len()) as i32
    }

    /// Writes the records as one batch to the partition of `key`. A failure is logged.
    pub fn append(&self, topics: &Topics, key: &str, records: BatchBuilder) -> bool {
        let append = || {
            let topic = self.get_or_create(topics)?;
            let batch = records
                .compress(Compression::from_id(self.settings.codec).unwrap_or(Compression::None), &topic.settings)?;
            self.note(append_now(topic.partition(Self::partition_of(&topic, key))?, &batch)?);
            Ok::<_, Box<dyn std::error::Error>>(())
        };
        append().inspect_err(|error| tracing::error!("cannot write to {}: {error}", self.name)).is_ok()
    }

    /// Passes each record to `visit`, with its partition and batch. That gives `None` if it cannot read it. Blocks.
    pub fn replay(
        &self,
        topics: &Topics,
        mut visit: impl FnMut(usize, &BatchHeader, &[u8], Option<&[u8]>) -> Option<()>,
    ) -> Result<(), OpenError> {
        let Ok(topic) = topics.named(self.name) else { return Ok(()) };
        let mut logs = topic.partitions.iter().enumerate();
        logs.try_for_each(|(index, log)| Ok(log.replay_keyed(|batch, key, value| visit(index, batch, key, value))?))
    }
}

impl Broker {
    /// Creates the topic if it is missing. A failure is logged.
    pub async fn ensure_created(&self, topic: &StateTopic) -> Option<Arc<Topic>> {
        if let Ok(found) = self.topics.named(topic.name) {
            return Some(found);
        }
        let created = self.pools.metadata.run(|| topic.get_or_create(&self.topics)).await;
        created.inspect_err(|error| tracing::error!("cannot create {}: {error}", topic.name)).ok()
    }

    /// Like `StateTopic::append`, for a coordinator with many locks, whose writers wait in a lane.
    pub(super) async fn append_internal(&self, internal: &StateTopic, key: &str, entry: KeyValue) -> Option<Ticket> {
        let (topic, batch) = (self.ensure_created(internal).await?, BatchBuilder::of(&[entry], now_ms()).finish());
        let log = topic.partition(StateTopic::partition_of(&topic, key)).ok()?;
        let appended = self.pools.write.attempt(|on| log.append(&batch, now_ms(), on)).await;
        Some(appended.inspect_err(|error| tracing::error!("cannot write to {}: {error}", internal.name)).ok()?.ticket)
    }
}

#[cfg(test)]
mod tests {
    /// "polygenelubricants" has the one hash without an absolute value.
    #[test]
    fn a_key_goes_to_the_partition_that_kafka_picks() {
        assert_eq!(["test", "é😀", "polygenelubricants"].map(|key| super::partition_of(key, 50)), [48, 12, 0]);
    }
}
