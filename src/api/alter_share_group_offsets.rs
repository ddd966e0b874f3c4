//! AlterShareGroupOffsets sets the start offsets of a share group that has no members. The group forgets what it has
//! delivered from those partitions.

use std::collections::HashMap;

use super::common::{ApiError, Context, HandlerOutcome, code_and_message};
use crate::protocol::messages::alter_share_group_offsets::*;
use crate::protocol::{Offset, Str, TopicIdPartition};
use crate::security::{Access, Operation, Resource};

/// One topic of the request, after its partitions have been looked up.
struct ResolvedTopic {
    name: Str,
    partitions: Vec<ResolvedPartition>,
}

struct ResolvedPartition {
    index: i32,
    start_offset: Offset,
    found: Result<TopicIdPartition, ApiError>,
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: AlterShareGroupOffsetsRequest,
) -> HandlerOutcome<AlterShareGroupOffsetsResponse> {
    let coordinators = match cx.group_coordinators() {
        Ok(coordinators) => coordinators,
        Err(error) => return error_response(request, error.into()).into(),
    };
    let group_id = &request.group_id;
    let topics: Vec<_> = request.topics.iter().map(|topic| resolve_topic(cx, access, topic)).collect();

    let (mut ticket, registered) = cx
        .with_groups(&coordinators.groups, |groups, env| {
            groups.initialize_share_partitions(env, group_id, topics.iter().flat_map(found_partitions))
        })
        .await;
    if let Err(error) = registered {
        return HandlerOutcome::RespondAfter(ticket, error_response(request, error.into()));
    }

    let start_offsets = start_offsets(&topics);
    let mut responses = Vec::new();
    for topic in topics {
        let topic_id = found_partitions(&topic).next().map(|partition| partition.topic_id).unwrap_or_default();
        let mut partitions = Vec::new();
        for ResolvedPartition { index, found, .. } in topic.partitions {
            let result = match found {
                Ok(partition) => {
                    // After a negative offset, the group begins where a new group would.
                    let start_offset = start_offsets.get(&partition).copied().filter(|offset| *offset >= Offset(0));
                    let reset = coordinators.shares.reset_start_offset(group_id, partition, start_offset).await;
                    reset.map_err(ApiError::from)
                }
                Err(error) => Err(error),
            };
            if let Ok(written) = result {
                ticket = ticket.max(written);
            }
            let (error_code, error_message) = code_and_message(&result);
            partitions.push(AlterShareGroupOffsetsResponsePartition {
                partition_index: index,
                error_code,
                error_message,
            });
        }
        responses.push(AlterShareGroupOffsetsResponseTopic { topic_name: topic.name, topic_id, partitions });
    }
    HandlerOutcome::RespondAfter(ticket, AlterShareGroupOffsetsResponse { responses, ..Default::default() })
}

fn resolve_topic(cx: &Context<'_>, access: Access<'_>, topic: &AlterShareGroupOffsetsRequestTopic) -> ResolvedTopic {
    let partitions = topic.partitions.iter().map(|partition| ResolvedPartition {
        index: partition.partition_index,
        start_offset: partition.start_offset,
        found: find_partition(cx, access, &topic.topic_name, partition.partition_index),
    });
    ResolvedTopic { name: topic.topic_name.clone(), partitions: partitions.collect() }
}

fn find_partition(cx: &Context<'_>, access: Access<'_>, topic: &str, index: i32) -> Result<TopicIdPartition, ApiError> {
    access.check(Operation::Read, Resource::Topic(topic))?;
    let topic = cx.broker.topics.get_by_name(topic)?;
    topic.partition(index)?;
    Ok(TopicIdPartition::new(topic.id, index))
}

fn found_partitions(topic: &ResolvedTopic) -> impl Iterator<Item = TopicIdPartition> {
    topic.partitions.iter().filter_map(|partition| partition.found.as_ref().ok().copied())
}

/// Returns the new start offset of each partition. If a partition is named twice, the last offset counts for both, so
/// that it is written once.
fn start_offsets(topics: &[ResolvedTopic]) -> HashMap<TopicIdPartition, Offset> {
    let mut offsets = HashMap::new();
    for partition in topics.iter().flat_map(|topic| &topic.partitions) {
        if let Ok(found) = partition.found {
            offsets.insert(found, partition.start_offset);
        }
    }
    offsets
}

pub(super) fn error_response(_: AlterShareGroupOffsetsRequest, error: ApiError) -> AlterShareGroupOffsetsResponse {
    AlterShareGroupOffsetsResponse { error_code: error.code, error_message: Some(error.message), ..Default::default() }
}
