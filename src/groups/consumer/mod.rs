//! A group of the consumer protocol (KIP-848). The broker computes the assignments, and each member moves to its new
//! assignment on its own, without a rebalance of the whole group.
//!
//! 1. The group epoch rises when the members or their topics change.
//! 2. A target assignment is computed for that epoch.
//! 3. Each member is reconciled with its target. It first revokes the partitions that are not in the target. Then its
//!    member epoch rises, and it gets each new partition once no other member owns that partition.

mod classic_member;
mod heartbeat;
mod member;
mod record;
mod target;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub use heartbeat::ConsumerHeartbeat;
pub(super) use member::{ConsumerGroupMember, ConsumerMemberMetadata, MemberState};
pub(super) use record::ConsumerGroupRecords;

use super::assign::BYTES_PER_PARTITION;
use super::change::GroupChange;
use super::subscription::GroupSubscriptions;
use super::{Catalog, GroupError, MAX_MEMBERS, TopicPattern, max_members_for_id};
use crate::protocol::{Str, TopicIdPartition};

/// The states of a consumer group, under Kafka's names. The state is derived from the members and is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConsumerGroupState {
    /// The group has no members.
    Empty,
    /// The target assignment is older than the group epoch.
    Assigning,
    /// At least one member has not reached its target.
    Reconciling,
    /// Every member has reached its target.
    Stable,
}

impl ConsumerGroupState {
    /// Returns the name under which clients know the state.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

/// The membership of a group whose assignments the broker computes.
#[derive(Default)]
pub(super) struct ConsumerGroup {
    /// The group epoch.
    pub epoch: i32,
    /// The group epoch for which the target assignment was computed.
    pub assignment_epoch: i32,
    /// A hash of the subscribed topics' ids and partition counts, as they were when `epoch` began.
    metadata_hash: i64,
    /// Members are added and removed only by `insert_member` and `take_member`, which maintain the next four fields.
    members: BTreeMap<Str, ConsumerGroupMember>,
    /// The member id for each instance id.
    static_members: HashMap<Str, Str>,
    subscriptions: GroupSubscriptions,
    /// The number of members that speak the classic protocol.
    classic_member_count: usize,
    /// The partitions that are assigned to a member, or that a member has yet to revoke.
    owned_partitions: HashSet<TopicIdPartition>,
    /// The time at which the target assignment was computed, unless that was before a restart.
    last_assignment_ms: Option<i64>,
    /// The wall-clock time at which a member last left. The retention of an empty group's offsets counts from here.
    pub last_departure_ms: i64,
}

impl ConsumerGroup {
    /// Returns a group without members whose target assignment is up to date at this epoch.
    pub fn at_epoch(epoch: i32) -> Self {
        Self { epoch, assignment_epoch: epoch, ..Self::default() }
    }

    pub fn members(&self) -> &BTreeMap<Str, ConsumerGroupMember> {
        &self.members
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn has_only_classic_members(&self) -> bool {
        self.has_members() && self.classic_member_count == self.members.len()
    }

    pub fn state(&self) -> ConsumerGroupState {
        if !self.has_members() {
            ConsumerGroupState::Empty
        } else if self.epoch > self.assignment_epoch {
            ConsumerGroupState::Assigning
        } else if self.members.values().all(|member| member.is_reconciled_to(self.assignment_epoch)) {
            ConsumerGroupState::Stable
        } else {
            ConsumerGroupState::Reconciling
        }
    }

    /// Returns the names of the topics to which the members subscribe, or `None` while a pattern has yet to be matched.
    pub fn subscribed_topics(&mut self, catalog: &dyn Catalog) -> Option<BTreeSet<Str>> {
        self.subscriptions.topic_names(catalog)
    }

    /// Returns the patterns to which the members subscribe.
    pub fn subscribed_patterns(&mut self, catalog: &dyn Catalog) -> Vec<Arc<TopicPattern>> {
        self.subscriptions.patterns(catalog)
    }

    pub fn memory_bytes(&self) -> usize {
        let mut bytes = self.subscriptions.memory_bytes();
        for (member_id, member) in &self.members {
            bytes += member_id.len() + member.metadata.memory_bytes() + member.target.len() * BYTES_PER_PARTITION;
        }
        bytes
    }

    /// Adds a member to the group's maps and counts. This writes no record and leaves the epoch as it is.
    pub fn insert_member(&mut self, member_id: Str, mut member: ConsumerGroupMember) {
        self.index_metadata(&member_id, &mut member.metadata);
        self.owned_partitions.extend(member.owned_partitions());
        self.members.insert(member_id, member);
    }

    /// Takes a member out of the group's maps and counts. This writes no record and leaves the epoch as it is.
    fn take_member(&mut self, member_id: &str) -> Option<ConsumerGroupMember> {
        let member = self.members.remove(member_id)?;
        self.unindex_metadata(&member.metadata);
        for partition in member.owned_partitions() {
            self.owned_partitions.remove(partition);
        }
        Some(member)
    }

    /// Enters a member's metadata in the group's maps and counts, and replaces its subscription with the shared copy.
    fn index_metadata(&mut self, member_id: &Str, metadata: &mut ConsumerMemberMetadata) {
        if let Some(instance_id) = &metadata.instance_id {
            self.static_members.insert(instance_id.clone(), member_id.clone());
        }
        metadata.subscription = self.subscriptions.add(&metadata.subscription);
        if metadata.uses_classic_protocol() {
            self.classic_member_count += 1;
        }
    }

    /// Undoes `index_metadata`.
    fn unindex_metadata(&mut self, metadata: &ConsumerMemberMetadata) {
        if let Some(instance_id) = &metadata.instance_id {
            self.static_members.remove(instance_id);
        }
        self.subscriptions.remove(&metadata.subscription);
        if metadata.uses_classic_protocol() {
            self.classic_member_count -= 1;
        }
    }

    /// Returns the id of the member that has this instance id.
    fn static_member_id(&self, instance_id: Option<&Str>) -> Option<&Str> {
        self.static_members.get(instance_id?)
    }

    /// Returns the member that a request names. An instance id, if there is one, must belong to this member.
    fn validate_member(
        &mut self,
        member_id: &Str,
        instance_id: Option<&Str>,
    ) -> Result<&mut ConsumerGroupMember, GroupError> {
        if let Some(instance_id) = instance_id {
            let static_member_id = self.static_members.get(instance_id).ok_or(GroupError::UnknownMember)?;
            if static_member_id != member_id {
                return Err(GroupError::FencedInstance);
            }
        }
        self.members.get_mut(member_id).ok_or(GroupError::UnknownMember)
    }

    /// Lets a member join, under either protocol. `replaced_member_id` is the member that has its instance id so far.
    fn join_member(
        &mut self,
        change: &mut GroupChange<'_>,
        member_id: &Str,
        metadata: ConsumerMemberMetadata,
        replaced_member_id: Option<Str>,
    ) -> Result<(), GroupError> {
        if let Some(old_member_id) = replaced_member_id
            && old_member_id != *member_id
        {
            self.replace_static_member(change, &old_member_id, member_id);
        }

        if self.members.contains_key(member_id) {
            self.update_member(change, member_id, metadata)
        } else {
            self.add_new_member(change, member_id, metadata)
        }
    }

    /// Moves a static member, with its assignment and its target, to the member id of its new process.
    fn replace_static_member(&mut self, change: &mut GroupChange<'_>, old_member_id: &Str, new_member_id: &Str) {
        // The new id may already be in the group as a member of its own.
        self.remove_member(change, new_member_id, "it took over an instance id");

        let Some(mut member) = self.take_member(old_member_id) else {
            return;
        };
        change.add_records(record::member_tombstones(change.group_id, old_member_id));

        // The new process owns no partitions yet, so it has nothing to revoke.
        member.epoch = 0;
        member.previous_epoch = 0;
        member.state = MemberState::Stable;
        member.pending_revocation.clear();
        member.store_all(change, new_member_id);
        self.insert_member(new_member_id.clone(), member);
    }

    fn add_new_member(
        &mut self,
        change: &mut GroupChange<'_>,
        member_id: &Str,
        metadata: ConsumerMemberMetadata,
    ) -> Result<(), GroupError> {
        let max_size = change.settings.max_consumer_size.min(MAX_MEMBERS).min(max_members_for_id(change.group_id));
        if self.members.len() >= max_size {
            return Err(GroupError::MaxSizeReached(max_size));
        }
        let subscription_bytes = self.subscriptions.bytes_to_add(&metadata.subscription);
        change.reserve_memory(0, member_id.len() + metadata.memory_bytes() + subscription_bytes)?;

        let mut member = ConsumerGroupMember::new(metadata);
        member.renew_session(change);
        member.store_all(change, member_id);
        self.insert_member(member_id.clone(), member);
        tracing::info!(group = ?change.group_id, "member {member_id:?} joined");

        self.bump_epoch(change);
        Ok(())
    }

    /// Replaces a member's metadata, and bumps the group epoch if the difference can affect the assignment.
    fn update_member(
        &mut self,
        change: &mut GroupChange<'_>,
        member_id: &Str,
        mut metadata: ConsumerMemberMetadata,
    ) -> Result<(), GroupError> {
        let member = self.members.get(member_id).ok_or(GroupError::UnknownMember)?;
        if member.metadata == metadata {
            return Ok(());
        }
        let mut old = member.metadata.clone();
        let subscription_bytes = self.subscriptions.bytes_to_add(&metadata.subscription);
        change.reserve_memory(old.memory_bytes(), metadata.memory_bytes() + subscription_bytes)?;
        let affects_assignment = old.subscription != metadata.subscription || old.assignor != metadata.assignor;

        // The new metadata is indexed before the old is removed, so that a subscription that stays the same is not
        // resolved again. An instance id that stays the same must then not be removed with the old metadata.
        self.index_metadata(member_id, &mut metadata);
        if old.instance_id == metadata.instance_id {
            old.instance_id = None;
        }
        self.unindex_metadata(&old);

        metadata.store(change, member_id);
        if let Some(member) = self.members.get_mut(member_id) {
            member.metadata = metadata;
        }
        if affects_assignment {
            self.bump_epoch(change);
        }
        Ok(())
    }

    /// Removes a member and its records, if the member exists, and bumps the group epoch.
    fn remove_member(&mut self, change: &mut GroupChange<'_>, member_id: &Str, reason: &str) {
        if self.take_member(member_id).is_none() {
            return;
        }
        tracing::info!(group = ?change.group_id, "removed member {member_id:?}: {reason}");
        change.add_records(record::member_tombstones(change.group_id, member_id));
        self.last_departure_ms = change.now.wall_ms;
        self.bump_epoch(change);
    }

    /// Removes every member, the static ones too.
    pub fn remove_all_members(&mut self, change: &mut GroupChange<'_>, reason: &str) {
        let member_ids: Vec<Str> = self.members.keys().cloned().collect();
        for member_id in &member_ids {
            self.remove_member(change, member_id, reason);
        }
    }

    /// Removes the members whose session timeout or rebalance timeout has passed.
    pub fn handle_timeouts(&mut self, change: &mut GroupChange<'_>) {
        let mut expired = Vec::new();
        for (member_id, member) in &self.members {
            if change.is_due_or_reschedule(member.session_deadline_ms) {
                expired.push((member_id.clone(), "its session timed out"));
            } else if let Some(deadline_ms) = member.rebalance_deadline_ms
                && change.is_due_or_reschedule(deadline_ms)
            {
                expired.push((member_id.clone(), "it did not finish rebalancing in time"));
            }
        }

        for (member_id, reason) in expired {
            self.remove_member(change, &member_id, reason);
        }
    }

    /// Gives every member of a restored or upgraded group a whole session in which to show up, and a whole rebalance
    /// timeout in which to revoke partitions.
    pub fn start_sessions(&mut self, change: &mut GroupChange<'_>) {
        // The records do not say when the last member left, and offsets must not expire early.
        self.last_departure_ms = change.now.wall_ms;

        for member in self.members.values_mut() {
            member.renew_session(change);
            if member.pending_revocation.is_empty() {
                member.rebalance_deadline_ms = None;
            } else {
                member.start_rebalance_timeout(change);
            }
        }
    }
}
