//! The first half of a rebalance: gathering the members, and choosing their protocol and their leader.

use std::collections::HashMap;

use super::{Classic, Member, State};
use crate::groups::step::{Step, Waiter};
use crate::groups::{GroupError, JoinGroup, MAX_MEMBERS};
use crate::protocol::Str;
use crate::protocol::messages::join_group::{JoinGroupResponse, JoinGroupResponseMember};

impl Classic {
    pub fn join(
        &mut self,
        step: &mut Step<'_>,
        join: JoinGroup,
        waiter: Waiter<JoinGroupResponse>,
    ) -> Result<(), GroupError> {
        let instance_holder = join.instance_id.as_ref().and_then(|instance| self.instances.get(instance)).cloned();
        let is_newcomer =
            instance_holder.is_none() && (join.member_id.is_empty() || self.invited.contains_key(&join.member_id));
        if is_newcomer {
            self.check_size(step, &join)?;
        }
        self.check_protocols(&join)?;
        let known = if join.member_id.is_empty() { instance_holder.as_ref() } else { Some(&join.member_id) };
        let known_bytes = known.and_then(|id| self.members.get(id)).map_or(0, Member::bytes);
        step.reserve(known_bytes, size_of::<Member>() + join.bytes())?;

        match instance_holder.filter(|_| join.member_id.is_empty()) {
            Some(old_id) => self.replace(step, &old_id, join, waiter),
            None if is_newcomer => self.admit(step, join, waiter)?,
            None => self.rejoin(step, join, waiter)?,
        }
        Ok(())
    }

    /// During a rebalance, the places go to those who join first.
    fn check_size(&mut self, step: &Step<'_>, join: &JoinGroup) -> Result<(), GroupError> {
        let limit = step.settings.max_classic_size.min(MAX_MEMBERS);
        let taken = if self.state == State::PreparingRebalance { self.joining } else { self.members.len() };
        let invitations = if join.member_id.is_empty() { self.invited.len() } else { 0 };
        if taken >= limit || self.members.len() + invitations >= MAX_MEMBERS {
            self.invited.remove(&join.member_id);
            return Err(GroupError::MaxSize(limit));
        }
        Ok(())
    }

    fn is_common(&self, protocol: &Str) -> bool {
        self.offers.get(protocol).copied().unwrap_or(0) == self.members.len()
    }

    fn check_protocols(&self, join: &JoinGroup) -> Result<(), GroupError> {
        let fits_type =
            if self.has_members() { join.protocol_type == self.protocol_type } else { !join.protocol_type.is_empty() };
        let fits = fits_type && join.protocols.iter().any(|offered| self.is_common(&offered.name));
        if fits { Ok(()) } else { Err(GroupError::InconsistentProtocol) }
    }

    fn admit(
        &mut self,
        step: &mut Step<'_>,
        join: JoinGroup,
        waiter: Waiter<JoinGroupResponse>,
    ) -> Result<(), GroupError> {
        let mut id = join.member_id.clone();
        if self.invited.remove(&id).is_none() {
            id = step.new_member_id(join.instance_id.as_ref().unwrap_or(&join.client.id));
            if join.takes_id_first && join.instance_id.is_none() {
                self.invited.insert(id.clone(), step.deadline_in(join.session_timeout_ms));
                return Err(GroupError::MemberIdRequired(id));
            }
        }
        self.protocol_type = join.protocol_type.clone();
        self.leader = self.leader.take().filter(|leader| self.members.contains_key(leader)).or(Some(id.clone()));
        let member = Member { instance_id: join.instance_id.clone(), ..Member::default() };
        self.put_back(step, id, member, join, Some(waiter));
        self.gather_longer(step);
        self.rebalance(step);
        Ok(())
    }

    fn rejoin(
        &mut self,
        step: &mut Step<'_>,
        join: JoinGroup,
        waiter: Waiter<JoinGroupResponse>,
    ) -> Result<(), GroupError> {
        let id = join.member_id.clone();
        self.check_member(&id, join.instance_id.as_ref())?;
        let limit = step.settings.max_classic_size;
        let member = self.take(&id).ok_or(GroupError::UnknownMember)?;
        if self.state == State::PreparingRebalance && self.joining >= limit {
            self.rebalance(step);
            return Err(GroupError::MaxSize(limit));
        }
        // A member that asks again without a change has only lost its answer. A stable group's leader wants a rebalance.
        let is_retry = member.protocols == join.protocols
            && match self.state {
                State::CompletingRebalance => true,
                State::Stable => self.leader.as_ref() != Some(&id),
                State::Empty | State::PreparingRebalance => false,
            };
        if is_retry {
            self.put_back(step, id.clone(), member, join, None);
            step.reply(Some(waiter), Ok(self.joined(&id)));
        } else {
            self.put_back(step, id, member, join, Some(waiter));
            self.rebalance(step);
        }
        Ok(())
    }

    /// A static member has restarted. It gets a new id, which fences its past, and keeps its assignment if it can.
    fn replace(&mut self, step: &mut Step<'_>, old_id: &Str, join: JoinGroup, waiter: Waiter<JoinGroupResponse>) {
        let Some(mut member) = self.take(old_id) else { return };
        step.reply(member.joining.take(), Err(GroupError::FencedInstance));
        step.reply(member.syncing.take(), Err(GroupError::FencedInstance));
        let (id, can_skip) =
            (step.new_member_id(join.instance_id.as_ref().unwrap_or(old_id)), join.can_skip_assignment);
        let was_leader = self.leader.as_ref() == Some(old_id);
        if was_leader {
            self.leader = Some(id.clone());
        }
        self.put_back(step, id.clone(), member, join, None);
        if self.state != State::Stable || self.choose_protocol() != self.protocol {
            if let Some(member) = self.take(&id) {
                self.add(id, Member { joining: Some(waiter), ..member });
            }
            return self.rebalance(step);
        }
        self.store(step);
        let joined = match self.joined(&id) {
            joined if !was_leader => joined,
            joined if can_skip => JoinGroupResponse { skip_assignment: true, ..joined },
            // An older client would assign, to no effect, so it is not told that it leads.
            joined => JoinGroupResponse { leader: old_id.clone(), members: Vec::new(), ..joined },
        };
        step.reply(Some(waiter), Ok(joined));
    }

    fn put_back(
        &mut self,
        step: &mut Step<'_>,
        id: Str,
        old: Member,
        join: JoinGroup,
        joining: Option<Waiter<JoinGroupResponse>>,
    ) {
        let JoinGroup { client, session_timeout_ms, rebalance_timeout_ms, protocols, .. } = join;
        step.reply(old.joining, Err(GroupError::Rebalancing));
        let expires_ms = step.deadline_in(session_timeout_ms);
        self.add(
            id,
            Member { client, session_timeout_ms, rebalance_timeout_ms, protocols, expires_ms, joining, ..old },
        );
    }

    pub(super) fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }

    /// Each newcomer to a new group puts off its first rebalance, up to the rebalance timeout.
    fn gather_longer(&mut self, step: &mut Step<'_>) {
        let delay_ms = step.settings.initial_rebalance_delay_ms;
        if self.state == State::Empty && delay_ms > 0 {
            self.gathering_limit_ms = Some(step.deadline_in(self.rebalance_timeout_ms().max(delay_ms)));
            self.enter(State::PreparingRebalance, step);
        }
        if let Some(limit_ms) = self.gathering_limit_ms {
            self.phase_ends_ms = Some(step.deadline_in(delay_ms).min(limit_ms));
        }
    }

    /// Begins a rebalance unless one is under way, and goes on to its second half if everybody is there.
    pub fn rebalance(&mut self, step: &mut Step<'_>) {
        if self.state != State::PreparingRebalance {
            for member in self.members.values_mut().filter(|member| member.syncing.is_some()) {
                step.reply(member.syncing.take(), Err(GroupError::Rebalancing));
                member.expires_ms = step.deadline_in(member.session_timeout_ms);
            }
            self.enter(State::PreparingRebalance, step);
            self.phase_ends_ms = Some(step.deadline_in(self.rebalance_timeout_ms()));
        }
        let complete =
            self.joining == self.members.len() && self.invited.is_empty() && self.gathering_limit_ms.is_none();
        if complete || !self.has_members() {
            self.end_joining(step);
        }
    }

    pub(super) fn end_joining(&mut self, step: &mut Step<'_>) {
        // A static member keeps its place until its session ends.
        self.dismiss_all(step, "it did not join the rebalance in time", |member, _| {
            member.joining.is_none() && member.instance_id.is_none()
        });
        self.gathering_limit_ms = None;
        self.phase_ends_ms = self.has_members().then(|| step.deadline_in(self.rebalance_timeout_ms().max(1)));
        if self.has_members() && self.joining == 0 {
            return;
        }
        let has_joined = |id: &Str| self.members.get(id).is_some_and(|member| member.joining.is_some());
        self.leader = self.leader.iter().chain(self.members.keys()).find(|id| has_joined(id)).cloned();
        (self.generation, self.protocol) = (self.generation.checked_add(1).unwrap_or(1), self.choose_protocol());
        if !self.has_members() {
            self.enter(State::Empty, step);
            return self.store(step);
        }
        self.enter(State::CompletingRebalance, step);
        let answers: Vec<_> = self.members.keys().map(|id| self.joined(id)).collect();
        for (member, joined) in self.members.values_mut().zip(answers) {
            if member.joining.is_some() {
                member.expires_ms = step.deadline_in(member.session_timeout_ms);
            }
            member.owes_sync = true;
            step.reply(member.joining.take(), Ok(joined));
        }
        self.joining = 0;
    }

    /// Each member votes for its favourite among the protocols that all have. A tie goes to the name that sorts first.
    pub fn choose_protocol(&self) -> Option<Str> {
        let mut votes: HashMap<&Str, usize> = HashMap::new();
        let favourites =
            self.members.values().filter_map(|member| member.protocols.iter().find(|it| self.is_common(&it.name)));
        favourites.for_each(|favourite| *votes.entry(&favourite.name).or_default() += 1);
        votes.into_iter().max_by_key(|(name, count)| (*count, std::cmp::Reverse(*name))).map(|(name, _)| name.clone())
    }

    fn joined(&self, id: &Str) -> JoinGroupResponse {
        let describe = |(id, member): (&Str, &Member)| JoinGroupResponseMember {
            member_id: id.clone(),
            group_instance_id: member.instance_id.clone(),
            metadata: member.metadata(self.protocol.as_ref()),
        };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: id.clone(),
            members: if self.leader.as_ref() == Some(id) {
                self.members.iter().map(describe).collect()
            } else {
                Vec::new()
            },
            ..Default::default()
        }
    }
}
