//! A compacted topic in which a coordinator keeps its state. It is created on first use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Services;
use crate::blocking::{Blocking, WouldBlock};
use crate::log::{Log, LogError, Ticket};
use crate::protocol::{ProducerIdAndEpoch, TopicPartition};
use crate::rate_limit::LogRateLimiter;
use crate::record::{Batch, BatchBuilder, BatchError, BatchHeader, Compression, KeyValue, now_ms};
use crate::settings::{InternalTopicSettings, TopicOverrides};
use crate::topics::{NewTopic, Topic, TopicError};

/// This is the least that `segment.bytes` can be.
const MIN_SEGMENT_BYTES: u32 = 1 << 20;
/// Clients retry without end, so each kind of failure is logged at most once in this time.
const FAILURE_LOG_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StateTopicError {
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Log(#[from] LogError),
}

impl StateTopicError {
    fn is_refusal_of_set(&self) -> bool {
        match self {
            Self::Topic(TopicError::Storage(error)) => error.is_refusal_of_set(),
            Self::Log(error) => error.is_refusal_of_set(),
            Self::Topic(_) | Self::Batch(_) => false,
        }
    }
}

impl WouldBlock for StateTopicError {
    fn would_block(&self) -> bool {
        matches!(self, Self::Log(LogError::WouldBlock))
    }
}

pub struct StateTopic {
    pub name: &'static str,
    settings: InternalTopicSettings,
    services: Services,
    last_ticket: Mutex<Ticket>,
    failed_creation_lines: LogRateLimiter,
    failed_write_lines: LogRateLimiter,
}

impl StateTopic {
    pub fn new(name: &'static str, settings: InternalTopicSettings, services: Services) -> Self {
        Self {
            name,
            settings,
            services,
            last_ticket: Mutex::default(),
            failed_creation_lines: LogRateLimiter::new(1, FAILURE_LOG_PERIOD),
            failed_write_lines: LogRateLimiter::new(1, FAILURE_LOG_PERIOD),
        }
    }

    /// Returns a state topic as it is created.
    pub fn topic_spec(name: &str, settings: &InternalTopicSettings) -> NewTopic {
        let segment_bytes = settings.segment_bytes.max(MIN_SEGMENT_BYTES);
        let mut overrides = TopicOverrides::from([
            ("cleanup.policy".into(), "compact".into()),
            ("compression.type".into(), "producer".into()),
            ("segment.bytes".into(), segment_bytes.to_string()),
        ]);
        if let Some(min_in_sync) = settings.min_in_sync {
            overrides.insert("min.insync.replicas".into(), min_in_sync.to_string());
        }
        NewTopic {
            name: name.into(),
            partition_count: settings.partitions,
            replication_factor: settings.replication_factor,
            overrides,
        }
    }

    /// Returns a ticket that is complete when all that was appended so far is durable.
    pub fn last_ticket(&self) -> Ticket {
        let ticket = *self.last_ticket.lock();
        if !self.services.log_manager.waits_for_standbys() {
            return ticket;
        }
        // An operator may have lowered the minimum since, to get the coordinator going again.
        match self.services.topics.get_by_name(self.name) {
            Ok(topic) => ticket.with_min_in_sync(topic.settings.min_in_sync),
            Err(_) => ticket,
        }
    }

    /// Returns whether something was appended that cannot be acknowledged, because too few nodes are in sync.
    pub fn lacks_min_in_sync(&self) -> bool {
        let log_manager = &self.services.log_manager;
        log_manager.waits_for_standbys() && log_manager.lacks_min_in_sync(self.last_ticket())
    }

    /// Creates the topic if it is missing. If that fails, the cause is logged and the result is `None`.
    pub async fn ensure_created(&self) -> Option<Arc<Topic>> {
        if let Ok(topic) = self.services.topics.get_by_name(self.name) {
            return Some(topic);
        }
        let created = self.services.pools.metadata.run(|| self.get_or_create(Blocking::Allowed)).await;
        if let Err(error) = &created
            && !error.is_refusal_of_set()
            && self.failed_creation_lines.count_line(Instant::now()).may_log
        {
            tracing::error!("cannot create {}: {error}", self.name);
        }
        created.ok()
    }

    fn get_or_create(&self, blocking: Blocking) -> Result<Arc<Topic>, StateTopicError> {
        let topics = &self.services.topics;
        if let Ok(topic) = topics.get_by_name(self.name) {
            return Ok(topic);
        }
        if blocking == Blocking::Forbidden {
            return Err(LogError::WouldBlock.into());
        }

        let dry_run = false;
        match topics
            .create(vec![Self::topic_spec(self.name, &self.settings)], dry_run)
            .pop()
            .unwrap_or(Err(TopicError::Unknown))
        {
            Ok(topic) => Ok(topic),
            // A client's request may have created the topic meanwhile.
            Err(error) => topics.get_by_name(self.name).map_err(|_| error.into()),
        }
    }

    /// Returns the number of the partition that holds the records of `key`.
    pub fn partition_for(topic: &Topic, key: &str) -> i32 {
        kafka_partition_for(key, topic.partitions.len()) as i32
    }

    /// Returns the partition that holds the records of `key`, or `None` if the topic cannot be created.
    pub async fn locate(&self, key: &str) -> Option<TopicPartition> {
        let topic = self.ensure_created().await?;
        Some(TopicPartition::new(topic.name.clone(), Self::partition_for(&topic, key)))
    }

    /// Writes the records as one batch to the partition of `key`, and logs a failure. With a `producer`, the batch is
    /// part of that producer's transaction.
    pub fn append(
        &self,
        key: &str,
        records: &[KeyValue],
        producer: Option<ProducerIdAndEpoch>,
        blocking: Blocking,
    ) -> Result<Ticket, StateTopicError> {
        let result = self.build_and_append(key, records, producer, blocking);
        if let Err(error) = &result
            && !error.would_block()
            && !error.is_refusal_of_set()
            && self.failed_write_lines.count_line(Instant::now()).may_log
        {
            tracing::error!("cannot write to {}: {error}", self.name);
        }
        result
    }

    /// Calls `append` for one record, on the pool for writes if it has to block. The topic is created beforehand on
    /// the pool for metadata, so that its creation takes no place from the producers.
    pub async fn append_on_pool(&self, key: &str, record: KeyValue) -> Option<Ticket> {
        self.ensure_created().await?;
        let records = [record];
        self.services.pools.write.try_inline_then_run(|blocking| self.append(key, &records, None, blocking)).await.ok()
    }

    fn build_and_append(
        &self,
        key: &str,
        records: &[KeyValue],
        producer: Option<ProducerIdAndEpoch>,
        blocking: Blocking,
    ) -> Result<Ticket, StateTopicError> {
        let topic = self.get_or_create(blocking)?;
        let log = topic.partition(Self::partition_for(&topic, key))?;
        log.check_min_in_sync()?;

        let mut builder = BatchBuilder::with_records(records, now_ms());
        if let Some(producer) = producer {
            builder = builder.in_transaction(producer.id, producer.epoch);
        }
        let compression = Compression::from_id(self.settings.codec).unwrap_or(Compression::None);
        let batch = builder.compress(compression, &topic.settings)?;
        Ok(self.append_batch(log, &batch, blocking)?)
    }

    /// Writes a finished batch, such as a transaction marker, to one of this topic's partitions.
    pub fn append_batch(&self, log: &Arc<Log>, batch: &Batch<'_>, blocking: Blocking) -> Result<Ticket, LogError> {
        let ticket = log.append(batch, now_ms(), blocking)?.ticket;
        let mut last_ticket = self.last_ticket.lock();
        *last_ticket = ticket.max(*last_ticket);
        Ok(ticket)
    }

    /// Passes each record to `visit`, with the number of its partition, its batch, its key and its value. `visit`
    /// returns `None` for a record that it cannot read, which fails the replay. This blocks on the disk.
    pub fn replay(
        &self,
        mut visit: impl FnMut(usize, &BatchHeader, &[u8], Option<&[u8]>) -> Option<()>,
    ) -> Result<(), LogError> {
        let Ok(topic) = self.services.topics.get_by_name(self.name) else { return Ok(()) };
        for (partition, log) in topic.partitions.iter().enumerate() {
            log.replay_keyed(|batch, key, value| visit(partition, batch, key, value))?;
        }
        Ok(())
    }
}

/// Picks a partition by Java's `String.hashCode`, as Kafka does, so that Kafka finds the key after an export.
fn kafka_partition_for(key: &str, partitions: usize) -> usize {
    let java_hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    java_hash.checked_abs().unwrap_or(0) as usize % partitions
}

#[cfg(test)]
mod tests {
    use super::kafka_partition_for;

    #[test]
    fn a_key_goes_to_the_partition_that_kafka_picks() {
        assert_eq!(kafka_partition_for("test", 50), 48);
        assert_eq!(kafka_partition_for("é😀", 50), 12);
        // This key has the one hash without an absolute value.
        assert_eq!(kafka_partition_for("polygenelubricants", 50), 0);
    }
}
