//! The three coordinators, which are loaded and dropped together.

use std::sync::Arc;

use crate::blocking::Supervisor;
use crate::coordinator::{Services, StateTopic};
use crate::groups::GroupCoordinator;
use crate::log::LogError;
use crate::shares::ShareCoordinator;
use crate::transactions::TransactionCoordinator;

pub(super) struct Coordinators {
    pub groups: Arc<GroupCoordinator>,
    pub transactions: Arc<TransactionCoordinator>,
    pub shares: ShareCoordinator,
}

impl Coordinators {
    /// Replays the coordinators' topics. This blocks on the disk.
    pub fn load(services: &Services) -> Result<Self, LogError> {
        let groups = Arc::new(GroupCoordinator::load(services)?);
        let transactions = Arc::new(TransactionCoordinator::load(services, groups.clone())?);
        let shares = ShareCoordinator::load(services, groups.clone())?;
        Ok(Self { groups, transactions, shares })
    }

    /// Returns the coordinator's topic that has this name, if there is one.
    pub fn state_topic(&self, name: &str) -> Option<&StateTopic> {
        [&self.groups.topic, &self.transactions.topic, &self.shares.topic].into_iter().find(|topic| topic.name == name)
    }

    /// Starts the coordinators' timers. None of the tasks ever ends.
    pub fn start_tasks(&self, supervisor: &Supervisor) {
        supervisor.spawn(self.groups.clone().run_timers());
        supervisor.spawn(self.groups.clone().run_offset_expiry());
        if !self.transactions.is_read_only() {
            supervisor.spawn(self.transactions.clone().run_timeouts());
            supervisor.spawn(self.transactions.clone().run_id_expiry());
        }
    }
}
