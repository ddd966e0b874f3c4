//! How a node sees its set at one moment. Metadata responses, the health check and `kbroker cluster status` show this.

use std::time::Duration;

use super::messages::{DescribeNodeResponse, DescribedNode};
use super::node::Role;
use super::{Node, NodeRegistration};
use crate::protocol::{LeaderEpoch, Str};

/// What keeps a node from doing its part. This is shown without a login, so no message may contain a path or an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("this node has not yet read the replica set's register from etcd")]
    NoRegister,
    #[error(
        "etcd has lost the replica set's register, or holds an older one, so there can be no failover; run \
         `kbroker cluster force-leader` on the node that led last"
    )]
    LostRegister,
    #[error("another node has registered with this node.id")]
    NodeIdTaken,
    #[error(
        "the replica set has no leader; it waits for an in-sync node, or for `kbroker cluster force-leader` on another"
    )]
    NoLeader,
    #[error("this node is not in contact with the leader; the log says why")]
    LeaderUnreachable,
    #[error("the leader is changing")]
    LeaderChanging,
    #[error("this standby is catching up, and cannot take over yet")]
    CatchingUp,
    #[error(
        "this leader has lost a standby and cannot drop it without etcd, so it does not know whether it still leads"
    )]
    LeaderIsolated,
}

pub struct SetView {
    /// The epoch of the newest register. Topics that were created in this epoch have a lower one.
    pub epoch: LeaderEpoch,
    /// The leader to which clients should go. This is `None` unless it is known to be there.
    pub leader_id: Option<i32>,
    /// All registered nodes, in the order of their ids.
    pub nodes: Vec<NodeView>,
    pub problem: Option<Problem>,
    pub reaches_etcd: bool,
}

pub struct NodeView {
    pub registration: NodeRegistration,
    /// Whether the node is known to be running. Without a leader, a node knows that only of itself.
    pub is_live: bool,
    /// How long ago another node was last known to be running, if this node has ever seen it.
    pub absence: Option<Duration>,
    pub is_in_sync: bool,
    /// How long ago the node last had everything. Only the leader knows that.
    pub lag_time: Option<Duration>,
}

impl NodeView {
    pub fn id(&self) -> i32 {
        self.registration.replica.node_id
    }
}

impl Node {
    /// Returns how this node sees the set now.
    pub fn view(&self) -> SetView {
        let known = self.register.known();
        let register = known.register.as_ref();
        let own_id = self.setup.node_id;
        // A node whose disk was emptied is not the copy that the register lists under its id.
        let is_in_sync = |replica| register.is_some_and(|register| register.in_sync.contains(&replica));

        let mut live_ids = vec![own_id];
        let (leader_id, mut problem) = match &*self.role.borrow() {
            Role::Waiting(problem) => (None, Some(*problem)),
            Role::Promoting => (None, Some(Problem::LeaderChanging)),
            Role::Following => {
                let contact = self.leader_contact.lock();
                if !contact.is_current() {
                    (None, Some(Problem::LeaderUnreachable))
                } else {
                    live_ids.extend(&contact.live_standbys);
                    let has_caught_up =
                        is_in_sync(self.membership.get().replica()) && self.log_manager.are_tails_committed();
                    (Some(contact.leader_id), (!has_caught_up).then_some(Problem::CatchingUp))
                }
            }
            Role::Leading if self.check_leader().is_ok() => (Some(own_id), None),
            Role::Leading => (None, Some(Problem::LeaderIsolated)),
            Role::SteppedDown => {
                let new_leader = register.and_then(|register| register.leader);
                let new_leader_id = new_leader.map(|leader| leader.node_id).filter(|node_id| *node_id != own_id);
                (new_leader_id, Some(Problem::LeaderChanging))
            }
        };
        if known.has_lost_register {
            problem = Some(Problem::LostRegister);
        }
        live_ids.extend(leader_id);

        let leader = self.leader.get().filter(|_| leader_id == Some(own_id));
        if let Some(leader) = leader {
            live_ids.extend(leader.live_standbys());
        }
        let node_view = |registration: &NodeRegistration| {
            let node_id = registration.replica.node_id;
            let last_seen_as_leader = self.leader.get().and_then(|leader| leader.last_seen(node_id));
            let last_seen = self.last_seen.lock().get(&node_id).copied().max(last_seen_as_leader);
            NodeView {
                registration: registration.clone(),
                absence: last_seen.map(|last_seen| last_seen.elapsed()),
                is_live: live_ids.contains(&node_id),
                is_in_sync: is_in_sync(registration.replica),
                lag_time: leader.and_then(|leader| leader.lag_time(node_id)),
            }
        };
        SetView {
            epoch: register.map_or(LeaderEpoch::NONE, |register| register.epoch),
            leader_id,
            nodes: known.nodes.iter().map(node_view).collect(),
            problem,
            reaches_etcd: !known.is_store_unreachable,
        }
    }

    /// Returns whether this node is a standby that may serve consumers: one that hears of each commit of its leader.
    pub fn serves_as_standby(&self) -> bool {
        let is_following = *self.role.borrow() == Role::Following;
        is_following && self.log_manager.are_tails_committed() && self.leader_contact.lock().is_current()
    }

    /// Waits until a condition on this node holds. That is noticed at once if the role changes, and otherwise within a
    /// heartbeat.
    pub async fn wait_until(&self, condition: impl Fn() -> bool) {
        let mut roles = self.role.subscribe();
        while !condition() {
            let _ = tokio::time::timeout(self.setup.timeouts.heartbeat, roles.changed()).await;
        }
    }

    /// Returns the view once it has a leader, or after `max_wait`. A client that is told of no leader backs off for
    /// longer than a failover takes.
    pub async fn view_with_leader(&self, max_wait: Duration) -> SetView {
        let mut roles = self.role.subscribe();
        let mut registers = self.register.subscribe();
        let deadline = tokio::time::Instant::now() + max_wait;
        loop {
            let view = self.view();
            if view.leader_id.is_some() || tokio::time::Instant::now() >= deadline {
                return view;
            }
            // A leader that answers again changes neither the role nor the register.
            let next_look = deadline.min(tokio::time::Instant::now() + self.setup.timeouts.heartbeat);
            tokio::select! {
                _ = roles.changed() => {}
                _ = registers.changed() => {}
                () = tokio::time::sleep_until(next_look) => {}
            }
        }
    }

    /// Returns how many offsets have yet to be sent to a node. Only the leader knows that, and only of the nodes that are
    /// connected to it. This visits every partition.
    pub fn lag_offsets(&self, node_id: i32) -> Option<i64> {
        self.check_leader().ok()?;
        self.leader.get()?.lag_offsets(node_id)
    }

    /// Answers a DescribeNode request.
    pub fn describe(&self) -> DescribeNodeResponse {
        let view = self.view();
        let membership = self.membership.get();
        let describe_node = |node: &NodeView| DescribedNode {
            node_id: node.id(),
            host: node.registration.inter_broker.host.clone().into(),
            port: node.registration.inter_broker.port,
            rack: node.registration.rack.clone().map(Str::from),
            is_live: node.is_live,
            is_in_sync: node.is_in_sync,
            lag_offsets: self.lag_offsets(node.id()).unwrap_or(-1),
            lag_ms: node.lag_time.map_or(-1, |lag| lag.as_millis() as i64),
        };
        DescribeNodeResponse {
            set_id: membership.set_id,
            node_id: membership.node_id,
            directory_id: membership.directory_id,
            register_version: membership.register_version as i64,
            epoch: membership.epoch,
            last_in_sync_epoch: membership.last_in_sync.epoch,
            last_in_sync_version: membership.last_in_sync.version as i64,
            leader_id: view.leader_id.unwrap_or(-1),
            problem: view.problem.map(|problem| problem.to_string().into()),
            reaches_etcd: view.reaches_etcd,
            nodes: view.nodes.iter().map(describe_node).collect(),
            ..Default::default()
        }
    }
}
