//! Stores a consumer group as records in Kafka's format, and restores the group from them.
//!
//! The group has two records: its epoch, and the epoch of its target assignment. Each member has three: its metadata,
//! its target assignment, and its current assignment.

use std::collections::HashMap;
use std::sync::Arc;

use super::member::PartitionEpochs;
use super::{ConsumerGroup, ConsumerGroupMember, ConsumerMemberMetadata, MemberState};
use crate::groups::change::GroupChange;
use crate::groups::subscription::Subscription;
use crate::groups::{MemberClient, group_by_topic, partitions_of_topic};
use crate::protocol::Str;
use crate::protocol::messages::group_records::{
    self, ConsumerGroupCurrentMemberAssignmentKey, ConsumerGroupCurrentMemberAssignmentValue,
    ConsumerGroupMemberMetadataKey, ConsumerGroupMemberMetadataValue, ConsumerGroupMetadataKey,
    ConsumerGroupMetadataValue, ConsumerGroupTargetAssignmentMemberKey, ConsumerGroupTargetAssignmentMemberValue,
    ConsumerGroupTargetAssignmentMetadataKey, ConsumerGroupTargetAssignmentMetadataValue,
};
use crate::record::KeyValue;
use crate::settings::Assignor;

/// All values of a consumer group's records are written in this version.
const RECORD_VERSION: i16 = 0;

impl ConsumerGroup {
    /// Adds the record of the group epoch to the change.
    pub(super) fn store_epoch(&self, change: &mut GroupChange<'_>) {
        let key = ConsumerGroupMetadataKey { group_id: change.group_id.clone() };
        let value = ConsumerGroupMetadataValue { epoch: self.epoch, metadata_hash: self.metadata_hash };
        change.add_record(KeyValue::new(&key, &value, RECORD_VERSION));
    }

    /// Adds the record of the target assignment's epoch to the change.
    pub(super) fn store_assignment_epoch(&self, change: &mut GroupChange<'_>) {
        let key = ConsumerGroupTargetAssignmentMetadataKey { group_id: change.group_id.clone() };
        let value = ConsumerGroupTargetAssignmentMetadataValue {
            assignment_epoch: self.assignment_epoch,
            assignment_timestamp: change.now.wall_ms,
        };
        change.add_record(KeyValue::new(&key, &value, RECORD_VERSION));
    }

    /// Adds all records of the group and its members to the change.
    pub fn store_all(&self, change: &mut GroupChange<'_>) {
        self.store_epoch(change);
        self.store_assignment_epoch(change);
        for (member_id, member) in &self.members {
            member.store_all(change, member_id);
        }
    }

    /// Returns the tombstones for all records of the members and the group.
    pub fn tombstones(&self, group_id: &Str) -> Vec<KeyValue> {
        let mut tombstones: Vec<KeyValue> =
            self.members.keys().flat_map(|member_id| member_tombstones(group_id, member_id)).collect();
        tombstones.push(KeyValue::tombstone(&ConsumerGroupTargetAssignmentMetadataKey { group_id: group_id.clone() }));
        tombstones.push(KeyValue::tombstone(&ConsumerGroupMetadataKey { group_id: group_id.clone() }));
        tombstones
    }
}

/// Returns the tombstones for a member's records, in the order in which Kafka can replay them.
pub(super) fn member_tombstones(group_id: &Str, member_id: &Str) -> [KeyValue; 3] {
    let current = ConsumerGroupCurrentMemberAssignmentKey { group_id: group_id.clone(), member_id: member_id.clone() };
    let target = ConsumerGroupTargetAssignmentMemberKey { group_id: group_id.clone(), member_id: member_id.clone() };
    let metadata = ConsumerGroupMemberMetadataKey { group_id: group_id.clone(), member_id: member_id.clone() };
    [KeyValue::tombstone(&current), KeyValue::tombstone(&target), KeyValue::tombstone(&metadata)]
}

impl ConsumerMemberMetadata {
    /// Adds the record of a member's metadata to the change.
    pub(super) fn store(&self, change: &mut GroupChange<'_>, member_id: &Str) {
        let key = ConsumerGroupMemberMetadataKey { group_id: change.group_id.clone(), member_id: member_id.clone() };
        let value = ConsumerGroupMemberMetadataValue {
            instance_id: self.instance_id.clone(),
            rack_id: self.rack.clone(),
            client_id: self.client.id.clone(),
            client_host: self.client.host.clone(),
            subscribed_topic_names: self.subscription.topic_names.iter().cloned().collect(),
            subscribed_topic_regex: Some(self.subscription.regex.clone().unwrap_or_default()),
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            server_assignor: self.assignor.map(|assignor| Str::from_static(assignor.name())),
            classic_member_metadata: self.classic.clone(),
        };
        change.add_record(KeyValue::new(&key, &value, RECORD_VERSION));
    }

    fn from_record(record: ConsumerGroupMemberMetadataValue) -> Self {
        let subscription = Subscription {
            topic_names: record.subscribed_topic_names.into_iter().collect(),
            regex: record.subscribed_topic_regex.filter(|regex| !regex.is_empty()),
            subject: None,
        };
        Self {
            instance_id: record.instance_id,
            rack: record.rack_id,
            client: MemberClient { id: record.client_id, host: record.client_host },
            rebalance_timeout_ms: record.rebalance_timeout_ms,
            subscription: Arc::new(subscription),
            assignor: record.server_assignor.as_deref().and_then(Assignor::from_name),
            classic: record.classic_member_metadata,
        }
    }
}

impl ConsumerGroupMember {
    /// Adds the record of the member's target to the change.
    pub(super) fn store_target_assignment(&self, change: &mut GroupChange<'_>, member_id: &Str) {
        let group_id = change.group_id.clone();
        let key = ConsumerGroupTargetAssignmentMemberKey { group_id, member_id: member_id.clone() };
        let topic_partitions = group_by_topic(&self.target, |(topic_id, partitions)| group_records::TopicPartition {
            topic_id,
            partitions,
        });
        let value = ConsumerGroupTargetAssignmentMemberValue { topic_partitions };
        change.add_record(KeyValue::new(&key, &value, RECORD_VERSION));
    }

    /// Adds the record of the member's epoch, state and partitions to the change.
    pub(super) fn store_current_assignment(&self, change: &mut GroupChange<'_>, member_id: &Str) {
        let group_id = change.group_id.clone();
        let key = ConsumerGroupCurrentMemberAssignmentKey { group_id, member_id: member_id.clone() };
        let value = ConsumerGroupCurrentMemberAssignmentValue {
            member_epoch: self.epoch,
            previous_member_epoch: self.previous_epoch,
            state: self.state as i8,
            assigned_partitions: encode_partition_epochs(&self.assigned),
            partitions_pending_revocation: encode_partition_epochs(&self.pending_revocation),
        };
        change.add_record(KeyValue::new(&key, &value, RECORD_VERSION));
    }

    /// Adds all three of the member's records to the change.
    pub(super) fn store_all(&self, change: &mut GroupChange<'_>, member_id: &Str) {
        self.metadata.store(change, member_id);
        self.store_target_assignment(change, member_id);
        self.store_current_assignment(change, member_id);
    }

    fn from_records(
        metadata: ConsumerGroupMemberMetadataValue,
        target: &ConsumerGroupTargetAssignmentMemberValue,
        current: &ConsumerGroupCurrentMemberAssignmentValue,
    ) -> Self {
        let target =
            target.topic_partitions.iter().flat_map(|topic| partitions_of_topic(topic.topic_id, &topic.partitions));
        Self {
            epoch: current.member_epoch,
            previous_epoch: current.previous_member_epoch,
            state: decode_member_state(current.state),
            assigned: decode_partition_epochs(&current.assigned_partitions, current.member_epoch),
            pending_revocation: decode_partition_epochs(&current.partitions_pending_revocation, current.member_epoch),
            target: target.collect(),
            ..Self::new(ConsumerMemberMetadata::from_record(metadata))
        }
    }
}

/// Reads a stored state. An unknown number is read as `UnrevokedPartitions`, so that the member is reconciled again.
fn decode_member_state(stored: i8) -> MemberState {
    let states = [MemberState::Stable, MemberState::UnrevokedPartitions, MemberState::UnreleasedPartitions];
    states.into_iter().find(|state| *state as i8 == stored).unwrap_or(MemberState::UnrevokedPartitions)
}

fn encode_partition_epochs(epochs: &PartitionEpochs) -> Vec<group_records::TopicPartitions> {
    group_by_topic(epochs.keys(), |(topic_id, partitions)| {
        let assignment_epochs =
            partitions_of_topic(topic_id, &partitions).map(|partition| epochs[&partition]).collect();
        group_records::TopicPartitions { topic_id, partitions, assignment_epochs: Some(assignment_epochs) }
    })
}

/// Reads stored partitions. A partition that was stored without an epoch of its own gets `member_epoch`.
fn decode_partition_epochs(topics: &[group_records::TopicPartitions], member_epoch: i32) -> PartitionEpochs {
    let mut epochs = PartitionEpochs::new();
    for topic in topics {
        let stored_epochs = topic.assignment_epochs.as_deref().unwrap_or_default();
        for (position, partition) in partitions_of_topic(topic.topic_id, &topic.partitions).enumerate() {
            epochs.insert(partition, stored_epochs.get(position).copied().unwrap_or(member_epoch));
        }
    }
    epochs
}

/// The last value of each of a consumer group's records. Compaction leaves the records in no useful order, so they are
/// all collected before the group is built. The maps are keyed by member id.
#[derive(Default)]
pub struct ConsumerGroupRecords {
    pub metadata: Option<ConsumerGroupMetadataValue>,
    pub target_assignment_metadata: Option<ConsumerGroupTargetAssignmentMetadataValue>,
    pub member_metadata: HashMap<Str, ConsumerGroupMemberMetadataValue>,
    pub target_assignments: HashMap<Str, ConsumerGroupTargetAssignmentMemberValue>,
    pub current_assignments: HashMap<Str, ConsumerGroupCurrentMemberAssignmentValue>,
}

impl ConsumerGroupRecords {
    /// Builds the group. Returns `None` if there is no record of a group epoch, which means that this is no consumer
    /// group.
    pub fn into_group(mut self) -> Option<ConsumerGroup> {
        let metadata = self.metadata?;
        let mut group = ConsumerGroup {
            epoch: metadata.epoch,
            assignment_epoch: self.target_assignment_metadata.map_or(0, |target| target.assignment_epoch),
            metadata_hash: metadata.metadata_hash,
            ..ConsumerGroup::default()
        };

        for (member_id, member_metadata) in self.member_metadata {
            let target = self.target_assignments.remove(&member_id).unwrap_or_default();
            let current = self.current_assignments.remove(&member_id).unwrap_or_default();
            group.insert_member(member_id, ConsumerGroupMember::from_records(member_metadata, &target, &current));
        }
        Some(group)
    }
}
