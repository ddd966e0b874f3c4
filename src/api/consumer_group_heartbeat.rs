//! ConsumerGroupHeartbeat. In v0 the broker makes a new member's id; v1 has the member make it, and adds patterns.

use super::common::group_member::identity;
use super::{ApiError, Context, Outcome};
use crate::groups::{GroupError, Heartbeat, flatten};
use crate::protocol::messages::consumer_group_heartbeat::*;
use crate::protocol::owned;
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> Outcome<ConsumerGroupHeartbeatResponse> {
    let failed = |error: GroupError| failed_with(error.into());
    let mut names = request.subscribed_topic_names.iter().flatten();
    if let Err(denied) = names.try_for_each(|name| access.check(Operation::Describe, Resource::Topic(name))) {
        return failed_with(denied.into()).into();
    }
    if cx.version() >= 1 && request.member_id.trim().is_empty() {
        return failed(GroupError::InvalidRequest("MemberId can't be empty.")).into();
    }
    let beat = Heartbeat {
        who: identity(&request.member_id, request.instance_id.as_ref(), request.member_epoch),
        client: cx.client(),
        viewer: access.subject(),
        rack: request.rack_id.as_deref().map(owned),
        rebalance_timeout_ms: Some(request.rebalance_timeout_ms).filter(|ms| *ms != -1),
        topics: request.subscribed_topic_names.map(|names| names.iter().map(|name| owned(name)).collect()),
        regex: request.subscribed_topic_regex.as_deref().map(owned),
        assignor: request.server_assignor,
        owned: request
            .topic_partitions
            .map(|topics| topics.iter().flat_map(|it| flatten(it.topic_id, &it.partitions)).collect()),
    };
    cx.ask_groups(|groups, env| groups.heartbeat(env, &request.group_id, beat).unwrap_or_else(failed)).await
}

pub(super) fn refuse(_: ConsumerGroupHeartbeatRequest, refusal: ApiError) -> ConsumerGroupHeartbeatResponse {
    failed_with(refusal)
}

fn failed_with(ApiError { code, message }: ApiError) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
