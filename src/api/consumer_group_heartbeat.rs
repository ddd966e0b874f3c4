//! ConsumerGroupHeartbeat. In v0 the broker makes a new member's id; v1 has the member make it, and adds patterns.

use super::group_member::identity;
use super::{Context, Outcome, Refusal};
use crate::groups::{GroupError, Heartbeat, flatten};
use crate::protocol::messages::consumer_group_heartbeat::*;
use crate::protocol::owned;

pub(super) async fn handle(
    cx: &Context<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> Outcome<ConsumerGroupHeartbeatResponse> {
    let failed = |error: GroupError| {
        let Refusal { code, message } = error.into();
        ConsumerGroupHeartbeatResponse { error_code: code, error_message: Some(message), ..Default::default() }
    };
    if cx.version() >= 1 && request.member_id.trim().is_empty() {
        return failed(GroupError::InvalidRequest("MemberId can't be empty.")).into();
    }
    let beat = Heartbeat {
        who: identity(&request.member_id, request.instance_id.as_ref(), request.member_epoch),
        client: cx.client(),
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
