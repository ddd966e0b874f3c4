//! One member of a consumer group, and its reconciliation: the steps from its current assignment to its target.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::groups::MemberClient;
use crate::groups::change::GroupChange;
use crate::groups::membership::protocols_memory_bytes;
use crate::groups::partitions::PartitionSet;
use crate::groups::subscription::Subscription;
use crate::protocol::messages::group_records::{ClassicMemberMetadata, ClassicProtocol};
use crate::protocol::{Str, TopicIdPartition};
use crate::settings::{Assignor, GroupSettings};

/// What a member says about itself in its requests.
#[derive(Clone, Default, PartialEq)]
pub struct ConsumerMemberMetadata {
    /// Only a static member has an instance id.
    pub instance_id: Option<Str>,
    pub rack: Option<Str>,
    pub client: MemberClient,
    pub rebalance_timeout_ms: i32,
    pub subscription: Arc<Subscription>,
    /// The server-side assignor that the member prefers.
    pub assignor: Option<Assignor>,
    /// This is set if the member speaks the classic protocol.
    pub classic: Option<ClassicMemberMetadata>,
}

impl ConsumerMemberMetadata {
    pub fn uses_classic_protocol(&self) -> bool {
        self.classic.is_some()
    }

    /// Returns the protocols that a classic member supports, in the order of its preference. Other members have none.
    pub fn classic_protocols(&self) -> &[ClassicProtocol] {
        self.classic.as_ref().map_or(&[], |classic| &classic.supported_protocols)
    }

    /// Returns the session timeout. A classic member chooses its own, and the others have the group's.
    pub fn session_timeout_ms(&self, settings: &GroupSettings) -> i32 {
        self.classic.as_ref().map_or(settings.consumer_session_timeout_ms, |classic| classic.session_timeout_ms)
    }

    /// Returns about how much memory a member with this metadata takes, without its subscription and its partitions.
    pub(super) fn memory_bytes(&self) -> usize {
        let instance_id_bytes = self.instance_id.as_deref().map_or(0, str::len);
        let rack_bytes = self.rack.as_deref().map_or(0, str::len);
        let protocol_bytes = protocols_memory_bytes(self.classic_protocols());
        size_of::<ConsumerGroupMember>() + self.client.id.len() + instance_id_bytes + rack_bytes + protocol_bytes
    }
}

/// How far a member's reconciliation has come. The numbers are Kafka's, and they are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemberState {
    /// The member has the whole target of its member epoch.
    #[default]
    Stable = 0,
    /// The member has to revoke partitions before its member epoch can rise.
    UnrevokedPartitions = 1,
    /// The member waits for partitions of its target that other members still own.
    UnreleasedPartitions = 2,
}

/// Partitions, each with the member epoch at which the member got it.
pub type PartitionEpochs = BTreeMap<TopicIdPartition, i32>;

/// What a consumer group keeps under one member id.
#[derive(Default)]
pub struct ConsumerGroupMember {
    pub metadata: ConsumerMemberMetadata,
    /// The member epoch.
    pub epoch: i32,
    /// The member epoch before the last step of reconciliation. A member that lost a response still sends this one.
    pub previous_epoch: i32,
    pub state: MemberState,
    /// The partitions that the member may consume now.
    pub assigned: PartitionEpochs,
    /// The partitions that the member has been told to revoke, and that it may still own.
    pub pending_revocation: PartitionEpochs,
    /// The member's part of the group's target assignment.
    pub target: PartitionSet,
    pub session_deadline_ms: i64,
    /// The time by which the member must have revoked its partitions, or as a classic member have joined or synced.
    pub rebalance_deadline_ms: Option<i64>,
}

impl ConsumerGroupMember {
    /// Returns a member at epoch 0 that has no partitions.
    pub fn new(metadata: ConsumerMemberMetadata) -> Self {
        Self { metadata, ..Self::default() }
    }

    /// Returns the partitions that no other member may get: the assigned ones, and then those pending revocation.
    pub fn owned_partitions(&self) -> impl Iterator<Item = &TopicIdPartition> {
        self.assigned.keys().chain(self.pending_revocation.keys())
    }

    /// Returns whether the member has owned the partition without a break since this member epoch.
    pub fn has_owned_since(&self, partition: &TopicIdPartition, epoch: i32) -> bool {
        let assignment_epoch = self.assigned.get(partition).or(self.pending_revocation.get(partition));
        assignment_epoch.is_some_and(|assignment_epoch| *assignment_epoch <= epoch)
    }

    /// Returns the partitions of the target that are not assigned to the member yet.
    pub(super) fn missing_partitions(&self) -> impl Iterator<Item = &TopicIdPartition> {
        self.target.iter().filter(|partition| !self.assigned.contains_key(partition))
    }

    /// Returns whether the member has reached the target assignment of this epoch.
    pub(super) fn is_reconciled_to(&self, assignment_epoch: i32) -> bool {
        self.state == MemberState::Stable && self.epoch == assignment_epoch
    }

    /// Gives the member a whole session from now.
    pub(super) fn renew_session(&mut self, change: &mut GroupChange<'_>) {
        self.session_deadline_ms = change.schedule_timeout(self.metadata.session_timeout_ms(change.settings));
    }

    /// Gives the member a whole rebalance timeout from now.
    pub(super) fn start_rebalance_timeout(&mut self, change: &mut GroupChange<'_>) {
        self.rebalance_deadline_ms = Some(change.schedule_timeout(self.metadata.rebalance_timeout_ms));
    }

    /// Takes the next step towards the target, and returns whether there was a step to take.
    ///
    /// `reported` is what the member says it owns, if its request says so. `owned_in_group` holds the partitions that
    /// any member owns, and is kept up to date.
    pub(super) fn reconcile(
        &mut self,
        assignment_epoch: i32,
        reported: Option<&PartitionSet>,
        owned_in_group: &mut HashSet<TopicIdPartition>,
    ) -> bool {
        let has_new_target = self.epoch != assignment_epoch;
        let can_proceed = match self.state {
            MemberState::Stable => has_new_target,
            MemberState::UnrevokedPartitions => self.has_revoked_all(reported),
            MemberState::UnreleasedPartitions => {
                has_new_target || self.missing_partitions().any(|partition| !owned_in_group.contains(partition))
            }
        };
        if !can_proceed {
            return false;
        }
        self.previous_epoch = self.epoch;
        self.release_revoked_partitions(owned_in_group);

        // The member stays at its epoch until it has revoked the partitions that are no longer in its target.
        self.pending_revocation =
            self.assigned.extract_if(.., |partition, _| !self.target.contains(partition)).collect();
        if !self.has_revoked_all(reported) {
            self.state = MemberState::UnrevokedPartitions;
            return true;
        }
        self.release_revoked_partitions(owned_in_group);

        // The member moves to the new epoch, and gets the partitions of its target that nobody else owns.
        self.epoch = assignment_epoch;
        for partition in &self.target {
            if !self.assigned.contains_key(partition) && owned_in_group.insert(*partition) {
                self.assigned.insert(*partition, assignment_epoch);
            }
        }
        let has_whole_target = self.assigned.len() >= self.target.len();
        self.state = if has_whole_target { MemberState::Stable } else { MemberState::UnreleasedPartitions };
        true
    }

    /// Returns whether the member is known to own none of the partitions that are pending revocation.
    fn has_revoked_all(&self, reported: Option<&PartitionSet>) -> bool {
        match reported {
            Some(reported) => !self.pending_revocation.keys().any(|partition| reported.contains(partition)),
            None => self.pending_revocation.is_empty(),
        }
    }

    /// Makes the partitions that were pending revocation available to other members.
    pub(super) fn release_revoked_partitions(&mut self, owned_in_group: &mut HashSet<TopicIdPartition>) {
        for partition in std::mem::take(&mut self.pending_revocation).keys() {
            owned_in_group.remove(partition);
        }
    }
}
