//! The cluster as one client is shown it: where the nodes are on its listener, which one leads, and which are the
//! replicas of a topic.

use std::time::Duration;

use super::replicas::{NodeState, Replicas};
use super::{ApiError, CloseReason, Context};
use crate::protocol::{ErrorCode, LeaderEpoch, Str};
use crate::replication::{NodeView, Problem, SetView};
use crate::topics::{Topic, TopicError};

/// Metadata lists a lost node for this long, as Kafka does by default. librdkafka waits for ever for a coordinator that
/// leaves Metadata before a request to it has failed, and a client that is told of one node alone has no other to ask.
const MAX_LISTED_ABSENCE: Duration = Duration::from_secs(9);

/// How long a request waits for a leader. A client that is told of no leader backs off for longer than a failover takes.
const MAX_LEADER_WAIT: Duration = Duration::from_secs(1);

/// A response has this id in place of a node that there is not.
pub const NO_NODE: i32 = -1;

/// Where a client finds a node.
#[derive(Clone)]
pub struct Endpoint {
    pub node_id: i32,
    pub host: Str,
    pub port: u16,
    pub rack: Option<Str>,
}

pub struct ClusterNode {
    pub state: NodeState,
    /// Whether the node was live within `MAX_LISTED_ABSENCE`.
    was_recently_live: bool,
    /// This is `None` if the node lacks the listener that the client uses.
    pub endpoint: Option<Endpoint>,
}

/// The cluster at one moment. A single node is a cluster whose only node leads.
pub struct Cluster {
    /// All registered nodes and this one, in the order of their ids.
    pub nodes: Vec<ClusterNode>,
    pub leader_id: Option<i32>,
    /// Whether this node leads or follows the leader. Otherwise it may lack topics, and have some that were deleted.
    pub has_current_metadata: bool,
    /// The epoch that the new leader gives to every topic, if this node has stepped down and so will not learn of that.
    successor_epoch: Option<LeaderEpoch>,
}

/// What is the same for all partitions of a topic.
pub struct PartitionState {
    pub error_code: ErrorCode,
    pub leader_id: i32,
    pub leader_epoch: LeaderEpoch,
    pub replicas: Replicas,
}

impl Cluster {
    /// Returns the nodes to which a client may connect. Without a leader, a node knows only of itself that it is live, so
    /// it names every node: any of them may be the next to lead.
    pub fn brokers(&self) -> impl Iterator<Item = &Endpoint> {
        let listed = self.nodes.iter().filter(|node| node.was_recently_live || self.leader_id.is_none());
        listed.filter_map(|node| node.endpoint.as_ref())
    }

    /// Returns where the client finds the leader, if there is one and it has the client's listener.
    pub fn leader(&self) -> Option<&Endpoint> {
        self.brokers().find(|broker| Some(broker.node_id) == self.leader_id)
    }

    /// Returns the code for a topic that this node does not find. Clients give up on a topic that is unknown, so only a
    /// node with current metadata says that.
    pub fn missing_topic_code(&self, error: TopicError) -> ErrorCode {
        match error {
            TopicError::Unknown | TopicError::UnknownId if !self.has_current_metadata => {
                ErrorCode::LEADER_NOT_AVAILABLE
            }
            error => ApiError::from(error).code,
        }
    }

    /// Returns the epoch in which the leader leads the topic.
    pub fn leader_epoch(&self, topic: &Topic) -> LeaderEpoch {
        self.successor_epoch.unwrap_or(topic.leader_epoch)
    }
}

impl Context<'_> {
    /// Returns where this client finds this node.
    pub fn own_endpoint(&self) -> Endpoint {
        Endpoint {
            node_id: self.node_id(),
            host: self.peer.broker_host.clone(),
            port: self.peer.broker_port,
            rack: self.broker.settings.rack.as_ref().map(Str::from),
        }
    }

    /// Returns where this client finds a node of the replica set, or `None` if the node lacks the client's listener.
    pub fn endpoint_of(&self, node: &NodeView) -> Option<Endpoint> {
        if node.id() == self.node_id() {
            return Some(self.own_endpoint());
        }
        let address = node.registration.listeners.get(&*self.peer.info.listener)?;
        Some(Endpoint {
            node_id: node.id(),
            host: address.host.as_str().into(),
            port: address.port,
            rack: node.registration.rack.as_ref().map(Str::from),
        })
    }

    /// Returns the cluster as it is now.
    pub fn cluster(&self) -> Cluster {
        match &self.broker.replica {
            Some(node) => self.replica_set(&node.view()),
            None => self.single_node(),
        }
    }

    /// Returns the cluster once it has a leader, or after a short wait.
    pub async fn cluster_with_leader(&self) -> Cluster {
        let Some(node) = &self.broker.replica else { return self.single_node() };
        let view = self.peer.closing.run_until_cancelled(node.view_with_leader(MAX_LEADER_WAIT)).await;
        self.replica_set(&view.unwrap_or_else(|| node.view()))
    }

    /// Checks that this node may answer a request for all topics. A node that is still empty may not, because a consumer
    /// would give up its partitions. No error code says so, but a client whose connection is closed asks another node.
    pub fn check_knows_topics(&self, cluster: &Cluster) -> Result<(), CloseReason> {
        if !cluster.has_current_metadata && self.broker.topics.all().is_empty() {
            return Err(CloseReason::TopicsUnknown);
        }
        Ok(())
    }

    /// Returns the replicas of each partition of the topic.
    pub fn replicas(&self, cluster: &Cluster, topic: &Topic) -> Replicas {
        let nodes = cluster.nodes.iter().map(|node| node.state);
        let factor = topic.replication_factor(cluster.nodes.len());
        let mut replicas = Replicas::choose(nodes, cluster.leader_id, factor);
        replicas.add_absent(&self.broker.absent_replicas(topic));
        replicas
    }

    /// Returns the leader and the replicas of each partition of the topic.
    pub fn partition_state(&self, cluster: &Cluster, topic: &Topic) -> PartitionState {
        let (error_code, leader_id) = match cluster.leader() {
            Some(leader) => (ErrorCode::NONE, leader.node_id),
            None if cluster.leader_id.is_some() => (ErrorCode::LISTENER_NOT_FOUND, NO_NODE),
            None => (ErrorCode::LEADER_NOT_AVAILABLE, NO_NODE),
        };
        let leader_epoch = cluster.leader_epoch(topic);
        PartitionState { error_code, leader_id, leader_epoch, replicas: self.replicas(cluster, topic) }
    }

    fn own_node(&self, is_in_sync: bool) -> ClusterNode {
        let state = NodeState { id: self.node_id(), is_live: true, is_in_sync };
        ClusterNode { state, was_recently_live: true, endpoint: Some(self.own_endpoint()) }
    }

    fn single_node(&self) -> Cluster {
        let is_in_sync = true;
        Cluster {
            nodes: vec![self.own_node(is_in_sync)],
            leader_id: Some(self.node_id()),
            has_current_metadata: true,
            successor_epoch: None,
        }
    }

    fn replica_set(&self, view: &SetView) -> Cluster {
        let cluster_node = |node: &NodeView| ClusterNode {
            state: NodeState { id: node.id(), is_live: node.is_live, is_in_sync: node.is_in_sync },
            was_recently_live: node.is_live || node.absence.is_some_and(|absence| absence < MAX_LISTED_ABSENCE),
            endpoint: self.endpoint_of(node),
        };
        let mut nodes: Vec<_> = view.nodes.iter().map(cluster_node).collect();
        // A node that has not reached etcd yet knows no registration, not even its own.
        if !nodes.iter().any(|node| node.state.id == self.node_id()) {
            nodes.push(self.own_node(view.leader_id == Some(self.node_id())));
            nodes.sort_unstable_by_key(|node| node.state.id);
        }

        let has_successor =
            self.broker.log_manager.waits_for_standbys() && view.leader_id.is_some_and(|id| id != self.node_id());
        let is_in_contact = view.leader_id.is_some() && view.problem != Some(Problem::LeaderChanging);
        Cluster {
            nodes,
            leader_id: view.leader_id,
            has_current_metadata: is_in_contact && !has_successor,
            successor_epoch: has_successor.then_some(view.epoch),
        }
    }
}
