//! Asks the other nodes what they know, before a node leads without the word of a leader that it has just followed.

use std::time::Duration;

use tokio::task::JoinSet;

use super::membership::RegisterPosition;
use super::messages::DescribeNodeResponse;
use super::{Node, Register};

/// The answers of those other nodes of the set that are running.
pub struct OtherNodes(Vec<DescribeNodeResponse>);

impl OtherNodes {
    /// Asks every node that is registered, or was when etcd last held the set's register.
    pub async fn ask(node: &Node, max_wait: Duration) -> Self {
        let membership = node.membership.get();
        let mut addresses = membership.other_nodes;
        for other in node.register.known().nodes {
            if other.replica.node_id != membership.node_id && !addresses.contains(&other.inter_broker) {
                addresses.push(other.inter_broker);
            }
        }

        let mut questions = JoinSet::new();
        for address in addresses {
            let setup = node.setup.clone();
            questions.spawn(async move { setup.describe_node(&address, max_wait).await });
        }
        let is_other_node =
            |answer: &DescribeNodeResponse| answer.set_id == membership.set_id && answer.node_id != membership.node_id;
        Self(questions.join_all().await.into_iter().flatten().filter(is_other_node).collect())
    }

    /// Returns whether any of them has seen a newer register than this one, which was read after their answers.
    ///
    /// After etcd was restored from a snapshot, a node that has been stopped or cut off since then cannot tell by itself
    /// that it is no longer in sync.
    pub fn have_seen_newer_than(&self, register: &Register) -> bool {
        self.0
            .iter()
            .any(|other| other.register_version > register.version as i64 && other.epoch >= register.forced_epoch)
    }

    /// Returns the id of one that says that it leads.
    pub fn leader_id(&self) -> Option<i32> {
        self.0.iter().find(|other| other.leader_id == other.node_id).map(|other| other.node_id)
    }

    /// Returns the id of the one that was in sync last, if that was later than `own`.
    pub fn in_sync_later_than(&self, own: RegisterPosition) -> Option<i32> {
        let position = |other: &&DescribeNodeResponse| RegisterPosition {
            epoch: other.last_in_sync_epoch,
            version: other.last_in_sync_version as u64,
        };
        self.0.iter().filter(|other| position(other) > own).max_by_key(position).map(|other| other.node_id)
    }
}
