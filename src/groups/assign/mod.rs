//! The assignors of the consumer protocol. Each gives every partition of a subscribed topic to exactly one subscriber.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeSet;

use super::TopicInfo;
use crate::protocol::{TopicIdPartition, Uuid};
use crate::settings::Assignor;

pub type Partitions = BTreeSet<TopicIdPartition>;

pub(super) struct Subscriber<'a> {
    /// An index into the subscriptions, of which most groups have one.
    pub subscription: usize,
    /// What the last assignment gave it.
    pub current: &'a Partitions,
}

/// A topic, with the subscriptions that name it.
struct Wanted<'a> {
    topic: &'a TopicInfo,
    by: Vec<usize>,
}

/// Gives each subscriber's partitions, in the order of the subscribers.
pub(super) fn assign(
    assignor: Assignor,
    subscriptions: &[&[TopicInfo]],
    subscribers: &[Subscriber<'_>],
) -> Vec<Vec<TopicIdPartition>> {
    let mut topics = std::collections::BTreeMap::new();
    for (index, topic) in
        subscriptions.iter().enumerate().flat_map(|(index, topics)| topics.iter().map(move |it| (index, it)))
    {
        topics.entry(topic.id).or_insert(Wanted { topic, by: Vec::new() }).by.push(index);
    }
    // Topics that the same members want form a pool, within which any partition is as good as another.
    let mut pools = std::collections::BTreeMap::<_, Pool<'_>>::new();
    for Wanted { topic, by } in topics.into_values() {
        let pool = pools.entry(by).or_insert_with_key(|by: &Vec<usize>| {
            let members =
                (0..subscribers.len()).filter(|member| by.binary_search(&subscribers[*member].subscription).is_ok());
            Pool { topics: Vec::new(), members: members.collect() }
        });
        pool.topics.push(topic);
    }
    let pools = pools.into_values().filter(|pool| !pool.members.is_empty()).collect();
    match assignor {
        Assignor::Uniform => uniform::assign(pools, subscribers),
        Assignor::Range => range::assign(pools, subscribers.len()),
    }
}

struct Pool<'a> {
    topics: Vec<&'a TopicInfo>,
    /// Indexes into the subscribers, rising.
    members: Vec<usize>,
}

/// The partitions of each topic, as messages carry them.
pub fn by_topic<'a, T>(
    partitions: impl IntoIterator<Item = &'a TopicIdPartition>,
    shape: impl FnMut((Uuid, Vec<i32>)) -> T,
) -> Vec<T> {
    let mut topics: Vec<(Uuid, Vec<i32>)> = Vec::new();
    for &TopicIdPartition { topic_id: topic, partition: index } in partitions {
        match topics.last_mut() {
            Some((last, indexes)) if *last == topic => indexes.push(index),
            _ => topics.push((topic, vec![index])),
        }
    }
    topics.into_iter().map(shape).collect()
}

pub fn flatten(topic: Uuid, indexes: &[i32]) -> impl Iterator<Item = TopicIdPartition> {
    indexes.iter().map(move |index| TopicIdPartition::new(topic, *index))
}
