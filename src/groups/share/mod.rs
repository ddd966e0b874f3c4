//! The membership of a share group (KIP-932): who is in the group, and from which partitions each member takes records.
//! The delivery state of those records is kept in the `shares` module.
//!
//! Several members may have the same partition, so a new assignment holds at once and no member waits for another.
//! Nothing is lost if the members have to join again, so they are not stored.

mod assignment;
mod heartbeat;
mod record;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use heartbeat::ShareHeartbeat;
pub use requests::check_share_group_id;

use super::assign::BYTES_PER_PARTITION;
use super::change::GroupChange;
use super::partitions::{PartitionSet, group_by_topic};
use super::subscription::{GroupSubscriptions, Subscription};
use super::{GroupError, MemberClient};
use crate::protocol::{Str, TopicIdPartition, Uuid};
use crate::topics::TopicRef;

/// What a share group keeps under one member id.
#[derive(Default)]
pub(super) struct ShareGroupMember {
    pub client: MemberClient,
    pub rack: Option<Str>,
    pub subscription: Arc<Subscription>,
    /// The member epoch.
    pub epoch: i32,
    /// The member epoch before `epoch`. A member that lost a response still sends this one.
    previous_epoch: i32,
    pub assigned: PartitionSet,
    /// Whether the next response has to tell the member of `assigned`.
    must_send_assignment: bool,
    session_deadline_ms: i64,
}

impl ShareGroupMember {
    /// Returns about how much memory the member takes, without its subscription and its partitions.
    fn memory_bytes(&self) -> usize {
        member_memory_bytes(&self.client, self.rack.as_deref())
    }
}

fn member_memory_bytes(client: &MemberClient, rack: Option<&str>) -> usize {
    size_of::<ShareGroupMember>() + client.id.len() + rack.map_or(0, str::len)
}

/// The membership of a group whose members share partitions.
#[derive(Default)]
pub(super) struct ShareGroup {
    /// The group epoch.
    pub epoch: i32,
    /// The group epoch for which the assignment was computed.
    pub assignment_epoch: i32,
    /// The time at which the assignment was computed.
    last_assignment_ms: i64,
    /// A hash of the subscribed topics' ids and partition counts, as they were when `epoch` began.
    metadata_hash: i64,
    members: BTreeMap<Str, ShareGroupMember>,
    subscriptions: GroupSubscriptions,
    /// The partitions that have been assigned or given a start offset. The group has delivery state in no others.
    initialized_partitions: PartitionSet,
}

impl ShareGroup {
    pub fn members(&self) -> &BTreeMap<Str, ShareGroupMember> {
        &self.members
    }

    /// Returns Kafka's name for the group's state.
    pub fn state_name(&self) -> &'static str {
        if self.members.is_empty() { "Empty" } else { "Stable" }
    }

    pub fn memory_bytes(&self) -> usize {
        let mut bytes = self.subscriptions.memory_bytes() + self.initialized_partitions.len() * BYTES_PER_PARTITION;
        for (member_id, member) in &self.members {
            bytes += member_id.len() + member.memory_bytes() + member.assigned.len() * BYTES_PER_PARTITION;
        }
        bytes
    }

    /// Starts the next group epoch, which makes the assignment stale.
    fn bump_epoch(&mut self, change: &mut GroupChange<'_>) {
        self.epoch = self.epoch.saturating_add(1);
        self.metadata_hash = self.subscriptions.resolve(change.catalog).unwrap_or(self.metadata_hash);
        self.store_epoch(change);
    }

    /// Adds to the partitions in which the group may have delivery state.
    fn initialize_partitions(
        &mut self,
        change: &mut GroupChange<'_>,
        partitions: impl Iterator<Item = TopicIdPartition>,
    ) -> Result<(), GroupError> {
        let added: PartitionSet =
            partitions.filter(|partition| !self.initialized_partitions.contains(partition)).collect();
        if added.is_empty() {
            return Ok(());
        }
        change.reserve_memory(0, added.len() * BYTES_PER_PARTITION)?;
        change.add_changed_topics(group_by_topic(&added, |(topic_id, _)| TopicRef::Id(topic_id)));
        self.initialized_partitions.extend(added);
        self.store_initialized_partitions(change);
        Ok(())
    }

    /// Returns the ids of the topics that have initialized partitions.
    pub fn initialized_topic_ids(&self) -> Vec<Uuid> {
        group_by_topic(&self.initialized_partitions, |(topic_id, _)| topic_id)
    }

    pub fn initialized_partitions_of(&self, topic_id: Uuid) -> impl Iterator<Item = &TopicIdPartition> {
        self.initialized_partitions
            .range(TopicIdPartition::new(topic_id, 0)..=TopicIdPartition::new(topic_id, i32::MAX))
    }

    /// Removes the initialized partitions of those `topics` whose ids no longer exist, and returns the partitions.
    pub fn remove_deleted_topics(
        &mut self,
        change: &mut GroupChange<'_>,
        topics: &[TopicRef],
    ) -> Vec<TopicIdPartition> {
        let deleted_id = |topic: &TopicRef| match topic {
            TopicRef::Id(id) if change.catalog.by_id(*id).is_none() => Some(*id),
            _ => None,
        };
        let deleted_ids: Vec<Uuid> = topics.iter().filter_map(deleted_id).collect();
        self.remove_topics(change, &deleted_ids)
    }

    /// Removes the initialized partitions of these topics, and returns the partitions.
    fn remove_topics(&mut self, change: &mut GroupChange<'_>, topic_ids: &[Uuid]) -> Vec<TopicIdPartition> {
        let removed: Vec<TopicIdPartition> =
            topic_ids.iter().flat_map(|id| self.initialized_partitions_of(*id)).copied().collect();
        self.remove_partitions(change, &removed);
        removed
    }

    /// Removes these from the initialized partitions.
    fn remove_partitions(&mut self, change: &mut GroupChange<'_>, partitions: &[TopicIdPartition]) {
        if partitions.is_empty() {
            return;
        }
        for partition in partitions {
            self.initialized_partitions.remove(partition);
        }
        change.add_changed_topics(group_by_topic(partitions, |(topic_id, _)| TopicRef::Id(topic_id)));
        self.store_initialized_partitions(change);
    }

    /// Removes a member, if it exists, and bumps the group epoch.
    fn remove_member(&mut self, change: &mut GroupChange<'_>, member_id: &Str, reason: &str) {
        if let Some(member) = self.members.remove(member_id) {
            tracing::info!(group = ?change.group_id, "removed member {member_id:?}: {reason}");
            self.subscriptions.remove(&member.subscription);
            self.bump_epoch(change);
        }
    }

    /// Removes the members whose session has ended.
    pub fn handle_timeouts(&mut self, change: &mut GroupChange<'_>) {
        let mut expired_ids = Vec::new();
        for (member_id, member) in &self.members {
            if change.is_due_or_reschedule(member.session_deadline_ms) {
                expired_ids.push(member_id.clone());
            }
        }

        for member_id in &expired_ids {
            self.remove_member(change, member_id, "its session timed out");
        }
    }
}
