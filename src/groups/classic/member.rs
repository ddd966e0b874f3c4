//! One member of a classic group.

use bytes::Bytes;

use crate::groups::change::{GroupChange, Responder};
use crate::groups::membership::protocols_memory_bytes;
use crate::groups::{GroupError, JoinGroup, MemberClient};
use crate::protocol::Str;
use crate::protocol::messages::group_records::ClassicProtocol;
use crate::protocol::messages::join_group::JoinGroupResponse;
use crate::protocol::messages::sync_group::SyncGroupResponse;

/// What a classic group keeps under one member id.
#[derive(Default)]
pub struct ClassicGroupMember {
    /// Only a static member has an instance id.
    pub instance_id: Option<Str>,
    pub client: MemberClient,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// The protocols that the member supports, in the order of its preference.
    pub protocols: Vec<ClassicProtocol>,
    /// The assignment from the last rebalance that was completed.
    pub assignment: Bytes,
    /// The time at which the session ends. It does not apply while one of the member's requests is waiting.
    pub session_deadline_ms: i64,
    /// The JoinGroup request that waits for the other members.
    pub awaiting_join: Option<Responder<JoinGroupResponse>>,
    /// The SyncGroup request that waits for the leader's assignments.
    pub awaiting_sync: Option<Responder<SyncGroupResponse>>,
    /// Whether the member has yet to send SyncGroup in this generation.
    pub is_pending_sync: bool,
}

impl ClassicGroupMember {
    /// Returns the member's metadata for this protocol, or no bytes if the member does not support the protocol.
    pub fn metadata_for(&self, protocol_name: Option<&Str>) -> Bytes {
        let protocol = self.protocols.iter().find(|protocol| Some(&protocol.name) == protocol_name);
        protocol.map(|protocol| protocol.metadata.clone()).unwrap_or_default()
    }

    /// Returns whether the member's JoinGroup request is waiting in the current rebalance.
    pub(super) fn has_joined(&self) -> bool {
        self.awaiting_join.is_some()
    }

    /// Gives the member a whole session from now.
    pub(super) fn renew_session(&mut self, change: &mut GroupChange<'_>) {
        self.session_deadline_ms = change.schedule_timeout(self.session_timeout_ms);
    }

    /// Takes over what a JoinGroup request says about the member, and renews the session. The request supersedes an
    /// earlier JoinGroup that is still waiting.
    pub(super) fn update(&mut self, change: &mut GroupChange<'_>, request: JoinGroup) {
        change.fail_waiting(&mut self.awaiting_join, GroupError::RebalanceInProgress);
        self.client = request.client;
        self.session_timeout_ms = request.session_timeout_ms;
        self.rebalance_timeout_ms = request.rebalance_timeout_ms;
        self.protocols = request.protocols;
        self.renew_session(change);
    }

    /// Answers the member's waiting requests with an error. The member must have been taken out of its group, which
    /// counts the waiting JoinGroup requests.
    pub(super) fn fail_waiting_requests(&mut self, change: &mut GroupChange<'_>, error: GroupError) {
        change.fail_waiting(&mut self.awaiting_join, error.clone());
        change.fail_waiting(&mut self.awaiting_sync, error);
    }

    pub(super) fn memory_bytes(&self) -> usize {
        // The client id counts twice, because the member id usually starts with it.
        size_of::<Self>() + 2 * self.client.id.len() + protocols_memory_bytes(&self.protocols) + self.assignment.len()
    }
}
