//! Groups of every kind in one shape, for the metrics and the console.

use super::assign::by_topic;
use super::consumer::embedded;
use super::migrate::CONSUMER;
use super::{Catalog, Groups, Kind, MemberClient};
use crate::protocol::messages::consumer_protocol::ConsumerProtocolAssignment;
use crate::protocol::{Offset, Str};

pub struct Overview {
    pub kind: Str,
    pub state: Str,
    pub members: usize,
    /// By topic and partition.
    pub offsets: Vec<(Str, i32, Offset)>,
}

pub struct MemberOverview {
    pub id: Str,
    pub client: MemberClient,
    pub partitions: Vec<(Str, Vec<i32>)>,
}

impl Groups {
    pub fn count(&self) -> usize {
        self.groups.len()
    }

    /// In no order.
    pub fn ids(&self) -> Vec<Str> {
        self.groups.keys().cloned().collect()
    }

    pub fn overview(&self, id: &Str) -> Option<Overview> {
        let group = self.groups.get(id)?;
        let members = match &group.kind {
            Kind::Classic(group) => group.members().len(),
            Kind::Consumer(group) => group.members().len(),
            Kind::Share(group) => group.members.len(),
        };
        let offsets = group.offsets.iter().map(|(topic, index, it)| (topic.clone(), index, it.offset)).collect();
        let listed = group.listed(id);
        Some(Overview { kind: listed.group_type, state: listed.group_state, members, offsets })
    }

    pub fn members_of(&self, catalog: &dyn Catalog, id: &str) -> Vec<MemberOverview> {
        let named = |(id, partitions)| Some((catalog.by_id(id)?.name, partitions));
        match self.groups.get(id).map(|group| &group.kind) {
            None => Vec::new(),
            Some(Kind::Classic(group)) => Vec::from_iter(group.members().iter().map(|(id, member)| {
                let assignment = embedded::<ConsumerProtocolAssignment>(&member.assignment)
                    .filter(|_| group.protocol_type == CONSUMER);
                let topics = assignment.into_iter().flat_map(|(assignment, _)| assignment.assigned_partitions);
                let partitions = topics.map(|it| (it.topic, it.partitions)).collect();
                MemberOverview { id: id.clone(), client: member.client.clone(), partitions }
            })),
            Some(Kind::Share(group)) => Vec::from_iter(group.members.iter().map(|(id, member)| {
                let partitions = by_topic(&member.assigned, named).into_iter().flatten().collect();
                MemberOverview { id: id.clone(), client: member.client.clone(), partitions }
            })),
            Some(Kind::Consumer(group)) => Vec::from_iter(group.members().iter().map(|(id, member)| {
                let partitions = by_topic(member.assigned.keys(), named).into_iter().flatten().collect();
                MemberOverview { id: id.clone(), client: member.profile.client.clone(), partitions }
            })),
        }
    }
}
