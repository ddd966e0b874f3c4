//! Raises the leader epochs of topics: to those of a mirror's source, or to that of a new leader.

use super::{Topic, TopicError, Topics};
use crate::metadata::MetadataRecord;
use crate::protocol::{LeaderEpoch, Uuid};

impl Topics {
    /// Returns the highest leader epoch of any topic, or 0 if there is no topic.
    pub fn max_leader_epoch(&self) -> LeaderEpoch {
        self.by_id.iter().map(|topic| topic.leader_epoch).max().unwrap_or(LeaderEpoch(0))
    }

    /// Raises the leader epochs of the topics with these ids. An epoch that is not above the topic's changes nothing.
    /// This blocks on the disk.
    pub fn raise_leader_epochs(
        &self,
        new_epochs: impl IntoIterator<Item = (Uuid, LeaderEpoch)>,
    ) -> Result<(), TopicError> {
        self.raise_leader_epochs_with(new_epochs, None)
    }

    /// Raises leader epochs, and stores `other_record` in the same commit. This blocks on the disk.
    pub fn raise_leader_epochs_with(
        &self,
        new_epochs: impl IntoIterator<Item = (Uuid, LeaderEpoch)>,
        other_record: Option<MetadataRecord>,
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

        self.metadata.commit_from_reserve(raised.iter().map(Topic::to_record).chain(other_record))?;

        for topic in raised {
            self.publish(topic);
        }
        Ok(())
    }
}
