//! SyncGroup takes the leader's assignment in a classic group, and gives each member its part. v3 adds static members,
//! and v5 lets both sides check the protocol.

use bytes::Bytes;

use super::common::{ApiError, Context, HandlerOutcome, member_identity};
use crate::groups::SyncGroup;
use crate::protocol::messages::sync_group::*;
use crate::protocol::owned;

pub(super) async fn handle(cx: &Context<'_>, request: SyncGroupRequest) -> HandlerOutcome<SyncGroupResponse> {
    let group_id = owned(&request.group_id);
    let sync = into_sync(request);
    cx.wait_for_group(
        |groups, env| groups.sync_group(env, &group_id, sync),
        |error| failure(error.into()),
        |response| response.assignment.len(),
    )
    .await
}

/// Copies what the coordinator needs and drops the request, so that its frame is free during the wait.
fn into_sync(request: SyncGroupRequest) -> SyncGroup {
    let assignments =
        request.assignments.iter().map(|entry| (entry.member_id.clone(), Bytes::copy_from_slice(&entry.assignment)));
    SyncGroup {
        identity: member_identity(&request.member_id, request.group_instance_id.as_ref(), request.generation_id),
        protocol_type: request.protocol_type.as_deref().map(owned),
        protocol_name: request.protocol_name.as_deref().map(owned),
        assignments: assignments.collect(),
    }
}

pub(super) fn error_response(_: SyncGroupRequest, error: ApiError) -> SyncGroupResponse {
    failure(error)
}

fn failure(error: ApiError) -> SyncGroupResponse {
    SyncGroupResponse { error_code: error.code, ..Default::default() }
}
