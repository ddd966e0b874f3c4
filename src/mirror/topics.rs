//! Makes the local topics match the source's: which topics exist, and their partition counts, settings, leader epochs
//! and log start offsets.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use regex_lite::Regex;

use super::source::{SourceCluster, SourceMetadata, topic_name};
use super::{MirrorContext, MirrorError, settings};
use crate::broker::Broker;
use crate::log::LogError;
use crate::protocol::messages::metadata::MetadataResponseTopic;
use crate::protocol::{ErrorCode, Offset, Str, TopicIdPartition, Uuid};
use crate::settings::{Edit, TopicOverrides};
use crate::topics::{NewTopic, PartitionIncrease, RecordDeletion, Topic, TopicAlteration, TopicError};

#[derive(Default)]
pub(super) struct TopicSynchronizer {
    /// The local topics that the source's metadata lacked at the last refresh. A topic is deleted only if it is missing
    /// twice in a row, since a single response may come from a broker whose metadata lags.
    missing_ids: HashSet<Uuid>,
}

impl TopicSynchronizer {
    /// Deletes, creates and alters local topics. A topic that cannot be changed is only reported.
    pub async fn synchronize(
        &mut self,
        context: &MirrorContext,
        source: &mut SourceCluster,
        metadata: &SourceMetadata,
        pattern: &Regex,
    ) -> Result<(), MirrorError> {
        let broker = &*context.broker;
        let missing_twice = self.update_missing_topics(broker, metadata, pattern);
        if !missing_twice.is_empty() {
            let deleted_ids = confirm_deleted(context, source, missing_twice).await?;
            delete_local_topics(broker, &deleted_ids).await?;
        }

        let source_topics: Vec<&MetadataResponseTopic> = metadata
            .mirrored_topics(pattern)
            .filter(|topic| !self.is_name_held_by_missing_topic(broker, topic_name(topic)))
            .collect();
        let overrides = settings::fetch_topic_overrides(context, source, &source_topics).await?;
        let failures = broker.pools.metadata.run(|| update_local_topics(broker, &source_topics, overrides)).await?;
        for TopicFailure { source_topic, error } in failures {
            let reason = format!("topic {:?} cannot be as at the source: {error}", topic_name(source_topic));
            context.status.set_topic_error(source_topic.topic_id, reason);
        }

        broker.pools.write.run(|| advance_log_start_offsets(broker)).await?;
        Ok(())
    }

    /// Remembers which mirrored topics the metadata lacks. Returns the names of those that were also missing last time.
    fn update_missing_topics(&mut self, broker: &Broker, metadata: &SourceMetadata, pattern: &Regex) -> Vec<Str> {
        let source_ids = metadata.topic_ids();
        let mut missing = broker.topics.all();
        missing
            .retain(|topic| !topic.is_internal() && !source_ids.contains(&topic.id) && pattern.is_match(&topic.name));

        let missing_twice = missing
            .iter()
            .filter(|topic| self.missing_ids.contains(&topic.id))
            .map(|topic| topic.name.clone())
            .collect();
        self.missing_ids = missing.iter().map(|topic| topic.id).collect();
        missing_twice
    }

    /// Returns whether the name belongs to a local topic that the source no longer has. A topic that the source has
    /// created again under that name must wait until the old copy is deleted.
    fn is_name_held_by_missing_topic(&self, broker: &Broker, name: &str) -> bool {
        broker.topics.get_by_name(name).is_ok_and(|topic| self.missing_ids.contains(&topic.id))
    }
}

/// Asks the source for each topic by name, and returns the ids of the local topics that the source has deleted. The
/// cluster's metadata alone does not prove a deletion, since it also lacks the topics that the mirror may not describe.
async fn confirm_deleted(
    context: &MirrorContext,
    source: &mut SourceCluster,
    names: Vec<Str>,
) -> Result<Vec<Uuid>, MirrorError> {
    let response = source.request_metadata(Some(names)).await?;
    let mut deleted_ids = Vec::new();
    for source_topic in &response.topics {
        let Ok(topic) = context.broker.topics.get_by_name(topic_name(source_topic)) else { continue };
        let name = &topic.name;
        match source_topic.error_code {
            ErrorCode::NONE if source_topic.topic_id == topic.id => {}
            ErrorCode::NONE => {
                tracing::warn!("topic {name} was deleted and made anew at the source, and so is its copy");
                deleted_ids.push(topic.id);
            }
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
                tracing::info!("topic {name} was deleted at the source");
                deleted_ids.push(topic.id);
            }
            code => context.status.set_topic_error(topic.id, format!("the source answers {code:?} for topic {name}")),
        }
    }
    Ok(deleted_ids)
}

async fn delete_local_topics(broker: &Broker, ids: &[Uuid]) -> Result<(), MirrorError> {
    for outcome in broker.delete_topics(ids).await {
        outcome?;
    }
    if !ids.is_empty() {
        // If the source was wrong, a topic comes back under the same id. Recovery must then find no trace of the
        // deleted logs, which it would take for the new ones.
        let forget = || broker.log_manager.reset_checkpoint_and_redo_log(|| broker.topics.logs());
        broker.pools.metadata.run(forget).await.map_err(LogError::Io)?;
    }
    broker.mirror.source_offsets.retain(|partition, _| broker.topics.get_by_id(partition.topic_id).is_ok());
    Ok(())
}

/// A topic of the source whose copy could not be created or changed.
struct TopicFailure<'a> {
    source_topic: &'a MetadataResponseTopic,
    error: TopicError,
}

/// Changes of one kind, which are applied together. `changes[i]` is for the copy of `source_topics[i]`.
struct TopicChanges<'a, T> {
    source_topics: Vec<&'a MetadataResponseTopic>,
    changes: Vec<T>,
}

impl<'a, T> TopicChanges<'a, T> {
    fn new() -> Self {
        Self { source_topics: Vec::new(), changes: Vec::new() }
    }

    fn push(&mut self, source_topic: &'a MetadataResponseTopic, change: T) {
        self.source_topics.push(source_topic);
        self.changes.push(change);
    }

    /// Passes the changes to `operation`, which returns an outcome for each. Returns the topics that failed.
    fn apply(self, operation: impl FnOnce(Vec<T>) -> Vec<Result<Arc<Topic>, TopicError>>) -> Vec<TopicFailure<'a>> {
        let outcomes = operation(self.changes);
        let mut failures = Vec::new();
        for (source_topic, outcome) in self.source_topics.into_iter().zip(outcomes) {
            if let Err(error) = outcome {
                failures.push(TopicFailure { source_topic, error });
            }
        }
        failures
    }
}

/// Creates the missing topics, and gives the others the source's partition counts, settings and leader epochs. This
/// blocks on the disk.
fn update_local_topics<'a>(
    broker: &Broker,
    source_topics: &[&'a MetadataResponseTopic],
    mut overrides_by_name: HashMap<Str, TopicOverrides>,
) -> Result<Vec<TopicFailure<'a>>, TopicError> {
    let topics = &broker.topics;
    let mut creations = TopicChanges::new();
    let mut expansions = TopicChanges::new();
    let mut alterations = TopicChanges::new();
    for &source_topic in source_topics {
        let name = topic_name(source_topic);
        let partitions = source_topic.partitions.len();
        let overrides = overrides_by_name.remove(name);

        let Ok(topic) = topics.get_by_id(source_topic.topic_id) else {
            let overrides = overrides.unwrap_or_else(settings::unlimited_retention);
            let new_topic =
                NewTopic { name: name.into(), partition_count: partitions, replication_factor: None, overrides };
            creations.push(source_topic, (source_topic.topic_id, new_topic));
            continue;
        };
        if partitions > topic.partitions.len() {
            expansions.push(source_topic, PartitionIncrease { topic_id: topic.id, new_count: partitions as i32 });
        }
        if let Some(overrides) = overrides
            && overrides != topic.overrides
        {
            let edits = overrides.into_iter().map(|(name, value)| (name.into(), Edit::Set(value))).collect();
            alterations.push(source_topic, TopicAlteration { topic: topic.name.clone(), resets_others: true, edits });
        }
    }

    let dry_run = false;
    let mut failures = creations.apply(|changes| topics.create_with_ids(changes, dry_run));
    failures.extend(expansions.apply(|changes| topics.create_partitions(&changes, dry_run)));
    failures.extend(alterations.apply(|changes| topics.configure(&changes, dry_run)));

    // A local topic has one leader epoch for all its partitions, so it takes the highest of the source's.
    let leader_epochs = source_topics.iter().filter_map(|topic| {
        let highest = topic.partitions.iter().map(|partition| partition.leader_epoch).max()?;
        Some((topic.topic_id, highest))
    });
    topics.raise_leader_epochs(leader_epochs)?;
    Ok(failures)
}

/// Deletes the records before the source's log start offsets, as the fetchers last saw them. This blocks on the disk.
fn advance_log_start_offsets(broker: &Broker) -> Result<(), TopicError> {
    // The offsets are copied out first, so that the map is not locked while the logs are.
    let source_starts: Vec<(TopicIdPartition, Offset)> =
        broker.mirror.source_offsets.iter().map(|entry| (*entry.key(), entry.log_start_offset)).collect();

    let mut deletions = Vec::new();
    for (partition, source_start) in source_starts {
        let Ok(topic) = broker.topics.get_by_id(partition.topic_id) else { continue };
        let Ok(log) = topic.partition(partition.partition) else { continue };
        let offsets = log.offset_snapshot();
        let new_start = source_start.min(offsets.high_watermark);
        if new_start > offsets.log_start_offset {
            deletions.push(RecordDeletion { topic, partition: partition.partition, before: new_start });
        }
    }

    broker.topics.delete_records(&deletions)?;
    for deletion in &deletions {
        deletion.topic.partition(deletion.partition)?.delete_segments_before_start()?;
    }
    Ok(())
}
