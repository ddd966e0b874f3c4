//! How well a set is replicated, as one node can tell. The health check, the metrics and the console show this.

use super::Broker;
use crate::log::InSyncCount;
use crate::protocol::LeaderEpoch;
use crate::replication::{NodeView, Problem, SetView};
use crate::topics::Topic;

/// What is wrong with a set although it may be serving. This is shown without a login, as a `Problem` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    #[error("this node does not reach etcd, so it can take part in no failover")]
    EtcdUnreachable,
    #[error("the replica set has only one node, so none can take over")]
    OnlyNode,
    #[error("not every node is in sync, only {in_sync} of {registered}")]
    NodesOutOfSync { in_sync: usize, registered: usize },
    #[error("fewer nodes are in sync than min.insync.replicas, so writes with acks=all fail in some partitions")]
    UnderMinIsr,
}

/// A value is `None` if the node does not know it.
pub struct SetHealth {
    pub view: SetView,
    /// Whether this node serves as the leader.
    pub is_leader: bool,
    pub epoch: Option<LeaderEpoch>,
    pub in_sync_count: Option<usize>,
    /// Without a leader the partitions are offline, and this is `None`.
    pub partitions: Option<PartitionCounts>,
}

#[derive(Clone, Copy, Default)]
pub struct PartitionCounts {
    /// The partitions with fewer nodes in sync than their replication factor.
    pub under_replicated: usize,
    /// The partitions with fewer nodes in sync than their `min.insync.replicas`.
    pub under_min_isr: usize,
}

impl SetHealth {
    pub fn role(&self) -> &'static str {
        if self.is_leader { "leader" } else { "standby" }
    }

    pub fn is_in_sync(&self, node: &NodeView) -> Option<bool> {
        self.in_sync_count.and(Some(node.is_in_sync))
    }

    /// Only a leader can tell that a node is down.
    pub fn is_live(&self, node: &NodeView) -> Option<bool> {
        (node.is_live || self.view.leader_id.is_some()).then_some(node.is_live)
    }

    /// Returns the number of replicas that the topic can have in this set.
    pub fn replica_count(&self, topic: &Topic) -> usize {
        let node_count = self.view.nodes.len().max(1);
        topic.replication_factor(node_count).min(node_count)
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let registered = self.view.nodes.len();
        let mut warnings = Vec::new();
        if !self.view.reaches_etcd {
            warnings.push(Warning::EtcdUnreachable);
        }
        if registered == 1 {
            warnings.push(Warning::OnlyNode);
        }
        if let Some(in_sync) = self.in_sync_count.filter(|in_sync| *in_sync < registered) {
            warnings.push(Warning::NodesOutOfSync { in_sync, registered });
        }
        if self.partitions.is_some_and(|partitions| partitions.under_min_isr > 0) {
            warnings.push(Warning::UnderMinIsr);
        }
        warnings
    }
}

impl Broker {
    /// Returns how well the set is now, or `None` on a single node. This visits every topic unless all nodes are in sync.
    pub fn set_health(&self) -> Option<SetHealth> {
        let view = self.replica.as_ref()?.view();
        let is_leader = view.leader_id == Some(self.settings.node_id);
        let epoch = Some(view.epoch).filter(|epoch| *epoch != LeaderEpoch::NONE);

        // Only the leader changes the in-sync set, and a standby learns of that from etcd.
        let follows_register = view.reaches_etcd && view.problem != Some(Problem::LostRegister);
        let knows_in_sync_set = epoch.is_some() && (is_leader || follows_register);
        let in_sync_count = knows_in_sync_set.then(|| view.nodes.iter().filter(|node| node.is_in_sync).count());

        let mut health = SetHealth { view, is_leader, epoch, in_sync_count, partitions: None };
        if health.view.leader_id.is_some() {
            health.partitions = in_sync_count.map(|in_sync| self.count_partitions(&health, in_sync));
        }
        Some(health)
    }

    fn count_partitions(&self, health: &SetHealth, in_sync: usize) -> PartitionCounts {
        let mut counts = PartitionCounts::default();
        let registered = health.view.nodes.len();
        if in_sync == registered {
            return counts;
        }

        for topic in self.topics.all() {
            if in_sync < health.replica_count(&topic) {
                counts.under_replicated += topic.partitions.len();
            }
            if !InSyncCount::new(in_sync, registered).meets(topic.settings.min_in_sync) {
                counts.under_min_isr += topic.partitions.len();
            }
        }
        counts
    }
}
