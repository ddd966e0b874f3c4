//! LeaveGroup removes members from a classic group. Up to v2 it is about one member, whose error is the response's. v3
//! takes many members, and also takes them by instance id.

use super::common::{ApiError, Context, HandlerOutcome, code_of, member_identity};
use crate::groups::{GroupError, MemberIdentity};
use crate::protocol::ErrorCode;
use crate::protocol::messages::leave_group::*;

const MANY_MEMBERS_SINCE: i16 = 3;
/// A member leaves whatever its generation, so the request has none.
const NO_GENERATION: i32 = -1;

pub(super) async fn handle(cx: &Context<'_>, request: LeaveGroupRequest) -> HandlerOutcome<LeaveGroupResponse> {
    let coordinator = match cx.group_coordinator() {
        Ok(coordinator) => coordinator,
        Err(error) => return error_response(request, error.into()).into(),
    };
    let members = leaving_members(cx, &request);
    cx.respond_from_groups(coordinator, |groups, env| match groups.leave_group(env, &request.group_id, &members) {
        Ok(results) => response(cx, members, results),
        Err(error) => error_response(request, error.into()),
    })
    .await
}

fn leaving_members(cx: &Context<'_>, request: &LeaveGroupRequest) -> Vec<MemberIdentity> {
    if cx.version() < MANY_MEMBERS_SINCE {
        return vec![member_identity(&request.member_id, None, NO_GENERATION)];
    }
    let members = request.members.iter();
    members.map(|member| member_identity(&member.member_id, member.group_instance_id.as_ref(), NO_GENERATION)).collect()
}

fn response(
    cx: &Context<'_>,
    members: Vec<MemberIdentity>,
    results: Vec<Result<(), GroupError>>,
) -> LeaveGroupResponse {
    let members = members.into_iter().zip(results).map(|(member, result)| MemberResponse {
        member_id: member.member_id,
        group_instance_id: member.instance_id,
        error_code: code_of(result),
    });
    let members: Vec<_> = members.collect();
    let error_code = match members.first() {
        Some(only_member) if cx.version() < MANY_MEMBERS_SINCE => only_member.error_code,
        _ => ErrorCode::NONE,
    };
    LeaveGroupResponse { error_code, members, ..Default::default() }
}

pub(super) fn error_response(_: LeaveGroupRequest, error: ApiError) -> LeaveGroupResponse {
    LeaveGroupResponse { error_code: error.code, ..Default::default() }
}
