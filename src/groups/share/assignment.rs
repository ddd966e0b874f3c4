//! Computes the assignment of a share group. The partitions are first spread as the `uniform` assignor spreads them.
//! Each member that is left without a partition then shares one with other members.

use std::collections::HashMap;

use super::ShareGroup;
use crate::groups::assign::{BYTES_PER_PARTITION, LARGE_GROUP_SIZE, Subscriber, assign};
use crate::groups::change::GroupChange;
use crate::groups::partitions::PartitionSet;
use crate::groups::{CatalogTopic, GroupError};
use crate::protocol::TopicIdPartition;
use crate::settings::Assignor;

impl ShareGroup {
    /// Returns whether the assignment is stale and may be computed now.
    pub(super) fn is_assignment_due(&self, change: &GroupChange<'_>) -> bool {
        let is_stale = self.epoch != self.assignment_epoch;
        let was_assigned_recently =
            change.now.steady_ms - self.last_assignment_ms < change.settings.share.assignment_interval_ms;
        let must_wait = self.members.len() > LARGE_GROUP_SIZE && was_assigned_recently;
        is_stale && !must_wait
    }

    /// Computes the assignment for the group epoch, and initializes the partitions that are new to the group.
    pub(super) fn update_assignment(&mut self, change: &mut GroupChange<'_>) -> Result<(), GroupError> {
        let assignments = self.compute_assignments();

        let old_count: usize = self.members.values().map(|member| member.assigned.len()).sum();
        let new_count: usize = assignments.iter().map(Vec::len).sum();
        change.reserve_memory(old_count * BYTES_PER_PARTITION, new_count * BYTES_PER_PARTITION)?;
        self.initialize_partitions(change, assignments.iter().flatten().copied())?;

        for (member, partitions) in self.members.values_mut().zip(assignments) {
            let assigned = PartitionSet::from_iter(partitions);
            if assigned != member.assigned {
                member.assigned = assigned;
                member.must_send_assignment = true;
            }
        }
        self.assignment_epoch = self.epoch;
        self.last_assignment_ms = change.now.steady_ms;
        Ok(())
    }

    /// Returns the partitions of each member, in the order of the members.
    fn compute_assignments(&self) -> Vec<Vec<TopicIdPartition>> {
        let subscriptions = self.subscriptions.numbered();
        let subscribers: Vec<Subscriber<'_>> = self
            .members
            .values()
            .map(|member| Subscriber {
                subscription_index: subscriptions.index_of(&member.subscription),
                current_partitions: &member.assigned,
            })
            .collect();
        let mut assignments = assign(Assignor::Uniform, &subscriptions.topics, &subscribers);

        // A member without a partition gets the one that has the fewest extra members so far. Among equals, it prefers
        // a partition that it had before.
        let mut extra_members: HashMap<TopicIdPartition, usize> = HashMap::new();
        for (assignment, subscriber) in assignments.iter_mut().zip(&subscribers) {
            if !assignment.is_empty() {
                continue;
            }
            let topics = subscriptions.topics[subscriber.subscription_index];
            let least_shared = topics.iter().flat_map(CatalogTopic::partitions).min_by_key(|partition| {
                let extra_member_count = extra_members.get(partition).copied().unwrap_or(0);
                let is_new_to_member = !subscriber.current_partitions.contains(partition);
                (extra_member_count, is_new_to_member)
            });
            if let Some(partition) = least_shared {
                *extra_members.entry(partition).or_default() += 1;
                assignment.push(partition);
            }
        }
        assignments
    }
}
