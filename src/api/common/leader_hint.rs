//! Tells a client that got NOT_LEADER_OR_FOLLOWER where the leader is, so that it need not ask for metadata (KIP-951).

use super::{Cluster, Context, Endpoint};
use crate::protocol::LeaderEpoch;
use crate::topics::{TopicRef, Topics};

/// Another node, which leads.
pub struct LeaderHint<'a> {
    pub endpoint: Endpoint,
    cluster: Cluster,
    topics: &'a Topics,
}

impl LeaderHint<'_> {
    /// Returns the epoch in which the leader leads the topic, or `None` if this node does not know the topic.
    pub fn leader_epoch(&self, topic: &TopicRef) -> Option<LeaderEpoch> {
        let topic = self.topics.find(topic).ok()?;
        Some(self.cluster.leader_epoch(&topic))
    }
}

impl<'a> Context<'a> {
    /// Returns the node to which this client should turn, if another node is known to lead.
    pub fn leader_hint(&self) -> Option<LeaderHint<'a>> {
        self.broker.replica.as_ref()?;
        let cluster = self.cluster();
        let endpoint = cluster.leader().filter(|leader| leader.node_id != self.node_id())?.clone();
        Some(LeaderHint { endpoint, cluster, topics: &self.broker.topics })
    }
}
