//! ShareGroupHeartbeat is how a member joins a share group, is told its partitions, and leaves.

use super::common::{ApiError, Context, HandlerOutcome};
use crate::groups::ShareHeartbeat;
use crate::protocol::messages::share_group_heartbeat::*;
use crate::protocol::owned;
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ShareGroupHeartbeatRequest,
) -> HandlerOutcome<ShareGroupHeartbeatResponse> {
    for topic in request.subscribed_topic_names.as_deref().unwrap_or_default() {
        if let Err(denied) = access.check(Operation::Describe, Resource::Topic(topic)) {
            return failure(denied).into();
        }
    }
    let coordinator = match cx.group_coordinator() {
        Ok(coordinator) => coordinator,
        Err(error) => return failure(error).into(),
    };

    let heartbeat = ShareHeartbeat {
        member_id: owned(&request.member_id),
        member_epoch: request.member_epoch,
        client: cx.member_client(),
        rack: request.rack_id.as_deref().map(owned),
        subscribed_topic_names: request
            .subscribed_topic_names
            .map(|names| names.iter().map(|name| owned(name)).collect()),
    };
    cx.respond_from_groups(coordinator, |groups, env| {
        groups.share_heartbeat(env, &request.group_id, heartbeat).unwrap_or_else(failure)
    })
    .await
}

pub(super) fn error_response(_: ShareGroupHeartbeatRequest, error: ApiError) -> ShareGroupHeartbeatResponse {
    failure(error)
}

fn failure(error: impl Into<ApiError>) -> ShareGroupHeartbeatResponse {
    let ApiError { code, message } = error.into();
    ShareGroupHeartbeatResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
