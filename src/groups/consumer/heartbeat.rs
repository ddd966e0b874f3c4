//! ConsumerGroupHeartbeat, by which a member joins, reports, is told its partitions and leaves.

use std::sync::Arc;

use super::{AWAY, Consumer, Profile, Progress, Subscription};
use crate::groups::assign::{Partitions, by_topic};
use crate::groups::step::Step;
use crate::groups::{GroupError, Heartbeat};
use crate::protocol::messages::consumer_group_heartbeat::{
    Assignment, ConsumerGroupHeartbeatResponse, ResponseTopicPartitions,
};
use crate::protocol::{Str, uuid_text};
use crate::settings::{Assignor, GroupSettings};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

impl Heartbeat {
    /// What can be told without the group. An empty member id asks the broker for one, as the first version allows.
    pub(in crate::groups) fn check(&self, group: &str, settings: &GroupSettings) -> Result<(), GroupError> {
        if !settings.consumer_protocol {
            return Err(GroupError::Unsupported(
                "The consumer protocol is not in group.coordinator.rebalance.protocols.",
            ));
        }
        let blank = |text: &str| text.trim().is_empty();
        let (epoch, joining) = (self.who.generation, self.who.generation == JOINING);
        let faults = [
            (blank(&self.who.member_id) && !joining, "MemberId can't be empty."),
            (blank(group), "GroupId can't be empty."),
            (self.who.instance_id.as_deref().is_some_and(blank), "InstanceId can't be empty."),
            (self.rack.as_deref().is_some_and(blank), "RackId can't be empty."),
            (joining && self.rebalance_timeout_ms.is_none(), "RebalanceTimeoutMs must be provided in first request."),
            (
                joining && self.owned.as_ref().is_none_or(|owned| !owned.is_empty()),
                "TopicPartitions must be empty when (re-)joining.",
            ),
            (
                joining && self.topics.is_none() && self.regex.is_none(),
                "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when (re-)joining.",
            ),
            (epoch == AWAY && self.who.instance_id.is_none(), "InstanceId can't be null."),
            (epoch < AWAY, "MemberEpoch is invalid."),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
            return Err(GroupError::InvalidRequest(fault));
        }
        if let Some(name) = &self.assignor
            && !settings.assignors.iter().any(|assignor| assignor.name() == &**name)
        {
            let supported: Vec<_> = settings.assignors.iter().map(|assignor| assignor.name()).collect();
            return Err(GroupError::UnsupportedAssignor(name.clone(), supported.join(", ")));
        }
        self.regex.as_deref().map(crate::groups::whole_match).transpose().map(drop)
    }

    /// Whether it says everything, as a member does after an error. The answer then says everything too.
    fn is_full(&self) -> bool {
        self.rebalance_timeout_ms.is_some() && (self.topics.is_some() || self.regex.is_some()) && self.owned.is_some()
    }

    fn applied_to(&mut self, old: &Profile) -> Profile {
        let mut subscription = old.subscription.clone();
        let has_new_viewer = subscription.regex.is_some() && subscription.viewer != self.viewer;
        if self.topics.is_some() || self.regex.is_some() || has_new_viewer {
            let names = self.topics.take().map_or_else(|| subscription.names.clone(), FromIterator::from_iter);
            let regex = self.regex.take().or(subscription.regex.clone()).filter(|regex| !regex.is_empty());
            let viewer = self.viewer.take().filter(|_| regex.is_some());
            subscription = Arc::new(Subscription { names, regex, viewer });
        }
        Profile {
            instance_id: self.who.instance_id.clone().or(old.instance_id.clone()),
            rack: self.rack.take().or(old.rack.clone()),
            client: self.client.clone(),
            rebalance_timeout_ms: self.rebalance_timeout_ms.unwrap_or(old.rebalance_timeout_ms),
            subscription,
            assignor: self.assignor.as_deref().and_then(Assignor::named).or(old.assignor),
            classic: None,
        }
    }
}

impl Consumer {
    pub fn heartbeat(
        &mut self,
        step: &mut Step<'_>,
        mut beat: Heartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, GroupError> {
        let (mut id, epoch, is_full) = (beat.who.member_id.clone(), beat.who.generation, beat.is_full());
        match epoch {
            LEAVING | AWAY => {
                self.leave(step, &beat)?;
                return Ok(ConsumerGroupHeartbeatResponse {
                    member_id: Some(id),
                    member_epoch: epoch,
                    ..Default::default()
                });
            }
            JOINING => {
                if id.is_empty() {
                    id = uuid_text(step.new_uuid()).into();
                }
                let predecessor = self.predecessor(&id, &beat)?;
                self.seat(step, &id, beat.applied_to(&Profile::default()), predecessor)?;
            }
            _ => {
                let member = self.find(&beat.who)?;
                // One epoch back is a member that lost the last answer, if it has nothing that it should not.
                let within = |owned: &Partitions| owned.iter().all(|it| member.assigned.contains_key(it));
                let lost_answer =
                    epoch == member.previous_epoch && member.epoch != AWAY && beat.owned.as_ref().is_some_and(within);
                if epoch != member.epoch && !lost_answer {
                    return Err(GroupError::FencedEpoch);
                }
                let profile = beat.applied_to(&member.profile);
                self.update(step, &id, profile)?;
            }
        }
        let changed = self.advance(step, &id, beat.owned.as_ref())?;
        let member = self.members.get(&id).ok_or(GroupError::UnknownMember)?;
        let topic = |(topic_id, partitions)| ResponseTopicPartitions { topic_id, partitions };
        Ok(ConsumerGroupHeartbeatResponse {
            member_epoch: member.epoch,
            heartbeat_interval_ms: step.settings.consumer_heartbeat_interval_ms,
            assignment: (changed || is_full)
                .then(|| Assignment { topic_partitions: by_topic(member.assigned.keys(), topic) }),
            member_id: Some(id),
            ..Default::default()
        })
    }

    /// The member whose instance id this one takes over. A classic one never says that it is away.
    fn predecessor(&self, id: &Str, beat: &Heartbeat) -> Result<Option<Str>, GroupError> {
        let holder = beat.who.instance_id.as_ref().and_then(|instance| self.instances.get(instance));
        match holder.and_then(|holder| self.members.get_key_value(holder)) {
            Some((holder, member)) if holder != id && member.epoch != AWAY && member.profile.classic.is_none() => {
                Err(GroupError::UnreleasedInstance)
            }
            found => Ok(found.map(|(holder, _)| holder.clone())),
        }
    }

    /// A static member that goes away keeps its partitions until its session ends.
    fn leave(&mut self, step: &mut Step<'_>, beat: &Heartbeat) -> Result<(), GroupError> {
        let (id, member) = (&beat.who.member_id, self.find(&beat.who)?);
        if beat.who.generation == LEAVING {
            self.dismiss(step, id, "it left");
            return Ok(());
        }
        let released = std::mem::take(&mut member.revoking);
        (member.epoch, member.progress, member.rebalance_ends_ms) = (AWAY, Progress::Stable, None);
        member.store_assignment(step, id);
        released.keys().for_each(|partition| _ = self.held.remove(partition));
        Ok(())
    }
}
