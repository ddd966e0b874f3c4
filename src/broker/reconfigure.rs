//! Passes a change of settings to every part of the broker that uses them.

use std::sync::Arc;

use super::Broker;
use crate::log::Ticket;
use crate::metadata::{ConfigureError, Edits};
use crate::settings::{DynamicScope, Settings};
use crate::topics::{Topic, TopicAlteration, TopicError};

impl Broker {
    /// Changes the settings of topics. It returns when a topic that now asks for `fsync` has all its records on the
    /// disk.
    pub async fn configure_topics(
        &self,
        wanted: &[TopicAlteration],
        dry_run: bool,
    ) -> Vec<Result<Arc<Topic>, TopicError>> {
        let outcomes = self.pools.metadata.run(|| self.topics.configure(wanted, dry_run)).await;

        let changed_logs = outcomes.iter().flatten().flat_map(|topic| &topic.partitions);
        let ticket = changed_logs.map(|log| log.last_ticket()).fold(Ticket::DONE, Ticket::max);
        self.log_manager.wait_durable(ticket.without_min_in_sync()).await;
        outcomes
    }

    /// Changes the settings of the broker or the cluster. This blocks on the disk.
    pub fn configure(&self, scope: DynamicScope, edits: &Edits) -> Result<(), ConfigureError> {
        let is_standby = self.replica.is_some() && !self.log_manager.waits_for_standbys();
        self.config.alter_broker(scope, edits, is_standby, |settings| {
            self.apply_settings(settings);
            if let Some(coordinators) = self.loaded_coordinators() {
                coordinators.groups.reconfigure_all();
            }
        })
    }

    /// Passes new settings of the broker to the parts that a standby has too.
    pub(super) fn apply_settings(&self, settings: Arc<Settings>) {
        self.connection_caps().set_limits(&settings.network);
        self.topics.apply_broker_defaults(settings);
    }

    /// Changes the settings of a group. This blocks on the disk.
    pub fn configure_group(&self, group_id: &str, edits: &Edits) -> Result<(), ConfigureError> {
        self.config.alter_group(group_id, edits, |settings| {
            if let Some(coordinators) = self.loaded_coordinators() {
                coordinators.groups.reconfigure_group(group_id, settings);
            }
        })
    }
}
