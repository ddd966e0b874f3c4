//! A compacted topic in which a coordinator keeps its state. It is created on first use.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::{Broker, OpenError};
use crate::disk::On;
use crate::log::{Log, LogError, Ticket};
use crate::record::{Batch, BatchBuilder, Codec, Entry, Header, now_ms};
use crate::settings::InternalTopicSettings;
use crate::topics::{NewTopic, Topic, TopicError, Topics};

/// The least that `segment.bytes` can be.
const MIN_SEGMENT_BYTES: u32 = 1 << 20;

pub struct InternalTopic {
    pub name: &'static str,
    settings: InternalTopicSettings,
    last_ticket: Mutex<Ticket>,
}

/// Kafka's choice of a partition, so that Kafka would look for the key in the same one.
fn partition_of(key: &str, partitions: usize) -> usize {
    let java_hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    java_hash.checked_abs().unwrap_or(0) as usize % partitions
}

/// Coordinators write while they hold their lock, so at most one thread for each waits here, and no lane is needed.
pub(super) fn append_now(log: &Arc<Log>, batch: &Batch<'_>) -> Result<Ticket, LogError> {
    let appended = match log.append(batch, now_ms(), On::Worker) {
        Err(LogError::Deferred) => block_in_place(|| log.append(batch, now_ms(), On::Lane)),
        done => done,
    };
    appended.map(|appended| appended.ticket)
}

impl InternalTopic {
    pub fn new(name: &'static str, settings: InternalTopicSettings) -> Self {
        Self { name, settings, last_ticket: Mutex::default() }
    }

    pub fn blueprint(&self) -> NewTopic {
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
            let created = block_in_place(|| topics.create(vec![self.blueprint()], false)).pop().unwrap_or(Err(missing));
            // A client may have had it created meanwhile.
            created.or_else(|error| topics.named(self.name).or(Err(error)))
        })
    }

    /// Writes the entries as one batch to the partition of `key`. A failure is logged.
    pub fn append(&self, topics: &Topics, key: &str, entries: &[Entry]) -> bool {
        let append = || {
            let topic = self.get_or_create(topics)?;
            let codec = Codec::from_id(self.settings.codec).unwrap_or(Codec::None);
            let batch = BatchBuilder::of(entries, now_ms()).compress(codec, &topic.settings)?;
            let ticket = append_now(&topic.partitions[partition_of(key, topic.partitions.len())], &batch)?;
            let mut last = self.last_ticket.lock();
            *last = ticket.max(*last);
            Ok::<_, Box<dyn std::error::Error>>(())
        };
        append().inspect_err(|error| tracing::error!("cannot write to {}: {error}", self.name)).is_ok()
    }

    /// Passes each record's key and value to `visit`, which gives `None` for one that it cannot read. Blocks.
    pub fn replay(
        &self,
        topics: &Topics,
        mut visit: impl FnMut(&Header, &[u8], Option<&[u8]>) -> Option<()>,
    ) -> Result<(), OpenError> {
        let Ok(topic) = topics.named(self.name) else { return Ok(()) };
        topic.partitions.iter().try_for_each(|log| Ok(log.replay_keyed(&mut visit)?))
    }
}

impl Broker {
    /// Creates the topic if it is missing. False, and logged, if that fails.
    pub async fn prepare(&self, topic: &InternalTopic) -> bool {
        if self.topics.named(topic.name).is_ok() {
            return true;
        }
        let created = self.lanes.metadata.run(|| topic.get_or_create(&self.topics)).await;
        created.inspect_err(|error| tracing::error!("cannot create {}: {error}", topic.name)).is_ok()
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
