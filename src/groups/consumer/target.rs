//! The group epoch, the target assignment that follows the epoch, and the reconciliation that follows the target.

use super::{ConsumerGroup, ConsumerGroupMember, MemberState};
use crate::groups::assign::{BYTES_PER_PARTITION, LARGE_GROUP_SIZE, Subscriber, assign};
use crate::groups::change::GroupChange;
use crate::groups::partitions::PartitionSet;
use crate::groups::{Catalog, GroupError};
use crate::protocol::{Str, TopicIdPartition};
use crate::settings::{Assignor, GroupSettings};

impl ConsumerGroup {
    /// Starts the next group epoch, which makes the target assignment stale.
    pub(super) fn bump_epoch(&mut self, change: &mut GroupChange<'_>) {
        self.epoch = self.epoch.saturating_add(1);
        self.metadata_hash = self.subscriptions.resolve(change.catalog).unwrap_or(self.metadata_hash);
        self.store_epoch(change);
    }

    /// Bumps the group epoch if a subscribed topic has been created, has grown or has been deleted.
    pub(super) fn bump_epoch_if_topics_changed(&mut self, change: &mut GroupChange<'_>) {
        if self.subscriptions.resolve(change.catalog).is_some_and(|hash| hash != self.metadata_hash) {
            self.bump_epoch(change);
        }
    }

    /// Returns the assignor that most members prefer. A tie goes to the one that comes first in the settings.
    pub fn preferred_assignor(&self, settings: &GroupSettings) -> Assignor {
        let votes_for = |assignor: Assignor| {
            self.members.values().filter(|member| member.metadata.assignor == Some(assignor)).count()
        };
        // The list is reversed because `max_by_key` returns the last of several equal elements.
        let candidates = settings.assignors.iter().copied().rev();
        candidates.max_by_key(|assignor| votes_for(*assignor)).unwrap_or(Assignor::Uniform)
    }

    /// Returns whether the target assignment is stale and may be computed now.
    fn is_assignment_due(&self, change: &GroupChange<'_>) -> bool {
        let is_stale = self.epoch != self.assignment_epoch;
        let was_assigned_recently = self
            .last_assignment_ms
            .is_some_and(|last_ms| change.now.steady_ms - last_ms < change.settings.assignment_interval_ms);
        let must_wait = self.members.len() > LARGE_GROUP_SIZE && was_assigned_recently;
        is_stale && !must_wait
    }

    /// Computes the target assignment for the group epoch, and stores the targets that differ from before.
    fn update_target_assignment(&mut self, change: &mut GroupChange<'_>) -> Result<(), GroupError> {
        let assignor = self.preferred_assignor(change.settings);
        let subscriptions = self.subscriptions.numbered();

        // Static members come first, in the order of their instance ids, so that under `range` the restart of a static
        // member moves no partition.
        let mut members: Vec<(&Str, &mut ConsumerGroupMember)> = self.members.iter_mut().collect();
        members.sort_by(|(_, left), (_, right)| assignment_order(left).cmp(&assignment_order(right)));

        let subscribers: Vec<Subscriber<'_>> = members
            .iter()
            .map(|(_, member)| Subscriber {
                subscription_index: subscriptions.index_of(&member.metadata.subscription),
                current_partitions: &member.target,
            })
            .collect();
        let new_targets = assign(assignor, &subscriptions.topics, &subscribers);

        let old_count: usize = members.iter().map(|(_, member)| member.target.len()).sum();
        let new_count: usize = new_targets.iter().map(Vec::len).sum();
        change.reserve_memory(old_count * BYTES_PER_PARTITION, new_count * BYTES_PER_PARTITION)?;

        for ((member_id, member), new_target) in members.into_iter().zip(new_targets) {
            if !has_same_partitions(&new_target, &member.target) {
                member.target = new_target.into_iter().collect();
                member.store_target_assignment(change, member_id);
            }
        }
        self.assignment_epoch = self.epoch;
        self.last_assignment_ms = Some(change.now.steady_ms);
        self.store_assignment_epoch(change);
        Ok(())
    }

    /// Brings the target assignment up to date, renews the member's session, and moves the member one step towards its
    /// target. `reported` is what the member says it owns. Returns whether the member's assigned partitions changed.
    pub(super) fn reconcile_member(
        &mut self,
        change: &mut GroupChange<'_>,
        member_id: &Str,
        reported: Option<&PartitionSet>,
    ) -> Result<bool, GroupError> {
        self.bump_epoch_if_topics_changed(change);
        // The members keep their targets while a pattern has yet to be matched, as it has after a restart.
        let are_topics_known = self.subscriptions.resolve(change.catalog).is_some();
        if are_topics_known && self.is_assignment_due(change) {
            self.update_target_assignment(change)?;
        }

        let member = self.members.get_mut(member_id).ok_or(GroupError::UnknownMember)?;
        member.renew_session(change);
        if member.is_reconciled_to(self.assignment_epoch) {
            return Ok(false);
        }

        // A stale target, which has to wait for its update, may have been computed before the member's rights were
        // known. The member must not be given a topic from it that it may not describe.
        let is_target_stale = self.epoch != self.assignment_epoch;
        if is_target_stale && has_unauthorized_target(change.catalog, member) {
            return Ok(false);
        }

        let previously_assigned = member.assigned.clone();
        let has_moved = member.reconcile(self.assignment_epoch, reported, &mut self.owned_partitions);
        if !has_moved {
            return Ok(false);
        }

        if member.state == MemberState::UnrevokedPartitions {
            member.start_rebalance_timeout(change);
        } else {
            member.rebalance_deadline_ms = None;
        }
        member.store_current_assignment(change, member_id);
        Ok(previously_assigned.keys().ne(member.assigned.keys()))
    }
}

/// Returns a sort key that puts static members first, in the order of their instance ids.
fn assignment_order(member: &ConsumerGroupMember) -> (bool, Option<&Str>) {
    let instance_id = member.metadata.instance_id.as_ref();
    (instance_id.is_none(), instance_id)
}

fn has_same_partitions(new_target: &[TopicIdPartition], old_target: &PartitionSet) -> bool {
    new_target.len() == old_target.len() && new_target.iter().all(|partition| old_target.contains(partition))
}

/// Returns whether the member's target has a topic that the member may not describe.
fn has_unauthorized_target(catalog: &dyn Catalog, member: &ConsumerGroupMember) -> bool {
    let Some(subject) = &member.metadata.subscription.subject else {
        return false;
    };
    let mut topics = member.target.iter().filter_map(|partition| catalog.by_id(partition.topic_id));
    topics.any(|topic| !catalog.may_describe(&topic.name, subject))
}
