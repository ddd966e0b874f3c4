//! Truncates partitions. This blocks on the disk.
//!
//! The metadata log holds the truncations until they are complete, so that a start after a crash repeats them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Topic, TopicError, Topics};
use crate::disk::WritePriority;
use crate::log::{Log, LogError, LogTruncations, PlannedTruncation};
use crate::metadata::MetadataRecord;
use crate::protocol::{Offset, TopicIdPartition, Uuid};

/// A request to remove the records of a partition from `end_offset` on.
#[derive(Clone, Copy, Debug)]
pub struct Truncation {
    pub partition: TopicIdPartition,
    pub end_offset: Offset,
}

impl Topics {
    /// Truncates partitions, all or none. Nobody may be appending to them, or waiting for their syncs.
    ///
    /// A partition then ends at its `end_offset`, or at the start of the batch that holds that offset, and has a new
    /// `Log`. If that end is at or below the log start offset, the partition's files are deleted, and it is empty at
    /// that end. A partition that already ends at or before its `end_offset` stays as it is.
    ///
    /// Except on a standby, the remote segments that reach past the new end are removed too. If the disk no longer has
    /// all of the first of them, the partition ends where that segment began.
    pub fn truncate(&self, truncations: &[Truncation]) -> Result<(), TopicError> {
        if truncations.is_empty() {
            return Ok(());
        }
        let mut state = self.mutation_lock.lock();
        self.write_tombstones(&mut state, WritePriority::Coordinator)?;
        let ends = self.find_logs_to_truncate(truncations)?;
        let truncations = LogTruncations::plan(&self.log_manager, &ends)?;
        if truncations.planned().is_empty() {
            return Ok(());
        }

        let mut updated_topics = HashMap::new();
        let mut new_logs = Vec::new();
        for planned in truncations.planned() {
            new_logs.push(self.replace_log(planned, &mut updated_topics)?);
        }
        self.metadata.commit(truncations.planned().iter().flat_map(records_of))?;

        if let Err(error) = self.cut_and_publish(truncations, new_logs, updated_topics) {
            // Only recovery can tell how far the truncations came, so the broker has to stop.
            self.log_manager.disk().fail(&std::io::Error::other(error.to_string()));
            return Err(error.into());
        }
        Ok(())
    }

    /// Returns the log of each partition with its new end. If a partition is named twice, the lower offset counts.
    fn find_logs_to_truncate(&self, truncations: &[Truncation]) -> Result<Vec<(Arc<Log>, Offset)>, TopicError> {
        let mut ends = BTreeMap::new();
        for &Truncation { partition, end_offset } in truncations {
            let log = self.get_by_id(partition.topic_id)?.partition(partition.partition)?.clone();
            if end_offset < Offset(0) {
                let end = log.end_offset_and_epoch().offset;
                return Err(LogError::OutOfRange { offset: end_offset, start: Offset(0), end }.into());
            }
            let (_, lowest_end) = ends.entry(partition).or_insert((log, end_offset));
            *lowest_end = end_offset.min(*lowest_end);
        }
        Ok(ends.into_values().collect())
    }

    /// Builds the log that is to replace a truncated one, and puts it into the next version of its topic.
    fn replace_log(
        &self,
        planned: &PlannedTruncation<'_>,
        updated_topics: &mut HashMap<Uuid, Topic>,
    ) -> Result<Arc<Log>, TopicError> {
        let partition = planned.log.id();
        let topic = match updated_topics.entry(partition.topic_id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Topic::clone(&*self.get_by_id(partition.topic_id)?)),
        };
        let index = partition.partition as usize;
        let log = self.new_log(topic, index, planned.deleted_before);
        topic.partitions[index] = log.clone();
        Ok(log)
    }

    fn cut_and_publish(
        &self,
        truncations: LogTruncations<'_>,
        new_logs: Vec<Arc<Log>>,
        updated_topics: HashMap<Uuid, Topic>,
    ) -> Result<(), LogError> {
        let partitions: Vec<_> = new_logs.iter().map(|log| log.id()).collect();
        let cut_logs = truncations.cut(new_logs)?;
        for topic in updated_topics.into_values() {
            self.publish(topic);
        }
        cut_logs.make_durable(self.logs())?;
        self.remove_pending_truncations(&partitions)
    }

    /// Removes the pending truncations of partitions whose logs have been recovered up to their new ends. First the
    /// checkpoint and the redo log must forget the old logs, or a start could bring the truncated records back.
    pub(super) fn finish_truncations(&self, partitions: &[TopicIdPartition]) -> Result<(), LogError> {
        if partitions.is_empty() {
            return Ok(());
        }
        self.log_manager.reset_checkpoint_and_redo_log(|| self.logs())?;
        self.remove_pending_truncations(partitions)
    }

    fn remove_pending_truncations(&self, partitions: &[TopicIdPartition]) -> Result<(), LogError> {
        let tombstones = partitions.iter().map(|partition| MetadataRecord::PendingTruncation(*partition, None));
        self.metadata.commit_from_reserve(tombstones)
    }
}

/// Returns the records with which a start would repeat the truncation.
fn records_of(planned: &PlannedTruncation<'_>) -> Vec<MetadataRecord> {
    let partition = planned.log.id();
    let mut records = vec![MetadataRecord::PendingTruncation(partition, Some(planned.end_offset))];
    if planned.deleted_before != planned.log.deleted_before() {
        let log_start = Some(planned.deleted_before).filter(|offset| *offset > Offset(0));
        records.push(MetadataRecord::LogStart(partition, log_start));
    }
    for base_offset in planned.removed_remote_segments() {
        records.push(MetadataRecord::RemoteSegment(partition, base_offset, None));
    }
    records
}
