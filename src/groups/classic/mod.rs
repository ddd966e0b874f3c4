//! A group of the classic protocol. A rebalance has two phases: all members send JoinGroup, and then the leader
//! computes the assignments, which each member fetches with SyncGroup.
//!
//! Metadata and assignments are opaque to a rebalance, so any protocol type works. The group's record is written when
//! a rebalance ends.

mod join;
mod member;
mod rebalance;
mod record;
mod sync;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub(super) use member::ClassicGroupMember;

use super::change::GroupChange;
use super::consumer_protocol::{CONSUMER_PROTOCOL_TYPE, preferred_subscription};
use super::{GroupError, ItemResults, MemberIdentity};
use crate::protocol::Str;

/// A pending member takes about this much memory, besides its id.
const PENDING_MEMBER_BYTES: usize = 64;

/// The states of a classic group, under Kafka's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ClassicGroupState {
    /// The group has no members.
    #[default]
    Empty,
    /// The group waits for its members to send JoinGroup.
    PreparingRebalance,
    /// The group waits for the leader's assignments.
    CompletingRebalance,
    /// The leader has sent the assignments of the current generation.
    Stable,
}

impl ClassicGroupState {
    /// Returns the name under which clients know the state.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

/// The membership of a group whose members speak the classic protocol.
#[derive(Default)]
pub(super) struct ClassicGroup {
    pub state: ClassicGroupState,
    pub generation: i32,
    pub protocol_type: Str,
    /// The protocol that was selected for this generation.
    pub protocol: Option<Str>,
    /// The member id of the leader.
    pub leader: Option<Str>,
    /// The wall-clock time at which the group entered its state.
    pub state_since_ms: i64,
    /// Members are added and removed only by `insert_member` and `take_member`, which maintain the next three fields.
    members: BTreeMap<Str, ClassicGroupMember>,
    /// The member id for each instance id.
    static_members: HashMap<Str, Str>,
    /// The number of members that support each protocol.
    supported_protocols: HashMap<Str, usize>,
    /// The number of members whose JoinGroup request is waiting.
    joined_count: usize,
    /// The member ids that were given out and have not been used to join yet, each with the time at which it expires.
    /// A rebalance waits for these members.
    pending_members: HashMap<Str, i64>,
    /// The time at which the group stops waiting for JoinGroup requests, or in the second phase for SyncGroup requests.
    phase_deadline_ms: Option<i64>,
    /// This is set while a new group delays its first rebalance. New members can extend the delay up to this time.
    initial_delay_limit_ms: Option<i64>,
    /// Whether the journal has a record of the group.
    is_stored: bool,
}

impl ClassicGroup {
    pub fn members(&self) -> &BTreeMap<Str, ClassicGroupMember> {
        &self.members
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn pending_member_count(&self) -> usize {
        self.pending_members.len()
    }

    pub fn has_pending_members(&self) -> bool {
        !self.pending_members.is_empty()
    }

    /// Returns whether the group has no members, no pending members and no record.
    pub fn is_blank(&self) -> bool {
        !self.is_stored && !self.has_members() && !self.has_pending_members()
    }

    fn is_leader(&self, member_id: &Str) -> bool {
        self.leader.as_ref() == Some(member_id)
    }

    pub fn memory_bytes(&self) -> usize {
        let member_bytes: usize = self.members.values().map(ClassicGroupMember::memory_bytes).sum();
        let pending_bytes: usize = self.pending_members.keys().map(|id| PENDING_MEMBER_BYTES + id.len()).sum();
        member_bytes + pending_bytes
    }

    /// Returns the names of the topics to which the members subscribe, or `None` if their metadata cannot be read.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<Str>> {
        if self.has_members() && self.protocol_type != CONSUMER_PROTOCOL_TYPE {
            return None;
        }
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            topics.extend(preferred_subscription(&member.protocols)?.topics);
        }
        Some(topics)
    }

    /// Adds a member to the group's maps and counts. This starts no rebalance.
    pub fn insert_member(&mut self, member_id: Str, member: ClassicGroupMember) {
        if let Some(instance_id) = &member.instance_id {
            self.static_members.insert(instance_id.clone(), member_id.clone());
        }
        for protocol in &member.protocols {
            *self.supported_protocols.entry(protocol.name.clone()).or_default() += 1;
        }
        if member.has_joined() {
            self.joined_count += 1;
        }
        self.members.insert(member_id, member);
    }

    /// Takes a member out of the group's maps and counts. This starts no rebalance.
    fn take_member(&mut self, member_id: &str) -> Option<ClassicGroupMember> {
        let member = self.members.remove(member_id)?;
        if let Some(instance_id) = &member.instance_id {
            self.static_members.remove(instance_id);
        }
        for protocol in &member.protocols {
            if let Some(supporters) = self.supported_protocols.get_mut(&protocol.name) {
                *supporters -= 1;
                if *supporters == 0 {
                    self.supported_protocols.remove(&protocol.name);
                }
            }
        }
        if member.has_joined() {
            self.joined_count -= 1;
        }
        Some(member)
    }

    /// Returns the id of the member that has this instance id.
    fn static_member_id(&self, instance_id: Option<&Str>) -> Option<&Str> {
        self.static_members.get(instance_id?)
    }

    fn transition_to(&mut self, change: &GroupChange<'_>, state: ClassicGroupState) {
        self.state = state;
        self.state_since_ms = change.now.wall_ms;
    }

    /// Checks that the member exists, and that the instance id, if there is one, belongs to this member.
    fn validate_member(&self, member_id: &Str, instance_id: Option<&Str>) -> Result<(), GroupError> {
        if let Some(instance_id) = instance_id {
            let static_member_id = self.static_members.get(instance_id).ok_or(GroupError::UnknownMember)?;
            if static_member_id != member_id {
                return Err(GroupError::FencedInstance);
            }
        }
        if !self.members.contains_key(member_id) {
            return Err(GroupError::UnknownMember);
        }
        Ok(())
    }

    /// Checks that a request comes from a member of the current generation, and renews that member's session.
    pub fn validate_and_renew_session(
        &mut self,
        change: &mut GroupChange<'_>,
        identity: &MemberIdentity,
    ) -> Result<(), GroupError> {
        self.validate_member(&identity.member_id, identity.instance_id.as_ref())?;
        if identity.generation != self.generation {
            return Err(GroupError::IllegalGeneration);
        }
        self.member_mut(&identity.member_id)?.renew_session(change);
        Ok(())
    }

    fn member_mut(&mut self, member_id: &str) -> Result<&mut ClassicGroupMember, GroupError> {
        self.members.get_mut(member_id).ok_or(GroupError::UnknownMember)
    }

    /// Serves Heartbeat. Its error is how a member learns that it has to join a rebalance.
    pub fn heartbeat(&mut self, change: &mut GroupChange<'_>, identity: &MemberIdentity) -> Result<(), GroupError> {
        self.validate_and_renew_session(change, identity)?;
        if self.state == ClassicGroupState::PreparingRebalance {
            return Err(GroupError::RebalanceInProgress);
        }
        Ok(())
    }

    /// Serves LeaveGroup, and returns a result for each member.
    pub fn leave(&mut self, change: &mut GroupChange<'_>, leaving: &[MemberIdentity]) -> ItemResults {
        let previous_member_count = self.members.len();
        let mut results = Vec::with_capacity(leaving.len());
        for identity in leaving {
            results.push(self.remove_leaving_member(change, identity));
        }
        self.rebalance_after_removals(change, previous_member_count);
        results
    }

    /// Removes every member, the static ones too.
    pub fn remove_all_members(&mut self, change: &mut GroupChange<'_>, reason: &str) {
        let member_ids = self.member_ids_where(|_| true);
        for member_id in &member_ids {
            self.remove_member(change, member_id, reason);
        }
        self.rebalance_after_removals(change, member_ids.len());
    }

    fn remove_leaving_member(
        &mut self,
        change: &mut GroupChange<'_>,
        identity: &MemberIdentity,
    ) -> Result<(), GroupError> {
        let member_id = match self.static_member_id(identity.instance_id.as_ref()) {
            Some(static_member_id) if identity.member_id.is_empty() => static_member_id.clone(),
            _ => identity.member_id.clone(),
        };
        if self.pending_members.remove(&member_id).is_some() {
            return Ok(());
        }
        self.validate_member(&member_id, identity.instance_id.as_ref())?;
        self.remove_member(change, &member_id, "it left");
        Ok(())
    }

    /// Removes a member and fails its waiting requests. The caller sees to the rebalance.
    fn remove_member(&mut self, change: &mut GroupChange<'_>, member_id: &str, reason: &str) {
        if let Some(mut member) = self.take_member(member_id) {
            tracing::info!(group = ?change.group_id, "removed member {member_id:?}: {reason}");
            member.fail_waiting_requests(change, GroupError::UnknownMember);
        }
    }

    /// Returns the ids of the members for which `is_selected` holds.
    fn member_ids_where(&self, mut is_selected: impl FnMut(&ClassicGroupMember) -> bool) -> Vec<Str> {
        self.members.iter().filter(|(_, member)| is_selected(member)).map(|(member_id, _)| member_id.clone()).collect()
    }

    /// Starts a rebalance if the group has lost a member. A rebalance that is under way is checked in any case, because
    /// it may have waited only for a pending member that is gone now.
    fn rebalance_after_removals(&mut self, change: &mut GroupChange<'_>, previous_member_count: usize) {
        let has_lost_members = self.members.len() < previous_member_count;
        if has_lost_members || self.state == ClassicGroupState::PreparingRebalance {
            self.rebalance(change);
        }
    }

    /// Removes the members whose time is up, and ends a phase of the rebalance whose time is up.
    pub fn handle_timeouts(&mut self, change: &mut GroupChange<'_>) {
        let previous_member_count = self.members.len();
        self.pending_members.retain(|_, deadline_ms| !change.is_due_or_reschedule(*deadline_ms));

        let expired_ids = self.member_ids_where(|member| {
            let is_waiting = member.awaiting_join.is_some() || member.awaiting_sync.is_some();
            !is_waiting && change.is_due_or_reschedule(member.session_deadline_ms)
        });
        for member_id in &expired_ids {
            self.remove_member(change, member_id, "its session timed out");
        }

        if let Some(deadline_ms) = self.phase_deadline_ms
            && change.is_due_or_reschedule(deadline_ms)
        {
            self.phase_deadline_ms = None;
            if self.state == ClassicGroupState::PreparingRebalance {
                self.complete_join_phase(change);
                return;
            }
            for member_id in &self.member_ids_where(|member| member.is_pending_sync) {
                self.remove_member(change, member_id, "it did not ask for its assignment in time");
            }
        }

        self.rebalance_after_removals(change, previous_member_count);
    }

    /// Ends the group because a consumer group replaces it. This deletes the group's record, and tells the members that
    /// are waiting to join again.
    pub fn dissolve(&mut self, change: &mut GroupChange<'_>) {
        if let Some(tombstone) = self.tombstone(change.group_id) {
            change.add_record(tombstone);
        }
        for mut member in std::mem::take(self).members.into_values() {
            member.fail_waiting_requests(change, GroupError::RebalanceInProgress);
        }
    }
}
