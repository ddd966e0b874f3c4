//! Deleting topics, and deleting the oldest records of partitions. Both block on the disk, and both work on a full one.
//!
//! A topic is deleted in four steps, and a start after a crash goes on with the rest:
//!
//! 1. Its metadata record is marked as deleted. From here on the topic is gone for clients.
//! 2. Its directories are moved away, which frees their names.
//! 3. Its metadata record is removed.
//! 4. `Topics::purge` removes the files, in the background.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::mutation::{DeletedTopic, MutationState, TopicResult, fail_all};
use super::{Topic, TopicError, Topics, dirs};
use crate::log::{Log, LogError};
use crate::metadata::{MetadataRecord, TopicValue};
use crate::protocol::{Offset, TopicIdPartition, Uuid};

/// The offset before which a log's records are to be deleted.
struct NewLogStart<'a> {
    log: &'a Log,
    offset: Offset,
}

/// A request to delete the oldest records of a partition.
pub struct RecordDeletion {
    pub topic: Arc<Topic>,
    pub partition: i32,
    /// The records before this offset are deleted. It is at most the partition's high watermark.
    pub before: Offset,
}

impl Topics {
    /// Deletes topics, and returns a result for each, in order. No topic may be named twice.
    pub fn delete(&self, ids: &[Uuid]) -> Vec<TopicResult> {
        let mut state = self.mutation_lock.lock();
        let results: Vec<_> = ids.iter().map(|id| self.find_deletable(*id)).collect();

        let deletable: Vec<_> = results.iter().flatten().collect();
        if let Err(error) = self.mark_deleted(&mut state, &deletable) {
            return fail_all(results, error.into());
        }

        // The topics are deleted even if this fails. The next creation, deletion or start moves their directories.
        if let Err(error) = self.finish_deletions(&mut state) {
            tracing::error!("a deleted topic's files stay for now: {error}");
        }
        self.write_tombstones_if_room(&mut state);
        results
    }

    /// Marks the topics as deleted in the metadata log, hides them from lookups, and closes their logs.
    pub(super) fn mark_deleted(&self, state: &mut MutationState, topics: &[&Arc<Topic>]) -> Result<(), LogError> {
        let mut deletions = Vec::new();
        let mut records = Vec::new();
        for topic in topics {
            let value = TopicValue { deleted: true, ..topic.to_value() };
            records.push(MetadataRecord::Topic(topic.id, Some(value.clone())));
            records.extend(topic.log_start_tombstones(0));
            deletions.push(DeletedTopic { id: topic.id, value });
        }
        self.metadata.commit_from_reserve(records)?;

        for topic in topics {
            self.unpublish(topic);
            for log in &topic.partitions {
                state.remove_remote_segments(log, Offset::MAX);
                log.close_for_deletion();
            }
            tracing::info!("deleted topic {}", topic.name);
        }
        state.pending_deletions.extend(deletions);
        Ok(())
    }

    fn find_deletable(&self, id: Uuid) -> TopicResult {
        let topic = self.get_by_id(id)?;
        topic.check_not_internal()?;
        Ok(topic)
    }

    /// Moves the directories of the topics that are marked as deleted away, and then removes their metadata records.
    pub(super) fn finish_deletions(&self, state: &mut MutationState) -> Result<(), LogError> {
        if state.pending_deletions.is_empty() {
            return Ok(());
        }
        dirs::move_to_deleted(&self.log_manager, &state.pending_deletions)?;

        let tombstones = state.pending_deletions.iter().map(|topic| MetadataRecord::Topic(topic.id, None));
        self.metadata.commit_from_reserve(tombstones)?;
        state.pending_deletions.clear();
        Ok(())
    }

    /// Removes the files of deleted topics.
    pub fn purge_deleted(&self) -> std::io::Result<()> {
        dirs::purge_deleted(&self.log_manager)
    }

    /// Deletes the oldest records of partitions. This blocks on the disk.
    pub fn delete_records(&self, requests: &[RecordDeletion]) -> Result<(), TopicError> {
        self.advance_log_starts(&mut self.mutation_lock.lock(), requests)
    }

    /// Stores and applies the new log start offsets, and removes the remote segments before them.
    pub(super) fn advance_log_starts(
        &self,
        state: &mut MutationState,
        requests: &[RecordDeletion],
    ) -> Result<(), TopicError> {
        let mut new_starts = BTreeMap::new();
        for RecordDeletion { topic, partition: index, before: offset } in requests {
            let log = topic.partition(*index)?;
            let raises_log_start = *offset > log.deleted_before();
            // The topic may have been deleted meanwhile, or a truncation may have replaced the log.
            let is_current_log = self.log(log.id()).is_ok_and(|current| Arc::ptr_eq(&current, log));
            if raises_log_start && is_current_log {
                // If a partition is named twice, the higher offset counts.
                let partition = TopicIdPartition::new(topic.id, *index);
                let new_start = new_starts.entry(partition).or_insert(NewLogStart { log, offset: *offset });
                new_start.offset = new_start.offset.max(*offset);
            }
        }

        let records = new_starts
            .iter()
            .map(|(partition, new_start)| MetadataRecord::LogStart(*partition, Some(new_start.offset)));
        self.metadata.commit_from_reserve(records)?;

        for NewLogStart { log, offset } in new_starts.into_values() {
            log.delete_before(offset);
        }
        for RecordDeletion { topic, partition, .. } in requests {
            let log = topic.partition(*partition)?;
            state.remove_remote_segments(log, log.deleted_before());
        }
        self.write_tombstones_if_room(state);
        Ok(())
    }
}
