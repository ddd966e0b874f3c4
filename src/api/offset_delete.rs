//! OffsetDelete deletes a group's committed offsets of some partitions.

use super::common::{ApiError, Context, HandlerOutcome, TopicErrors, code_of};
use crate::protocol::messages::offset_delete::*;
use crate::protocol::{ErrorCode, TopicPartition};
use crate::security::Access;
use crate::topics::TopicRef;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: OffsetDeleteRequest,
) -> HandlerOutcome<OffsetDeleteResponse> {
    let coordinator = match cx.group_coordinator() {
        Ok(coordinator) => coordinator,
        Err(error) => return error_response(request, error.into()).into(),
    };
    let topic_errors = TopicErrors::check(cx, access, &request.topics, |topic| TopicRef::Name(topic.name.clone()));
    let mut partitions = Vec::new();
    for topic in topic_errors.passed(&request.topics) {
        for partition in &topic.partitions {
            partitions.push(TopicPartition::new(topic.name.clone(), partition.partition_index));
        }
    }

    let try_park = || cx.peer.request_memory.try_park_whole_request();
    coordinator.match_patterns_of_group(&request.group_id, try_park).await;
    cx.respond_from_groups(coordinator, |groups, env| {
        match groups.delete_offsets(env, &request.group_id, &partitions) {
            Ok(results) => response(request, topic_errors.merge(results.into_iter().map(code_of))),
            Err(error) => error_response(request, error.into()),
        }
    })
    .await
}

/// Builds the response. `next_code` is called for each partition, with the position of its topic in the request.
fn response(request: OffsetDeleteRequest, mut next_code: impl FnMut(usize) -> ErrorCode) -> OffsetDeleteResponse {
    let mut topics = Vec::with_capacity(request.topics.len());
    for (position, OffsetDeleteRequestTopic { name, partitions }) in request.topics.into_iter().enumerate() {
        let partitions = partitions.iter().map(|partition| OffsetDeleteResponsePartition {
            partition_index: partition.partition_index,
            error_code: next_code(position),
        });
        topics.push(OffsetDeleteResponseTopic { name, partitions: partitions.collect() });
    }
    OffsetDeleteResponse { topics, ..Default::default() }
}

pub(super) fn error_response(_: OffsetDeleteRequest, error: ApiError) -> OffsetDeleteResponse {
    OffsetDeleteResponse { error_code: error.code, ..Default::default() }
}
