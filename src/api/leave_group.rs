//! LeaveGroup. Up to v2 it is about one member, whose error is the response's; v3 takes many, also by instance id.

use super::common::group_member::{code, identity};
use super::{ApiError, Context, Outcome};
use crate::protocol::ErrorCode;
use crate::protocol::messages::leave_group::*;

pub(super) async fn handle(cx: &Context<'_>, request: LeaveGroupRequest) -> Outcome<LeaveGroupResponse> {
    let leavers: Vec<_> = match cx.version() {
        ..3 => vec![identity(&request.member_id, None, -1)],
        3.. => request.members.iter().map(|it| identity(&it.member_id, it.group_instance_id.as_ref(), -1)).collect(),
    };
    cx.ask_groups(|groups, env| match groups.leave(env, &request.group_id, &leavers) {
        Ok(outcomes) => {
            let members = leavers.into_iter().zip(outcomes).map(|(who, outcome)| MemberResponse {
                member_id: who.member_id,
                group_instance_id: who.instance_id,
                error_code: code(outcome),
            });
            let members: Vec<_> = members.collect();
            let error_code =
                members.first().filter(|_| cx.version() < 3).map_or(ErrorCode::NONE, |only| only.error_code);
            LeaveGroupResponse { error_code, members, ..Default::default() }
        }
        Err(error) => LeaveGroupResponse { error_code: ApiError::from(error).code, ..Default::default() },
    })
    .await
}

pub(super) fn refuse(_: LeaveGroupRequest, refusal: ApiError) -> LeaveGroupResponse {
    LeaveGroupResponse { error_code: refusal.code, ..Default::default() }
}
