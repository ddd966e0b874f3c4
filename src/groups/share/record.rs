//! Stores a share group as two records in Kafka's format, one for its epoch and one for its initialized partitions, and
//! restores the group from them.

use super::ShareGroup;
use crate::groups::change::GroupChange;
use crate::groups::partitions::{by_existing_topic, partitions_of_topic};
use crate::protocol::Str;
use crate::protocol::messages::group_records::{
    ShareGroupMetadataKey, ShareGroupMetadataValue, ShareGroupStatePartitionMetadataKey,
    ShareGroupStatePartitionMetadataValue, TopicPartitionsInfo,
};
use crate::record::KeyValue;

/// The values of both records are written in this version.
const RECORD_VERSION: i16 = 0;

impl ShareGroup {
    /// Returns the group as it was stored, which is without members.
    pub fn from_records(
        metadata: &ShareGroupMetadataValue,
        partition_metadata: Option<ShareGroupStatePartitionMetadataValue>,
    ) -> Self {
        let topics = partition_metadata.unwrap_or_default().initialized_topics;
        let initialized_partitions =
            topics.iter().flat_map(|topic| partitions_of_topic(topic.topic_id, &topic.partitions)).collect();
        Self { epoch: metadata.epoch, assignment_epoch: metadata.epoch, initialized_partitions, ..Self::default() }
    }

    /// Adds the record of the group epoch to the change.
    pub(super) fn store_epoch(&self, change: &mut GroupChange<'_>) {
        let key = ShareGroupMetadataKey { group_id: change.group_id.clone() };
        let value = ShareGroupMetadataValue { epoch: self.epoch, metadata_hash: self.metadata_hash };
        change.add_record(KeyValue::new(&key, &value, RECORD_VERSION));
    }

    /// Adds the record of the initialized partitions to the change.
    pub(super) fn store_initialized_partitions(&self, change: &mut GroupChange<'_>) {
        let initialized_topics =
            by_existing_topic(change.catalog, &self.initialized_partitions, |topic, partitions| TopicPartitionsInfo {
                topic_id: topic.id,
                topic_name: topic.name,
                partitions,
            });
        let key = ShareGroupStatePartitionMetadataKey { group_id: change.group_id.clone() };
        let value = ShareGroupStatePartitionMetadataValue { initialized_topics, ..Default::default() };
        change.add_record(KeyValue::new(&key, &value, RECORD_VERSION));
    }

    /// Returns the tombstones for both of a share group's records.
    pub fn tombstones(group_id: &Str) -> [KeyValue; 2] {
        [
            KeyValue::tombstone(&ShareGroupStatePartitionMetadataKey { group_id: group_id.clone() }),
            KeyValue::tombstone(&ShareGroupMetadataKey { group_id: group_id.clone() }),
        ]
    }
}
