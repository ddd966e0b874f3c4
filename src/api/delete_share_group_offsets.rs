//! DeleteShareGroupOffsets deletes what a share group without members knows about some topics.

use std::collections::HashSet;

use super::common::{ApiError, Context, HandlerOutcome, code_and_message};
use crate::protocol::messages::delete_share_group_offsets::*;
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DeleteShareGroupOffsetsRequest,
) -> HandlerOutcome<DeleteShareGroupOffsetsResponse> {
    let coordinators = match cx.group_coordinators() {
        Ok(coordinators) => coordinators,
        Err(error) => return error_response(request, error.into()).into(),
    };
    let group_id = &request.group_id;
    let lookups: Vec<_> = request.topics.iter().map(|topic| find_topic_id(cx, access, &topic.topic_name)).collect();
    let topic_ids: Vec<_> = lookups.iter().filter_map(|lookup| lookup.as_ref().ok().copied()).collect();

    let (ticket, removed) =
        coordinators.groups.with_groups(|groups, env| groups.remove_share_topics(env, group_id, &topic_ids)).await;
    let removed: HashSet<Uuid> = match removed {
        Ok(removed) => removed.into_iter().collect(),
        Err(error) => return HandlerOutcome::RespondAfter(ticket, error_response(request, error.into())),
    };
    // The share coordinator drops the delivery state of the topics that the group has given up.
    coordinators.shares.reconcile(|key| key.group_id == *group_id && removed.contains(&key.partition.topic_id)).await;

    let responses = request.topics.into_iter().zip(lookups);
    let responses = responses.map(|(topic, lookup)| topic_response(topic.topic_name, lookup, &removed)).collect();
    HandlerOutcome::RespondAfter(ticket, DeleteShareGroupOffsetsResponse { responses, ..Default::default() })
}

fn find_topic_id(cx: &Context<'_>, access: Access<'_>, topic: &str) -> Result<Uuid, ApiError> {
    access.check(Operation::Read, Resource::Topic(topic))?;
    Ok(cx.broker.topics.get_by_name(topic)?.id)
}

fn topic_response(
    topic_name: Str,
    lookup: Result<Uuid, ApiError>,
    removed: &HashSet<Uuid>,
) -> DeleteShareGroupOffsetsResponseTopic {
    let result = match lookup {
        Ok(topic_id) if !removed.contains(&topic_id) => {
            Err(ApiError::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "There is no offset information to delete."))
        }
        other => other,
    };
    let (error_code, error_message) = code_and_message(&result);
    DeleteShareGroupOffsetsResponseTopic { topic_name, topic_id: result.unwrap_or_default(), error_code, error_message }
}

pub(super) fn error_response(_: DeleteShareGroupOffsetsRequest, error: ApiError) -> DeleteShareGroupOffsetsResponse {
    DeleteShareGroupOffsetsResponse { error_code: error.code, error_message: Some(error.message), ..Default::default() }
}
