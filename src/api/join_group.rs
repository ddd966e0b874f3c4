//! JoinGroup joins a classic group, and waits for the other members to join. v5 adds static members.

use bytes::Bytes;

use super::common::{ApiError, Context, HandlerOutcome};
use crate::groups::{GroupError, JoinGroup};
use crate::protocol::messages::group_records::ClassicProtocol;
use crate::protocol::messages::join_group::*;
use crate::protocol::{Str, owned};
use crate::security::Access;

/// Before this version, the session timeout is also the rebalance timeout.
const REBALANCE_TIMEOUT_SINCE: i16 = 1;
/// From this version on, a new member is first given its id, and then joins again with that id.
const MEMBER_ID_REQUIRED_SINCE: i16 = 4;
/// From this version on, a static leader that returns can be told not to assign partitions.
const SKIP_ASSIGNMENT_SINCE: i16 = 9;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: JoinGroupRequest,
) -> HandlerOutcome<JoinGroupResponse> {
    let group_id = owned(&request.group_id);
    let join = into_join(cx, access, request);
    let member_id = join.member_id.clone();
    cx.wait_for_group(
        |groups, env| groups.join_group(env, &group_id, join),
        |error| join_error(member_id, error),
        metadata_bytes,
    )
    .await
}

fn metadata_bytes(response: &JoinGroupResponse) -> usize {
    response.members.iter().map(|member| member.metadata.len()).sum()
}

/// Copies what the coordinator needs and drops the request, so that its frame is free during the wait.
fn into_join(cx: &Context<'_>, access: Access<'_>, request: JoinGroupRequest) -> JoinGroup {
    let has_rebalance_timeout = cx.version() >= REBALANCE_TIMEOUT_SINCE;
    let rebalance_timeout_ms =
        if has_rebalance_timeout { request.rebalance_timeout_ms } else { request.session_timeout_ms };
    let protocols = request.protocols.iter().map(|protocol| ClassicProtocol {
        name: owned(&protocol.name),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    JoinGroup {
        member_id: owned(&request.member_id),
        instance_id: request.group_instance_id.as_deref().map(owned),
        client: cx.member_client(),
        subject: access.subject(),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms,
        protocol_type: owned(&request.protocol_type),
        protocols: protocols.collect(),
        requires_known_member_id: cx.version() >= MEMBER_ID_REQUIRED_SINCE,
        can_skip_assignment: cx.version() >= SKIP_ASSIGNMENT_SINCE,
    }
}

fn join_error(requested_member_id: Str, error: GroupError) -> JoinGroupResponse {
    let member_id = match &error {
        GroupError::MemberIdRequired(new_member_id) => new_member_id.clone(),
        _ => requested_member_id,
    };
    JoinGroupResponse { member_id, error_code: ApiError::from(error).code, protocol_name: None, ..Default::default() }
}

pub(super) fn error_response(_: JoinGroupRequest, error: ApiError) -> JoinGroupResponse {
    JoinGroupResponse { error_code: error.code, protocol_name: None, ..Default::default() }
}
