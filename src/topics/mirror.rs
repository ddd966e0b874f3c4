//! Raises leader epochs to those of a mirror's source. This blocks on the disk.

use super::{Topic, TopicError, Topics};
use crate::protocol::{LeaderEpoch, Uuid};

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
}
