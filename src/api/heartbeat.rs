//! Heartbeat. v3 adds static members. The answer promises nothing that is stored, so it waits for no sync.

use super::common::group_member::{code, identity};
use super::{ApiError, Context};
use crate::protocol::messages::heartbeat::*;

pub(super) async fn handle(cx: &Context<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let who = identity(&request.member_id, request.group_instance_id.as_ref(), request.generation_id);
    let (_, result) =
        cx.broker.groups().with_groups(|groups, env| groups.classic_heartbeat(env, &request.group_id, &who)).await;
    HeartbeatResponse { error_code: code(result), ..Default::default() }
}

pub(super) fn refuse(_: HeartbeatRequest, refusal: ApiError) -> HeartbeatResponse {
    HeartbeatResponse { error_code: refusal.code, ..Default::default() }
}
