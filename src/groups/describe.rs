//! Answers ListGroups and the three requests that describe a group.

use bytes::Bytes;

use super::classic::{ClassicGroupMember, ClassicGroupState};
use super::consumer::ConsumerGroupMember;
use super::consumer_protocol::CONSUMER_PROTOCOL_TYPE;
use super::membership::check_group_id;
use super::partitions::by_existing_topic;
use super::share::ShareGroupMember;
use super::{Catalog, Group, GroupError, GroupKind, Groups};
use crate::protocol::messages::list_groups::ListedGroup;
use crate::protocol::messages::{consumer_group_describe, describe_groups, share_group_describe};
use crate::protocol::{Str, TopicIdPartition};

/// ConsumerGroupDescribe gives this type to a member that speaks the classic protocol.
const CLASSIC_MEMBER_TYPE: i8 = 0;
/// ConsumerGroupDescribe gives this type to a member that speaks the consumer protocol.
const CONSUMER_MEMBER_TYPE: i8 = 1;
/// This is Kafka's name for the only assignor of share groups.
const SHARE_ASSIGNOR_NAME: &str = "simple";

impl Group {
    /// Returns Kafka's name for the group's type.
    pub(super) fn type_name(&self) -> Str {
        Str::from_static(match &self.kind {
            GroupKind::Classic(_) => "classic",
            GroupKind::Consumer(_) => "consumer",
            GroupKind::Share(_) => "share",
        })
    }

    /// Returns Kafka's name for the group's state.
    pub(super) fn state_name(&self) -> Str {
        Str::from_static(match &self.kind {
            GroupKind::Classic(classic) => classic.state.name(),
            GroupKind::Consumer(consumer) => consumer.state().name(),
            GroupKind::Share(share) => share.state_name(),
        })
    }

    fn protocol_type(&self) -> Str {
        match &self.kind {
            GroupKind::Classic(classic) => classic.protocol_type.clone(),
            GroupKind::Consumer(_) => Str::from_static(CONSUMER_PROTOCOL_TYPE),
            GroupKind::Share(_) => Str::from_static("share"),
        }
    }
}

impl Groups {
    /// Returns every group as ListGroups shows it, in no particular order.
    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.iter().map(|(group_id, group)| ListedGroup {
            group_id: group_id.clone(),
            protocol_type: group.protocol_type(),
            group_state: group.state_name(),
            group_type: group.type_name(),
        })
    }

    /// Serves DescribeGroups for one group. The protocol, the metadata and the assignments are shown only while the
    /// group is stable.
    pub fn describe_classic(&self, group_id: &Str) -> Result<describe_groups::DescribedGroup, GroupError> {
        let GroupKind::Classic(group) = &self.group(group_id)?.kind else {
            return Err(GroupError::wrong_group_kind(group_id, "classic"));
        };

        let stable_protocol = if group.state == ClassicGroupState::Stable { group.protocol.as_ref() } else { None };
        let members = group.members().iter().map(|(id, member)| describe_classic_member(id, member, stable_protocol));
        Ok(describe_groups::DescribedGroup {
            group_id: group_id.clone(),
            group_state: Str::from_static(group.state.name()),
            protocol_type: group.protocol_type.clone(),
            protocol_data: stable_protocol.cloned().unwrap_or_default(),
            members: members.collect(),
            ..Default::default()
        })
    }

    /// Serves ConsumerGroupDescribe for one group.
    pub fn describe_consumer(
        &self,
        catalog: &dyn Catalog,
        group_id: &Str,
    ) -> Result<consumer_group_describe::DescribedGroup, GroupError> {
        check_group_id(group_id)?;
        let GroupKind::Consumer(group) = &self.group(group_id)?.kind else {
            return Err(GroupError::wrong_group_kind(group_id, "consumer"));
        };

        Ok(consumer_group_describe::DescribedGroup {
            group_id: group_id.clone(),
            group_state: Str::from_static(group.state().name()),
            group_epoch: group.epoch,
            assignment_epoch: group.assignment_epoch,
            assignor_name: Str::from_static(group.preferred_assignor(&self.default_settings).name()),
            members: group.members().iter().map(|(id, member)| describe_consumer_member(catalog, id, member)).collect(),
            ..Default::default()
        })
    }

    /// Serves ShareGroupDescribe for one group.
    pub fn describe_share(
        &self,
        catalog: &dyn Catalog,
        group_id: &Str,
    ) -> Result<share_group_describe::DescribedGroup, GroupError> {
        check_group_id(group_id)?;
        let group = self.share_group(group_id)?;

        Ok(share_group_describe::DescribedGroup {
            group_id: group_id.clone(),
            group_state: Str::from_static(group.state_name()),
            group_epoch: group.epoch,
            assignment_epoch: group.assignment_epoch,
            assignor_name: Str::from_static(SHARE_ASSIGNOR_NAME),
            members: group.members().iter().map(|(id, member)| describe_share_member(catalog, id, member)).collect(),
            ..Default::default()
        })
    }
}

fn describe_classic_member(
    member_id: &Str,
    member: &ClassicGroupMember,
    stable_protocol: Option<&Str>,
) -> describe_groups::DescribedGroupMember {
    describe_groups::DescribedGroupMember {
        member_id: member_id.clone(),
        group_instance_id: member.instance_id.clone(),
        client_id: member.client.id.clone(),
        client_host: member.client.host.clone(),
        member_metadata: member.metadata_for(stable_protocol),
        member_assignment: if stable_protocol.is_some() { member.assignment.clone() } else { Bytes::new() },
    }
}

fn describe_consumer_member(
    catalog: &dyn Catalog,
    member_id: &Str,
    member: &ConsumerGroupMember,
) -> consumer_group_describe::Member {
    let metadata = &member.metadata;
    consumer_group_describe::Member {
        member_id: member_id.clone(),
        instance_id: metadata.instance_id.clone(),
        rack_id: metadata.rack.clone(),
        member_epoch: member.epoch,
        client_id: metadata.client.id.clone(),
        client_host: metadata.client.host.clone(),
        subscribed_topic_names: metadata.subscription.topic_names.iter().cloned().collect(),
        subscribed_topic_regex: Some(metadata.subscription.regex.clone().unwrap_or_default()),
        assignment: describe_consumer_assignment(catalog, member.assigned.keys()),
        target_assignment: describe_consumer_assignment(catalog, member.target.iter()),
        member_type: if metadata.uses_classic_protocol() { CLASSIC_MEMBER_TYPE } else { CONSUMER_MEMBER_TYPE },
    }
}

fn describe_consumer_assignment<'a>(
    catalog: &dyn Catalog,
    partitions: impl Iterator<Item = &'a TopicIdPartition>,
) -> consumer_group_describe::Assignment {
    let topic_partitions = by_existing_topic(catalog, partitions, |topic, partitions| {
        consumer_group_describe::TopicPartitions { topic_id: topic.id, topic_name: topic.name, partitions }
    });
    consumer_group_describe::Assignment { topic_partitions }
}

fn describe_share_member(
    catalog: &dyn Catalog,
    member_id: &Str,
    member: &ShareGroupMember,
) -> share_group_describe::Member {
    let topic_partitions = by_existing_topic(catalog, &member.assigned, |topic, partitions| {
        share_group_describe::TopicPartitions { topic_id: topic.id, topic_name: topic.name, partitions }
    });
    share_group_describe::Member {
        member_id: member_id.clone(),
        rack_id: member.rack.clone(),
        member_epoch: member.epoch,
        client_id: member.client.id.clone(),
        client_host: member.client.host.clone(),
        subscribed_topic_names: member.subscription.topic_names.iter().cloned().collect(),
        assignment: share_group_describe::Assignment { topic_partitions },
    }
}
