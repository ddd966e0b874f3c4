//! Shows groups of every kind in one shape, for the metrics and the console.

use super::classic::{ClassicGroup, ClassicGroupMember};
use super::consumer_protocol::{CONSUMER_PROTOCOL_TYPE, decode_assignment};
use super::partitions::by_existing_topic;
use super::{Catalog, GroupKind, Groups, MemberClient};
use crate::protocol::{Offset, Str, TopicIdPartition, TopicPartition};

/// A summary of one group.
pub struct GroupOverview {
    /// Kafka's name for the group's type.
    pub kind: Str,
    /// Kafka's name for the group's state.
    pub state: Str,
    /// The number of members.
    pub member_count: usize,
    /// The committed offsets, sorted by topic and partition.
    pub offsets: Vec<(TopicPartition, Offset)>,
}

/// A summary of one member.
pub struct MemberOverview {
    pub id: Str,
    pub client: MemberClient,
    /// The member's assignment, as topic names with partition indexes.
    pub partitions: Vec<(Str, Vec<i32>)>,
}

impl Groups {
    /// Returns the number of groups.
    pub fn count(&self) -> usize {
        self.groups.len()
    }

    /// Returns the ids of all groups, in no particular order.
    pub fn ids(&self) -> Vec<Str> {
        self.groups.keys().cloned().collect()
    }

    /// Returns a summary of the group, or `None` if the group does not exist.
    pub fn overview(&self, group_id: &Str) -> Option<GroupOverview> {
        let group = self.groups.get(group_id)?;
        let offsets = group
            .offsets
            .iter()
            .map(|(topic, index, committed)| (TopicPartition::new(topic.clone(), index), committed.offset));
        Some(GroupOverview {
            kind: group.type_name(),
            state: group.state_name(),
            member_count: group.member_count(),
            offsets: offsets.collect(),
        })
    }

    /// Returns a summary of each of the group's members. A group that does not exist has none.
    pub fn member_overviews(&self, catalog: &dyn Catalog, group_id: &str) -> Vec<MemberOverview> {
        let Some(group) = self.groups.get(group_id) else {
            return Vec::new();
        };

        let mut overviews = Vec::with_capacity(group.member_count());
        match &group.kind {
            GroupKind::Classic(classic) => {
                for (id, member) in classic.members() {
                    let partitions = classic_assignment(classic, member);
                    overviews.push(MemberOverview { id: id.clone(), client: member.client.clone(), partitions });
                }
            }
            GroupKind::Consumer(consumer) => {
                for (id, member) in consumer.members() {
                    let client = member.metadata.client.clone();
                    let partitions = by_topic_name(catalog, member.assigned.keys());
                    overviews.push(MemberOverview { id: id.clone(), client, partitions });
                }
            }
            GroupKind::Share(share) => {
                for (id, member) in share.members() {
                    let partitions = by_topic_name(catalog, member.assigned.iter());
                    overviews.push(MemberOverview { id: id.clone(), client: member.client.clone(), partitions });
                }
            }
        }
        overviews
    }
}

/// Returns the partitions of a classic member, or none if its assignment is not a consumer's.
fn classic_assignment(group: &ClassicGroup, member: &ClassicGroupMember) -> Vec<(Str, Vec<i32>)> {
    if group.protocol_type != CONSUMER_PROTOCOL_TYPE {
        return Vec::new();
    }
    let Some(assignment) = decode_assignment(&member.assignment) else {
        return Vec::new();
    };
    assignment.assigned_partitions.into_iter().map(|assigned| (assigned.topic, assigned.partitions)).collect()
}

fn by_topic_name<'a>(
    catalog: &dyn Catalog,
    partitions: impl Iterator<Item = &'a TopicIdPartition>,
) -> Vec<(Str, Vec<i32>)> {
    by_existing_topic(catalog, partitions, |topic, indexes| (topic.name, indexes))
}
