//! What an operator can ask of a running node: a switchover, the removal of a node, and a forced election.

use super::node::Role;
use super::other_nodes::OtherNodes;
use super::register_client::SwapError;
use super::{Node, Register, StoreError};
use crate::log::NotLeader;
use crate::protocol::LeaderEpoch;

/// A node that is forced to lead, or leaves its set, raises the epoch by this much. The others may have reached epochs that
/// it never saw, and a client that did see them refuses a leader with a lower one.
pub const FORCED_EPOCHS: i32 = 1000;

#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    #[error("the replica set has no node {0}")]
    UnknownNode(i32),
    #[error("node {0} leads already")]
    AlreadyLeader(i32),
    #[error("node {0} is not in sync, so it cannot take over without a loss")]
    NotInSync(i32),
    #[error("no standby is in sync, so none can take over without a loss")]
    NoInSyncStandby,
    #[error("node {0} is running or still in sync; stop it first")]
    NodeIsRunning(i32),
    #[error("node {0} leads; use switchover to move the leadership, or force that node if etcd has lost the register")]
    HasLeader(i32),
    #[error("node {0} was in sync more recently, so less is lost if you force that node; to force this one, stop it")]
    FresherNode(i32),
    #[error(
        "this node has never had all of the set's data, and the others would delete what it lacks; force another \
         node, or start this one as a single node with replication.force.leave=true to use what it has"
    )]
    NeverInSync,
    #[error("etcd holds another replica set under this replication.name; stop that set and delete its keys first")]
    OtherSet,
    #[error("the replica set has changed meanwhile; look at its status, and try again")]
    Conflict,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<SwapError> for OperationError {
    fn from(error: SwapError) -> Self {
        match error {
            SwapError::Conflict => Self::Conflict,
            SwapError::Unknown(error) => Self::Store(error),
        }
    }
}

impl Node {
    /// Has this leader hand over to an in-sync standby. Returns once the register says so.
    pub async fn switch_over(&self, successor_id: Option<i32>) -> Result<(), OperationError> {
        self.check_leader()?;
        let leader = self.leader.get().ok_or(NotLeader)?;

        // Without etcd the leader would stop, and nobody could take over.
        self.register.read().await?;
        let candidates = leader.live_in_sync_standbys();
        match successor_id {
            Some(id) if id == self.setup.node_id => return Err(OperationError::AlreadyLeader(id)),
            Some(id) if !self.node_ids().contains(&id) => return Err(OperationError::UnknownNode(id)),
            Some(id) if !candidates.contains(&id) => return Err(OperationError::NotInSync(id)),
            None if candidates.is_empty() => return Err(OperationError::NoInSyncStandby),
            _ => {}
        }
        if self.register.known().has_lost_register {
            return Err(OperationError::Conflict);
        }
        leader.request_handover(successor_id).await
    }

    /// Has this leader remove the registration of a node that has stopped.
    pub async fn remove_node(&self, node_id: i32) -> Result<(), OperationError> {
        self.check_leader()?;
        self.register.read().await?;
        let view = self.view();
        let node = view.nodes.iter().find(|node| node.id() == node_id).ok_or(OperationError::UnknownNode(node_id))?;
        if node.is_live || node.is_in_sync {
            return Err(OperationError::NodeIsRunning(node_id));
        }

        self.setup.store.remove_node(node_id).await?;
        self.register.read().await?;
        tracing::info!("removed node {node_id} from the replica set");
        Ok(())
    }

    /// Makes this node the only one in sync, so that it leads. The other nodes then drop whatever it lacks.
    pub async fn force_leader(&self, cluster_id: &str) -> Result<(), OperationError> {
        let others = OtherNodes::ask(self, self.setup.timeouts.max_lag).await;
        let stored = self.register.read().await?;
        let membership = self.membership.get();
        if !membership.has_been_in_sync {
            return Err(OperationError::NeverInSync);
        }
        if stored.register.as_ref().is_some_and(|register| register.set_id != membership.set_id) {
            return Err(OperationError::OtherSet);
        }

        // A leader without a register is the one that has to be forced.
        let is_leader_without_register = membership.has_lost_register && *self.role.borrow() == Role::Leading;
        let known_leader_id = self.view().leader_id.filter(|_| !is_leader_without_register);
        if let Some(leader_id) = known_leader_id.or(others.leader_id()) {
            return Err(OperationError::HasLeader(leader_id));
        }
        if !is_leader_without_register && let Some(node_id) = others.in_sync_later_than(membership.last_in_sync) {
            return Err(OperationError::FresherNode(node_id));
        }

        let stored_epoch = stored.register.as_ref().map_or(LeaderEpoch(0), |register| register.epoch);
        let stored_version = stored.register.as_ref().map_or(0, |register| register.version);
        let epoch = LeaderEpoch(stored_epoch.max(membership.epoch).0.saturating_add(FORCED_EPOCHS));
        let register = Register {
            set_id: membership.set_id,
            cluster_id: cluster_id.to_owned(),
            version: stored_version.max(membership.register_version) + 1,
            epoch,
            forced_epoch: epoch,
            leader: None,
            successor: Some(membership.node_id),
            in_sync: vec![membership.replica()],
            is_challenged: false,
        };
        self.register.overwrite(&stored, &register).await?;
        tracing::warn!("an operator has forced this node to lead; the other nodes will drop the records that it lacks");
        Ok(())
    }
}
