//! Chooses the nodes that clients are shown as a topic's replicas.
//!
//! Every node holds every partition, but tools take the length of the list for the replication factor, and compare it with
//! the length of the ISR. A topic with a lower factor than there are nodes therefore lists the nodes that do best.

/// What decides whether a node is listed.
#[derive(Clone, Copy)]
pub struct NodeState {
    pub id: i32,
    pub is_live: bool,
    pub is_in_sync: bool,
}

/// The ids of a partition's replicas.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Replicas {
    pub all: Vec<i32>,
    pub in_sync: Vec<i32>,
    pub offline: Vec<i32>,
}

impl Replicas {
    /// Chooses up to `factor` nodes. In-sync nodes are preferred, so that a topic is under-replicated only if fewer nodes
    /// than its factor are in sync. Among equals the lowest ids are chosen, so that the choice seldom changes.
    ///
    /// The leader is listed first, which makes it the preferred leader. No node is a better leader than another, so tools
    /// have no imbalance to report.
    pub fn choose(nodes: impl Iterator<Item = NodeState>, leader_id: Option<i32>, factor: usize) -> Self {
        let is_leader = |node: &NodeState| Some(node.id) == leader_id;
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_unstable_by_key(|node| (!is_leader(node), !node.is_in_sync, !node.is_live, node.id));
        nodes.truncate(factor);
        nodes.sort_unstable_by_key(|node| (!is_leader(node), node.id));

        let mut replicas = Self::default();
        for node in &nodes {
            replicas.all.push(node.id);
            if node.is_in_sync || is_leader(node) {
                replicas.in_sync.push(node.id);
            }
            if !node.is_live {
                replicas.offline.push(node.id);
            }
        }
        replicas
    }

    /// Adds replicas for which the cluster has no node.
    pub fn add_absent(&mut self, ids: &[i32]) {
        self.all.extend(ids);
        self.offline.extend(ids);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(leader_id: Option<i32>, in_sync: &[i32], live: &[i32], factor: usize) -> Replicas {
        let node = |id| NodeState { id, is_live: live.contains(&id), is_in_sync: in_sync.contains(&id) };
        Replicas::choose((1..=3).map(node), leader_id, factor)
    }

    #[test]
    fn the_leader_comes_first_and_the_others_keep_their_order() {
        let replicas = choose(Some(2), &[2, 3], &[2, 3], 3);
        assert_eq!(replicas, Replicas { all: vec![2, 1, 3], in_sync: vec![2, 3], offline: vec![1] });
    }

    #[test]
    fn a_topic_is_under_replicated_only_with_fewer_in_sync_nodes_than_its_factor() {
        for in_sync in [&[3][..], &[1, 3], &[2, 3], &[1, 2, 3]] {
            for factor in 1..=3 {
                let replicas = choose(Some(3), in_sync, &[1, 3], factor);
                assert_eq!(replicas.all.len(), factor);
                assert_eq!(replicas.all[0], 3);
                assert_eq!(replicas.in_sync.len(), factor.min(in_sync.len()));
            }
        }
    }

    #[test]
    fn a_node_that_catches_up_is_listed_rather_than_one_that_is_down() {
        let replicas = choose(Some(2), &[2], &[2, 3], 2);
        assert_eq!(replicas, Replicas { all: vec![2, 3], in_sync: vec![2], offline: vec![] });
    }

    #[test]
    fn without_a_leader_the_nodes_that_may_lead_are_listed() {
        assert_eq!(choose(None, &[3], &[1], 1), Replicas { all: vec![3], in_sync: vec![3], offline: vec![3] });
    }
}
