//! DescribeTopicPartitions: topics in the order of their names, a page of partitions at a time. No topics means all.

use std::ops::Range;

use super::{ApiError, Context};
use crate::protocol::messages::describe_topic_partitions::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};
use crate::topics::{Topic, name};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let mut names: Vec<_> = request.topics.into_iter().map(|topic| topic.name).collect();
    let all = names.is_empty();
    if request.cursor.as_ref().is_some_and(|at| at.partition_index < 0 || !(all || names.contains(&at.topic_name))) {
        let topics = names.into_iter().map(|name| failed(name, ErrorCode::INVALID_REQUEST)).collect();
        return DescribeTopicPartitionsResponse { topics, ..Default::default() };
    }
    if all {
        names.extend(cx.broker.topics.all().iter().map(|topic| topic.name.clone()));
    }
    names.sort_unstable();
    names.dedup();

    let (cursor, mut hidden) = (request.cursor.unwrap_or_default(), Vec::new());
    names.retain(|name| match Resource::Topic(name) {
        _ if *name < cursor.topic_name => false,
        topic if all => access.allows(Operation::Describe, topic),
        topic => {
            let refuse =
                |code| DescribeTopicPartitionsResponseTopic { is_internal: false, ..failed(name.clone(), code) };
            access.check(Operation::Describe, topic).map_err(|denied| hidden.push(refuse(denied.into()))).is_ok()
        }
    });
    let mut room = (request.response_partition_limit.max(1) as usize).min(cx.broker.settings.describe_partition_limit);
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names {
        if room == 0 {
            response.next_cursor = Some(ResponseCursor { topic_name: name, partition_index: 0 });
            break;
        }
        match cx.broker.topics.validly_named(&name) {
            Ok(topic) => {
                let first = if name == cursor.topic_name { cursor.partition_index as usize } else { 0 };
                let page = first..topic.partitions.len().min(first + room);
                room -= page.len();
                response.topics.push(described(cx, &topic, page.clone()));
                if page.end < topic.partitions.len() {
                    response.next_cursor = Some(ResponseCursor { topic_name: name, partition_index: page.end as i32 });
                    break;
                }
            }
            Err(_) if all => {}
            Err(error) => response.topics.push(failed(name, ApiError::from(error).code)),
        }
    }
    for topic in &mut response.topics {
        topic.topic_authorized_operations =
            access.operations(Resource::Topic(topic.name.as_deref().unwrap_or_default()));
    }
    response.topics.append(&mut hidden);
    response
}

fn described(cx: &Context<'_>, topic: &Topic, page: Range<usize>) -> DescribeTopicPartitionsResponseTopic {
    let partition = |index| DescribeTopicPartitionsResponsePartition {
        partition_index: index as i32,
        leader_id: cx.node_id(),
        leader_epoch: topic.leader_epoch,
        replica_nodes: vec![cx.node_id()],
        isr_nodes: vec![cx.node_id()],
        eligible_leader_replicas: Some(Vec::new()),
        last_known_elr: Some(Vec::new()),
        ..Default::default()
    };
    DescribeTopicPartitionsResponseTopic {
        error_code: ErrorCode::NONE,
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: page.map(partition).collect(),
        ..Default::default()
    }
}

fn failed(name: Str, error_code: ErrorCode) -> DescribeTopicPartitionsResponseTopic {
    let is_internal = name::is_internal(&name);
    DescribeTopicPartitionsResponseTopic { error_code, name: Some(name), is_internal, ..Default::default() }
}
