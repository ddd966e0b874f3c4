//! The requests that are only for share groups.

use super::{Share, ShareHeartbeat};
use crate::groups::assign::{Partitions, by_topic};
use crate::groups::membership::check_group_id;
use crate::groups::step::Step;
use crate::groups::{Catalog, Env, Group, GroupError, Groups, Kind};
use crate::protocol::messages::share_group_describe::{Assignment, DescribedGroup, Member, TopicPartitions};
use crate::protocol::messages::share_group_heartbeat::ShareGroupHeartbeatResponse;
use crate::protocol::{Str, TopicIdPartition, Uuid};

/// The state of each of its partitions repeats it, in memory and in every record.
pub fn check_share_id(id: &str) -> Result<(), GroupError> {
    const TOO_LONG: GroupError = GroupError::InvalidRequest("The id of a share group can have at most 1024 bytes.");
    if id.len() > 1024 { Err(TOO_LONG) } else { Ok(()) }
}

fn other_kind(id: &str) -> GroupError {
    GroupError::NotFound(format!("Group {id} is not a share group."))
}

impl Group {
    pub(in crate::groups) fn is_share(&self) -> bool {
        matches!(self.kind, Kind::Share(_))
    }

    /// Only a group that has just been made can become one.
    fn as_share(&mut self, step: &mut Step<'_>) -> Result<&mut Share, GroupError> {
        if self.is_blank() {
            check_share_id(step.id)?;
            let mut share = Share::default();
            share.next_epoch(step);
            self.kind = Kind::Share(share);
        }
        if let Kind::Share(share) = &mut self.kind { Ok(share) } else { Err(other_kind(step.id)) }
    }

    fn as_empty_share(&mut self, step: &mut Step<'_>) -> Result<&mut Share, GroupError> {
        self.as_share(step)
            .and_then(|share| if share.members.is_empty() { Ok(share) } else { Err(GroupError::NotEmpty) })
    }
}

impl Groups {
    fn share(&self, id: &str) -> Result<&Share, GroupError> {
        if let Kind::Share(share) = &self.get(id)?.kind { Ok(share) } else { Err(other_kind(id)) }
    }

    pub fn share_heartbeat(
        &mut self,
        env: &Env<'_>,
        id: &Str,
        beat: ShareHeartbeat,
    ) -> Result<ShareGroupHeartbeatResponse, GroupError> {
        beat.check(id)?;
        if !beat.is_joining() {
            self.get(id)?;
        }
        self.create_or_change(env, id, |group, step| group.as_share(step)?.heartbeat(step, beat))
    }

    /// Those in which a share group may have state.
    pub fn shared_partitions(&self, id: &str) -> Result<&Partitions, GroupError> {
        self.share(id).map(|share| &share.partitions)
    }

    /// For a group without members, which is made if there is none.
    pub fn share_partitions(
        &mut self,
        env: &Env<'_>,
        id: &Str,
        partitions: impl Iterator<Item = TopicIdPartition>,
    ) -> Result<(), GroupError> {
        check_group_id(id)?;
        self.create_or_change(env, id, |group, step| group.as_empty_share(step)?.take_on(step, partitions))
    }

    /// For a group without members. Gives the topics that it had.
    pub fn unshare_topics(&mut self, env: &Env<'_>, id: &Str, topics: &[Uuid]) -> Result<Vec<Uuid>, GroupError> {
        check_group_id(id)?;
        self.change(env, id, |group, step| {
            let (share, doomed) = (group.as_empty_share(step)?, std::collections::HashSet::<_>::from_iter(topics));
            let had = by_topic(&share.partitions, |(id, _)| id).into_iter().filter(|id| doomed.contains(id)).collect();
            share.give_up(step, |_, partition| doomed.contains(&partition.topic_id));
            Ok(had)
        })
    }

    pub(in crate::groups) fn unshare_deleted_topics(&mut self, env: &Env<'_>) {
        self.for_each(env, Group::is_share, |group, step| {
            group
                .as_share(step)
                .map(|share| share.give_up(step, |catalog, partition| catalog.by_id(partition.topic_id).is_none()))
        });
    }

    pub fn describe_share(&self, catalog: &dyn Catalog, id: &Str) -> Result<DescribedGroup, GroupError> {
        let group = check_group_id(id).and_then(|()| self.share(id))?;
        let topic = |(topic_id, partitions)| {
            Some(TopicPartitions { topic_id, topic_name: catalog.by_id(topic_id)?.name, partitions })
        };
        let members = group.members.iter().map(|(id, member)| Member {
            member_id: id.clone(),
            rack_id: member.rack.clone(),
            member_epoch: member.epoch,
            client_id: member.client.id.clone(),
            client_host: member.client.host.clone(),
            subscribed_topic_names: member.subscription.names.iter().cloned().collect(),
            assignment: Assignment {
                topic_partitions: by_topic(&member.assigned, topic).into_iter().flatten().collect(),
            },
        });
        Ok(DescribedGroup {
            group_id: id.clone(),
            group_state: Str::from_static(group.state()),
            group_epoch: group.epoch,
            assignment_epoch: group.assignment_epoch,
            assignor_name: Str::from_static("simple"),
            members: members.collect(),
            ..Default::default()
        })
    }
}
