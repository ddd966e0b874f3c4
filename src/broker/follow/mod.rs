//! Keeps a standby's metadata equal to its leader's, and prepares that metadata for a new leader.
//!
//! Everything here blocks on the disk, and uses no coordinator, since a standby has none. The leader removes the offsets
//! of a deleted topic, and the standby gets those records like any others. If the leader dies first, loading the
//! coordinators removes them.

#[cfg(test)]
mod tests;

use std::mem::take;

use super::Broker;
use crate::metadata::{MetadataDelta, MetadataImage, MetadataRecord};
use crate::protocol::LeaderEpoch;
use crate::replication::MetadataError;
use crate::topics::{TopicError, TopicHistory};

impl Broker {
    /// Makes the leader's next records durable, and puts them in force. Applying them again changes nothing. Records
    /// that concern only the node that wrote them are skipped.
    pub fn follow_metadata(&self, records: Vec<MetadataRecord>) -> Result<(), MetadataError> {
        self.apply_delta(MetadataDelta::from_records(records), TopicHistory::Shared)
    }

    /// Makes this node's metadata equal to the leader's image. Nothing is written if the two are equal already.
    pub fn replace_metadata(&self, image: MetadataImage) -> Result<(), MetadataError> {
        self.apply_delta(MetadataDelta::between(self.metadata_image(), image), TopicHistory::MayHaveDiverged)
    }

    /// Raises the leader epoch of every topic to `epoch`, and moves on to the producer ids of that epoch. After a forced
    /// election, a log that ends before its remote segments do continues after them.
    pub fn begin_epoch(&self, epoch: LeaderEpoch) -> Result<(), TopicError> {
        self.topics.continue_after_remote_segments()?;
        self.topics.raise_leader_epochs(self.topics.all().iter().map(|topic| (topic.id, epoch)))?;
        Ok(self.producer_ids.begin_epoch(epoch)?)
    }

    /// Returns the metadata that is in force, without log start offsets, pending truncations and a mirror's source.
    pub fn metadata_image(&self) -> MetadataImage {
        let mut image = MetadataImage {
            topics: self.topics.to_values(),
            next_producer_id: self.producer_ids.first_unreserved(),
            quotas: self.quotas.find(|_| true).into_iter().collect(),
            credentials: self.credentials.all(),
            acls: self.acl_store.all(),
            remote_segments: self.topics.remote_segments(),
            backup_writer: self.metadata.backup_writer(),
            promotion: self.role.last_promotion(),
            ..MetadataImage::default()
        };
        self.config.copy_to(&mut image);
        image
    }

    /// Deletes the topics that are gone, and then commits all other changes with one sync, and those of remote
    /// segments with another. No local cap refuses any.
    fn apply_delta(&self, mut delta: MetadataDelta, history: TopicHistory) -> Result<(), MetadataError> {
        // A change of this node's own settings rewrites the cluster's too, so it must not run in between.
        let mut config = self.config.lock();
        delta.next_producer_id.take_if(|next| *next <= self.producer_ids.first_unreserved());

        let topic_changes = take(&mut delta.topics);
        let may_delete_topics = !topic_changes.is_empty();
        let committed = self.topics.follow(topic_changes, history, delta.records_without_topics());
        if may_delete_topics {
            self.topics_deleted.notify_one();
        }
        committed?;

        if let Some(next) = delta.next_producer_id {
            self.producer_ids.apply(next);
        }
        if let Some(promotion) = delta.promotion {
            self.apply_promotion(promotion);
        }
        self.acl_store.apply(delta.acls);
        self.quotas.apply(delta.quotas);
        self.credentials.apply(delta.credentials);
        for (group_id, overrides) in delta.group_overrides {
            config.apply_group_overrides(group_id, overrides);
        }
        if let Some(overrides) = delta.cluster_overrides {
            self.apply_settings(config.apply_cluster_overrides(overrides)?);
        }
        Ok(self.topics.follow_remote_segments(delta.remote_segments)?)
    }
}
