//! What all changes to topics share: the state behind `Topics::mutation_lock`, and the steps that put a change in
//! force.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Topic, TopicError, Topics};
use crate::metadata::TopicValue;
use crate::protocol::{Offset, TopicIdPartition, Uuid};

/// The state that only the holder of `Topics::mutation_lock` needs.
#[derive(Default)]
pub(super) struct MutationState {
    /// Deleted topics whose directories have not been moved away yet. No topic is created while there are any.
    pub pending_deletions: Vec<DeletedTopic>,
    /// The remote segments that no log has any more, and that the metadata log still lists, by their base offsets.
    pub missing_tombstones: VecDeque<(TopicIdPartition, Offset)>,
}

/// A topic that the metadata log marks as deleted.
pub(super) struct DeletedTopic {
    pub id: Uuid,
    pub value: TopicValue,
}

/// The result of a change for one of the topics that it names.
pub(super) type TopicResult = Result<Arc<Topic>, TopicError>;

impl Topics {
    /// Writes the topics that were planned without error to the metadata log, with one sync, and then publishes them.
    /// A dry run only returns the plans.
    pub(super) fn commit_and_publish(&self, plans: Vec<Result<Topic, TopicError>>, dry_run: bool) -> Vec<TopicResult> {
        if dry_run {
            return plans.into_iter().map(|plan| plan.map(Arc::new)).collect();
        }

        if let Err(error) = self.metadata.commit(plans.iter().flatten().map(Topic::to_record)) {
            return fail_all(plans, error.into());
        }

        let mut results = Vec::with_capacity(plans.len());
        for plan in plans {
            results.push(plan.map(|topic| self.publish(topic)));
        }
        results
    }

    /// Puts a version of a topic in force, in its logs and for lookups. Every change comes through here: at the start,
    /// at a client's request, and on a standby. The caller holds the mutation lock.
    pub(super) fn publish(&self, topic: Topic) -> Arc<Topic> {
        let mut other_partitions = self.partition_cap.used();
        if let Ok(previous) = self.get_by_id(topic.id) {
            other_partitions -= previous.partitions.len();
            update_logs(&previous, &topic);
        } else {
            self.collision_index.insert(&topic.name);
        }
        self.partition_cap.set_used(other_partitions + topic.partitions.len());

        let topic = Arc::new(topic);
        self.by_id.insert(topic.id, topic.clone());
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.version.fetch_add(1, Ordering::Release);
        topic
    }

    /// Hides the topic from lookups, and frees its name.
    pub(super) fn unpublish(&self, topic: &Topic) {
        self.collision_index.remove(&topic.name);
        self.by_name.remove(&topic.name);
        self.by_id.remove(&topic.id);
        self.partition_cap.release(topic.partitions.len());
        self.version.fetch_add(1, Ordering::Release);
    }
}

/// Passes the settings and the leader epoch of `topic` to its logs, if they differ from those of its previous version.
fn update_logs(previous: &Topic, topic: &Topic) {
    if !Arc::ptr_eq(&previous.settings, &topic.settings) {
        for log in &topic.partitions {
            log.configure(topic.settings.clone());
        }
    }
    if previous.leader_epoch != topic.leader_epoch {
        for log in &topic.partitions {
            log.set_leader_epoch(topic.leader_epoch);
        }
    }
}

/// Gives `error` to every topic that has no error of its own.
pub(super) fn fail_all<T>(results: Vec<Result<T, TopicError>>, error: TopicError) -> Vec<TopicResult> {
    results.into_iter().map(|result| Err(result.err().unwrap_or_else(|| error.clone()))).collect()
}
