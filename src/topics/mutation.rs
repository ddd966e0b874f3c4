//! What all changes to topics share: the state behind `Topics::mutation_lock`, and the steps that put a change in
//! force.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Topic, TopicError, Topics};
use crate::metadata::TopicValue;
use crate::protocol::Uuid;

/// The state that only the holder of `Topics::mutation_lock` needs.
#[derive(Default)]
pub(super) struct MutationState {
    /// The number of partitions in all topics together.
    pub total_partitions: usize,
    /// Deleted topics whose directories have not been moved away yet. No topic is created while there are any.
    pub pending_deletions: Vec<DeletedTopic>,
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
    /// `new_total_partitions` is the number of partitions in all topics after the change. A dry run only returns the
    /// plans.
    pub(super) fn commit_and_publish(
        &self,
        state: &mut MutationState,
        plans: Vec<Result<Topic, TopicError>>,
        new_total_partitions: usize,
        dry_run: bool,
    ) -> Vec<TopicResult> {
        if dry_run {
            return plans.into_iter().map(|plan| plan.map(Arc::new)).collect();
        }

        if let Err(error) = self.metadata.commit(plans.iter().flatten().map(Topic::to_record)) {
            return fail_all(plans, error.into());
        }

        state.total_partitions = new_total_partitions;
        self.partition_cap.set_used(state.total_partitions);
        let mut results = Vec::with_capacity(plans.len());
        for plan in plans {
            results.push(plan.map(|topic| self.publish(topic)));
        }
        results
    }

    /// Makes the topic visible to lookups, in place of its earlier version.
    pub(super) fn publish(&self, topic: Topic) -> Arc<Topic> {
        let topic = Arc::new(topic);
        self.by_id.insert(topic.id, topic.clone());
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.collision_index.insert(&topic.name);
        self.version.fetch_add(1, Ordering::Release);
        topic
    }

    /// Hides the topic from lookups, and frees its name.
    pub(super) fn unpublish(&self, topic: &Topic) {
        self.collision_index.remove(&topic.name);
        self.by_name.remove(&topic.name);
        self.by_id.remove(&topic.id);
        self.version.fetch_add(1, Ordering::Release);
    }
}

/// Gives `error` to every topic that has no error of its own.
pub(super) fn fail_all<T>(results: Vec<Result<T, TopicError>>, error: TopicError) -> Vec<TopicResult> {
    results.into_iter().map(|result| Err(result.err().unwrap_or_else(|| error.clone()))).collect()
}
