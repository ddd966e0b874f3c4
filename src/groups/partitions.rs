//! Converts between sets of partitions and the lists by topic in which messages and records carry them.

use std::collections::BTreeSet;

use super::{Catalog, CatalogTopic};
use crate::protocol::{TopicIdPartition, Uuid};

/// A set of partitions. It is sorted, so the partitions of each topic are adjacent.
pub type PartitionSet = BTreeSet<TopicIdPartition>;

/// Groups sorted partitions by topic. `to_entry` makes an entry of the result from a topic's id and partition indexes.
pub fn group_by_topic<'a, T>(
    partitions: impl IntoIterator<Item = &'a TopicIdPartition>,
    to_entry: impl FnMut((Uuid, Vec<i32>)) -> T,
) -> Vec<T> {
    let mut topics: Vec<(Uuid, Vec<i32>)> = Vec::new();
    for &TopicIdPartition { topic_id, partition } in partitions {
        match topics.last_mut() {
            Some((last_topic_id, indexes)) if *last_topic_id == topic_id => indexes.push(partition),
            _ => topics.push((topic_id, vec![partition])),
        }
    }
    topics.into_iter().map(to_entry).collect()
}

/// Does what `group_by_topic` does, for entries that need the topic's name. Topics that have been deleted are left out.
pub(super) fn by_existing_topic<'a, T>(
    catalog: &dyn Catalog,
    partitions: impl IntoIterator<Item = &'a TopicIdPartition>,
    to_entry: impl Fn(CatalogTopic, Vec<i32>) -> T,
) -> Vec<T> {
    let entries = group_by_topic(partitions, |(topic_id, indexes)| {
        let topic = catalog.by_id(topic_id)?;
        Some(to_entry(topic, indexes))
    });
    entries.into_iter().flatten().collect()
}

/// Returns the partitions of one topic that have these indexes.
pub fn partitions_of_topic(topic_id: Uuid, indexes: &[i32]) -> impl Iterator<Item = TopicIdPartition> {
    indexes.iter().map(move |index| TopicIdPartition::new(topic_id, *index))
}
