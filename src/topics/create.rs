//! Creating topics and adding partitions to them. Both block on the disk, and the changes of one call share one sync.

use super::mutation::TopicResult;
use super::name::CollisionIndex;
use super::{MAX_PARTITIONS_PER_TOPIC, Topic, TopicError, Topics, dirs};
use crate::log::LogError;
use crate::protocol::{LeaderEpoch, Offset, Str, Uuid, new_id};
use crate::settings::TopicOverrides;

/// A topic to create.
pub struct NewTopic {
    pub name: String,
    /// The number of partitions.
    pub partition_count: usize,
    /// The factor is at least 1. `None` means a replica on every node.
    pub replication_factor: Option<i16>,
    pub overrides: TopicOverrides,
}

/// A request to give a topic more partitions.
pub struct PartitionIncrease {
    pub topic_id: Uuid,
    /// The number of partitions that the topic is to have in all.
    pub new_count: i32,
}

impl Topics {
    /// Checks that the name is valid, and that it collides with no existing topic.
    pub fn check_new_name(&self, name: &str) -> Result<(), TopicError> {
        self.collision_index.check(name)
    }

    /// Creates topics, and returns a result for each, in order. A dry run returns the same results and creates nothing.
    pub fn create(&self, new_topics: Vec<NewTopic>, dry_run: bool) -> Vec<TopicResult> {
        self.create_with_ids(new_topics.into_iter().map(|topic| (new_id(), topic)).collect(), dry_run)
    }

    /// Creates topics as `create` does, under the given ids. No existing topic may have any of the ids.
    pub fn create_with_ids(&self, new_topics: Vec<(Uuid, NewTopic)>, dry_run: bool) -> Vec<TopicResult> {
        let mut state = self.mutation_lock.lock();
        // A new topic could otherwise take over the directories of a deleted one.
        if let Err(error) = self.finish_deletions(&mut state) {
            return vec![Err(error.into()); new_topics.len()];
        }

        let mut total_partitions = self.partition_cap.used();
        // The topics of one call may also collide with each other.
        let planned_names = self.collision_index.empty_with_same_rules();
        let mut plans = Vec::with_capacity(new_topics.len());
        for (id, new_topic) in new_topics {
            plans.push(self.plan_creation(id, new_topic, &planned_names, &mut total_partitions, dry_run));
        }

        let results = self.commit_and_publish(plans, dry_run);
        if !dry_run {
            for topic in results.iter().flatten() {
                tracing::info!(partitions = topic.partitions.len(), "created topic {}", topic.name);
                topic.log_setting_notices(&self.settings());
            }
        }
        results
    }

    /// Checks that `wanted` is more partitions than the topic has, and returns that number.
    pub fn check_partition_increase(topic: &Topic, wanted: i32) -> Result<usize, TopicError> {
        let current = topic.partitions.len();
        match usize::try_from(wanted) {
            Ok(count) if count > current => Ok(count),
            Ok(count) if count == current => Err(TopicError::SamePartitionCount(current)),
            _ => Err(TopicError::FewerPartitions { name: topic.name.clone(), current, wanted }),
        }
    }

    /// Adds partitions to topics. No topic may be named twice.
    pub fn create_partitions(&self, increases: &[PartitionIncrease], dry_run: bool) -> Vec<TopicResult> {
        let _mutation_guard = self.mutation_lock.lock();
        let mut total_partitions = self.partition_cap.used();
        let mut plans = Vec::with_capacity(increases.len());
        for increase in increases {
            plans.push(self.plan_growth(increase.topic_id, increase.new_count, &mut total_partitions, dry_run));
        }
        self.commit_and_publish(plans, dry_run)
    }

    /// Builds a new topic without publishing it, and adds it to `planned_names` and `total_partitions`.
    fn plan_creation(
        &self,
        id: Uuid,
        new_topic: NewTopic,
        planned_names: &CollisionIndex,
        total_partitions: &mut usize,
        dry_run: bool,
    ) -> Result<Topic, TopicError> {
        self.check_new_name(&new_topic.name)?;
        planned_names.check(&new_topic.name)?;

        // On a single node, a factor of 1 is the only choice. Such a topic grows with the set that the node may start.
        let is_in_replica_set = self.settings().is_in_replica_set();
        let replication_factor = new_topic.replication_factor.filter(|factor| is_in_replica_set || *factor > 1);

        let mut topic = Topic {
            name: Str::from(new_topic.name),
            id,
            partitions: Vec::new(),
            replication_factor,
            settings: self.resolve_settings(&new_topic.overrides, replication_factor)?,
            overrides: new_topic.overrides,
            leader_epoch: LeaderEpoch(0),
        };
        let was_tiered = false;
        self.check_tiering(&topic, was_tiered)?;
        self.add_partitions(&mut topic, new_topic.partition_count, total_partitions, dry_run)?;
        planned_names.insert(&topic.name);
        Ok(topic)
    }

    /// Builds the version of a topic that has `count` partitions, without publishing it.
    fn plan_growth(
        &self,
        id: Uuid,
        count: i32,
        total_partitions: &mut usize,
        dry_run: bool,
    ) -> Result<Topic, TopicError> {
        let current = self.get_by_id(id).map_err(|_| TopicError::Unknown)?;
        current.check_not_internal()?;
        let count = Self::check_partition_increase(&current, count)?;

        let mut topic = Topic::clone(&current);
        self.add_partitions(&mut topic, count, total_partitions, dry_run)?;
        Ok(topic)
    }

    /// Adds partitions to an unpublished topic until it has `count`, and counts them in `total_partitions`.
    fn add_partitions(
        &self,
        topic: &mut Topic,
        count: usize,
        total_partitions: &mut usize,
        dry_run: bool,
    ) -> Result<(), TopicError> {
        if count > MAX_PARTITIONS_PER_TOPIC {
            return Err(TopicError::TooManyPartitionsInTopic);
        }
        let new_indexes = topic.partitions.len()..count;
        let new_total = *total_partitions + new_indexes.len();
        let max_partitions = self.partition_cap.limit();
        if new_total > max_partitions {
            self.partition_cap.count_refusal(format_args!("{} partitions for topic {}", new_indexes.len(), topic.name));
            return Err(TopicError::TooManyPartitionsInBroker(max_partitions));
        }

        for index in new_indexes {
            let log = self.new_log(topic, index, Offset(0));
            if !dry_run {
                dirs::move_unclaimed_aside(&self.log_manager, log.name()).map_err(LogError::Io)?;
            }
            topic.partitions.push(log);
        }
        *total_partitions = new_total;
        Ok(())
    }
}
