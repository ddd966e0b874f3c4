//! Decides which node of a replica set serves a consumer's fetch.

use super::{Cluster, Context};
use crate::fetch::{FetchReplicas, FetchRole};
use crate::log::NotLeader;
use crate::replication::Node;
use crate::topics::Topic;

/// Older clients expect only the leader to serve them.
const STANDBY_FETCH_SINCE: i16 = 11;

/// One fetch on a node of a replica set.
pub struct ReplicaFetch<'a> {
    cx: &'a Context<'a>,
    node: &'a Node,
    /// The ids of the live standbys that are in the consumer's rack, and the cluster that has them. This is `None` if there
    /// is no such standby, or if this node is in that rack too.
    nearer_standbys: Option<(Vec<i32>, Cluster)>,
}

impl<'a> ReplicaFetch<'a> {
    /// `client_rack` is empty if the consumer has no `client.rack`.
    pub fn new(cx: &'a Context<'a>, node: &'a Node, client_rack: &str) -> Self {
        let is_in_other_rack = !client_rack.is_empty() && cx.broker.settings.rack.as_deref() != Some(client_rack);
        let nearer_standbys = if is_in_other_rack { find_brokers_in_rack(cx.cluster(), client_rack) } else { None };
        Self { cx, node, nearer_standbys }
    }

    /// Completes when this node may not serve the fetch any more.
    pub async fn until_refused(&self) {
        self.node.wait_until(|| self.role().is_err()).await;
    }
}

fn find_brokers_in_rack(cluster: Cluster, rack: &str) -> Option<(Vec<i32>, Cluster)> {
    let in_rack = cluster.brokers().filter(|broker| broker.rack.as_deref() == Some(rack));
    let ids: Vec<_> = in_rack.map(|broker| broker.node_id).collect();
    (!ids.is_empty()).then_some((ids, cluster))
}

impl FetchReplicas for ReplicaFetch<'_> {
    fn role(&self) -> Result<FetchRole, NotLeader> {
        if self.node.check_leader().is_ok() {
            Ok(FetchRole::Leader)
        } else if self.cx.version() >= STANDBY_FETCH_SINCE && self.node.serves_as_standby() {
            Ok(FetchRole::Standby)
        } else {
            Err(NotLeader)
        }
    }

    fn nearer_standby(&self, topic: &Topic, partition: i32) -> Option<i32> {
        let (ids_in_rack, cluster) = self.nearer_standbys.as_ref()?;
        // Clients ignore a node that Metadata does not list among the partition's replicas.
        let mut candidates = self.cx.replicas(cluster, topic).in_sync;
        candidates.retain(|id| ids_in_rack.contains(id));

        // Several standbys in one rack share the partitions.
        let index = (partition as usize).checked_rem(candidates.len())?;
        Some(candidates[index])
    }
}
