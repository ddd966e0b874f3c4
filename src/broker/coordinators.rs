//! The three coordinators, which are loaded and dropped together.

use std::sync::Arc;

use super::Broker;
use crate::blocking::Supervisor;
use crate::coordinator::Services;
use crate::groups::GroupCoordinator;
use crate::log::{LogError, NotLeader};
use crate::shares::ShareCoordinator;
use crate::transactions::TransactionCoordinator;

pub struct Coordinators {
    pub groups: Arc<GroupCoordinator>,
    pub transactions: Arc<TransactionCoordinator>,
    pub shares: ShareCoordinator,
}

impl Coordinators {
    /// Replays the coordinators' topics. This blocks on the disk.
    pub(super) fn load(services: &Services) -> Result<Self, LogError> {
        let groups = Arc::new(GroupCoordinator::load(services)?);
        let transactions = Arc::new(TransactionCoordinator::load(services, groups.clone())?);
        let shares = ShareCoordinator::load(services, groups.clone())?;
        Ok(Self { groups, transactions, shares })
    }

    /// Starts the coordinators' timers. None of the tasks ever ends.
    pub(super) fn start_tasks(&self, supervisor: &Supervisor) {
        supervisor.spawn(self.groups.clone().run_timers());
        supervisor.spawn(self.groups.clone().run_offset_expiry());
        if !self.transactions.is_read_only() {
            self.start_transaction_tasks(supervisor);
        }
    }

    /// Starts the timers that write markers, which a mirror runs only once it is promoted.
    pub(super) fn start_transaction_tasks(&self, supervisor: &Supervisor) {
        supervisor.spawn(self.transactions.clone().run_timeouts());
        supervisor.spawn(self.transactions.clone().run_id_expiry());
    }
}

impl Broker {
    /// Returns the coordinators, if this node may answer as the leader now. A single node always may.
    pub fn coordinators(&self) -> Result<&Coordinators, NotLeader> {
        if let Some(node) = &self.replica {
            node.check_leader()?;
        }
        self.loaded_coordinators().ok_or(NotLeader)
    }

    /// Returns the coordinators even if this node is not sure to lead any more, or `None` on a standby. They still have
    /// to hear of every change, since the node may turn out to lead after all.
    pub fn loaded_coordinators(&self) -> Option<&Coordinators> {
        self.coordinators.get()
    }
}
