//! One share-partition while its lock is held.
//!
//! A caller takes a copy of the in-flight records, changes the copy, and passes it to `replace`. So a step that fails
//! halfway, or whose write fails, changes nothing.

use std::sync::Arc;

use super::partition::InFlightRecords;
use super::usage::entry_count;
use super::{ShareCoordinator, ShareError, SharePartitionKey, SharePosition, record};
use crate::coordinator::{KeyedGuard, Time, Vacancy};
use crate::log::{Log, Ticket, Watch, Watchers};
use crate::settings::ShareSettings;

/// What the coordinator keeps for one group on one partition.
#[derive(Default)]
pub(super) struct SharePartition {
    /// This is `None` until the start offset is chosen.
    in_flight: Option<InFlightRecords>,
    /// The fetches that wait for records to become available.
    watchers: Watchers,
    /// This is complete when the share-partition's last record is durable.
    ticket: Ticket,
}

impl SharePartition {
    pub fn new(in_flight: InFlightRecords) -> Self {
        Self { in_flight: Some(in_flight), ..Self::default() }
    }
}

impl Vacancy for SharePartition {
    fn is_vacant(&self) -> bool {
        self.in_flight.is_none()
    }
}

pub(super) struct SharePartitionGuard<'a> {
    coordinator: &'a ShareCoordinator,
    state: KeyedGuard<'a, SharePartitionKey, SharePartition>,
}

impl<'a> SharePartitionGuard<'a> {
    pub fn new(coordinator: &'a ShareCoordinator, state: KeyedGuard<'a, SharePartitionKey, SharePartition>) -> Self {
        Self { coordinator, state }
    }

    /// Returns the ticket that must be complete before a client is told anything about this share-partition.
    pub fn ticket(&self) -> Ticket {
        self.state.ticket
    }

    pub fn has_start_offset(&self) -> bool {
        self.state.in_flight.is_some()
    }

    /// Has the watch told, under this token, when records become available or there is room for more in flight.
    pub fn add_watcher(&mut self, watch: &Arc<Watch>, token: u64) {
        self.state.watchers.add(watch, token);
    }

    /// Returns a copy of the in-flight records that is clamped to the log and has no expired locks. The result is
    /// `None` if no start offset has been chosen.
    pub fn up_to_date_copy(&self, settings: &ShareSettings) -> Option<InFlightRecords> {
        let mut in_flight = self.state.in_flight.clone()?;
        let partition = self.state.key().partition;
        if let Ok(topic) = self.coordinator.services.topics.get_by_id(partition.topic_id)
            && let Ok(log) = topic.partition(partition.partition)
        {
            let offsets = log.offset_snapshot();
            in_flight.clamp_to_log(offsets.log_start_offset..offsets.high_watermark);
        }
        in_flight.expire_locks(Time::now().steady_ms, settings);
        Some(in_flight)
    }

    /// Returns the start offset and the lag as of now. A start offset that was set past the end of the log is reported
    /// as it was set.
    pub fn position(&self, log: &Log, settings: &ShareSettings) -> Option<SharePosition> {
        let stored_start_offset = self.state.in_flight.as_ref()?.start_offset();
        let in_flight = self.up_to_date_copy(settings)?;
        Some(SharePosition {
            start_offset: in_flight.start_offset().max(stored_start_offset),
            lag: in_flight.lag(log.offset_snapshot().high_watermark),
        })
    }

    /// Writes `new`, or a tombstone for `None`, and then makes it the share-partition's state. Nothing is written if
    /// the two states differ only in what is not stored, such as locks.
    pub async fn replace(&mut self, new: Option<InFlightRecords>) -> Result<(), ShareError> {
        let key = self.state.key();
        let old = self.state.in_flight.as_ref();
        let old_entries = entry_count(key, old);
        let new_entries = entry_count(key, new.as_ref());
        if new_entries > old_entries {
            self.coordinator.usage.check_room(&key.group_id, new_entries - old_entries)?;
        }

        let needs_write = match (old, &new) {
            (Some(old), Some(new)) => !old.has_same_stored_state(new),
            (None, None) => false,
            _ => true,
        };
        if needs_write {
            let record = match &new {
                Some(new) => new.to_record(key, Time::now().wall_ms),
                None => record::tombstone(key),
            };
            let ticket = self.coordinator.topic.append_on_pool(&record::partitioning_key(key), record).await;
            self.state.ticket = ticket.ok_or(ShareError::Unavailable)?;
            // Records have become available, or there is room for more in flight.
            self.state.watchers.wake();
        }

        self.coordinator.usage.resize(&self.state.key().group_id, old_entries, new_entries);
        self.state.in_flight = new;
        Ok(())
    }

    /// Asks the group coordinator whether the group has this partition. The answer is durable when it is given.
    pub async fn is_known_to_group(&self) -> bool {
        let SharePartitionKey { group_id, partition } = self.state.key();
        let coordinator = &self.coordinator.groups;
        coordinator
            .with_groups_durably(|groups, _| {
                groups.initialized_share_partitions(group_id).is_ok_and(|all| all.contains(partition))
            })
            .await
    }
}
