//! The changes that only a mirror makes: raising leader epochs to its source's, and cutting a partition back. All block.

use super::{Topic, TopicError, Topics};
use crate::log::LogError;
use crate::metadata::MetadataRecord;
use crate::protocol::{LeaderEpoch, Offset, Uuid};

impl Topics {
    /// An epoch that is lower than the topic's changes nothing.
    pub fn raise_epochs(&self, wanted: impl IntoIterator<Item = (Uuid, LeaderEpoch)>) -> Result<(), TopicError> {
        let _books = self.changing.lock();
        let raised = |(id, leader_epoch)| {
            let topic = self.with_id(id).ok().filter(|topic| topic.leader_epoch < leader_epoch)?;
            Some(Topic { leader_epoch, ..Topic::clone(&topic) })
        };
        let topics: Vec<_> = wanted.into_iter().filter_map(raised).collect();
        self.metadata
            .commit_from_reserve(topics.iter().map(|topic| MetadataRecord::Topic(topic.id, Some(topic.to_record()))))?;
        for topic in topics {
            topic.partitions.iter().for_each(|log| log.raise_epoch(topic.leader_epoch));
            self.publish(topic);
        }
        Ok(())
    }

    /// Sets a partition's records from `end` on aside. Nobody may be appending to it, or waiting for its sync.
    ///
    /// The cut is noted in the metadata until it is complete, so that a start after a crash makes it again.
    pub fn truncate_to(&self, id: Uuid, index: i32, end: Offset) -> Result<(), TopicError> {
        let _books = self.changing.lock();
        let mut topic = Topic::clone(&*self.with_id(id)?);
        let old = topic.partition(index)?.clone();
        self.metadata.commit([MetadataRecord::PendingTruncation(id, index, Some(end))])?;
        old.close_for_deletion();
        let log = self.new_log(&topic, index as usize, old.deleted_before());
        let cut = log.recover_until(end).and_then(|()| {
            topic.partitions[index as usize] = log;
            self.publish(topic);
            self.finish_cuts(vec![(id, index)])
        });
        // Only a start can tell how far it came.
        Ok(cut.inspect_err(|error| self.store.disk().fail(&std::io::Error::other(error.to_string())))?)
    }

    pub(super) fn finish_cuts(&self, places: Vec<(Uuid, i32)>) -> Result<(), LogError> {
        if !places.is_empty() {
            self.store.forget_old_logs(|| self.logs())?;
        }
        self.metadata.commit_from_reserve(
            places.into_iter().map(|(id, index)| MetadataRecord::PendingTruncation(id, index, None)),
        )
    }
}
