//! JoinGroup in a classic group. The request comes from a new member, from a current member, or from a static member
//! that has restarted.

use super::{ClassicGroup, ClassicGroupMember, ClassicGroupState};
use crate::groups::change::{GroupChange, Responder};
use crate::groups::{GroupError, JoinGroup, MAX_MEMBERS};
use crate::protocol::Str;
use crate::protocol::messages::join_group::{JoinGroupResponse, JoinGroupResponseMember};

impl ClassicGroup {
    /// Serves JoinGroup. Unless this returns an error, the response goes to `responder`, now or when the first phase
    /// of the rebalance ends.
    pub fn join(
        &mut self,
        change: &mut GroupChange<'_>,
        request: JoinGroup,
        responder: Responder<JoinGroupResponse>,
    ) -> Result<(), GroupError> {
        let static_member_id = self.static_member_id(request.instance_id.as_ref()).cloned();
        let has_member_id = !request.member_id.is_empty();
        let is_new_member =
            static_member_id.is_none() && (!has_member_id || self.pending_members.contains_key(&request.member_id));

        if is_new_member {
            self.check_room_for_new_member(change, &request)?;
        }
        self.check_protocols(&request)?;

        let existing_id = if has_member_id { Some(&request.member_id) } else { static_member_id.as_ref() };
        let existing_member = existing_id.and_then(|member_id| self.members.get(member_id));
        let old_bytes = existing_member.map_or(0, ClassicGroupMember::memory_bytes);
        change.reserve_memory(old_bytes, size_of::<ClassicGroupMember>() + request.memory_bytes())?;

        if is_new_member {
            return self.join_new_member(change, request, responder);
        }
        if !has_member_id && let Some(old_member_id) = static_member_id {
            self.replace_static_member(change, &old_member_id, request, responder);
            return Ok(());
        }
        self.join_existing_member(change, request, responder)
    }

    /// Fails if the group is full. A pending member that is refused loses its id.
    fn check_room_for_new_member(&mut self, change: &GroupChange<'_>, request: &JoinGroup) -> Result<(), GroupError> {
        let max_size = change.settings.max_classic_size.min(MAX_MEMBERS);
        // During a rebalance, the places go to the members that join first.
        let is_rebalancing = self.state == ClassicGroupState::PreparingRebalance;
        let places_taken = if is_rebalancing { self.joined_count } else { self.members.len() };
        // Pending members count only against a client that asks for yet another id.
        let pending_count = if request.member_id.is_empty() { self.pending_members.len() } else { 0 };

        if places_taken >= max_size || self.members.len() + pending_count >= MAX_MEMBERS {
            self.pending_members.remove(&request.member_id);
            return Err(GroupError::MaxSizeReached(max_size));
        }
        Ok(())
    }

    /// Checks that the request has the group's protocol type, and a protocol that all members support.
    fn check_protocols(&self, request: &JoinGroup) -> Result<(), GroupError> {
        let has_valid_type = if self.has_members() {
            request.protocol_type == self.protocol_type
        } else {
            !request.protocol_type.is_empty()
        };
        let has_common_protocol = request.protocols.iter().any(|protocol| self.is_supported_by_all(&protocol.name));
        if has_valid_type && has_common_protocol { Ok(()) } else { Err(GroupError::InconsistentProtocol) }
    }

    /// Adds a member and rebalances, or makes the client a pending member that has to join again with its new id.
    fn join_new_member(
        &mut self,
        change: &mut GroupChange<'_>,
        request: JoinGroup,
        responder: Responder<JoinGroupResponse>,
    ) -> Result<(), GroupError> {
        let was_pending = self.pending_members.remove(&request.member_id).is_some();
        let member_id = if was_pending {
            request.member_id.clone()
        } else {
            change.new_classic_member_id(request.member_id_prefix())
        };
        if !was_pending && request.must_rejoin_with_member_id() {
            let deadline_ms = change.schedule_timeout(request.session_timeout_ms);
            self.pending_members.insert(member_id.clone(), deadline_ms);
            return Err(GroupError::MemberIdRequired(member_id));
        }

        self.protocol_type = request.protocol_type.clone();
        let has_leader = self.leader.as_ref().is_some_and(|leader| self.members.contains_key(leader));
        if !has_leader {
            self.leader = Some(member_id.clone());
        }

        let mut member = ClassicGroupMember { instance_id: request.instance_id.clone(), ..Default::default() };
        member.update(change, request);
        member.awaiting_join = Some(responder);
        self.insert_member(member_id, member);

        self.extend_initial_delay(change);
        self.rebalance(change);
        Ok(())
    }

    /// Updates a member that joins again under its id, and rebalances unless the request is only a retry.
    fn join_existing_member(
        &mut self,
        change: &mut GroupChange<'_>,
        request: JoinGroup,
        responder: Responder<JoinGroupResponse>,
    ) -> Result<(), GroupError> {
        let member_id = request.member_id.clone();
        self.validate_member(&member_id, request.instance_id.as_ref())?;
        let mut member = self.take_member(&member_id).ok_or(GroupError::UnknownMember)?;

        // If other members have taken all places in this rebalance, the member stays out of the group.
        let max_size = change.settings.max_classic_size;
        if self.state == ClassicGroupState::PreparingRebalance && self.joined_count >= max_size {
            self.rebalance(change);
            return Err(GroupError::MaxSizeReached(max_size));
        }

        // A member that joins again without a change has only lost its response. The exception is the leader of a
        // stable group, which joins again to ask for a rebalance.
        let may_be_retry = match self.state {
            ClassicGroupState::CompletingRebalance => true,
            ClassicGroupState::Stable => !self.is_leader(&member_id),
            ClassicGroupState::Empty | ClassicGroupState::PreparingRebalance => false,
        };
        let is_retry = may_be_retry && member.protocols == request.protocols;

        member.update(change, request);
        if is_retry {
            self.insert_member(member_id.clone(), member);
            change.respond(responder, Ok(self.join_response(&member_id)));
        } else {
            member.awaiting_join = Some(responder);
            self.insert_member(member_id, member);
            self.rebalance(change);
        }
        Ok(())
    }

    /// Gives a static member that has restarted a new member id, which fences the old process. If the group is stable
    /// and its protocol stays the same, the member keeps its assignment and there is no rebalance.
    fn replace_static_member(
        &mut self,
        change: &mut GroupChange<'_>,
        old_member_id: &Str,
        request: JoinGroup,
        responder: Responder<JoinGroupResponse>,
    ) {
        let Some(mut member) = self.take_member(old_member_id) else {
            return;
        };
        member.fail_waiting_requests(change, GroupError::FencedInstance);

        let member_id = change.new_classic_member_id(request.member_id_prefix());
        let can_skip_assignment = request.can_skip_assignment;
        let is_leader = self.is_leader(old_member_id);
        if is_leader {
            self.leader = Some(member_id.clone());
        }
        member.update(change, request);
        self.insert_member(member_id.clone(), member);

        let needs_rebalance = self.state != ClassicGroupState::Stable || self.select_protocol() != self.protocol;
        if needs_rebalance {
            // The member is taken out and inserted again, so that it is counted as joined.
            if let Some(mut member) = self.take_member(&member_id) {
                member.awaiting_join = Some(responder);
                self.insert_member(member_id, member);
            }
            self.rebalance(change);
            return;
        }

        self.store(change);
        let mut response = self.join_response(&member_id);
        if is_leader && can_skip_assignment {
            response.skip_assignment = true;
        } else if is_leader {
            // An older client would compute assignments that a stable group ignores, so it is not told that it leads.
            response.leader = old_member_id.clone();
            response.members = Vec::new();
        }
        change.respond(responder, Ok(response));
    }

    /// Returns the response for a member of the current generation. Only the leader is told about the other members.
    pub(super) fn join_response(&self, member_id: &Str) -> JoinGroupResponse {
        let members = if self.is_leader(member_id) { self.members_for_leader() } else { Vec::new() };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: member_id.clone(),
            members,
            ..Default::default()
        }
    }

    fn members_for_leader(&self) -> Vec<JoinGroupResponseMember> {
        let members = self.members.iter().map(|(member_id, member)| JoinGroupResponseMember {
            member_id: member_id.clone(),
            group_instance_id: member.instance_id.clone(),
            metadata: member.metadata_for(self.protocol.as_ref()),
        });
        members.collect()
    }
}
