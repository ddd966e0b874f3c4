//! The `uniform` assignor balances the number of partitions per member, and moves few partitions to do so.
//!
//! 1. Members keep the partitions that they have.
//! 2. Each unassigned partition goes to the member that has the fewest.
//! 3. Partitions move only while a member has at least two more than another member that could take one of them.
//!
//! A member's *load* is the number of its partitions in all pools. Its *position* is its place among the members of one
//! pool.

use std::collections::{BTreeSet, HashMap};

use super::{Subscriber, TopicPool};
use crate::protocol::{TopicIdPartition, Uuid};

/// Moving a partition between members whose loads differ by less than this would only swap their loads.
const MIN_IMBALANCE: usize = 2;

/// Returns the partitions of each subscriber.
pub(super) fn assign(mut pools: Vec<TopicPool<'_>>, subscribers: &[Subscriber<'_>]) -> Vec<Vec<TopicIdPartition>> {
    // Pools with few members are placed first, while the other pools can still make up for them.
    pools.sort_by_key(|pool| pool.members.len());
    let mut loads = vec![0; subscribers.len()];
    let mut pools = keep_current_partitions(&pools, subscribers, &mut loads);

    // Balancing one pool changes loads that other pools depend on, so this repeats until no pool changes. Each move
    // lowers the sum of the squared loads, so the loop ends.
    let mut has_changed = true;
    while has_changed {
        has_changed = false;
        for pool in &mut pools {
            if pool.balance(&mut loads) {
                has_changed = true;
            }
        }
    }

    let mut assignments = vec![Vec::new(); subscribers.len()];
    for pool in pools {
        for (member, partitions) in pool.members.into_iter().zip(pool.assigned) {
            assignments[member].extend(partitions);
        }
    }
    assignments
}

/// The assignment of one pool's partitions.
struct PoolAssignment {
    /// The subscriber index of each position.
    members: Vec<usize>,
    /// The partitions of each position, in the order in which the member got them.
    assigned: Vec<Vec<TopicIdPartition>>,
    unassigned: Vec<TopicIdPartition>,
}

/// Which partitions of one topic stay with the members that have them.
struct KeptPartitions {
    pool_index: usize,
    /// This is indexed by partition.
    is_kept: Vec<bool>,
}

/// Returns the assignments in which each member keeps the partitions that still exist and to which it still subscribes.
/// If several members have the same partition, the first keeps it. The kept partitions are added to `loads`.
fn keep_current_partitions(
    pools: &[TopicPool<'_>],
    subscribers: &[Subscriber<'_>],
    loads: &mut [usize],
) -> Vec<PoolAssignment> {
    let mut assignments = Vec::with_capacity(pools.len());
    let mut kept_by_topic: HashMap<Uuid, KeptPartitions> = HashMap::new();
    for (pool_index, pool) in pools.iter().enumerate() {
        assignments.push(PoolAssignment {
            members: pool.members.clone(),
            assigned: vec![Vec::new(); pool.members.len()],
            unassigned: Vec::new(),
        });
        for topic in &pool.topics {
            let is_kept = vec![false; topic.partition_count as usize];
            kept_by_topic.insert(topic.id, KeptPartitions { pool_index, is_kept });
        }
    }

    for (member, subscriber) in subscribers.iter().enumerate() {
        for &partition in subscriber.current_partitions {
            let Some(topic) = kept_by_topic.get_mut(&partition.topic_id) else {
                continue;
            };
            let assignment = &mut assignments[topic.pool_index];
            if let Ok(position) = assignment.members.binary_search(&member)
                && let Some(is_kept) = topic.is_kept.get_mut(partition.partition as usize)
                && !*is_kept
            {
                *is_kept = true;
                assignment.assigned[position].push(partition);
                loads[member] += 1;
            }
        }
    }

    for (pool, assignment) in pools.iter().zip(&mut assignments) {
        for topic in &pool.topics {
            let is_kept = &kept_by_topic[&topic.id].is_kept;
            let unassigned = topic.partitions().filter(|partition| !is_kept[partition.partition as usize]);
            assignment.unassigned.extend(unassigned);
        }
    }
    assignments
}

impl PoolAssignment {
    /// Places the unassigned partitions and evens out the loads of the pool's members. Returns whether a load changed.
    fn balance(&mut self, loads: &mut [usize]) -> bool {
        let unassigned = std::mem::take(&mut self.unassigned);
        let mut has_changed = !unassigned.is_empty();
        let mut balancer = PoolBalancer::new(self, loads);

        for partition in unassigned {
            if let Some(&least_loaded) = balancer.receivers.first() {
                balancer.give(least_loaded.position, partition);
            }
        }

        while let Some(&least_loaded) = balancer.receivers.first()
            && let Some(&most_loaded) = balancer.donors.last()
            && most_loaded.load >= least_loaded.load + MIN_IMBALANCE
            && let Some(partition) = balancer.take_newest(most_loaded.position)
        {
            balancer.give(least_loaded.position, partition);
            has_changed = true;
        }
        has_changed
    }
}

/// A member of a pool. Members sort by their load, and then by their position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MemberLoad {
    load: usize,
    position: usize,
}

/// Moves the partitions of one pool, and keeps the pool's members sorted by their load.
struct PoolBalancer<'a> {
    pool: &'a mut PoolAssignment,
    /// The load of each subscriber.
    loads: &'a mut [usize],
    /// All members of the pool.
    receivers: BTreeSet<MemberLoad>,
    /// The members that have at least one partition of this pool.
    donors: BTreeSet<MemberLoad>,
}

impl<'a> PoolBalancer<'a> {
    fn new(pool: &'a mut PoolAssignment, loads: &'a mut [usize]) -> Self {
        let members = pool.members.iter().enumerate();
        let receivers: BTreeSet<MemberLoad> =
            members.map(|(position, &member)| MemberLoad { load: loads[member], position }).collect();
        let donors = receivers.iter().copied().filter(|member| !pool.assigned[member.position].is_empty()).collect();
        Self { pool, loads, receivers, donors }
    }

    fn give(&mut self, position: usize, partition: TopicIdPartition) {
        self.pool.assigned[position].push(partition);
        self.set_load(position, self.load(position) + 1);
    }

    /// Takes the partition that the member got last, so that the member keeps those that it had before.
    fn take_newest(&mut self, position: usize) -> Option<TopicIdPartition> {
        let partition = self.pool.assigned[position].pop()?;
        self.set_load(position, self.load(position) - 1);
        Some(partition)
    }

    fn load(&self, position: usize) -> usize {
        self.loads[self.pool.members[position]]
    }

    fn set_load(&mut self, position: usize, load: usize) {
        let old = MemberLoad { load: self.load(position), position };
        self.receivers.remove(&old);
        self.donors.remove(&old);

        self.loads[self.pool.members[position]] = load;
        let new = MemberLoad { load, position };
        self.receivers.insert(new);
        if !self.pool.assigned[position].is_empty() {
            self.donors.insert(new);
        }
    }
}
