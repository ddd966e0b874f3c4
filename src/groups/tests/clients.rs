//! Simulated consumers of both protocols. Each takes one step of its protocol at a time, as the Java client would.

use tokio::sync::oneshot::error::TryRecvError;

use super::*;
use crate::groups::consumer_protocol::{
    assigned_partitions, decode_assignment, decode_subscription, encode_assignment, owned_partitions,
};
use crate::groups::membership::{JOIN_EPOCH, LEAVE_EPOCH, STATIC_LEAVE_EPOCH};
use crate::groups::partitions::{PartitionSet, by_existing_topic};
use crate::protocol::Message;
use crate::protocol::messages::consumer_protocol::{self, ConsumerProtocolSubscription};
use crate::protocol::messages::sync_group::SyncGroupResponse;

/// Every client subscribes to these topics.
pub const TOPICS: [&str; 2] = ["t", "u"];

/// Returns the partitions of all topics that exist.
pub fn all_partitions(catalog: &dyn Catalog) -> PartitionSet {
    let topics: Vec<CatalogTopic> = TOPICS.into_iter().filter_map(|name| catalog.by_name(name)).collect();
    topics.iter().flat_map(CatalogTopic::partitions).collect()
}

/// What goes wrong in one step of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientFault {
    None,
    /// The client loses a response. A client of the consumer protocol also fails to revoke partitions in this step.
    LostResponse,
}

/// Where a client is in its protocol. All states but the last belong to the classic protocol.
pub enum ConsumerState {
    MustJoin,
    Joining(PendingResponse<JoinGroupResponse>),
    Syncing(PendingResponse<SyncGroupResponse>),
    Stable,
    /// The client speaks the consumer protocol.
    Heartbeating {
        /// The last assignment that the client has received.
        assignment: PartitionSet,
        /// Whether the next heartbeat leaves nothing out as unchanged.
        sends_full_request: bool,
    },
}

pub struct SimulatedConsumer {
    pub identity: MemberIdentity,
    /// The partitions that the client consumes.
    pub owned: PartitionSet,
    pub state: ConsumerState,
    /// Whether a classic client keeps its partitions while it joins a rebalance.
    pub is_cooperative: bool,
}

/// Returns the response if it has arrived. With a fault, the client sees an error in place of the response.
fn poll_response<T>(pending: &mut PendingResponse<T>, fault: ClientFault) -> Result<Option<T>, GroupError> {
    match pending.try_recv() {
        Err(TryRecvError::Empty) => Ok(None),
        Err(TryRecvError::Closed) => Err(GroupError::Unavailable),
        Ok(_) if fault == ClientFault::LostResponse => Err(GroupError::Unavailable),
        Ok(response) => response.map(Some),
    }
}

impl SimulatedConsumer {
    /// Sends the client's next request, or handles the response for which the client waits.
    pub fn step(&mut self, fixture: &mut GroupsFixture, fault: ClientFault) {
        if let Err(error) = self.try_step(&mut fixture.groups, &fixture.broker.env(), fault) {
            self.handle_classic_error(error);
        }
    }

    /// Takes one step, and returns an error after which a classic client has to join again.
    fn try_step(&mut self, groups: &mut Groups, env: &Env<'_>, fault: ClientFault) -> Result<(), GroupError> {
        match &mut self.state {
            ConsumerState::MustJoin => {
                let request = self.prepare_join(env);
                self.state = ConsumerState::Joining(groups.join_group(env, &GROUP, request)?);
            }
            ConsumerState::Joining(pending) => {
                if let Some(response) = poll_response(pending, fault)? {
                    let request = self.prepare_sync(env, response);
                    self.state = ConsumerState::Syncing(groups.sync_group(env, &GROUP, request)?);
                }
            }
            ConsumerState::Syncing(pending) => {
                if let Some(response) = poll_response(pending, fault)? {
                    self.apply_classic_assignment(env, &response.assignment);
                }
            }
            ConsumerState::Stable => match groups.classic_heartbeat(env, &GROUP, &self.identity) {
                Ok(()) | Err(GroupError::Unavailable) => {}
                Err(error) => return Err(error),
            },
            ConsumerState::Heartbeating { .. } => self.send_consumer_heartbeat(groups, env, fault),
        }
        Ok(())
    }

    fn handle_classic_error(&mut self, error: GroupError) {
        match error {
            GroupError::MemberIdRequired(member_id) => self.identity.member_id = member_id,
            GroupError::UnknownMember | GroupError::FencedInstance => {
                self.identity.member_id = Str::new();
                self.owned.clear();
            }
            GroupError::IllegalGeneration => self.owned.clear(),
            GroupError::RebalanceInProgress | GroupError::Unavailable => {}
            other => panic!("{other}"),
        }
        self.state = ConsumerState::MustJoin;
    }

    /// Returns the JoinGroup request. A client that is not cooperative first revokes all of its partitions.
    fn prepare_join(&mut self, env: &Env<'_>) -> JoinGroup {
        if !self.is_cooperative {
            self.owned.clear();
        }

        let owned_partitions = by_existing_topic(env.catalog, &self.owned, |topic, partitions| {
            consumer_protocol::TopicPartition { topic: topic.name, partitions }
        });
        let subscription = ConsumerProtocolSubscription {
            topics: TOPICS.map(Str::from).into(),
            owned_partitions,
            ..Default::default()
        };
        JoinGroup {
            member_id: self.identity.member_id.clone(),
            instance_id: self.identity.instance_id.clone(),
            protocol_type: "consumer".into(),
            protocols: vec![ClassicProtocol { name: "p".into(), metadata: subscription.to_value(3).into() }],
            requires_known_member_id: true,
            can_skip_assignment: true,
            ..join_request()
        }
    }

    /// Takes over the id and the generation from a JoinGroup response, and returns the SyncGroup request. A leader
    /// assigns the partitions round-robin, and holds back those that another member still owns.
    fn prepare_sync(&mut self, env: &Env<'_>, response: JoinGroupResponse) -> SyncGroup {
        self.identity.member_id = response.member_id;
        self.identity.generation = response.generation_id;

        let mut members = response.members;
        members.sort_by_key(|member| (member.group_instance_id.clone(), member.member_id.clone()));
        let owned_by_member: Vec<PartitionSet> = members
            .iter()
            .map(|member| owned_partitions(env.catalog, &decode_subscription(&member.metadata).unwrap()))
            .collect();

        let partitions = all_partitions(env.catalog);
        let mut assignments = Vec::new();
        for (position, member) in members.iter().enumerate() {
            let is_owned_by_another = |partition| {
                owned_by_member.iter().enumerate().any(|(owner, owned)| owner != position && owned.contains(partition))
            };
            let target = partitions.iter().skip(position).step_by(members.len());
            let available = target.filter(|&partition| !is_owned_by_another(partition));
            assignments.push((member.member_id.clone(), encode_assignment(env.catalog, available, &[])));
        }
        SyncGroup { identity: self.identity.clone(), assignments, ..SyncGroup::default() }
    }

    /// Takes over an assignment. A client that has revoked partitions joins again, so that others can get them.
    fn apply_classic_assignment(&mut self, env: &Env<'_>, assignment: &Bytes) {
        let assigned = assigned_partitions(env.catalog, &decode_assignment(assignment).unwrap_or_default());
        let has_revoked = !self.owned.is_subset(&assigned);
        self.owned = assigned;
        self.state = if has_revoked { ConsumerState::MustJoin } else { ConsumerState::Stable };
    }

    fn send_consumer_heartbeat(&mut self, groups: &mut Groups, env: &Env<'_>, fault: ClientFault) {
        let ConsumerState::Heartbeating { assignment, sends_full_request } = &mut self.state else {
            return;
        };
        if fault == ClientFault::None {
            self.owned.retain(|partition| assignment.contains(partition));
        }

        let mut request = ConsumerHeartbeat {
            identity: self.identity.clone(),
            owned_partitions: Some(self.owned.clone()),
            ..ConsumerHeartbeat::default()
        };
        if *sends_full_request {
            request.rebalance_timeout_ms = Some(5000);
            request.subscribed_topic_regex = Some("[tu]".into());
        }
        let result = groups.consumer_heartbeat(env, &GROUP, request);

        // Unless a good response arrives, the next request is a full one.
        *sends_full_request = true;
        if fault == ClientFault::LostResponse {
            return;
        }
        match result {
            Ok(response) => {
                *sends_full_request = false;
                self.identity.generation = response.member_epoch;
                if let Some(received) = response.assignment {
                    let topics = received.topic_partitions.iter();
                    *assignment =
                        topics.flat_map(|topic| partitions_of_topic(topic.topic_id, &topic.partitions)).collect();
                    self.owned.extend(assignment.iter());
                }
            }
            Err(GroupError::Unavailable | GroupError::UnreleasedInstance) => {}
            Err(
                GroupError::FencedEpoch
                | GroupError::UnknownMember
                | GroupError::FencedInstance
                | GroupError::NotFound(_),
            ) => {
                self.identity.generation = JOIN_EPOCH;
                self.owned.clear();
                assignment.clear();
            }
            Err(other) => panic!("{other}"),
        }
    }

    /// Leaves the group. A client that is closing ignores the response.
    pub fn leave(self, fixture: &mut GroupsFixture) {
        let env = fixture.broker.env();
        let mut identity = self.identity;
        if matches!(self.state, ConsumerState::Heartbeating { .. }) {
            identity.generation = if identity.instance_id.is_some() { STATIC_LEAVE_EPOCH } else { LEAVE_EPOCH };
            let _ =
                fixture.groups.consumer_heartbeat(&env, &GROUP, ConsumerHeartbeat { identity, ..Default::default() });
        } else {
            let _ = fixture.groups.leave_group(&env, &GROUP, &[identity]);
        }
    }
}
