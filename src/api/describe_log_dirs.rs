//! DescribeLogDirs. There is one directory. No list of topics means all; v4 adds the disk's size and free space.

use std::collections::{BTreeMap, BTreeSet};

use super::{ApiError, Context};
use crate::protocol::Str;
use crate::protocol::messages::describe_log_dirs::*;
use crate::topics::Topic;

pub(super) async fn handle(cx: &Context<'_>, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let store = &cx.broker.log_manager;
    let describe = || {
        let space = store.disk().space(store.root());
        let (total_bytes, usable_bytes) = space.map_or((-1, -1), |(total, usable)| (total as i64, usable as i64));
        let log_dir = store.root().to_string_lossy().into_owned().into();
        DescribeLogDirsResult {
            log_dir,
            topics: topics(cx, request.topics),
            total_bytes,
            usable_bytes,
            ..Default::default()
        }
    };
    DescribeLogDirsResponse { results: vec![cx.broker.pools.read.run(describe).await], ..Default::default() }
}

/// What does not exist is left out.
fn topics(cx: &Context<'_>, asked: Option<Vec<DescribableLogDirTopic>>) -> Vec<DescribeLogDirsTopic> {
    let Some(asked) = asked else {
        return cx.broker.topics.all().iter().map(|topic| sizes(topic, 0..topic.partitions.len() as i32)).collect();
    };
    let mut wanted = BTreeMap::<Str, BTreeSet<i32>>::new();
    for DescribableLogDirTopic { topic, partitions } in asked {
        wanted.entry(topic).or_default().extend(partitions);
    }
    let found =
        wanted.into_iter().filter_map(|(name, indexes)| Some(sizes(&*cx.broker.topics.named(&name).ok()?, indexes)));
    found.filter(|topic| !topic.partitions.is_empty()).collect()
}

fn sizes(topic: &Topic, indexes: impl IntoIterator<Item = i32>) -> DescribeLogDirsTopic {
    let partition = |partition_index| {
        let partition_size = topic.partition(partition_index).ok()?.size() as i64;
        Some(DescribeLogDirsPartition { partition_index, partition_size, ..Default::default() })
    };
    DescribeLogDirsTopic { name: topic.name.clone(), partitions: indexes.into_iter().filter_map(partition).collect() }
}

pub(super) fn refuse(_: DescribeLogDirsRequest, refusal: ApiError) -> DescribeLogDirsResponse {
    DescribeLogDirsResponse { error_code: refusal.code, ..Default::default() }
}
