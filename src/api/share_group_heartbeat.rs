//! ShareGroupHeartbeat, by which a member joins, is told its partitions and leaves.

use super::{ApiError, Context, Outcome};
use crate::groups::ShareHeartbeat;
use crate::protocol::messages::share_group_heartbeat::*;
use crate::protocol::owned;
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ShareGroupHeartbeatRequest,
) -> Outcome<ShareGroupHeartbeatResponse> {
    let mut names = request.subscribed_topic_names.iter().flatten();
    if let Err(denied) = names.try_for_each(|name| access.check(Operation::Describe, Resource::Topic(name))) {
        return failed(denied.into()).into();
    }
    let beat = ShareHeartbeat {
        member_id: owned(&request.member_id),
        epoch: request.member_epoch,
        client: cx.client(),
        rack: request.rack_id.as_deref().map(owned),
        topics: request.subscribed_topic_names.map(|names| names.iter().map(|name| owned(name)).collect()),
    };
    cx.ask_groups(|groups, env| {
        groups.share_heartbeat(env, &request.group_id, beat).unwrap_or_else(|error| failed(error.into()))
    })
    .await
}

pub(super) fn refuse(_: ShareGroupHeartbeatRequest, refusal: ApiError) -> ShareGroupHeartbeatResponse {
    failed(refusal)
}

fn failed(ApiError { code, message }: ApiError) -> ShareGroupHeartbeatResponse {
    ShareGroupHeartbeatResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
