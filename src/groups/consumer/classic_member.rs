//! Members that speak the classic protocol in a consumer group, while the group moves from one protocol to the other.
//!
//! Each is led through a rebalance of its own: its generation is its epoch, nobody is leader, and its assignment is
//! the broker's.

use std::sync::Arc;

use bytes::Bytes;

use super::{Consumer, Member, Profile, Progress, Subscription};
use crate::groups::assign::{Partitions, by_topic, flatten};
use crate::groups::migrate::CONSUMER;
use crate::groups::step::Step;
use crate::groups::{Catalog, GroupError, JoinGroup, MemberIdentity, SyncGroup};
use crate::protocol::messages::consumer_protocol::*;
use crate::protocol::messages::group_records::{ClassicMemberMetadata, ClassicProtocol};
use crate::protocol::messages::join_group::JoinGroupResponse;
use crate::protocol::messages::sync_group::SyncGroupResponse;
use crate::protocol::{Message, Reader, Str, TopicIdPartition};

/// Reads a subscription or an assignment, and gives its version too. A later version only adds to the last one known.
pub fn embedded<M: Message>(bytes: &Bytes) -> Option<(M, i16)> {
    let version = i16::from_be_bytes(*bytes.first_chunk()?).min(*M::VERSIONS.end());
    Some((M::decode(&mut Reader::new(bytes.slice(2..)), version).ok().filter(|_| version >= 0)?, version))
}

/// Leaves out the topics that do not exist.
pub fn partitions_named<'a>(
    catalog: &dyn Catalog,
    topics: impl Iterator<Item = (&'a Str, &'a Vec<i32>)>,
) -> Partitions {
    topics.filter_map(|(name, indexes)| Some(flatten(catalog.by_name(name)?.id, indexes))).flatten().collect()
}

/// In the version of the member's subscription.
pub fn encode_assignment<'a>(
    catalog: &dyn Catalog,
    partitions: impl Iterator<Item = &'a TopicIdPartition>,
    offers: &[ClassicProtocol],
) -> Bytes {
    let subscription = offers.first().and_then(|first| embedded::<ConsumerProtocolSubscription>(&first.metadata));
    let topic = |(id, partitions)| {
        Some(ConsumerProtocolAssignmentTopicPartition { topic: catalog.by_id(id)?.name, partitions })
    };
    let assigned_partitions = by_topic(partitions, topic).into_iter().flatten().collect();
    ConsumerProtocolAssignment { assigned_partitions, user_data: None }
        .to_value(subscription.map_or(0, |(_, version)| version))
        .into()
}

impl Profile {
    /// Of a classic member, and the partitions that it says it owns. `None` if its metadata is not a subscription.
    pub fn of_classic(catalog: &dyn Catalog, join: JoinGroup) -> Option<(Self, Partitions)> {
        let (wanted, _) = embedded::<ConsumerProtocolSubscription>(&join.protocols.first()?.metadata)?;
        let owned =
            partitions_named(catalog, wanted.owned_partitions.iter().map(|owned| (&owned.topic, &owned.partitions)));
        let profile = Self {
            instance_id: join.instance_id,
            rack: wanted.rack_id.filter(|rack| !rack.is_empty()),
            client: join.client,
            rebalance_timeout_ms: join.rebalance_timeout_ms,
            subscription: Arc::new(Subscription {
                names: wanted.topics.into_iter().collect(),
                regex: None,
                viewer: join.viewer,
            }),
            assignor: None,
            classic: Some(ClassicMemberMetadata {
                session_timeout_ms: join.session_timeout_ms,
                supported_protocols: join.protocols,
            }),
        };
        Some((profile, owned))
    }

    pub fn offers(&self) -> &[ClassicProtocol] {
        self.classic.as_ref().map_or(&[], |classic| &classic.supported_protocols)
    }
}

impl Consumer {
    pub fn classic_join(&mut self, step: &mut Step<'_>, join: JoinGroup) -> Result<JoinGroupResponse, GroupError> {
        // The classic members must have a protocol in common, for when only they are left.
        let classic = || self.members.values().filter(|member| member.profile.classic.is_some());
        let is_common =
            |name: &Str| classic().all(|member| member.profile.offers().iter().any(|offer| offer.name == *name));
        if join.protocol_type != CONSUMER || !join.protocols.iter().any(|offer| is_common(&offer.name)) {
            return Err(GroupError::InconsistentProtocol);
        }
        let (mut id, mut predecessor) = (join.member_id.clone(), None);
        if id.is_empty() {
            id = step.new_member_id(join.instance_id.as_ref().unwrap_or(&join.client.id));
            if join.takes_id_first && join.instance_id.is_none() {
                return Err(GroupError::MemberIdRequired(id));
            }
            predecessor = join.instance_id.as_ref().and_then(|instance| self.instances.get(instance)).cloned();
        } else if join.instance_id.is_some() {
            self.find(&MemberIdentity { member_id: id.clone(), instance_id: join.instance_id.clone(), generation: 0 })?;
        }
        let (profile, owned) = Profile::of_classic(step.catalog, join).ok_or(GroupError::InconsistentProtocol)?;
        let protocol_name = profile.offers().first().map(|offer| offer.name.clone());
        self.seat(step, &id, profile, predecessor)?;
        self.advance(step, &id, Some(&owned))?;
        let member = self.members.get_mut(&id).ok_or(GroupError::UnknownMember)?;
        member.rebalance_ends_ms = Some(step.deadline_in(member.profile.rebalance_timeout_ms));
        let protocol_type = Some(Str::from_static(CONSUMER));
        Ok(JoinGroupResponse {
            member_id: id,
            generation_id: member.epoch,
            protocol_type,
            protocol_name,
            ..Default::default()
        })
    }

    /// Checks that the request comes from a classic member at its epoch, and counts it as a sign of life.
    fn touch_classic(&mut self, step: &mut Step<'_>, who: &MemberIdentity) -> Result<&mut Member, GroupError> {
        let member = self.find(who)?;
        if member.profile.classic.is_none() {
            return Err(GroupError::UnknownMember);
        }
        if member.epoch != who.generation {
            return Err(GroupError::IllegalGeneration);
        }
        member.expires_ms = step.deadline_in(member.profile.session_timeout_ms(step.settings));
        Ok(member)
    }

    pub fn classic_sync(&mut self, step: &mut Step<'_>, sync: &SyncGroup) -> Result<SyncGroupResponse, GroupError> {
        let (assignment_epoch, member) = (self.assignment_epoch, self.touch_classic(step, &sync.who)?);
        let protocol_name = member.profile.offers().first().map(|offer| offer.name.clone());
        if sync.protocol_type.as_ref().is_some_and(|claimed| *claimed != CONSUMER)
            || (sync.protocol_name.is_some() && sync.protocol_name != protocol_name)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        // A member that has partitions to give up learns which from this answer.
        if member.epoch < assignment_epoch && member.progress != Progress::Revoking {
            return Err(GroupError::Rebalancing);
        }
        member.rebalance_ends_ms = None;
        let assignment = encode_assignment(step.catalog, member.assigned.keys(), member.profile.offers());
        Ok(SyncGroupResponse {
            protocol_type: Some(Str::from_static(CONSUMER)),
            protocol_name,
            assignment,
            ..Default::default()
        })
    }

    pub fn classic_heartbeat(&mut self, step: &mut Step<'_>, who: &MemberIdentity) -> Result<(), GroupError> {
        self.touch_classic(step, who)?;
        self.follow_topics(step);
        let member = self.members.get_mut(&who.member_id).ok_or(GroupError::UnknownMember)?;
        let can_move = match member.progress {
            _ if member.epoch < self.epoch => true,
            Progress::Stable => false,
            Progress::Revoking => true,
            Progress::Waiting => member.missing().all(|partition| !self.held.contains(partition)),
        };
        if can_move && member.rebalance_ends_ms.is_none() {
            member.rebalance_ends_ms = Some(step.deadline_in(member.profile.rebalance_timeout_ms));
        }
        if can_move { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    /// Administrators remove members of either protocol this way.
    pub fn classic_leave(&mut self, step: &mut Step<'_>, who: &MemberIdentity) -> Result<(), GroupError> {
        let by_instance = who.instance_id.as_ref().filter(|_| who.member_id.is_empty());
        let member_id = by_instance.and_then(|instance| self.instances.get(instance)).unwrap_or(&who.member_id).clone();
        self.find(&MemberIdentity { member_id: member_id.clone(), ..who.clone() })?;
        self.dismiss(step, &member_id, "it left");
        Ok(())
    }
}
