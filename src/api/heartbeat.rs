//! Heartbeat keeps a member of a classic group alive. v3 adds static members.

use super::common::{ApiError, Context, code_of, member_identity};
use crate::protocol::messages::heartbeat::*;

pub(super) async fn handle(cx: &Context<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let coordinator = match cx.group_coordinator_without_min_in_sync() {
        Ok(coordinator) => coordinator,
        Err(error) => return error_response(request, error.into()),
    };
    let member = member_identity(&request.member_id, request.group_instance_id.as_ref(), request.generation_id);
    // The response promises nothing that is stored, so it does not wait for the ticket.
    let (_ticket, result) =
        coordinator.with_groups(|groups, env| groups.classic_heartbeat(env, &request.group_id, &member)).await;
    HeartbeatResponse { error_code: code_of(result), ..Default::default() }
}

pub(super) fn error_response(_: HeartbeatRequest, error: ApiError) -> HeartbeatResponse {
    HeartbeatResponse { error_code: error.code, ..Default::default() }
}
