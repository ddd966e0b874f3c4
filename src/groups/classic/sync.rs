//! SyncGroup, the second phase of a rebalance: the leader sends all assignments, and each member receives its own.

use std::collections::HashMap;

use bytes::Bytes;

use super::{ClassicGroup, ClassicGroupState};
use crate::groups::change::{GroupChange, Responder};
use crate::groups::{GroupError, SyncGroup};
use crate::protocol::Str;
use crate::protocol::messages::sync_group::SyncGroupResponse;

impl ClassicGroup {
    /// Serves SyncGroup. Unless this returns an error, the response goes to `responder`, now or when the leader has
    /// sent the assignments.
    pub fn sync(
        &mut self,
        change: &mut GroupChange<'_>,
        request: SyncGroup,
        responder: Responder<SyncGroupResponse>,
    ) -> Result<(), GroupError> {
        self.validate_and_renew_session(change, &request.identity)?;
        request.check_protocol(&self.protocol_type, self.protocol.as_ref())?;

        match self.state {
            ClassicGroupState::Empty | ClassicGroupState::PreparingRebalance => Err(GroupError::RebalanceInProgress),
            ClassicGroupState::CompletingRebalance => self.sync_during_rebalance(change, request, responder),
            ClassicGroupState::Stable => {
                let mut response = self.sync_response_without_assignment();
                let member = self.member_mut(&request.identity.member_id)?;
                member.is_pending_sync = false;
                response.assignment = member.assignment.clone();
                change.respond(responder, Ok(response));
                Ok(())
            }
        }
    }

    /// Lets the member wait for its assignment. The leader's request brings the assignments and ends the wait for all.
    fn sync_during_rebalance(
        &mut self,
        change: &mut GroupChange<'_>,
        request: SyncGroup,
        responder: Responder<SyncGroupResponse>,
    ) -> Result<(), GroupError> {
        let is_leader = self.is_leader(&request.identity.member_id);
        if is_leader {
            let old_bytes = self.members.values().map(|member| member.assignment.len()).sum();
            let new_bytes = request.assignments.iter().map(|(_, assignment)| assignment.len()).sum();
            change.reserve_memory(old_bytes, new_bytes)?;
        }

        let member = self.member_mut(&request.identity.member_id)?;
        member.is_pending_sync = false;
        // This request supersedes an earlier one that is still waiting.
        change.fail_waiting(&mut member.awaiting_sync, GroupError::RebalanceInProgress);
        member.awaiting_sync = Some(responder);

        if is_leader {
            self.complete_rebalance(change, request.assignments.into_iter().collect());
        }
        Ok(())
    }

    /// Gives each member its assignment, which is empty if the leader left the member out, and makes the group stable.
    fn complete_rebalance(&mut self, change: &mut GroupChange<'_>, mut assignments: HashMap<Str, Bytes>) {
        let template = self.sync_response_without_assignment();
        for (member_id, member) in &mut self.members {
            member.assignment = assignments.remove(member_id).unwrap_or_default();
            if let Some(responder) = member.awaiting_sync.take() {
                member.renew_session(change);
                let response = SyncGroupResponse { assignment: member.assignment.clone(), ..template.clone() };
                change.respond(responder, Ok(response));
            }
        }

        self.transition_to(change, ClassicGroupState::Stable);
        self.store(change);
        let generation = self.generation;
        tracing::info!(group = ?change.group_id, members = self.members.len(), "generation {generation} is stable");
    }

    fn sync_response_without_assignment(&self) -> SyncGroupResponse {
        SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            ..Default::default()
        }
    }
}
