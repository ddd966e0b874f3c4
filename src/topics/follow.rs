//! Gives a standby's topics the values that they have on its leader. This blocks on the disk.
//!
//! A standby may have applied a change that its next leader never got. A topic can therefore go back: to fewer
//! partitions, to a lower leader epoch, or from deleted to existing.

use std::collections::HashMap;
use std::sync::Arc;

use super::{MAX_PARTITIONS_PER_TOPIC, Topic, TopicError, Topics, dirs, name};
use crate::disk::WritePriority;
use crate::log::{Log, LogError};
use crate::metadata::{MetadataRecord, TopicChanges, TopicValue};
use crate::protocol::{Offset, Uuid};

/// How a standby's topics relate to those of its leader, before a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TopicHistory {
    /// The standby has applied the leader's changes so far, and no others.
    Shared,
    /// The standby may have deleted a topic that the leader still has.
    MayHaveDiverged,
}

/// What has to be done to reach the leader's topics.
#[derive(Default)]
struct Plan {
    /// The topics to delete, by id.
    deleted: HashMap<Uuid, Arc<Topic>>,
    created: Vec<Topic>,
    /// The new versions of topics that exist.
    updated: Vec<Topic>,
    /// The logs of the partitions that the leader does not have.
    dropped_logs: Vec<Arc<Log>>,
    /// The records that remove the log start offsets of `dropped_logs`.
    log_start_tombstones: Vec<MetadataRecord>,
    lowers_an_epoch: bool,
}

impl Topics {
    /// Returns the value of each topic, by id.
    pub fn to_values(&self) -> HashMap<Uuid, TopicValue> {
        self.by_id.iter().map(|topic| (topic.id, topic.to_value())).collect()
    }

    /// Applies the leader's changes, whatever `max.partitions` says. Deletions come first. All other changes are
    /// committed with one sync, which `other_records` share.
    pub fn follow(
        &self,
        changes: TopicChanges,
        history: TopicHistory,
        other_records: Vec<MetadataRecord>,
    ) -> Result<(), TopicError> {
        let mut state = self.mutation_lock.lock();
        let plan = self.plan_changes(changes)?;

        let deleted: Vec<_> = plan.deleted.values().collect();
        self.mark_deleted(&mut state, &deleted)?;
        self.finish_deletions(&mut state)?;
        self.free_directory_names(&plan)?;

        if !plan.created.is_empty() || !plan.updated.is_empty() {
            self.write_tombstones(&mut state, WritePriority::Critical)?;
        }

        for log in &plan.dropped_logs {
            state.remove_remote_segments(log, Offset::MAX);
            log.close_for_deletion();
        }
        if let Err(error) = self.commit_plan(&plan, history, other_records) {
            if !plan.dropped_logs.is_empty() {
                // A topic has closed logs now, and only a start can open them again.
                self.log_manager.disk().fail(&std::io::Error::other(error.to_string()));
            }
            return Err(error.into());
        }

        for topic in plan.created.into_iter().chain(plan.updated) {
            state.remove_remote_segments_if_untiered(&self.publish(topic));
        }
        self.write_tombstones_if_room(&mut state);
        Ok(())
    }

    /// Checks the changes, and builds the new versions of the topics. It changes nothing.
    fn plan_changes(&self, changes: TopicChanges) -> Result<Plan, TopicError> {
        let mut plan = Plan::default();
        for (id, value) in changes {
            match (self.get_by_id(id).ok(), value) {
                (None, None) => {}
                (None, Some(value)) => self.plan_new_topic(&mut plan, id, &value)?,
                (Some(current), None) => {
                    plan.deleted.insert(id, current);
                }
                (Some(current), Some(value)) => self.plan_update(&mut plan, &current, &value)?,
            }
        }

        // A node that could not serve a topic must not count as in sync.
        for topic in plan.created.iter().chain(&plan.updated) {
            self.check_has_store(topic)?;
        }

        // One name cannot both stay with its topic and go to another.
        if let Some(topic) = plan.updated.iter().find(|topic| plan.deleted.contains_key(&topic.id)) {
            return Err(TopicError::Exists(topic.name.clone()));
        }
        Ok(plan)
    }

    fn plan_new_topic(&self, plan: &mut Plan, id: Uuid, value: &TopicValue) -> Result<(), TopicError> {
        name::validate(&value.name)?;
        let mut topic = self.topic_without_partitions(id, value)?;
        self.add_empty_logs(&mut topic, partition_count(value)?);

        // The leader has given the name to this id, so it has deleted the topic that had the name before.
        if let Ok(earlier) = self.get_by_name(&topic.name) {
            plan.deleted.insert(earlier.id, earlier);
        }
        plan.created.push(topic);
        Ok(())
    }

    fn plan_update(&self, plan: &mut Plan, current: &Topic, value: &TopicValue) -> Result<(), TopicError> {
        if current.to_value() == *value {
            return Ok(());
        }
        if current.name != value.name {
            return Err(TopicError::InvalidName(format!("the topic with the id {} is '{}'", current.id, current.name)));
        }

        let count = partition_count(value)?;
        let (kept, dropped) = current.partitions.split_at(count.min(current.partitions.len()));
        let mut topic = self.topic_without_partitions(current.id, value)?;
        topic.partitions.extend_from_slice(kept);
        self.add_empty_logs(&mut topic, count);

        plan.dropped_logs.extend_from_slice(dropped);
        plan.log_start_tombstones.extend(current.log_start_tombstones(kept.len()));
        plan.lowers_an_epoch |= topic.leader_epoch < current.leader_epoch;
        plan.updated.push(topic);
        Ok(())
    }

    /// Adds partitions to an unpublished topic until it has `count`, without touching the disk.
    fn add_empty_logs(&self, topic: &mut Topic, count: usize) {
        for index in topic.partitions.len()..count {
            let log = self.new_log(topic, index, Offset(0));
            topic.partitions.push(log);
        }
    }

    /// Makes sure that each new partition starts without a directory.
    fn free_directory_names(&self, plan: &Plan) -> Result<(), TopicError> {
        // Two names that differ on the leader's filesystem may be the same on this one.
        let planned_names = self.collision_index.empty_with_same_rules();
        for topic in &plan.created {
            self.check_new_name(&topic.name)?;
            planned_names.check(&topic.name)?;
            planned_names.insert(&topic.name);
        }

        for topic in plan.created.iter().chain(&plan.updated) {
            let existing_count = self.get_by_id(topic.id).map_or(0, |current| current.partitions.len());
            for log in topic.partitions.iter().skip(existing_count) {
                dirs::move_unclaimed_aside(&self.log_manager, log.name()).map_err(LogError::Io)?;
            }
        }
        Ok(())
    }

    /// Makes the plan durable. Its topics are deleted already, and its dropped logs are closed.
    ///
    /// The records are written last. After a crash, a dropped partition is therefore either still a partition, or has
    /// left nothing behind that a later partition of the same index could take for its own.
    fn commit_plan(
        &self,
        plan: &Plan,
        history: TopicHistory,
        other_records: Vec<MetadataRecord>,
    ) -> Result<(), LogError> {
        // The checkpoint and the redo log know a log by its name and its topic id. If they still described a log that
        // is gone, a start would put its records into a new log that has the same name and id.
        let may_reuse_an_id = history == TopicHistory::MayHaveDiverged && !plan.created.is_empty();
        // Recovery disbelieves a batch's epoch if it is above the topic's. A checkpoint keeps such epochs, which the
        // standby needs in order to find where its log diverges.
        if may_reuse_an_id || !plan.dropped_logs.is_empty() || plan.lowers_an_epoch {
            self.log_manager.reset_checkpoint_and_redo_log(|| self.logs())?;
        }
        for log in &plan.dropped_logs {
            dirs::move_unclaimed_aside(&self.log_manager, log.name())?;
        }

        let topic_records = plan.created.iter().chain(&plan.updated).map(Topic::to_record);
        let tombstones = plan.log_start_tombstones.iter().cloned();
        self.metadata.commit_from_reserve(topic_records.chain(tombstones).chain(other_records))
    }
}

/// Returns the number of partitions, unless no topic can have that many.
fn partition_count(value: &TopicValue) -> Result<usize, TopicError> {
    let count = usize::try_from(value.partitions).ok();
    count.filter(|count| *count <= MAX_PARTITIONS_PER_TOPIC).ok_or(TopicError::TooManyPartitionsInTopic)
}
