//! Builds the registry from the metadata when the broker starts, and recovers every log.

use std::sync::Arc;
use std::time::Duration;

use super::mutation::{DeletedTopic, MutationState};
use super::name::CollisionIndex;
use super::{MAX_PARTITIONS_PER_TOPIC, Topic, TopicError, Topics, dirs};
use crate::log::{Checkpoint, Log, LogError, LogManager};
use crate::metadata::{MetadataImage, MetadataLog, MetadataRecord, TopicValue};
use crate::protocol::{LeaderEpoch, TopicIdPartition, Uuid};
use crate::rate_limit::LogRateLimiter;
use crate::settings::Settings;

/// At most this many refused topics are logged in each `REFUSAL_LOG_PERIOD`.
const MAX_REFUSAL_LINES: usize = 20;
const REFUSAL_LOG_PERIOD: Duration = Duration::from_secs(60);

impl Topics {
    /// Returns an empty registry, which `load` fills.
    pub fn new(
        log_manager: Arc<LogManager>,
        metadata: MetadataLog,
        settings: Arc<Settings>,
        disk_ignores_case: bool,
    ) -> Self {
        let limits = &settings.log_manager;
        log_manager.producer_limits.configure(limits.max_producers, limits.max_producers_per_partition);
        Self {
            partition_cap: log_manager.caps.register("max.partitions", settings.max_partitions),
            refusal_lines: LogRateLimiter::new(MAX_REFUSAL_LINES, REFUSAL_LOG_PERIOD),
            log_manager,
            metadata,
            settings: settings.into(),
            by_name: Default::default(),
            by_id: Default::default(),
            collision_index: CollisionIndex::new(disk_ignores_case),
            version: 0.into(),
            mutation_lock: MutationState::default().into(),
            uncommitted_remote_segments: Default::default(),
        }
    }

    /// Publishes the topics of the image and recovers their logs. It also completes the deletions and truncations that
    /// a crash interrupted.
    ///
    /// After an unclean stop, a log may have lost records that a consumer saw. A single node then asks for
    /// `new_leader_epochs`, which let the consumer notice. In a replica set, only an election gives out epochs.
    pub fn load(
        &self,
        mut image: MetadataImage,
        checkpoint: &Checkpoint,
        new_leader_epochs: bool,
    ) -> Result<(), TopicError> {
        let mut state = self.mutation_lock.lock();

        state.pending_deletions = take_deleted_topics(&mut image);
        self.finish_deletions(&mut state)?;

        if new_leader_epochs {
            self.bump_leader_epochs(&mut image)?;
        }

        let mut topics = Vec::with_capacity(image.topics.len());
        for (id, value) in &image.topics {
            topics.push(self.publish(self.build_topic(*id, value, &image)?));
        }

        self.load_remote_segments(&mut state, std::mem::take(&mut image.remote_segments));
        self.recover_logs(&topics, &image, checkpoint)?;
        drop(state);

        if !self.log_manager.belongs_to_set() {
            self.continue_after_remote_segments()?;
        }
        self.warn_of_unclaimed_dirs().map_err(LogError::Io)?;
        Ok(())
    }

    /// Raises the leader epoch of every topic by one, in the image and in the metadata log.
    fn bump_leader_epochs(&self, image: &mut MetadataImage) -> Result<(), LogError> {
        for topic in image.topics.values_mut() {
            topic.leader_epoch = LeaderEpoch(topic.leader_epoch.0 + 1);
        }
        let records = image.topics.iter().map(|(id, topic)| MetadataRecord::Topic(*id, Some(topic.clone())));
        self.metadata.commit_from_reserve(records)
    }

    /// Builds a topic from its metadata record. Its logs are not recovered yet.
    fn build_topic(&self, id: Uuid, value: &TopicValue, image: &MetadataImage) -> Result<Topic, TopicError> {
        let mut topic = self.topic_without_partitions(id, value)?;
        for index in 0..value.partitions {
            let deleted_before = image.log_starts.get(&TopicIdPartition::new(id, index)).copied().unwrap_or_default();
            let log = self.new_log(&topic, index as usize, deleted_before);
            topic.partitions.push(log);
        }
        Ok(topic)
    }

    /// Builds a topic that has all that its metadata record says, except for the partitions.
    pub(super) fn topic_without_partitions(&self, id: Uuid, value: &TopicValue) -> Result<Topic, TopicError> {
        let overrides =
            value.overrides.iter().map(|setting| (setting.name.to_string(), setting.value.to_string())).collect();
        let replication_factor = Some(value.replication_factor).filter(|factor| *factor > 0);
        // Resolving overrides is slow, and a new leader epoch changes every topic at once.
        let settings = match self.get_by_id(id) {
            Ok(current) if current.overrides == overrides && current.replication_factor == replication_factor => {
                current.settings.clone()
            }
            _ => self.resolve_settings(&overrides, replication_factor)?,
        };

        Ok(Topic {
            name: value.name.clone(),
            id,
            partitions: Vec::with_capacity(value.partitions.clamp(0, MAX_PARTITIONS_PER_TOPIC as i32) as usize),
            replication_factor,
            settings,
            overrides,
            leader_epoch: value.leader_epoch,
        })
    }

    /// Recovers the logs of the topics. A log with a pending truncation is recovered only up to its new end.
    fn recover_logs(
        &self,
        topics: &[Arc<Topic>],
        image: &MetadataImage,
        checkpoint: &Checkpoint,
    ) -> Result<(), LogError> {
        let mut whole_logs = Vec::new();
        let mut logs_to_truncate = Vec::new();
        for topic in topics {
            for (index, log) in (0..).zip(&topic.partitions) {
                match image.pending_truncations.get(&TopicIdPartition::new(topic.id, index)) {
                    Some(end) => logs_to_truncate.push((log, *end)),
                    None => whole_logs.push(log.clone()),
                }
            }
        }

        Log::recover_all(&whole_logs, checkpoint)?;
        for (log, end) in logs_to_truncate {
            log.recover_until(checkpoint, end)?;
        }

        let truncated: Vec<_> = image.pending_truncations.keys().copied().collect();
        self.finish_truncations(&truncated)
    }

    /// Logs a warning for each directory that is named like a partition that does not exist.
    fn warn_of_unclaimed_dirs(&self) -> std::io::Result<()> {
        let root = self.log_manager.root();
        for dir_name in self.log_manager.disk().list(root)? {
            let Some((topic_name, index)) = dirs::parse_dir_name(&dir_name) else { continue };
            let partition_exists = self.get_by_name(topic_name).is_ok_and(|topic| topic.partition(index).is_ok());
            if !partition_exists {
                tracing::warn!("{:?} belongs to no topic, and is left as it is", root.join(dir_name));
            }
        }
        Ok(())
    }
}

/// Takes the topics that are marked as deleted out of the image.
fn take_deleted_topics(image: &mut MetadataImage) -> Vec<DeletedTopic> {
    let mut deleted: Vec<_> =
        image.topics.extract_if(|_, value| value.deleted).map(|(id, value)| DeletedTopic { id, value }).collect();

    // The record that finished a deletion may have been lost. The directories of that name are then a later topic's,
    // so the deletion must not move any.
    for topic in &mut deleted {
        let is_name_reused = image.topics.values().any(|live| live.name == topic.value.name);
        if image.has_lost_records || is_name_reused {
            topic.value.partitions = 0;
        }
    }
    deleted
}
