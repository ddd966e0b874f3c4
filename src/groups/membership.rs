//! The requests by which members of classic and consumer groups join, stay and leave. Each request is passed on to the
//! kind of group that has its group id.
//!
//! Groups keep parts of these requests, so the callers must copy every string and byte buffer out of the request's
//! frame. Otherwise a group would keep the whole frame in memory.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{ConsumerHeartbeat, Env, GroupError, GroupKind, Groups, ItemResults, TopicPattern, migrate};
use crate::protocol::Str;
use crate::protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatResponse;
use crate::protocol::messages::group_records::ClassicProtocol;
use crate::protocol::messages::join_group::JoinGroupResponse;
use crate::protocol::messages::sync_group::SyncGroupResponse;
use crate::security::Subject;

/// A heartbeat with this member epoch joins the group.
pub(super) const JOIN_EPOCH: i32 = 0;
/// A heartbeat with this member epoch leaves the group.
pub(super) const LEAVE_EPOCH: i32 = -1;
/// A heartbeat with this member epoch comes from a static member that leaves and means to return. The member keeps
/// this epoch while it is away.
pub(super) const STATIC_LEAVE_EPOCH: i32 = -2;

/// A response that arrives when the group is ready. If the channel closes instead, the member has to try again.
pub type PendingResponse<T> = oneshot::Receiver<Result<T, GroupError>>;

/// The client that runs a member, as it is shown to administrators.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberClient {
    pub id: Str,
    pub host: Str,
}

/// The member that a request claims to come from.
#[derive(Clone, Debug, Default)]
pub struct MemberIdentity {
    pub member_id: Str,
    /// Only a static member has an instance id.
    pub instance_id: Option<Str>,
    /// The generation under the classic protocol, or the member epoch under the consumer protocol.
    pub generation: i32,
}

/// A JoinGroup request.
#[derive(Clone, Default)]
pub struct JoinGroup {
    /// This is empty if the member has not been given an id yet.
    pub member_id: Str,
    pub instance_id: Option<Str>,
    pub client: MemberClient,
    /// The client's principal and host, if there may be topics that the client must not learn of.
    pub subject: Option<Subject>,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: Str,
    /// The protocols that the member supports, in the order of its preference.
    pub protocols: Vec<ClassicProtocol>,
    /// Whether the client first gets a member id and then joins with it, so that its retries leave no members behind.
    pub requires_known_member_id: bool,
    /// Whether the client can be told not to compute an assignment when it returns as a static leader.
    pub can_skip_assignment: bool,
}

/// A SyncGroup request.
#[derive(Default)]
pub struct SyncGroup {
    pub identity: MemberIdentity,
    pub protocol_type: Option<Str>,
    pub protocol_name: Option<Str>,
    /// Each member's id and assignment. Only the leader sends them.
    pub assignments: Vec<(Str, Bytes)>,
}

impl JoinGroup {
    /// Returns about how much memory a group needs for what it keeps of this request.
    pub(super) fn memory_bytes(&self) -> usize {
        let instance_id_bytes = self.instance_id.as_deref().map_or(0, str::len);
        let id_bytes = self.member_id.len() + self.client.id.len() + instance_id_bytes;
        id_bytes + self.protocol_type.len() + protocols_memory_bytes(&self.protocols)
    }

    /// Returns the text with which a new member id for this client starts.
    pub(super) fn member_id_prefix(&self) -> &str {
        self.instance_id.as_ref().unwrap_or(&self.client.id)
    }

    /// Returns whether a client without a member id is given one and has to join again. A static member need not,
    /// because its retries are recognized by the instance id.
    pub(super) fn must_rejoin_with_member_id(&self) -> bool {
        self.requires_known_member_id && self.instance_id.is_none()
    }
}

impl SyncGroup {
    /// Checks the request's protocol type and name against those that the member was given when it joined. Older
    /// versions of the request carry neither.
    pub(super) fn check_protocol(&self, protocol_type: &str, protocol_name: Option<&Str>) -> Result<(), GroupError> {
        let has_wrong_type = self.protocol_type.as_deref().is_some_and(|claimed| claimed != protocol_type);
        let has_wrong_name = self.protocol_name.as_ref().is_some_and(|claimed| Some(claimed) != protocol_name);
        if has_wrong_type || has_wrong_name {
            return Err(GroupError::InconsistentProtocol);
        }
        Ok(())
    }
}

/// Returns about how much memory a member's protocols take.
pub(super) fn protocols_memory_bytes(protocols: &[ClassicProtocol]) -> usize {
    protocols
        .iter()
        .map(|protocol| 2 * size_of::<ClassicProtocol>() + protocol.name.len() + protocol.metadata.len())
        .sum()
}

/// Returns whether an id is empty or consists of white space.
pub(super) fn is_blank_id(id: &str) -> bool {
    id.trim().is_empty()
}

pub(super) fn check_group_id(group_id: &str) -> Result<(), GroupError> {
    if group_id.is_empty() { Err(GroupError::InvalidGroupId) } else { Ok(()) }
}

/// Under the classic protocol, a group that does not exist is reported as a group that does not know the member.
fn to_classic_error(error: GroupError) -> GroupError {
    match error {
        GroupError::NotFound(_) => GroupError::UnknownMember,
        other => other,
    }
}

impl Groups {
    /// Serves JoinGroup. A member without an id creates the group if need be.
    pub fn join_group(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        mut request: JoinGroup,
    ) -> Result<PendingResponse<JoinGroupResponse>, GroupError> {
        check_group_id(group_id)?;
        if !self.default_settings.classic_session_timeout_range_ms.contains(&request.session_timeout_ms) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        if !request.member_id.is_empty() && !self.groups.contains_key(group_id) {
            return Err(GroupError::UnknownMember);
        }

        // A group counts the members that support each protocol, so a member must not list a protocol twice.
        let mut seen_names = HashSet::new();
        request.protocols.retain(|protocol| seen_names.insert(protocol.name.clone()));

        let (responder, response) = oneshot::channel();
        self.create_or_change_group(env, group_id, |group, change| {
            if request.member_id.is_empty() {
                migrate::convert_empty_consumer_group(&mut group.kind, change);
            }
            match &mut group.kind {
                GroupKind::Classic(classic) => classic.join(change, request, responder),
                GroupKind::Consumer(consumer) => {
                    let joined = consumer.classic_join(change, request)?;
                    change.respond(responder, Ok(joined));
                    Ok(())
                }
                GroupKind::Share(_) => Err(GroupError::InconsistentProtocol),
            }
        })?;
        Ok(response)
    }

    /// Serves SyncGroup.
    pub fn sync_group(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        request: SyncGroup,
    ) -> Result<PendingResponse<SyncGroupResponse>, GroupError> {
        check_group_id(group_id)?;

        let (responder, response) = oneshot::channel();
        let result = self.change_group(env, group_id, |group, change| match &mut group.kind {
            GroupKind::Classic(classic) => classic.sync(change, request, responder),
            GroupKind::Consumer(consumer) => {
                let synced = consumer.classic_sync(change, &request)?;
                change.respond(responder, Ok(synced));
                Ok(())
            }
            GroupKind::Share(_) => Err(GroupError::UnknownMember),
        });
        result.map_err(to_classic_error)?;
        Ok(response)
    }

    /// Serves Heartbeat, which is the heartbeat of the classic protocol.
    pub fn classic_heartbeat(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        identity: &MemberIdentity,
    ) -> Result<(), GroupError> {
        check_group_id(group_id)?;

        let result = self.change_group(env, group_id, |group, change| match &mut group.kind {
            GroupKind::Classic(classic) => classic.heartbeat(change, identity),
            GroupKind::Consumer(consumer) => consumer.classic_heartbeat(change, identity),
            GroupKind::Share(_) => Err(GroupError::UnknownMember),
        });
        result.map_err(to_classic_error)
    }

    /// Serves LeaveGroup, and returns a result for each member. A static member may be named by its instance id alone.
    pub fn leave_group(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        members: &[MemberIdentity],
    ) -> Result<ItemResults, GroupError> {
        check_group_id(group_id)?;

        let all_unknown = || vec![Err(GroupError::UnknownMember); members.len()];
        let result = self.change_group(env, group_id, |group, change| match &mut group.kind {
            GroupKind::Classic(classic) => Ok(classic.leave(change, members)),
            GroupKind::Consumer(consumer) => Ok(consumer.classic_leave(change, members)),
            GroupKind::Share(_) => Ok(all_unknown()),
        });
        match result {
            Err(GroupError::NotFound(_)) => Ok(all_unknown()),
            other => other,
        }
    }

    /// Removes the members of all groups, so that each has to join again before it can commit. The offsets stay.
    pub fn remove_all_members(&mut self, env: &Env<'_>, reason: &str) -> Result<(), GroupError> {
        let with_members = self.groups.iter().filter(|(_, group)| group.has_members());
        let group_ids: Vec<Str> = with_members.map(|(group_id, _)| group_id.clone()).collect();
        for group_id in &group_ids {
            self.change_group(env, group_id, |group, change| {
                match &mut group.kind {
                    GroupKind::Classic(classic) => classic.remove_all_members(change, reason),
                    GroupKind::Consumer(consumer) => consumer.remove_all_members(change, reason),
                    // The members of a share group are not stored, so they end with the broker.
                    GroupKind::Share(_) => {}
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Returns the patterns to which the members of a group subscribe.
    pub(super) fn subscribed_patterns(&mut self, env: &Env<'_>, group_id: &str) -> Vec<Arc<TopicPattern>> {
        match self.groups.get_mut(group_id).map(|group| &mut group.kind) {
            Some(GroupKind::Consumer(consumer)) => consumer.subscribed_patterns(env.catalog),
            _ => Vec::new(),
        }
    }

    /// Serves ConsumerGroupHeartbeat. A member that joins creates the group, or upgrades a classic group, if need be.
    /// The request must have been validated.
    pub(super) fn consumer_heartbeat(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        request: ConsumerHeartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, GroupError> {
        let is_joining = request.is_joining();
        if !is_joining && !self.groups.contains_key(group_id) {
            return Err(GroupError::NotFound(format!("Consumer group {group_id} not found.")));
        }

        self.create_or_change_group(env, group_id, |group, change| {
            if is_joining {
                migrate::upgrade_classic_group(&mut group.kind, change)?;
            }
            let GroupKind::Consumer(consumer) = &mut group.kind else {
                return Err(GroupError::wrong_group_kind(group_id, "consumer"));
            };
            consumer.heartbeat(change, request)
        })
    }
}
