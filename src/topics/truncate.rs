//! Truncates partitions. This blocks on the disk.

use super::{Topic, TopicError, Topics};
use crate::log::LogError;
use crate::metadata::MetadataRecord;
use crate::protocol::{Offset, TopicIdPartition};

/// A request to remove the records of a partition from `end_offset` on.
#[derive(Clone, Copy, Debug)]
pub struct Truncation {
    pub partition: TopicIdPartition,
    pub end_offset: Offset,
}

impl Topics {
    /// Truncates partitions. Nobody may be appending to them, or waiting for their syncs.
    ///
    /// The metadata log holds the truncations until they are complete, so that a start after a crash repeats them.
    pub fn truncate(&self, truncations: &[Truncation]) -> Result<(), TopicError> {
        let _mutation_guard = self.mutation_lock.lock();
        for &Truncation { partition, end_offset } in truncations {
            let topic = self.get_by_id(partition.topic_id)?;
            let old_log = topic.partition(partition.partition)?;
            let deleted_before = old_log.deleted_before().min(end_offset);
            let mut records = vec![MetadataRecord::PendingTruncation(partition, Some(end_offset))];
            if deleted_before < old_log.deleted_before() {
                records.push(MetadataRecord::LogStart(partition, Some(deleted_before).filter(|at| *at > Offset(0))));
            }
            self.metadata.commit(records)?;

            old_log.close_for_deletion();
            if let Err(error) = self.reopen_truncated(&topic, partition, deleted_before, end_offset) {
                // Only recovery can tell how far the truncation came, so the broker has to stop.
                self.log_manager.disk().fail(&std::io::Error::other(error.to_string()));
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// Replaces a partition's closed log by a new one that is recovered from the same files, up to `end`.
    fn reopen_truncated(
        &self,
        topic: &Topic,
        partition: TopicIdPartition,
        deleted_before: Offset,
        end: Offset,
    ) -> Result<(), LogError> {
        let index = partition.partition as usize;
        let log = self.new_log(topic, index, deleted_before);
        log.recover_until(end)?;

        let mut updated = topic.clone();
        updated.partitions[index] = log;
        self.publish(updated);
        self.finish_truncations(&[partition])
    }

    /// Removes the pending truncations of partitions whose logs have been truncated. First the checkpoint and the redo
    /// log must forget the old logs, or a start could bring the truncated records back.
    pub(super) fn finish_truncations(&self, partitions: &[TopicIdPartition]) -> Result<(), LogError> {
        if partitions.is_empty() {
            return Ok(());
        }
        self.log_manager.reset_checkpoint_and_redo_log(|| self.logs())?;

        let tombstones = partitions.iter().map(|partition| MetadataRecord::PendingTruncation(*partition, None));
        self.metadata.commit_from_reserve(tombstones)
    }
}
