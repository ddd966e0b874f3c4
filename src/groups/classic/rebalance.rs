//! The first phase of a rebalance: the group waits for its members to join, and then selects a leader and a protocol.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{ClassicGroup, ClassicGroupMember, ClassicGroupState};
use crate::groups::GroupError;
use crate::groups::change::GroupChange;
use crate::protocol::Str;

impl ClassicGroup {
    /// Returns the longest rebalance timeout that a member has asked for.
    fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }

    /// Delays the first rebalance of an empty group that a member has just joined, so that members which start together
    /// cause one rebalance. Each further new member extends the delay, up to the rebalance timeout.
    pub(super) fn extend_initial_delay(&mut self, change: &mut GroupChange<'_>) {
        let delay_ms = change.settings.initial_rebalance_delay_ms;
        if self.state == ClassicGroupState::Empty && delay_ms > 0 {
            let longest_delay_ms = self.rebalance_timeout_ms().max(delay_ms);
            self.initial_delay_limit_ms = Some(change.schedule_timeout(longest_delay_ms));
            self.transition_to(change, ClassicGroupState::PreparingRebalance);
        }
        if let Some(limit_ms) = self.initial_delay_limit_ms {
            self.phase_deadline_ms = Some(change.schedule_timeout(delay_ms).min(limit_ms));
        }
    }

    /// Starts a rebalance unless one is in its first phase, and completes that phase if there is nobody to wait for.
    pub(super) fn rebalance(&mut self, change: &mut GroupChange<'_>) {
        if self.state != ClassicGroupState::PreparingRebalance {
            self.prepare_rebalance(change);
        }

        let have_all_joined = self.joined_count == self.members.len() && !self.has_pending_members();
        let is_in_initial_delay = self.initial_delay_limit_ms.is_some();
        if (have_all_joined && !is_in_initial_delay) || !self.has_members() {
            self.complete_join_phase(change);
        }
    }

    fn prepare_rebalance(&mut self, change: &mut GroupChange<'_>) {
        // The assignments for which these members wait will never come.
        for member in self.members.values_mut() {
            if let Some(responder) = member.awaiting_sync.take() {
                change.respond(responder, Err(GroupError::RebalanceInProgress));
                member.renew_session(change);
            }
        }
        self.transition_to(change, ClassicGroupState::PreparingRebalance);
        self.phase_deadline_ms = Some(change.schedule_timeout(self.rebalance_timeout_ms()));
    }

    /// Removes the dynamic members that have not joined, starts the next generation, and answers the waiting requests.
    pub(super) fn complete_join_phase(&mut self, change: &mut GroupChange<'_>) {
        // A static member keeps its place until its session ends.
        for member_id in &self.member_ids_where(|member| !member.has_joined() && member.instance_id.is_none()) {
            self.remove_member(change, member_id, "it did not join the rebalance in time");
        }
        self.initial_delay_limit_ms = None;

        if !self.has_members() {
            self.phase_deadline_ms = None;
            self.start_next_generation();
            self.transition_to(change, ClassicGroupState::Empty);
            self.store(change);
            return;
        }

        self.phase_deadline_ms = Some(change.schedule_timeout(self.rebalance_timeout_ms().max(1)));
        if self.joined_count == 0 {
            // Only absent static members are left, so there is no leader. The phase goes on until the new deadline.
            return;
        }
        self.start_next_generation();
        self.transition_to(change, ClassicGroupState::CompletingRebalance);
        self.send_join_responses(change);
    }

    fn start_next_generation(&mut self) {
        self.leader = self.elect_leader();
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.select_protocol();
    }

    /// Returns the current leader if it has joined, and otherwise the first member that has.
    fn elect_leader(&self) -> Option<Str> {
        let mut candidates = self.leader.iter().chain(self.members.keys());
        candidates.find(|&member_id| self.members.get(member_id).is_some_and(ClassicGroupMember::has_joined)).cloned()
    }

    fn send_join_responses(&mut self, change: &mut GroupChange<'_>) {
        let responses: Vec<_> = self.members.keys().map(|member_id| self.join_response(member_id)).collect();
        for (member, response) in self.members.values_mut().zip(responses) {
            member.is_pending_sync = true;
            if let Some(responder) = member.awaiting_join.take() {
                member.renew_session(change);
                change.respond(responder, Ok(response));
            }
        }
        self.joined_count = 0;
    }

    pub(super) fn is_supported_by_all(&self, protocol_name: &Str) -> bool {
        self.supported_protocols.get(protocol_name).copied().unwrap_or(0) == self.members.len()
    }

    /// Returns the protocol with the most votes. Each member votes for the first of its protocols that all members
    /// support. A tie goes to the name that sorts first.
    pub fn select_protocol(&self) -> Option<Str> {
        let mut votes: HashMap<&Str, usize> = HashMap::new();
        for member in self.members.values() {
            if let Some(preferred) = member.protocols.iter().find(|protocol| self.is_supported_by_all(&protocol.name)) {
                *votes.entry(&preferred.name).or_default() += 1;
            }
        }
        let (winner, _) = votes.into_iter().max_by_key(|&(name, count)| (count, Reverse(name)))?;
        Some(winner.clone())
    }
}
