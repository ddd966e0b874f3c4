//! The second half of a rebalance: the leader hands in the assignments, and each member gets its own.

use std::collections::HashMap;

use super::{Classic, State};
use crate::groups::step::{Step, Waiter};
use crate::groups::{GroupError, SyncGroup};
use crate::protocol::messages::sync_group::SyncGroupResponse;

impl Classic {
    pub fn sync(
        &mut self,
        step: &mut Step<'_>,
        sync: SyncGroup,
        waiter: Waiter<SyncGroupResponse>,
    ) -> Result<(), GroupError> {
        let (state, protocol_type, protocol_name) =
            (self.state, Some(self.protocol_type.clone()), self.protocol.clone());
        let leads = self.leader.as_ref() == Some(&sync.who.member_id);
        let assigned_bytes = if leads { self.members.values().map(|member| member.assignment.len()).sum() } else { 0 };
        let member = self.touch(step, &sync.who)?;
        let differs = |claimed: &Option<_>, ours: &Option<_>| claimed.is_some() && claimed != ours;
        if differs(&sync.protocol_type, &protocol_type) || differs(&sync.protocol_name, &protocol_name) {
            return Err(GroupError::InconsistentProtocol);
        }
        let synced = SyncGroupResponse { protocol_type, protocol_name, ..Default::default() };
        match state {
            State::Empty | State::PreparingRebalance => return Err(GroupError::Rebalancing),
            State::Stable => {
                member.owes_sync = false;
                step.reply(Some(waiter), Ok(SyncGroupResponse { assignment: member.assignment.clone(), ..synced }));
                return Ok(());
            }
            State::CompletingRebalance if leads => {
                step.reserve(assigned_bytes, sync.assignments.iter().map(|(_, assignment)| assignment.len()).sum())?;
            }
            State::CompletingRebalance => {}
        }
        member.owes_sync = false;
        step.reply(member.syncing.replace(waiter), Err(GroupError::Rebalancing));
        if leads {
            let mut assignments: HashMap<_, _> = sync.assignments.into_iter().collect();
            for (id, member) in &mut self.members {
                member.assignment = assignments.remove(id).unwrap_or_default();
                if member.syncing.is_some() {
                    member.expires_ms = step.deadline_in(member.session_timeout_ms);
                }
                step.reply(
                    member.syncing.take(),
                    Ok(SyncGroupResponse { assignment: member.assignment.clone(), ..synced.clone() }),
                );
            }
            self.enter(State::Stable, step);
            self.store(step);
            tracing::info!(group = ?step.id, members = self.members.len(), "generation {} is stable", self.generation);
        }
        Ok(())
    }
}
