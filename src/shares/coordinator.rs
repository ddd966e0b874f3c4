//! Holds all share-partitions, each under its own lock, and serves the requests that do not read records.

use std::collections::HashMap;
use std::sync::Arc;

use super::guard::{SharePartition, SharePartitionGuard};
use super::partition::InFlightRecords;
use super::sessions::ShareSessions;
use super::usage::{StateUsage, entry_count};
use super::{Acknowledgement, ShareError, SharePartitionKey, ShareSessionKey};
use crate::coordinator::{KeyedMutex, Services, StateTopic, Time};
use crate::groups::GroupCoordinator;
use crate::log::{Log, LogError, Ticket};
use crate::protocol::{Offset, Str, TopicIdPartition, TopicPartition, owned};
use crate::record::BatchHeader;
use crate::topics::name;

/// How far a share group has come in one partition.
#[derive(Clone, Copy)]
pub struct SharePosition {
    /// Every record before this offset is archived.
    pub start_offset: Offset,
    /// The number of offsets below the high watermark that are not archived.
    pub lag: i64,
}

pub struct ShareCoordinator {
    pub(super) services: Services,
    pub(super) groups: Arc<GroupCoordinator>,
    partitions: KeyedMutex<SharePartitionKey, SharePartition>,
    pub(super) usage: StateUsage,
    pub sessions: ShareSessions,
    /// This is `__share_group_state`.
    pub topic: StateTopic,
}

impl ShareCoordinator {
    /// Replays `__share_group_state`. This blocks on the disk.
    pub fn load(services: &Services, groups: Arc<GroupCoordinator>) -> Result<Self, LogError> {
        let topic_settings = services.config.at_start().groups.share_topic.clone();
        let topic = StateTopic::new(name::SHARE_GROUP_STATE, topic_settings, services.clone());

        let mut stored = HashMap::new();
        topic.replay(|_, batch, key, value| {
            // A client can have a marker written to any partition, even to one of this topic.
            if batch.has_flag(BatchHeader::CONTROL) {
                return Some(());
            }
            let (key, in_flight) = InFlightRecords::from_record(key, value)?;
            match in_flight {
                Some(in_flight) => stored.insert(key, in_flight),
                None => stored.remove(&key),
            };
            Some(())
        })?;

        let caps = &services.log_manager.caps;
        let settings = &services.config.at_start().groups.share;
        let usage = StateUsage::new(caps, settings);
        for (key, in_flight) in &stored {
            usage.resize(&key.group_id, 0, entry_count(key, Some(in_flight)));
        }

        let partitions = stored.into_iter().map(|(key, in_flight)| (key, SharePartition::new(in_flight)));
        Ok(Self {
            services: services.clone(),
            groups,
            partitions: KeyedMutex::new(partitions),
            usage,
            sessions: ShareSessions::new(caps, settings),
            topic,
        })
    }

    /// Takes the lock of a share-partition.
    pub(super) async fn lock(&self, group_id: &Str, partition: TopicIdPartition) -> SharePartitionGuard<'_> {
        let key = SharePartitionKey { group_id: group_id.clone(), partition };
        let state = self.partitions.lock(key, |_| SharePartitionKey { group_id: owned(group_id), partition }).await;
        SharePartitionGuard::new(self, state)
    }

    /// Applies all of the acknowledgements or none. The client may be answered once the ticket is complete.
    pub async fn acknowledge(
        &self,
        member: &ShareSessionKey,
        partition: TopicIdPartition,
        acknowledgements: &[Acknowledgement],
    ) -> Result<Ticket, ShareError> {
        let mut guard = self.lock(&member.group_id, partition).await;
        let settings = self.services.config.share_settings(&member.group_id);

        let mut in_flight = guard.up_to_date_copy(&settings).ok_or(ShareError::NotAssigned)?;
        in_flight.acknowledge(&member.member_id, acknowledgements, Time::now().steady_ms, &settings)?;
        guard.replace(Some(in_flight)).await?;
        Ok(guard.ticket())
    }

    /// Closes the member's share session, and releases the records that the member holds in its partitions.
    pub async fn close_session(&self, member: &ShareSessionKey) {
        let partitions = self.sessions.close(member);
        self.release_records(member, partitions).await;
    }

    /// Closes the share sessions of a connection that has ended, so that other members get their records at once.
    pub async fn close_sessions_of_connection(&self, connection: u64) {
        for (member, partitions) in self.sessions.close_all_of(connection) {
            self.release_records(&member, partitions).await;
        }
    }

    async fn release_records(&self, member: &ShareSessionKey, partitions: Vec<TopicIdPartition>) {
        let settings = self.services.config.share_settings(&member.group_id);
        for partition in partitions {
            let mut guard = self.lock(&member.group_id, partition).await;
            let Some(mut in_flight) = guard.up_to_date_copy(&settings) else { continue };
            in_flight.release_all(&member.member_id, &settings);
            // If the write fails, the records become available when their locks expire.
            let _ = guard.replace(Some(in_flight)).await;
        }
    }

    /// Returns the group's position in the partition whose log this is, or `None` if it has none. A client may be
    /// told the position once the ticket is complete.
    pub async fn position(
        &self,
        group_id: &Str,
        partition: TopicIdPartition,
        log: &Log,
    ) -> Option<(Ticket, SharePosition)> {
        let guard = self.lock(group_id, partition).await;
        let position = guard.position(log, &self.services.config.share_settings(group_id))?;
        Some((guard.ticket(), position))
    }

    /// Returns all positions of a share group for monitoring, ordered by topic and partition. They may not be durable
    /// yet. This blocks on the locks.
    pub fn inspect_positions(&self, group_id: &Str) -> Vec<(TopicPartition, SharePosition)> {
        let partitions =
            self.groups.inspect(|groups, _| groups.initialized_share_partitions(group_id).cloned().unwrap_or_default());
        let settings = self.services.config.share_settings(group_id);

        let position_in = |partition: TopicIdPartition| {
            let topic = self.services.topics.get_by_id(partition.topic_id).ok()?;
            let log = topic.partition(partition.partition).ok()?;
            let state =
                self.partitions.blocking_lock_existing(SharePartitionKey { group_id: group_id.clone(), partition })?;
            let position = SharePartitionGuard::new(self, state).position(log, &settings)?;
            Some((TopicPartition::new(topic.name.clone(), partition.partition), position))
        };
        let mut positions: Vec<_> = partitions.into_iter().filter_map(position_in).collect();
        positions.sort_by(|(left, _), (right, _)| left.cmp(right));
        positions
    }

    /// Forgets all that the group has done in the partition. The group then begins at `start_offset`, or with `None`
    /// where a new group would.
    pub async fn reset_start_offset(
        &self,
        group_id: &Str,
        partition: TopicIdPartition,
        start_offset: Option<Offset>,
    ) -> Result<Ticket, ShareError> {
        let mut guard = self.lock(group_id, partition).await;
        if !guard.is_known_to_group().await {
            return Err(ShareError::NotAssigned);
        }
        guard.replace(start_offset.map(InFlightRecords::starting_at)).await?;
        Ok(guard.ticket())
    }

    /// Brings the share-partitions that `is_affected` accepts in line with the rest of the broker. Those that their
    /// group no longer has are deleted. The others are clamped to their logs, which may have been truncated.
    pub async fn reconcile(&self, is_affected: impl Fn(&SharePartitionKey) -> bool) {
        self.reconcile_keys(self.partitions.keys_where(is_affected)).await;
    }

    /// Does what `reconcile` does, for these share-partitions.
    pub async fn reconcile_keys(&self, keys: Vec<SharePartitionKey>) {
        let mut ticket = Ticket::DONE;
        for SharePartitionKey { group_id, partition } in keys {
            let mut guard = self.lock(&group_id, partition).await;
            let reconciled = if guard.is_known_to_group().await {
                guard.up_to_date_copy(&self.services.config.share_settings(&group_id))
            } else {
                None
            };
            // If the write fails, the next start reconciles the share-partition again.
            let _ = guard.replace(reconciled).await;
            ticket = ticket.max(guard.ticket());
        }
        self.services.log_manager.wait_durable(ticket.without_min_in_sync()).await;
    }
}
