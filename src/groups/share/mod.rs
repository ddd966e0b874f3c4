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
use super::partitions::PartitionSet;
use super::subscription::{GroupSubscriptions, Subscription};
use super::{GroupError, MemberClient};
use crate::protocol::{Str, TopicIdPartition};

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
        self.initialized_partitions.extend(added);
        self.store_initialized_partitions(change);
        Ok(())
    }

    /// Removes the initialized partitions that `should_remove` selects.
    fn remove_partitions(&mut self, change: &mut GroupChange<'_>, should_remove: impl Fn(&TopicIdPartition) -> bool) {
        let previous_count = self.initialized_partitions.len();
        self.initialized_partitions.retain(|partition| !should_remove(partition));
        if self.initialized_partitions.len() < previous_count {
            self.store_initialized_partitions(change);
        }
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
