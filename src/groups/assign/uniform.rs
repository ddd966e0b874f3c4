//! `uniform`: members keep what they have, the rest goes to those with the least, and then partitions move only while
//! a member has two more than another that could take one of them.

use std::collections::{BTreeSet, HashMap};

use super::{Pool, Subscriber};
use crate::protocol::TopicIdPartition;

/// A pool's partitions: those of each of its members, in their order, and those of nobody.
struct Shares {
    members: Vec<usize>,
    owned: Vec<Vec<TopicIdPartition>>,
    free: Vec<TopicIdPartition>,
}

pub(super) fn assign(mut pools: Vec<Pool<'_>>, subscribers: &[Subscriber<'_>]) -> Vec<Vec<TopicIdPartition>> {
    // Partitions with few takers are placed first, while there is a choice for the others.
    pools.sort_by_key(|pool| pool.members.len());
    let mut loads = vec![0; subscribers.len()];
    let mut pools = keep_current(pools, subscribers, &mut loads);
    while pools.iter_mut().fold(false, |moved, pool| pool.level(&mut loads) | moved) {}

    let mut assigned = vec![Vec::new(); subscribers.len()];
    for Shares { members, owned, .. } in pools {
        members.into_iter().zip(owned).for_each(|(member, partitions)| assigned[member].extend(partitions));
    }
    assigned
}

fn keep_current(pools: Vec<Pool<'_>>, subscribers: &[Subscriber<'_>], loads: &mut [usize]) -> Vec<Shares> {
    let topics = pools.iter().enumerate().flat_map(|(index, pool)| pool.topics.iter().map(move |topic| (index, topic)));
    let mut topics: HashMap<_, _> =
        topics.map(|(pool, topic)| (topic.id, (pool, vec![false; topic.partitions as usize]))).collect();
    let shares = |pool: &Pool<'_>| Shares {
        members: pool.members.clone(),
        owned: vec![Vec::new(); pool.members.len()],
        free: Vec::new(),
    };
    let mut shares: Vec<_> = pools.iter().map(shares).collect();
    for (member, subscriber) in subscribers.iter().enumerate() {
        for &TopicIdPartition { topic_id: topic, partition: index } in subscriber.current {
            if let Some((pool, taken)) = topics.get_mut(&topic)
                && let Ok(rank) = shares[*pool].members.binary_search(&member)
                && let Some(taken @ false) = taken.get_mut(index as usize)
            {
                *taken = true;
                shares[*pool].owned[rank].push(TopicIdPartition::new(topic, index));
                loads[member] += 1;
            }
        }
    }
    for topic in pools.iter().flat_map(|pool| &pool.topics) {
        let (pool, taken) = &topics[&topic.id];
        shares[*pool].free.extend(
            (0..topic.partitions)
                .filter(|index| !taken[*index as usize])
                .map(|index| TopicIdPartition::new(topic.id, index)),
        );
    }
    shares
}

impl Shares {
    /// Places the free partitions and evens out the pool's members. True if any load changed.
    ///
    /// Each move lowers the sum of the squared loads, so repeating this over all pools comes to an end.
    fn level(&mut self, loads: &mut [usize]) -> bool {
        let mut takers: BTreeSet<_> =
            self.members.iter().enumerate().map(|(rank, member)| (loads[*member], rank)).collect();
        let mut givers: BTreeSet<_> =
            takers.iter().copied().filter(|(_, rank)| !self.owned[*rank].is_empty()).collect();
        let mut free = std::mem::take(&mut self.free).into_iter();
        let mut changed = false;
        while let Some(&(least, taker)) = takers.first() {
            let giver = givers.last().filter(|(most, _)| free.len() == 0 && *most >= least + 2).map(|(_, rank)| *rank);
            // What a member got last goes first, so that it keeps what it had before.
            let Some(partition) = free.next().or_else(|| self.owned[giver?].pop()) else { break };
            self.owned[taker].push(partition);
            for (rank, change) in giver.map(|giver| (giver, -1)).into_iter().chain([(taker, 1)]) {
                let load = &mut loads[self.members[rank]];
                takers.remove(&(*load, rank));
                givers.remove(&(*load, rank));
                *load = load.saturating_add_signed(change);
                takers.insert((*load, rank));
                givers.extend((!self.owned[rank].is_empty()).then_some((*load, rank)));
            }
            changed = true;
        }
        changed
    }
}
