//! DescribeLogDirs reports the size of each partition in the one log directory. No list of topics means all topics. v4
//! adds the disk's size and free space.
//!
//! A node of a replica set reports the topics that list it as a replica, because tools match the two. Its free space shows
//! that it holds the other topics too.

use std::collections::{BTreeMap, BTreeSet};

use super::common::{ApiError, Cluster, Context};
use crate::disk::DiskSpace;
use crate::protocol::Str;
use crate::protocol::messages::describe_log_dirs::*;
use crate::topics::Topic;

const UNKNOWN_BYTES: i64 = -1;
const UNKNOWN_LAG: i64 = -1;

pub(super) async fn handle(cx: &Context<'_>, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let result = cx.broker.pools.read.run(|| describe_log_dir(cx, request)).await;
    DescribeLogDirsResponse { results: vec![result], ..Default::default() }
}

/// Describes the log directory. This blocks on the disk.
fn describe_log_dir(cx: &Context<'_>, request: DescribeLogDirsRequest) -> DescribeLogDirsResult {
    let log_manager = &cx.broker.log_manager;
    let mut result = DescribeLogDirsResult {
        log_dir: log_manager.root().to_string_lossy().into_owned().into(),
        total_bytes: UNKNOWN_BYTES,
        usable_bytes: UNKNOWN_BYTES,
        ..Default::default()
    };
    if let Ok(DiskSpace { total_bytes, free_bytes: usable_bytes }) = log_manager.disk().space(log_manager.root()) {
        result.total_bytes = total_bytes as i64;
        result.usable_bytes = usable_bytes as i64;
    }

    let cluster = cx.cluster();
    result.topics = match request.topics {
        Some(requested) => describe_requested_topics(cx, &cluster, requested),
        None => describe_all_topics(cx, &cluster),
    };
    result
}

fn describe_all_topics(cx: &Context<'_>, cluster: &Cluster) -> Vec<DescribeLogDirsTopic> {
    let topics = cx.broker.topics.all().into_iter().filter(|topic| is_replica_of(cx, cluster, topic));
    topics.map(|topic| describe_topic(cx, &topic, 0..topic.partitions.len() as i32)).collect()
}

/// Describes each requested partition once. Topics and partitions that do not exist are left out.
fn describe_requested_topics(
    cx: &Context<'_>,
    cluster: &Cluster,
    requested: Vec<DescribableLogDirTopic>,
) -> Vec<DescribeLogDirsTopic> {
    let mut indexes_by_topic = BTreeMap::<Str, BTreeSet<i32>>::new();
    for DescribableLogDirTopic { topic, partitions } in requested {
        indexes_by_topic.entry(topic).or_default().extend(partitions);
    }

    let mut topics = Vec::new();
    for (name, indexes) in indexes_by_topic {
        let Ok(topic) = cx.broker.topics.get_by_name(&name) else { continue };
        let described = describe_topic(cx, &topic, indexes);
        if !described.partitions.is_empty() && is_replica_of(cx, cluster, &topic) {
            topics.push(described);
        }
    }
    topics
}

fn is_replica_of(cx: &Context<'_>, cluster: &Cluster, topic: &Topic) -> bool {
    cx.replicas(cluster, topic).all.contains(&cx.node_id())
}

fn describe_topic(cx: &Context<'_>, topic: &Topic, indexes: impl IntoIterator<Item = i32>) -> DescribeLogDirsTopic {
    let is_up_to_date =
        cx.broker.replica.as_ref().is_none_or(|node| node.check_leader().is_ok() || node.serves_as_standby());
    let offset_lag = if is_up_to_date { 0 } else { UNKNOWN_LAG };
    let partitions = indexes.into_iter().filter_map(|partition_index| {
        let log = topic.partition(partition_index).ok()?;
        Some(DescribeLogDirsPartition {
            partition_index,
            partition_size: log.size() as i64,
            offset_lag,
            ..Default::default()
        })
    });
    DescribeLogDirsTopic { name: topic.name.clone(), partitions: partitions.collect() }
}

pub(super) fn error_response(_: DescribeLogDirsRequest, error: ApiError) -> DescribeLogDirsResponse {
    DescribeLogDirsResponse { error_code: error.code, ..Default::default() }
}
