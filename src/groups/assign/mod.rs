//! The server-side assignors. Each gives every partition of a subscribed topic to exactly one of its subscribers.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeMap;

use super::CatalogTopic;
use super::partitions::PartitionSet;
use crate::protocol::{TopicIdPartition, Uuid};
use crate::settings::Assignor;

/// A group with more members than this is assigned at most once in its assignment interval. Otherwise, the work for a
/// wave of joins would grow with the square of the group's size. A smaller group never waits.
pub(super) const LARGE_GROUP_SIZE: usize = 100;
/// A partition takes about this much memory in all of a group's assignments and sets together.
pub(super) const BYTES_PER_PARTITION: usize = 100;

/// A member, as an assignor sees it.
pub(super) struct Subscriber<'a> {
    /// The index of the member's subscription. Most groups have only one subscription.
    pub subscription_index: usize,
    /// The partitions that the last assignment gave to the member.
    pub current_partitions: &'a PartitionSet,
}

/// Topics that have the same subscribers. For balancing, any partition of a pool is as good as another.
struct TopicPool<'a> {
    topics: Vec<&'a CatalogTopic>,
    /// The indexes of the subscribers, in ascending order. There is at least one.
    members: Vec<usize>,
}

/// A topic, and the subscriptions that cover it.
struct SubscribedTopic<'a> {
    topic: &'a CatalogTopic,
    /// The indexes are in ascending order.
    subscription_indexes: Vec<usize>,
}

/// Returns the partitions of each subscriber, in the order of the subscribers. `subscriptions` has the topics of each
/// subscription.
pub(super) fn assign(
    assignor: Assignor,
    subscriptions: &[&[CatalogTopic]],
    subscribers: &[Subscriber<'_>],
) -> Vec<Vec<TopicIdPartition>> {
    let pools = pool_topics(subscriptions, subscribers);
    match assignor {
        Assignor::Uniform => uniform::assign(pools, subscribers),
        Assignor::Range => range::assign(pools, subscribers.len()),
    }
}

/// Puts the topics that the same subscriptions cover into one pool. Topics without a subscriber are left out.
fn pool_topics<'a>(subscriptions: &[&'a [CatalogTopic]], subscribers: &[Subscriber<'_>]) -> Vec<TopicPool<'a>> {
    let mut topics_by_id: BTreeMap<Uuid, SubscribedTopic<'_>> = BTreeMap::new();
    for (subscription_index, topics) in subscriptions.iter().enumerate() {
        for topic in *topics {
            let subscribed =
                topics_by_id.entry(topic.id).or_insert(SubscribedTopic { topic, subscription_indexes: Vec::new() });
            subscribed.subscription_indexes.push(subscription_index);
        }
    }

    let mut topics_by_subscriptions: BTreeMap<Vec<usize>, Vec<&CatalogTopic>> = BTreeMap::new();
    for subscribed in topics_by_id.into_values() {
        topics_by_subscriptions.entry(subscribed.subscription_indexes).or_default().push(subscribed.topic);
    }

    let mut pools = Vec::new();
    for (subscription_indexes, topics) in topics_by_subscriptions {
        let members: Vec<usize> = (0..subscribers.len())
            .filter(|&member| subscription_indexes.binary_search(&subscribers[member].subscription_index).is_ok())
            .collect();
        if !members.is_empty() {
            pools.push(TopicPool { topics, members });
        }
    }
    pools
}
