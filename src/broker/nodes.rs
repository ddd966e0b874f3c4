//! The nodes of the broker's cluster, and how a topic's replication factor relates to them.

use super::Broker;
use crate::topics::Topic;

/// A partition is described with at most this many replicas, so that no replication factor makes a response huge.
const MAX_DESCRIBED_REPLICAS: usize = 16;

impl Broker {
    /// Returns the ids of the cluster's nodes.
    pub fn node_ids(&self) -> Vec<i32> {
        match &self.replica {
            Some(node) => node.node_ids(),
            None => vec![self.settings.node_id],
        }
    }

    /// Returns the number of replicas that clients see for each partition of the topic. Only
    /// `accept.any.replication.factor` lets that be more than the number of nodes.
    pub fn replica_count(&self, topic: &Topic) -> usize {
        let node_count = self.node_ids().len();
        let factor = topic.replication_factor(node_count);
        if self.settings.accepts_any_replication_factor { factor } else { factor.min(node_count) }
    }

    /// Returns ids for the replicas that the topic has beyond the number of nodes: the lowest ids that no node has.
    ///
    /// Tools such as Terraform take the length of a partition's list of replicas for the replication factor, so these
    /// replicas are listed. They hold no data, so they are listed as offline, and never as in sync.
    pub fn absent_replicas(&self, topic: &Topic) -> Vec<i32> {
        if !self.settings.accepts_any_replication_factor {
            return Vec::new();
        }
        let node_ids = self.node_ids();
        let described_count = topic.replication_factor(node_ids.len()).min(MAX_DESCRIBED_REPLICAS);
        let unused_ids = (0..).filter(|id| !node_ids.contains(id));
        unused_ids.take(described_count.saturating_sub(node_ids.len())).collect()
    }
}
