//! The registry of topics: their names, ids, partitions and settings.
//!
//! A `Topic` is immutable: a change publishes a new one in its place. Changes are made one at a time, first durably in
//! the metadata log and then in the registry, so each is in force by the time it is answered. Lookups never wait for a
//! change.

mod configure;
mod create;
mod declared;
mod delete;
mod dirs;
mod follow;
mod leader_epochs;
mod load;
mod mutation;
pub mod name;
mod tiering;
mod truncate;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use configure::TopicAlteration;
pub use create::{NewTopic, PartitionIncrease};
use dashmap::DashMap;
pub use declared::check_declared;
pub use delete::RecordDeletion;
pub use dirs::parse_dir_name;
pub use follow::TopicHistory;
use mutation::MutationState;
use name::CollisionIndex;
use parking_lot::{Mutex, RwLock};
pub use truncate::Truncation;

use crate::log::{Log, LogAtCut, LogError, LogKind, LogManager, LogSpec};
use crate::metadata::{MetadataLog, MetadataRecord, SettingOverride, TopicValue};
use crate::metrics::Cap;
use crate::protocol::{LeaderEpoch, Offset, Str, TopicIdPartition, Uuid};
use crate::rate_limit::LogRateLimiter;
use crate::settings::{Settings, TopicOverrides, TopicSettingError, TopicSettings};

/// This limit keeps the name of a partition's directory within 255 bytes, even for the longest topic name.
const MAX_PARTITIONS_PER_TOPIC: usize = 100_000;

/// Why a topic cannot be found or changed. The texts are those that Kafka's tools print.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TopicError {
    #[error("Topic name is invalid: {0}")]
    InvalidName(String),
    #[error("Creation of internal topic {0} is prohibited.")]
    Reserved(&'static str),
    #[error("Topic '{0}' already exists.")]
    Exists(Str),
    #[error("Topic '{name}' collides with existing topic: {existing}")]
    Collides { name: String, existing: Str },
    #[error("This server does not host this topic-partition.")]
    Unknown,
    #[error("This server does not host this topic ID.")]
    UnknownId,
    #[error("Topic already has {0} partition(s).")]
    SamePartitionCount(usize),
    #[error("The topic {name} currently has {current} partition(s); {wanted} would not be an increase.")]
    FewerPartitions { name: Str, current: usize, wanted: i32 },
    #[error("{0} holds the broker's own state, so it cannot be deleted or given more partitions.")]
    Internal(Str),
    #[error("A topic can have {MAX_PARTITIONS_PER_TOPIC} partitions at most.")]
    TooManyPartitionsInTopic,
    #[error("The broker would have more than {0} partitions. Delete topics, or raise max.partitions.")]
    TooManyPartitionsInBroker(usize),
    #[error("{0}")]
    Setting(Arc<TopicSettingError>),
    #[error("{0}")]
    Storage(Arc<LogError>),
}

impl From<TopicSettingError> for TopicError {
    fn from(error: TopicSettingError) -> Self {
        Self::Setting(error.into())
    }
}

impl From<LogError> for TopicError {
    fn from(error: LogError) -> Self {
        Self::Storage(error.into())
    }
}

/// How the leader epoch in a request differs from the topic's.
#[derive(Debug, thiserror::Error)]
pub enum LeaderEpochError {
    #[error("the client's leader epoch is out of date")]
    Stale { by: i32 },
    #[error("the client's leader epoch is yet to come")]
    Ahead { by: i32 },
}

/// How a request names a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(Str),
    Id(Uuid),
}

/// One version of a topic.
#[derive(Clone)]
pub struct Topic {
    pub name: Str,
    pub id: Uuid,
    /// The log of each partition, by partition index.
    pub partitions: Vec<Arc<Log>>,
    /// The replication factor that the topic was created with. `None` means a replica on every node. Whatever the
    /// factor is, every node of a replica set holds every partition.
    pub replication_factor: Option<i16>,
    /// The settings that were set on this topic.
    pub overrides: TopicOverrides,
    /// The settings in force: the broker's defaults with `overrides` applied.
    pub settings: Arc<TopicSettings>,
    /// All partitions of a topic have the same leader epoch.
    pub leader_epoch: LeaderEpoch,
}

impl Topic {
    /// Returns the log of the partition with this index.
    pub fn partition(&self, index: i32) -> Result<&Arc<Log>, TopicError> {
        let index = usize::try_from(index).map_err(|_| TopicError::Unknown)?;
        self.partitions.get(index).ok_or(TopicError::Unknown)
    }

    /// Checks the leader epoch that a client believes to be the current one. `LeaderEpoch::NONE` always passes.
    pub fn check_leader_epoch(&self, client_epoch: LeaderEpoch) -> Result<(), LeaderEpochError> {
        if client_epoch == LeaderEpoch::NONE || client_epoch == self.leader_epoch {
            Ok(())
        } else if client_epoch < self.leader_epoch {
            Err(LeaderEpochError::Stale { by: self.leader_epoch.0.saturating_sub(client_epoch.0) })
        } else {
            Err(LeaderEpochError::Ahead { by: client_epoch.0.saturating_sub(self.leader_epoch.0) })
        }
    }

    /// Returns the topic's replication factor in a cluster of `node_count` nodes. It can be more than `node_count`.
    pub fn replication_factor(&self, node_count: usize) -> usize {
        self.replication_factor.map_or(node_count, |factor| factor as usize)
    }

    /// Returns whether this topic holds a coordinator's state.
    pub fn is_internal(&self) -> bool {
        name::is_internal(&self.name)
    }

    /// Refuses an internal topic, which can be neither grown nor deleted: a coordinator finds its records by the
    /// number of partitions, and would not survive losing them.
    fn check_not_internal(&self) -> Result<(), TopicError> {
        if self.is_internal() {
            return Err(TopicError::Internal(self.name.clone()));
        }
        Ok(())
    }

    fn to_value(&self) -> TopicValue {
        let overrides =
            self.overrides.iter().map(|(name, value)| SettingOverride { name: name.into(), value: value.into() });
        TopicValue {
            name: self.name.clone(),
            partitions: self.partitions.len() as i32,
            leader_epoch: self.leader_epoch,
            overrides: overrides.collect(),
            deleted: false,
            replication_factor: self.replication_factor.unwrap_or_default(),
        }
    }

    fn to_record(&self) -> MetadataRecord {
        MetadataRecord::Topic(self.id, Some(self.to_value()))
    }

    /// Returns the records that remove the stored log start offsets of the partitions from `first_index` on.
    fn log_start_tombstones(&self, first_index: usize) -> Vec<MetadataRecord> {
        let mut tombstones = Vec::new();
        for (index, log) in (0..).zip(&self.partitions).skip(first_index) {
            let has_log_start_record = log.deleted_before() > Offset(0);
            if has_log_start_record {
                tombstones.push(MetadataRecord::LogStart(TopicIdPartition::new(self.id, index), None));
            }
        }
        tombstones
    }

    /// Logs a warning for each of the topic's overrides that is accepted but changes nothing.
    fn log_setting_notices(&self, broker_settings: &Settings) {
        for notice in broker_settings.topic_notices(&self.overrides) {
            tracing::warn!("topic {}: {notice}", self.name);
        }
    }
}

/// All topics of the broker, by name and by id.
pub struct Topics {
    log_manager: Arc<LogManager>,
    metadata: MetadataLog,
    /// The broker's settings. They are replaced only while `mutation_lock` is held.
    settings: RwLock<Arc<Settings>>,
    by_name: DashMap<Str, Arc<Topic>>,
    by_id: DashMap<Uuid, Arc<Topic>>,
    collision_index: CollisionIndex,
    /// This counter rises whenever a topic is published or removed.
    version: AtomicU64,
    /// This lock is held for the whole of a change, disk waits included.
    mutation_lock: Mutex<MutationState>,
    /// The partitions of a standby whose latest remote segments the leader has not reported as committed.
    uncommitted_remote_segments: Mutex<HashSet<TopicIdPartition>>,
    /// This counts the partitions of all topics against `max.partitions`.
    partition_cap: Arc<Cap>,
    /// This limits the log lines about requests for topics or partitions that were refused.
    pub refusal_lines: LogRateLimiter,
}

impl Topics {
    /// Returns the topic with this name.
    pub fn get_by_name(&self, name: &str) -> Result<Arc<Topic>, TopicError> {
        self.by_name.get(name).map(|topic| topic.clone()).ok_or(TopicError::Unknown)
    }

    /// Returns the topic with this id.
    pub fn get_by_id(&self, id: Uuid) -> Result<Arc<Topic>, TopicError> {
        self.by_id.get(&id).map(|topic| topic.clone()).ok_or(TopicError::UnknownId)
    }

    /// Returns the topic that a request names.
    pub fn find(&self, topic: &TopicRef) -> Result<Arc<Topic>, TopicError> {
        match topic {
            TopicRef::Name(name) => self.get_by_name(name),
            TopicRef::Id(id) => self.get_by_id(*id),
        }
    }

    /// Returns the topic with this name. A name that no topic can have gives `InvalidName` rather than `Unknown`,
    /// because Kafka tells the two apart in some requests.
    pub fn get_by_validated_name(&self, name: &str) -> Result<Arc<Topic>, TopicError> {
        let found = self.get_by_name(name);
        if found.is_err() {
            name::validate(name)?;
        }
        found
    }

    /// Returns a number that rises after each change to any topic.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Returns all topics, sorted by name.
    pub fn all(&self) -> Vec<Arc<Topic>> {
        let mut topics: Vec<_> = self.by_id.iter().map(|topic| topic.clone()).collect();
        topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        topics
    }

    /// Returns the log of a partition.
    pub fn log(&self, partition: TopicIdPartition) -> Result<Arc<Log>, TopicError> {
        self.get_by_id(partition.topic_id)?.partition(partition.partition).cloned()
    }

    pub fn metadata_log(&self) -> &Arc<Log> {
        self.metadata.log()
    }

    /// Returns every log of the data directory, the metadata log included.
    pub fn logs(&self) -> Vec<Arc<Log>> {
        let mut logs = vec![self.metadata.log().clone()];
        for topic in &self.by_id {
            logs.extend_from_slice(&topic.partitions);
        }
        logs
    }

    /// Takes a consistent cut of all logs, in which no change of a topic is half done. This may block.
    pub fn take_cut(&self) -> Vec<LogAtCut> {
        let _mutation_guard = self.mutation_lock.lock();
        self.log_manager.take_cut(self.logs())
    }

    /// Returns the settings that a topic with these overrides and this replication factor has under the broker's
    /// current defaults.
    pub fn resolve_settings(
        &self,
        overrides: &TopicOverrides,
        replication_factor: Option<i16>,
    ) -> Result<Arc<TopicSettings>, TopicError> {
        let settings = self.settings();
        let mut resolved = if overrides.is_empty() {
            settings.topic_defaults.clone()
        } else {
            Arc::new(settings.resolve_topic(overrides)?)
        };

        // As in Kafka, a topic never needs more in-sync replicas than it has replicas.
        if let Some(factor) = replication_factor
            && resolved.min_in_sync > factor as usize
        {
            Arc::make_mut(&mut resolved).min_in_sync = factor as usize;
        }
        Ok(resolved)
    }

    /// Returns the settings of a topic without overrides.
    pub fn default_settings(&self) -> Arc<TopicSettings> {
        self.settings().topic_defaults.clone()
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    /// Builds the `Log` of one partition of the topic, without touching the disk.
    fn new_log(&self, topic: &Topic, index: usize, deleted_before: Offset) -> Arc<Log> {
        let spec = LogSpec {
            name: dirs::partition_dir_name(&topic.name, index),
            topic_id: topic.id,
            partition: index as i32,
            kind: if topic.is_internal() { LogKind::Internal } else { LogKind::User },
            settings: topic.settings.clone(),
            leader_epoch: topic.leader_epoch,
            deleted_before,
        };
        Log::new(&self.log_manager, spec)
    }
}
