//! The requests by which members come, stay and go, each passed on to the kind of group that it meets.
//!
//! What is kept of a request must not refer to its frame; the callers see to that.

use bytes::Bytes;
use tokio::sync::oneshot;

use super::assign::Partitions;
use super::{Env, GroupError, Groups, Kind, migrate};
use crate::protocol::Str;
use crate::protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatResponse;
use crate::protocol::messages::group_records::ClassicProtocol;
use crate::protocol::messages::join_group::JoinGroupResponse;
use crate::protocol::messages::sync_group::SyncGroupResponse;
use crate::security::Subject;

pub type Pending<T> = oneshot::Receiver<Result<T, GroupError>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberClient {
    pub id: Str,
    pub host: Str,
}

/// Who a request claims to come from.
#[derive(Clone, Debug, Default)]
pub struct MemberIdentity {
    pub member_id: Str,
    pub instance_id: Option<Str>,
    /// Or the member's epoch.
    pub generation: i32,
}

#[derive(Clone, Default)]
pub struct JoinGroup {
    pub member_id: Str,
    pub instance_id: Option<Str>,
    pub client: MemberClient,
    /// The client, if there may be topics that it must not learn of.
    pub viewer: Option<Subject>,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: Str,
    /// In the order of preference.
    pub protocols: Vec<ClassicProtocol>,
    /// Whether the client takes an id first and joins with that, so that its retries leave no members behind.
    pub takes_id_first: bool,
    /// Whether a static leader that returns can be told not to assign.
    pub can_skip_assignment: bool,
}

#[derive(Default)]
pub struct SyncGroup {
    pub who: MemberIdentity,
    pub protocol_type: Option<Str>,
    pub protocol_name: Option<Str>,
    pub assignments: Vec<(Str, Bytes)>,
}

/// Of the consumer protocol. What is `None` has not changed.
#[derive(Clone, Default)]
pub struct Heartbeat {
    pub who: MemberIdentity,
    pub client: MemberClient,
    /// As in a `JoinGroup`. `None` is not "unchanged".
    pub viewer: Option<Subject>,
    pub rack: Option<Str>,
    pub rebalance_timeout_ms: Option<i32>,
    pub topics: Option<Vec<Str>>,
    pub regex: Option<Str>,
    pub assignor: Option<Str>,
    pub owned: Option<Partitions>,
}

impl JoinGroup {
    pub(super) fn bytes(&self) -> usize {
        let names = self.member_id.len() + self.client.id.len() + self.instance_id.as_deref().map_or(0, str::len);
        names + self.protocol_type.len() + protocol_bytes(&self.protocols)
    }
}

pub(super) fn protocol_bytes(protocols: &[ClassicProtocol]) -> usize {
    protocols
        .iter()
        .map(|protocol| 2 * size_of::<ClassicProtocol>() + protocol.name.len() + protocol.metadata.len())
        .sum()
}

/// To a classic member, a group that does not exist is one that does not know it.
fn as_unknown_member(error: GroupError) -> GroupError {
    if let GroupError::NotFound(_) = error { GroupError::UnknownMember } else { error }
}

pub(super) fn check_group_id(id: &str) -> Result<(), GroupError> {
    if id.is_empty() { Err(GroupError::InvalidGroupId) } else { Ok(()) }
}

impl Groups {
    pub fn join(
        &mut self,
        env: &Env<'_>,
        id: &Str,
        mut join: JoinGroup,
    ) -> Result<Pending<JoinGroupResponse>, GroupError> {
        check_group_id(id)?;
        if !self.settings.session_timeout_ms.contains(&join.session_timeout_ms) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let mut named = std::collections::HashSet::new();
        join.protocols.retain(|protocol| named.insert(protocol.name.clone()));
        if !join.member_id.is_empty() {
            self.get(id).map_err(as_unknown_member)?;
        }
        let (waiter, pending) = oneshot::channel();
        self.create_or_change(env, id, |group, step| {
            migrate::vacate_for_classic(&mut group.kind, &join, step);
            match &mut group.kind {
                Kind::Classic(classic) => classic.join(step, join, waiter),
                Kind::Share(_) => Err(GroupError::InconsistentProtocol),
                Kind::Consumer(consumer) => {
                    consumer.classic_join(step, join).map(|joined| step.reply(Some(waiter), Ok(joined)))
                }
            }
        })?;
        Ok(pending)
    }

    pub fn sync(&mut self, env: &Env<'_>, id: &Str, sync: SyncGroup) -> Result<Pending<SyncGroupResponse>, GroupError> {
        check_group_id(id)?;
        let (waiter, pending) = oneshot::channel();
        let started = self.change(env, id, |group, step| match &mut group.kind {
            Kind::Classic(classic) => classic.sync(step, sync, waiter),
            Kind::Share(_) => Err(GroupError::UnknownMember),
            Kind::Consumer(consumer) => {
                consumer.classic_sync(step, &sync).map(|synced| step.reply(Some(waiter), Ok(synced)))
            }
        });
        started.map(|()| pending).map_err(as_unknown_member)
    }

    pub fn classic_heartbeat(&mut self, env: &Env<'_>, id: &Str, who: &MemberIdentity) -> Result<(), GroupError> {
        check_group_id(id)?;
        let result = self.change(env, id, |group, step| match &mut group.kind {
            Kind::Classic(classic) => classic.heartbeat(step, who),
            Kind::Share(_) => Err(GroupError::UnknownMember),
            Kind::Consumer(consumer) => consumer.classic_heartbeat(step, who),
        });
        result.map_err(as_unknown_member)
    }

    /// Gives an outcome for each member. A static one may be named by its instance id alone.
    pub fn leave(
        &mut self,
        env: &Env<'_>,
        id: &Str,
        members: &[MemberIdentity],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_group_id(id)?;
        let result = self.change(env, id, |group, step| match &mut group.kind {
            Kind::Classic(classic) => Ok(classic.leave(step, members)),
            Kind::Share(_) => Ok(vec![Err(GroupError::UnknownMember); members.len()]),
            Kind::Consumer(consumer) => Ok(members.iter().map(|who| consumer.classic_leave(step, who)).collect()),
        });
        match result {
            Err(GroupError::NotFound(_)) => Ok(vec![Err(GroupError::UnknownMember); members.len()]),
            other => other,
        }
    }

    pub fn heartbeat(
        &mut self,
        env: &Env<'_>,
        id: &Str,
        beat: Heartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, GroupError> {
        beat.check(id, &self.settings)?;
        let joining = beat.who.generation == 0;
        if !joining && self.get(id).is_err() {
            return Err(GroupError::NotFound(format!("Consumer group {id} not found.")));
        }
        self.create_or_change(env, id, |group, step| {
            if joining {
                migrate::upgrade(&mut group.kind, step)?;
            }
            match &mut group.kind {
                Kind::Consumer(consumer) => consumer.heartbeat(step, beat),
                Kind::Classic(_) | Kind::Share(_) => {
                    Err(GroupError::NotFound(format!("Group {id} is not a consumer group.")))
                }
            }
        })
    }
}
