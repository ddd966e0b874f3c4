//! SyncGroup. v3 adds static members, and v5 lets both sides check the protocol.

use bytes::Bytes;

use super::common::group_member::identity;
use super::{ApiError, Context, Outcome};
use crate::groups::SyncGroup;
use crate::protocol::messages::sync_group::*;
use crate::protocol::owned;

pub(super) async fn handle(cx: &Context<'_>, request: SyncGroupRequest) -> Outcome<SyncGroupResponse> {
    let group = owned(&request.group_id);
    let sync = SyncGroup {
        who: identity(&request.member_id, request.group_instance_id.as_ref(), request.generation_id),
        protocol_type: request.protocol_type.as_deref().map(owned),
        protocol_name: request.protocol_name.as_deref().map(owned),
        assignments: request
            .assignments
            .iter()
            .map(|given| (given.member_id.clone(), Bytes::copy_from_slice(&given.assignment)))
            .collect(),
    };
    drop(request);
    let failed = |error| SyncGroupResponse { error_code: ApiError::from(error).code, ..Default::default() };
    cx.await_group(|groups, env| groups.sync(env, &group, sync), failed).await
}

pub(super) fn refuse(_: SyncGroupRequest, refusal: ApiError) -> SyncGroupResponse {
    SyncGroupResponse { error_code: refusal.code, ..Default::default() }
}
