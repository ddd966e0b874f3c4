//! Captures the figures of topics and groups for one scrape, within the limit of `http.metrics.max.series`.
//!
//! The totals of topics get room first, and then the totals of groups. The series of single partitions share what is
//! left, and each topic or group gets them for all of its partitions or for none.

use std::sync::Arc;

use crate::broker::{Broker, Health};
use crate::http::groups::{GroupStats, PartitionLag};
use crate::http::request::RequestContext;
use crate::log::LogOffsetSnapshot;
use crate::protocol::Str;
use crate::security::{Operation, Resource};
use crate::topics::Topic;

/// A topic has a series for its partition count and one for its size.
const SERIES_PER_TOPIC: usize = 2;
/// On a mirror, a topic also has a series for its lag.
const SERIES_PER_MIRRORED_TOPIC: usize = 3;
pub(super) const SERIES_PER_PARTITION: usize = 7;
/// A group has a series for its member count.
const SERIES_PER_GROUP: usize = 1;
/// A group's position, in a partition or summed over a topic, has a series for the offset and one for the lag.
const SERIES_PER_POSITION: usize = 2;
/// Every series repeats the names in its labels, so it counts once more for each time that they have this many bytes.
const NAME_BYTES_PER_SERIES: usize = 100;

pub(super) struct TopicMetrics {
    pub name: Str,
    pub partition_count: usize,
    pub replica_count: usize,
    pub size_bytes: u64,
    /// This is `None` unless the topic is mirrored and its lag is known.
    pub mirror_lag: Option<i64>,
    /// The offsets of each partition. The list is empty if there was no room for their series.
    pub partitions: Vec<LogOffsetSnapshot>,
}

pub(super) struct GroupMetrics {
    /// The group's partitions are left out if there was no room for their series.
    pub stats: GroupStats,
    pub topic_sums: Vec<TopicSums>,
}

/// A group's offsets and lags, each summed over the partitions of one topic.
pub(super) struct TopicSums {
    pub topic: Str,
    pub offset: i64,
    pub lag: i64,
}

pub(super) struct MetricsSnapshot {
    pub broker: Arc<Broker>,
    /// Only a user who may describe the cluster gets the metrics of the broker, its requests and its mirror.
    pub may_describe_cluster: bool,
    pub health: Health,
    pub topics: Vec<TopicMetrics>,
    pub groups: Vec<GroupMetrics>,
    pub series_left_out: usize,
}

/// Counts series against `http.metrics.max.series`.
struct SeriesBudget {
    remaining: usize,
    left_out: usize,
}

impl SeriesBudget {
    /// Takes room for series whose labels hold names of `name_bytes`. If they do not all fit, this counts them as left
    /// out and returns false.
    fn try_reserve(&mut self, series: usize, name_bytes: usize) -> bool {
        let cost = series * (1 + name_bytes / NAME_BYTES_PER_SERIES);
        if cost > self.remaining {
            self.left_out += series;
            return false;
        }
        self.remaining -= cost;
        true
    }
}

impl MetricsSnapshot {
    pub fn capture(context: &RequestContext<'_>, health: Health) -> Self {
        let mut budget = SeriesBudget { remaining: context.server.settings.max_series, left_out: 0 };
        let topics = select_topics(context, &mut budget);
        let mut groups = select_groups(context, &mut budget);

        // Up to half of what is left is held back for the partitions of topics, so that groups cannot take it all.
        let wanted_by_topics: usize = topics.iter().map(|topic| partition_series(topic)).sum();
        let held_back = wanted_by_topics.min(budget.remaining / 2);
        budget.remaining -= held_back;
        for group in &mut groups {
            limit_group_partitions(group, &mut budget);
        }
        budget.remaining += held_back;

        let mut topic_metrics = Vec::new();
        for topic in &topics {
            topic_metrics.push(capture_topic(context.broker, &health, topic, &mut budget));
        }

        Self {
            broker: context.server.broker.clone(),
            may_describe_cluster: context.access.allows(Operation::Describe, Resource::Cluster),
            health,
            topics: topic_metrics,
            groups,
            series_left_out: budget.left_out,
        }
    }
}

fn partition_series(topic: &Topic) -> usize {
    topic.partitions.len() * SERIES_PER_PARTITION
}

/// Returns the visible topics whose totals fit into the budget.
fn select_topics(context: &RequestContext<'_>, budget: &mut SeriesBudget) -> Vec<Arc<Topic>> {
    let series = if context.broker.is_mirror() { SERIES_PER_MIRRORED_TOPIC } else { SERIES_PER_TOPIC };
    let mut selected = Vec::new();
    for topic in context.visible_topics() {
        if budget.try_reserve(series, topic.name.len()) {
            selected.push(topic);
        } else {
            budget.left_out += partition_series(&topic);
        }
    }
    selected
}

/// Returns the visible groups whose totals fit into the budget. No room is taken for their partitions yet.
fn select_groups(context: &RequestContext<'_>, budget: &mut SeriesBudget) -> Vec<GroupMetrics> {
    let max_series = context.server.settings.max_series;
    let mut selected = Vec::new();
    let mut kept_series = 0;
    for id in context.visible_group_ids() {
        let Some(mut stats) = context.group_stats(id) else { continue };
        let topic_sums = sum_by_topic(&stats.partitions);
        let partition_series = SERIES_PER_POSITION * stats.partitions.len();

        let total_series = SERIES_PER_GROUP + SERIES_PER_POSITION * topic_sums.len();
        if !budget.try_reserve(total_series, stats.id.len()) {
            budget.left_out += partition_series;
            continue;
        }

        // Partitions beyond the whole limit are dropped at once, which bounds the memory that a scrape takes.
        if kept_series + partition_series > max_series {
            budget.left_out += partition_series;
            stats.partitions = Vec::new();
        } else {
            kept_series += partition_series;
        }
        selected.push(GroupMetrics { stats, topic_sums });
    }
    selected
}

/// Sums the partitions of each topic, which must be next to each other.
fn sum_by_topic(partitions: &[PartitionLag]) -> Vec<TopicSums> {
    let by_topic = partitions.chunk_by(|a, b| a.topic == b.topic);
    by_topic
        .map(|partitions| TopicSums {
            topic: partitions[0].topic.clone(),
            offset: partitions.iter().map(|partition| partition.offset.0).sum(),
            lag: partitions.iter().map(|partition| partition.lag).sum(),
        })
        .collect()
}

/// Takes room for the series of the group's partitions, or drops the partitions if there is none.
fn limit_group_partitions(group: &mut GroupMetrics, budget: &mut SeriesBudget) {
    let longest_topic_name = group.topic_sums.iter().map(|sums| sums.topic.len()).max().unwrap_or(0);
    let series = SERIES_PER_POSITION * group.stats.partitions.len();
    if !budget.try_reserve(series, group.stats.id.len() + longest_topic_name) {
        group.stats.partitions = Vec::new();
    }
}

/// Returns the topic's totals, and the offsets of its partitions if their series fit into the budget.
fn capture_topic(broker: &Broker, health: &Health, topic: &Topic, budget: &mut SeriesBudget) -> TopicMetrics {
    let mut partitions = Vec::new();
    if budget.try_reserve(partition_series(topic), topic.name.len()) {
        partitions = topic.partitions.iter().map(|log| log.offset_snapshot()).collect();
    }
    TopicMetrics {
        name: topic.name.clone(),
        partition_count: topic.partitions.len(),
        replica_count: health.set.as_ref().map_or(1, |set| set.replica_count(topic)),
        size_bytes: topic.partitions.iter().map(|log| log.size()).sum(),
        mirror_lag: if broker.is_mirror() { broker.mirror_topic_lag(topic.id) } else { None },
        partitions,
    }
}
