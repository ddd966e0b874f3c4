//! JoinGroup. v1 adds the rebalance timeout; from v4 a new member first gets its id; v5 adds static members; and from v9
//! a static leader that returns is told not to assign.

use bytes::Bytes;

use super::{ApiError, Context, Outcome};
use crate::groups::{GroupError, JoinGroup};
use crate::protocol::messages::group_records::ClassicProtocol;
use crate::protocol::messages::join_group::*;
use crate::protocol::owned;
use crate::security::Access;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: JoinGroupRequest,
) -> Outcome<JoinGroupResponse> {
    let protocol = |offer: &JoinGroupRequestProtocol| ClassicProtocol {
        name: owned(&offer.name),
        metadata: Bytes::copy_from_slice(&offer.metadata),
    };
    let (group, member_id) = (owned(&request.group_id), owned(&request.member_id));
    let join = JoinGroup {
        member_id: member_id.clone(),
        instance_id: request.group_instance_id.as_deref().map(owned),
        client: cx.client(),
        viewer: access.subject(),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: if cx.version() == 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms },
        protocol_type: owned(&request.protocol_type),
        protocols: request.protocols.iter().map(protocol).collect(),
        takes_id_first: cx.version() >= 4,
        can_skip_assignment: cx.version() >= 9,
    };
    drop(request);
    let failed = |error: GroupError| JoinGroupResponse {
        member_id: if let GroupError::MemberIdRequired(given) = &error { given.clone() } else { member_id },
        error_code: ApiError::from(error).code,
        protocol_name: None,
        ..Default::default()
    };
    cx.await_group(|groups, env| groups.join(env, &group, join), failed).await
}

pub(super) fn refuse(_: JoinGroupRequest, refusal: ApiError) -> JoinGroupResponse {
    JoinGroupResponse { error_code: refusal.code, protocol_name: None, ..Default::default() }
}
