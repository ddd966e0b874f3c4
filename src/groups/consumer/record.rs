//! A consumer group as records in Kafka's format: two for the group, and three for each member.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Consumer, Member, Profile, Progress, Subscription};
use crate::groups::MemberClient;
use crate::groups::assign::{by_topic, flatten};
use crate::groups::step::Step;
use crate::protocol::messages::group_records::*;
use crate::protocol::{Str, TopicIdPartition};
use crate::record::KeyValue;
use crate::settings::Assignor;

impl Profile {
    pub(super) fn store(&self, step: &mut Step<'_>, id: &Str) {
        let value = ConsumerGroupMemberMetadataValue {
            instance_id: self.instance_id.clone(),
            rack_id: self.rack.clone(),
            client_id: self.client.id.clone(),
            client_host: self.client.host.clone(),
            subscribed_topic_names: self.subscription.names.iter().cloned().collect(),
            subscribed_topic_regex: Some(self.subscription.regex.clone().unwrap_or_default()),
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            server_assignor: self.assignor.map(|assignor| Str::from_static(assignor.name())),
            classic_member_metadata: self.classic.clone(),
        };
        step.put(KeyValue::new(
            &ConsumerGroupMemberMetadataKey { group_id: step.id.clone(), member_id: id.clone() },
            &value,
            0,
        ));
    }

    fn restore(saved: ConsumerGroupMemberMetadataValue) -> Self {
        let names = saved.subscribed_topic_names.into_iter().collect();
        Self {
            instance_id: saved.instance_id,
            rack: saved.rack_id,
            client: MemberClient { id: saved.client_id, host: saved.client_host },
            rebalance_timeout_ms: saved.rebalance_timeout_ms,
            subscription: Arc::new(Subscription {
                viewer: None,
                names,
                regex: saved.subscribed_topic_regex.filter(|regex| !regex.is_empty()),
            }),
            assignor: saved.server_assignor.as_deref().and_then(Assignor::named),
            classic: saved.classic_member_metadata,
        }
    }
}

fn with_epochs(partitions: &BTreeMap<TopicIdPartition, i32>) -> Vec<TopicPartitions> {
    by_topic(partitions.keys(), |(topic_id, indexes)| TopicPartitions {
        topic_id,
        assignment_epochs: Some(
            indexes.iter().map(|index| partitions[&TopicIdPartition::new(topic_id, *index)]).collect(),
        ),
        partitions: indexes,
    })
}

fn from_epochs(topics: &[TopicPartitions], member_epoch: i32) -> BTreeMap<TopicIdPartition, i32> {
    let epochs = |topic: &TopicPartitions| {
        topic.assignment_epochs.clone().unwrap_or_default().into_iter().chain(std::iter::repeat(member_epoch))
    };
    topics.iter().flat_map(|topic| flatten(topic.topic_id, &topic.partitions).zip(epochs(topic))).collect()
}

impl Member {
    pub(super) fn store_target(&self, step: &mut Step<'_>, id: &Str) {
        let topic_partitions = by_topic(&self.target, |(topic_id, partitions)| TopicPartition { topic_id, partitions });
        let key = ConsumerGroupTargetAssignmentMemberKey { group_id: step.id.clone(), member_id: id.clone() };
        step.put(KeyValue::new(&key, &ConsumerGroupTargetAssignmentMemberValue { topic_partitions }, 0));
    }

    pub(super) fn store_assignment(&self, step: &mut Step<'_>, id: &Str) {
        let value = ConsumerGroupCurrentMemberAssignmentValue {
            member_epoch: self.epoch,
            previous_member_epoch: self.previous_epoch,
            state: self.progress as i8,
            assigned_partitions: with_epochs(&self.assigned),
            partitions_pending_revocation: with_epochs(&self.revoking),
        };
        let key = ConsumerGroupCurrentMemberAssignmentKey { group_id: step.id.clone(), member_id: id.clone() };
        step.put(KeyValue::new(&key, &value, 0));
    }

    pub(super) fn store_all(&self, step: &mut Step<'_>, id: &Str) {
        self.profile.store(step, id);
        self.store_target(step, id);
        self.store_assignment(step, id);
    }
}

/// In the order in which Kafka can replay them.
fn member_tombstones(group: &Str, id: &Str) -> [KeyValue; 3] {
    let (group_id, member_id) = (|| group.clone(), || id.clone());
    [
        KeyValue::tombstone(&ConsumerGroupCurrentMemberAssignmentKey { group_id: group_id(), member_id: member_id() }),
        KeyValue::tombstone(&ConsumerGroupTargetAssignmentMemberKey { group_id: group_id(), member_id: member_id() }),
        KeyValue::tombstone(&ConsumerGroupMemberMetadataKey { group_id: group_id(), member_id: member_id() }),
    ]
}

impl Consumer {
    pub(super) fn store_epoch(&self, step: &mut Step<'_>) {
        let value = ConsumerGroupMetadataValue { epoch: self.epoch, metadata_hash: self.topics_hash };
        step.put(KeyValue::new(&ConsumerGroupMetadataKey { group_id: step.id.clone() }, &value, 0));
    }

    pub(super) fn store_assignment_epoch(&self, step: &mut Step<'_>) {
        let (assignment_epoch, assignment_timestamp) = (self.assignment_epoch, step.now.wall_ms);
        let value = ConsumerGroupTargetAssignmentMetadataValue { assignment_epoch, assignment_timestamp };
        step.put(KeyValue::new(&ConsumerGroupTargetAssignmentMetadataKey { group_id: step.id.clone() }, &value, 0));
    }

    pub fn store_all(&self, step: &mut Step<'_>) {
        self.store_epoch(step);
        self.store_assignment_epoch(step);
        self.members.iter().for_each(|(id, member)| member.store_all(step, id));
    }

    pub(super) fn forget_member(step: &mut Step<'_>, id: &Str) {
        member_tombstones(step.id, id).into_iter().for_each(|entry| step.put(entry));
    }

    pub fn tombstones(&self, group: &Str) -> Vec<KeyValue> {
        let own = [
            KeyValue::tombstone(&ConsumerGroupTargetAssignmentMetadataKey { group_id: group.clone() }),
            KeyValue::tombstone(&ConsumerGroupMetadataKey { group_id: group.clone() }),
        ];
        self.members.keys().flat_map(|id| member_tombstones(group, id)).chain(own).collect()
    }
}

/// The last value of each of a group's records. Compaction leaves them in no useful order.
#[derive(Default)]
pub struct Saved {
    pub epoch: Option<ConsumerGroupMetadataValue>,
    pub assignment_epoch: Option<ConsumerGroupTargetAssignmentMetadataValue>,
    pub profiles: HashMap<Str, ConsumerGroupMemberMetadataValue>,
    pub targets: HashMap<Str, ConsumerGroupTargetAssignmentMemberValue>,
    pub assignments: HashMap<Str, ConsumerGroupCurrentMemberAssignmentValue>,
}

impl Saved {
    pub fn restore(mut self) -> Option<Consumer> {
        let ConsumerGroupMetadataValue { epoch, metadata_hash } = self.epoch?;
        let assignment_epoch = self.assignment_epoch.map_or(0, |saved| saved.assignment_epoch);
        let mut group = Consumer { epoch, assignment_epoch, topics_hash: metadata_hash, ..Consumer::default() };
        for (id, profile) in self.profiles {
            let (target, current) =
                (self.targets.remove(&id).unwrap_or_default(), self.assignments.remove(&id).unwrap_or_default());
            let states = [Progress::Stable, Progress::Revoking, Progress::Waiting];
            let member = Member {
                epoch: current.member_epoch,
                previous_epoch: current.previous_member_epoch,
                progress: states.get(current.state as usize).copied().unwrap_or(Progress::Revoking),
                assigned: from_epochs(&current.assigned_partitions, current.member_epoch),
                revoking: from_epochs(&current.partitions_pending_revocation, current.member_epoch),
                target: target
                    .topic_partitions
                    .iter()
                    .flat_map(|topic| flatten(topic.topic_id, &topic.partitions))
                    .collect(),
                ..Member::new(Profile::restore(profile))
            };
            group.add(id, member);
        }
        Some(group)
    }
}
