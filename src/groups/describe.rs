//! Groups as administrators see them.

use super::assign::by_topic;
use super::classic::State;
use super::membership::check_group_id;
use super::migrate::CONSUMER;
use super::{Catalog, Group, GroupError, Groups, Kind};
use crate::protocol::messages::list_groups::ListedGroup;
use crate::protocol::messages::{consumer_group_describe as consumer, describe_groups as classic};
use crate::protocol::{Str, TopicIdPartition};

impl Group {
    pub(super) fn listed(&self, id: &Str) -> ListedGroup {
        let (protocol_type, group_state, group_type) = match &self.kind {
            Kind::Classic(group) => (group.protocol_type.clone(), format!("{:?}", group.state).into(), "classic"),
            Kind::Consumer(group) => (Str::from_static(CONSUMER), Str::from_static(group.state()), "consumer"),
            Kind::Share(group) => (Str::from_static("share"), Str::from_static(group.state()), "share"),
        };
        ListedGroup { group_id: id.clone(), protocol_type, group_state, group_type: Str::from_static(group_type) }
    }
}

impl Groups {
    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.iter().map(|(id, group)| group.listed(id))
    }

    /// Metadata and assignments are shown only while the group is stable.
    pub fn describe_classic(&self, id: &Str) -> Result<classic::DescribedGroup, GroupError> {
        let Kind::Classic(group) = &self.get(id)?.kind else {
            return Err(GroupError::NotFound(format!("Group {id} is not a classic group.")));
        };
        let protocol = group.protocol.as_ref().filter(|_| group.state == State::Stable);
        let members = group.members().iter().map(|(id, member)| classic::DescribedGroupMember {
            member_id: id.clone(),
            group_instance_id: member.instance_id.clone(),
            client_id: member.client.id.clone(),
            client_host: member.client.host.clone(),
            member_metadata: member.metadata(protocol),
            member_assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
        });
        Ok(classic::DescribedGroup {
            group_id: id.clone(),
            group_state: format!("{:?}", group.state).into(),
            protocol_type: group.protocol_type.clone(),
            protocol_data: protocol.cloned().unwrap_or_default(),
            members: members.collect(),
            ..Default::default()
        })
    }

    pub fn describe_consumer(&self, catalog: &dyn Catalog, id: &Str) -> Result<consumer::DescribedGroup, GroupError> {
        check_group_id(id)?;
        let Kind::Consumer(group) = &self.get(id)?.kind else {
            return Err(GroupError::NotFound(format!("Group {id} is not a consumer group.")));
        };
        let members = group.members().iter().map(|(id, member)| consumer::Member {
            member_id: id.clone(),
            instance_id: member.profile.instance_id.clone(),
            rack_id: member.profile.rack.clone(),
            member_epoch: member.epoch,
            client_id: member.profile.client.id.clone(),
            client_host: member.profile.client.host.clone(),
            subscribed_topic_names: member.profile.subscription.names.iter().cloned().collect(),
            subscribed_topic_regex: Some(member.profile.subscription.regex.clone().unwrap_or_default()),
            assignment: named(catalog, member.assigned.keys()),
            target_assignment: named(catalog, member.target.iter()),
            member_type: member.profile.classic.is_none().into(),
        });
        Ok(consumer::DescribedGroup {
            group_id: id.clone(),
            group_state: Str::from_static(group.state()),
            group_epoch: group.epoch,
            assignment_epoch: group.assignment_epoch,
            assignor_name: Str::from_static(group.assignor(&self.settings).name()),
            members: members.collect(),
            ..Default::default()
        })
    }
}

fn named<'a>(catalog: &dyn Catalog, partitions: impl Iterator<Item = &'a TopicIdPartition>) -> consumer::Assignment {
    let topic = |(topic_id, partitions)| {
        Some(consumer::TopicPartitions { topic_id, topic_name: catalog.by_id(topic_id)?.name, partitions })
    };
    consumer::Assignment { topic_partitions: by_topic(partitions, topic).into_iter().flatten().collect() }
}
