//! The changes that only a mirror makes: raising leader epochs to those of its source, and truncating a partition. Both
//! block on the disk.

use super::{Topic, TopicError, Topics};
use crate::log::LogError;
use crate::metadata::MetadataRecord;
use crate::protocol::{LeaderEpoch, Offset, TopicIdPartition, Uuid};

impl Topics {
    /// Raises the leader epochs of the topics with these ids. An epoch that is not above the topic's changes nothing.
    pub fn raise_leader_epochs(
        &self,
        new_epochs: impl IntoIterator<Item = (Uuid, LeaderEpoch)>,
    ) -> Result<(), TopicError> {
        let _mutation_guard = self.mutation_lock.lock();
        let mut raised = Vec::new();
        for (id, leader_epoch) in new_epochs {
            if let Ok(topic) = self.get_by_id(id)
                && topic.leader_epoch < leader_epoch
            {
                raised.push(Topic { leader_epoch, ..Topic::clone(&topic) });
            }
        }

        self.metadata.commit_from_reserve(raised.iter().map(Topic::to_record))?;

        for topic in raised {
            for log in &topic.partitions {
                log.raise_epoch(topic.leader_epoch);
            }
            self.publish(topic);
        }
        Ok(())
    }

    /// Truncates a partition, and quarantines its records from `end` on. Nobody may be appending to the partition, or
    /// waiting for its sync.
    ///
    /// The metadata log holds the truncation until it is complete, so that a start after a crash repeats it.
    pub fn truncate_to(&self, id: Uuid, index: i32, end: Offset) -> Result<(), TopicError> {
        let _mutation_guard = self.mutation_lock.lock();
        let topic = self.get_by_id(id)?;
        let old_log = topic.partition(index)?;
        let partition = TopicIdPartition::new(id, index);
        self.metadata.commit([MetadataRecord::PendingTruncation(partition, Some(end))])?;

        old_log.close_for_deletion();
        if let Err(error) = self.reopen_truncated(&topic, partition, old_log.deleted_before(), end) {
            // Only recovery can tell how far the truncation came, so the broker has to stop.
            self.log_manager.disk().fail(&std::io::Error::other(error.to_string()));
            return Err(error.into());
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
