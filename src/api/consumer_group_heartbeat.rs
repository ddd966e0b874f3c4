//! ConsumerGroupHeartbeat is how a member joins a consumer group, is told its partitions, and leaves. In v0 the broker
//! makes a new member's id. v1 has the member make its id, and adds subscriptions by regular expression.

use super::common::{ApiError, Context, HandlerOutcome, member_identity};
use crate::groups::{ConsumerHeartbeat, GroupError, partitions_of_topic};
use crate::protocol::messages::consumer_group_heartbeat::*;
use crate::protocol::owned;
use crate::security::{Access, Operation, Resource};

const MEMBER_MAKES_ID_SINCE: i16 = 1;
/// This rebalance timeout means that the member's last one still holds.
const TIMEOUT_UNCHANGED: i32 = -1;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> HandlerOutcome<ConsumerGroupHeartbeatResponse> {
    for topic in request.subscribed_topic_names.as_deref().unwrap_or_default() {
        if let Err(denied) = access.check(Operation::Describe, Resource::Topic(topic)) {
            return failure(denied).into();
        }
    }
    let coordinator = match cx.group_coordinator() {
        Ok(coordinator) => coordinator,
        Err(error) => return failure(error).into(),
    };
    if cx.version() >= MEMBER_MAKES_ID_SINCE && request.member_id.trim().is_empty() {
        return failure(GroupError::InvalidRequest("MemberId can't be empty.")).into();
    }

    let has_new_timeout = request.rebalance_timeout_ms != TIMEOUT_UNCHANGED;
    let owned_partitions = request
        .topic_partitions
        .map(|topics| topics.iter().flat_map(|topic| partitions_of_topic(topic.topic_id, &topic.partitions)).collect());
    let heartbeat = ConsumerHeartbeat {
        identity: member_identity(&request.member_id, request.instance_id.as_ref(), request.member_epoch),
        client: cx.member_client(),
        subject: access.subject(),
        rack: request.rack_id.as_deref().map(owned),
        rebalance_timeout_ms: has_new_timeout.then_some(request.rebalance_timeout_ms),
        subscribed_topic_names: request
            .subscribed_topic_names
            .map(|names| names.iter().map(|name| owned(name)).collect()),
        subscribed_topic_regex: request.subscribed_topic_regex.as_deref().map(owned),
        assignor: request.server_assignor,
        owned_partitions,
    };
    let try_park = || cx.peer.request_memory.try_park_whole_request();
    let (ticket, result) =
        coordinator.consumer_heartbeat(&cx.requester(), &request.group_id, heartbeat, try_park).await;
    HandlerOutcome::RespondAfter(ticket, result.unwrap_or_else(failure))
}

pub(super) fn error_response(_: ConsumerGroupHeartbeatRequest, error: ApiError) -> ConsumerGroupHeartbeatResponse {
    failure(error)
}

fn failure(error: impl Into<ApiError>) -> ConsumerGroupHeartbeatResponse {
    let ApiError { code, message } = error.into();
    ConsumerGroupHeartbeatResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
