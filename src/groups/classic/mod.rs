//! A group of the classic protocol: all members join, the leader assigns, and each fetches its share.
//!
//! Metadata and assignments are opaque here, so any protocol type works. The group is written when a rebalance ends.

mod join;
mod record;
mod sync;

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use super::membership::protocol_bytes;
use super::step::{Step, Waiter};
use super::{GroupError, MemberClient, MemberIdentity};
use crate::protocol::Str;
use crate::protocol::messages::group_records::ClassicProtocol;
use crate::protocol::messages::join_group::JoinGroupResponse;
use crate::protocol::messages::sync_group::SyncGroupResponse;

/// Under Kafka's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

#[derive(Default)]
pub(super) struct Member {
    pub instance_id: Option<Str>,
    pub client: MemberClient,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocols: Vec<ClassicProtocol>,
    /// Of the last rebalance that ended.
    pub assignment: Bytes,
    /// A member that waits for an answer does not expire.
    pub expires_ms: i64,
    pub joining: Option<Waiter<JoinGroupResponse>>,
    pub syncing: Option<Waiter<SyncGroupResponse>>,
    /// Whether it has yet to ask for this generation's assignment.
    pub owes_sync: bool,
}

impl Member {
    pub fn metadata(&self, protocol: Option<&Str>) -> Bytes {
        let found = self.protocols.iter().find(|offered| Some(&offered.name) == protocol);
        found.map(|offered| offered.metadata.clone()).unwrap_or_default()
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * self.client.id.len() + protocol_bytes(&self.protocols) + self.assignment.len()
    }
}

#[derive(Default)]
pub(super) struct Classic {
    pub state: State,
    pub generation: i32,
    pub protocol_type: Str,
    pub protocol: Option<Str>,
    pub leader: Option<Str>,
    /// By the wall clock.
    pub state_since_ms: i64,
    /// Changed only through `add` and `take`, which keep the next three true.
    members: BTreeMap<Str, Member>,
    instances: HashMap<Str, Str>,
    /// How many members offer each protocol.
    offers: HashMap<Str, usize>,
    joining: usize,
    /// Ids that were given out and have not joined yet, and when they lapse. A rebalance waits for them.
    invited: HashMap<Str, i64>,
    /// When the wait for joins, or for syncs, is over.
    phase_ends_ms: Option<i64>,
    /// While a new group waits for more members: how far they can put off its first rebalance.
    gathering_limit_ms: Option<i64>,
    /// Whether the journal has a record of the group.
    stored: bool,
}

impl Classic {
    pub fn members(&self) -> &BTreeMap<Str, Member> {
        &self.members
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn has_invitations(&self) -> bool {
        !self.invited.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        !self.stored && self.members.is_empty() && self.invited.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.members.values().map(Member::bytes).sum::<usize>()
            + self.invited.keys().map(|id| 64 + id.len()).sum::<usize>()
    }

    pub fn add(&mut self, id: Str, member: Member) {
        self.instances.extend(member.instance_id.clone().map(|instance| (instance, id.clone())));
        member.protocols.iter().for_each(|offered| *self.offers.entry(offered.name.clone()).or_default() += 1);
        self.joining += usize::from(member.joining.is_some());
        self.members.insert(id, member);
    }

    fn take(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        member.instance_id.as_ref().map(|instance| self.instances.remove(instance));
        for offered in &member.protocols {
            if let Some((name, left @ 2..)) = self.offers.remove_entry(&offered.name) {
                self.offers.insert(name, left - 1);
            }
        }
        self.joining -= usize::from(member.joining.is_some());
        Some(member)
    }

    fn enter(&mut self, state: State, step: &Step<'_>) {
        (self.state, self.state_since_ms) = (state, step.now.wall_ms);
    }

    fn check_member(&self, member_id: &Str, instance_id: Option<&Str>) -> Result<(), GroupError> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if holder != member_id => Err(GroupError::FencedInstance),
            Some(None) => Err(GroupError::UnknownMember),
            _ if self.members.contains_key(member_id) => Ok(()),
            _ => Err(GroupError::UnknownMember),
        }
    }

    /// Checks that the request comes from a member of this generation, and counts it as a sign of life.
    pub fn touch(&mut self, step: &mut Step<'_>, who: &MemberIdentity) -> Result<&mut Member, GroupError> {
        self.check_member(&who.member_id, who.instance_id.as_ref())?;
        if who.generation != self.generation {
            return Err(GroupError::IllegalGeneration);
        }
        let member = self.members.get_mut(&who.member_id).ok_or(GroupError::UnknownMember)?;
        member.expires_ms = step.deadline_in(member.session_timeout_ms);
        Ok(member)
    }

    pub fn heartbeat(&mut self, step: &mut Step<'_>, who: &MemberIdentity) -> Result<(), GroupError> {
        self.touch(step, who)?;
        if self.state == State::PreparingRebalance { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    pub fn leave(&mut self, step: &mut Step<'_>, leavers: &[MemberIdentity]) -> Vec<Result<(), GroupError>> {
        let before = self.members.len();
        let leave = |who: &MemberIdentity| {
            let by_instance = who.instance_id.as_ref().filter(|_| who.member_id.is_empty());
            let id = by_instance.and_then(|instance| self.instances.get(instance)).unwrap_or(&who.member_id).clone();
            if self.invited.remove(&id).is_none() {
                self.check_member(&id, who.instance_id.as_ref())?;
                self.dismiss(step, &id, "it left");
            }
            Ok(())
        };
        let outcomes = leavers.iter().map(leave).collect();
        self.after_departures(step, self.members.len() < before);
        outcomes
    }

    fn dismiss(&mut self, step: &mut Step<'_>, id: &str, reason: &str) {
        if let Some(member) = self.take(id) {
            tracing::info!(group = ?step.id, "removed member {id:?}: {reason}");
            step.reply(member.joining, Err(GroupError::UnknownMember));
            step.reply(member.syncing, Err(GroupError::UnknownMember));
        }
    }

    fn dismiss_all(&mut self, step: &mut Step<'_>, reason: &str, mut due: impl FnMut(&Member, &mut Step<'_>) -> bool) {
        let ids: Vec<_> =
            self.members.iter().filter(|(_, member)| due(member, step)).map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| self.dismiss(step, id, reason));
    }

    fn after_departures(&mut self, step: &mut Step<'_>, members_left: bool) {
        if members_left || self.state == State::PreparingRebalance {
            self.rebalance(step);
        }
    }

    pub fn on_time(&mut self, step: &mut Step<'_>) {
        let before = self.members.len();
        self.invited.retain(|_, lapses_ms| !step.has_passed(*lapses_ms));
        self.dismiss_all(step, "its session timed out", |member, step| {
            member.joining.is_none() && member.syncing.is_none() && step.has_passed(member.expires_ms)
        });
        if self.phase_ends_ms.take_if(|end| step.has_passed(*end)).is_some() {
            if self.state == State::PreparingRebalance {
                return self.end_joining(step);
            }
            self.dismiss_all(step, "it did not ask for its assignment in time", |member, _| member.owes_sync);
        }
        self.after_departures(step, self.members.len() < before);
    }

    /// Tells the members that wait to join again, and gives them up: the group is becoming one of the other kind.
    pub fn dissolve(&mut self, step: &mut Step<'_>) -> BTreeMap<Str, Member> {
        self.tombstone(step.id).into_iter().for_each(|entry| step.put(entry));
        let mut members = std::mem::take(self).members;
        for member in members.values_mut() {
            step.reply(member.joining.take(), Err(GroupError::Rebalancing));
            step.reply(member.syncing.take(), Err(GroupError::Rebalancing));
        }
        members
    }
}
