//! What a request gets from a node that leads, and how any other node refuses it. A single node always leads.
//!
//! The leader of a replica set is what Kafka calls the leader of every partition, the coordinator of every group and
//! transaction, and the controller. Clients react to each of those with another error, so each has its own check.

use super::{ApiError, Context};
use crate::broker::Coordinators;
use crate::groups::{GroupCoordinator, GroupError};
use crate::log::NotLeader;
use crate::protocol::ErrorCode;
use crate::security::{Access, Operation, Resource};
use crate::shares::ShareCoordinator;
use crate::transactions::{TransactionCoordinator, TransactionError};

impl<'a> Context<'a> {
    /// Checks that this node leads the partitions.
    pub fn check_leader(&self) -> Result<(), NotLeader> {
        self.coordinators.map(drop)
    }

    /// Returns the coordinators for a request that is sent to the leader of a partition.
    pub fn leader_coordinators(&self) -> Result<&'a Coordinators, NotLeader> {
        self.coordinators
    }

    /// Checks that this node may change the cluster's metadata.
    pub fn check_controller(&self) -> Result<(), ApiError> {
        self.check_leader().map_err(|NotLeader| ApiError::not_controller())
    }

    /// Returns the coordinators for a request that is sent to the coordinator of a group. Its response may rest on any
    /// earlier write of any group, so it is refused while one of those cannot be acknowledged.
    pub fn group_coordinators(&self) -> Result<&'a Coordinators, GroupError> {
        let coordinators = self.coordinators.map_err(|NotLeader| GroupError::NotCoordinator)?;
        if coordinators.groups.topic.lacks_min_in_sync() {
            return Err(GroupError::Unavailable);
        }
        Ok(coordinators)
    }

    /// Returns the group coordinator for a request whose response promises nothing, and so needs no `min.insync.replicas`.
    pub fn group_coordinator_without_min_in_sync(&self) -> Result<&'a GroupCoordinator, GroupError> {
        Ok(&self.coordinators.map_err(|NotLeader| GroupError::NotCoordinator)?.groups)
    }

    /// Returns the share coordinator. While one of its writes cannot be acknowledged, this node counts as not leading,
    /// because that is the error after which a share consumer tries again.
    pub fn share_coordinator(&self) -> Result<&'a ShareCoordinator, NotLeader> {
        let coordinator = &self.coordinators?.shares;
        if coordinator.topic.lacks_min_in_sync() { Err(NotLeader) } else { Ok(coordinator) }
    }

    pub fn group_coordinator(&self) -> Result<&'a GroupCoordinator, GroupError> {
        Ok(&self.group_coordinators()?.groups)
    }

    pub fn transaction_coordinator(&self) -> Result<&'a TransactionCoordinator, TransactionError> {
        let coordinators = self.coordinators.map_err(|NotLeader| TransactionError::NotCoordinator)?;
        Ok(&coordinators.transactions)
    }

    /// Returns the error code of the empty list of groups or transactions with which this node answers if it has no
    /// coordinator to ask. Clients merge the lists of all nodes, so the list is true only if another node leads.
    pub fn empty_list_code(&self) -> ErrorCode {
        let leader_id = self.broker.replica.as_ref().and_then(|node| node.view().leader_id);
        let leads_elsewhere = leader_id.is_some_and(|id| id != self.node_id());
        if leads_elsewhere { ErrorCode::NONE } else { ErrorCode::COORDINATOR_LOAD_IN_PROGRESS }
    }
}

/// Returns the error for one group of a request that no coordinator serves. A denial comes first.
pub fn group_refusal(access: Access<'_>, operation: Operation, group_id: &str, error: &GroupError) -> ApiError {
    match access.check(operation, Resource::Group(group_id)) {
        Ok(()) => error.clone().into(),
        Err(denied) => denied.into(),
    }
}
