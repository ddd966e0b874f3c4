//! The registry of topics: their names, ids, partitions and settings.
//!
//! A `Topic` never changes; a change puts a new one in its place. Changes are made one at a time, first durably in the
//! metadata log and then here, so each is in force by the time it is answered. Lookups wait for none of that.

mod change;
mod configure;
mod copy;
mod declared;
mod dirs;
mod load;
pub mod name;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use change::NewTopic;
pub use configure::Alteration;
use dashmap::DashMap;
pub use declared::check_declared;
pub use dirs::parse as parse_dir_name;
use parking_lot::{Mutex, RwLock};

use crate::log::{Log, LogError, LogManager};
use crate::metadata::{MetadataLog, TopicOverride, TopicValue};
use crate::protocol::{LeaderEpoch, Str, Uuid};
use crate::settings::{Settings, TopicOverrides, TopicSettingError, TopicSettings};

/// With the longest name, a partition's directory then still has a name of at most 255 bytes.
const MAX_PARTITIONS_PER_TOPIC: usize = 100_000;

/// The texts are those that Kafka's tools print.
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
    SameCount(usize),
    #[error("The topic {name} currently has {current} partition(s); {wanted} would not be an increase.")]
    FewerPartitions { name: Str, current: usize, wanted: i32 },
    #[error("{0} holds the broker's own state, so it cannot be deleted or given more partitions.")]
    Internal(Str),
    #[error("A topic can have {MAX_PARTITIONS_PER_TOPIC} partitions at most.")]
    TooManyInTopic,
    #[error("The broker would have more than {0} partitions. Delete topics, or raise max.partitions.")]
    TooManyInAll(usize),
    #[error("{0}")]
    Setting(Arc<TopicSettingError>),
    #[error("{0}")]
    Storage(Arc<LogError>),
}

impl From<LogError> for TopicError {
    fn from(error: LogError) -> Self {
        Self::Storage(error.into())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum EpochError {
    #[error("the client's leader epoch is out of date")]
    Stale,
    #[error("the client's leader epoch is yet to come")]
    Ahead,
}

/// How a request names a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(Str),
    Id(Uuid),
}

#[derive(Clone)]
pub struct Topic {
    pub name: Str,
    pub id: Uuid,
    pub partitions: Vec<Arc<Log>>,
    pub overrides: TopicOverrides,
    pub settings: Arc<TopicSettings>,
    pub leader_epoch: LeaderEpoch,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Result<&Arc<Log>, TopicError> {
        usize::try_from(index).ok().and_then(|index| self.partitions.get(index)).ok_or(TopicError::Unknown)
    }

    /// Checks the leader epoch that a client believes to be the current one, if it names any.
    pub fn check_epoch(&self, believed: LeaderEpoch) -> Result<(), EpochError> {
        match believed {
            _ if believed == LeaderEpoch::NONE || believed == self.leader_epoch => Ok(()),
            _ if believed < self.leader_epoch => Err(EpochError::Stale),
            _ => Err(EpochError::Ahead),
        }
    }

    pub fn is_internal(&self) -> bool {
        name::is_internal(&self.name)
    }

    /// A coordinator finds its records by the number of partitions, and would not survive losing them.
    fn unless_internal(self: Arc<Self>) -> Result<Arc<Self>, TopicError> {
        if self.is_internal() { Err(TopicError::Internal(self.name.clone())) } else { Ok(self) }
    }

    fn to_record(&self) -> TopicValue {
        let overrides =
            self.overrides.iter().map(|(name, value)| TopicOverride { name: name.into(), value: value.into() });
        TopicValue {
            name: self.name.clone(),
            partitions: self.partitions.len() as i32,
            leader_epoch: self.leader_epoch,
            overrides: overrides.collect(),
            deleted: false,
        }
    }
}

pub struct Topics {
    store: Arc<LogManager>,
    metadata: MetadataLog,
    /// Replaced only while `changing` is held.
    settings: RwLock<Arc<Settings>>,
    by_name: DashMap<Str, Arc<Topic>>,
    by_id: DashMap<Uuid, Arc<Topic>>,
    lookalikes: name::CollisionIndex,
    changes: AtomicU64,
    /// Held for the whole of a change, disk waits included.
    changing: Mutex<change::MutationState>,
}

impl Topics {
    pub fn named(&self, name: &str) -> Result<Arc<Topic>, TopicError> {
        self.by_name.get(name).map(|topic| topic.clone()).ok_or(TopicError::Unknown)
    }

    pub fn with_id(&self, id: Uuid) -> Result<Arc<Topic>, TopicError> {
        self.by_id.get(&id).map(|topic| topic.clone()).ok_or(TopicError::UnknownId)
    }

    pub fn find(&self, topic: &TopicRef) -> Result<Arc<Topic>, TopicError> {
        match topic {
            TopicRef::Name(name) => self.named(name),
            TopicRef::Id(id) => self.with_id(*id),
        }
    }

    /// Like `named`, for the requests in which Kafka tells a name that cannot exist from one that does not.
    pub fn validly_named(&self, name: &str) -> Result<Arc<Topic>, TopicError> {
        self.named(name).or_else(|unknown| name::validate(name).and(Err(unknown)))
    }

    /// Rises after each change.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// By name.
    pub fn all(&self) -> Vec<Arc<Topic>> {
        let mut topics: Vec<_> = self.by_id.iter().map(|topic| topic.clone()).collect();
        topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        topics
    }

    /// Every log of the data directory, the metadata log included.
    pub fn logs(&self) -> Vec<Arc<Log>> {
        let mut logs = vec![self.metadata.log().clone()];
        self.by_id.iter().for_each(|topic| logs.extend_from_slice(&topic.partitions));
        logs
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    /// What the broker's defaults come to with these overrides.
    pub fn resolve(&self, overrides: &TopicOverrides) -> Result<Arc<TopicSettings>, TopicError> {
        let settings = self.settings();
        if overrides.is_empty() {
            return Ok(settings.topic_defaults.clone());
        }
        settings.topic(overrides).map(Arc::new).map_err(|error| TopicError::Setting(error.into()))
    }

    fn publish(&self, topic: Topic) -> Arc<Topic> {
        let topic = Arc::new(topic);
        self.by_id.insert(topic.id, topic.clone());
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.lookalikes.insert(&topic.name);
        self.changes.fetch_add(1, Ordering::Release);
        topic
    }
}
