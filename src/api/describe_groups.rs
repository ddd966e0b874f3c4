//! DescribeGroups describes classic groups. Any other group is described as "Dead", which is an error from v6 on.

use super::common::{ApiError, Context, HandlerOutcome, dedup_by_key, group_refusal};
use crate::groups::{GroupError, Groups};
use crate::protocol::messages::describe_groups::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};

const NOT_FOUND_ERROR_SINCE: i16 = 6;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DescribeGroupsRequest,
) -> HandlerOutcome<DescribeGroupsResponse> {
    dedup_by_key(&mut request.groups, Str::clone);
    let coordinator = match cx.group_coordinator_without_min_in_sync() {
        Ok(coordinator) => coordinator,
        Err(error) => return refuse(access, request.groups, &error).into(),
    };
    cx.describe_groups(coordinator, |groups, _| {
        let describe = |group_id| describe_group(cx, access, groups, group_id, request.include_authorized_operations);
        DescribeGroupsResponse { groups: request.groups.into_iter().map(describe).collect(), ..Default::default() }
    })
    .await
}

fn describe_group(
    cx: &Context<'_>,
    access: Access<'_>,
    groups: &Groups,
    group_id: Str,
    include_authorized_operations: bool,
) -> DescribedGroup {
    if let Err(denied) = access.check(Operation::Describe, Resource::Group(&group_id)) {
        return DescribedGroup { error_code: denied.into(), group_id, ..Default::default() };
    }

    let mut group = match groups.describe_classic(&group_id) {
        Ok(group) => group,
        Err(error) => dead_group(cx, group_id.clone(), error.into()),
    };
    if include_authorized_operations && group.error_code == ErrorCode::NONE {
        group.authorized_operations = access.authorized_operations(Resource::Group(&group_id));
    }
    group
}

fn dead_group(cx: &Context<'_>, group_id: Str, error: ApiError) -> DescribedGroup {
    DescribedGroup {
        error_code: if cx.version() >= NOT_FOUND_ERROR_SINCE { error.code } else { ErrorCode::NONE },
        error_message: Some(error.message),
        group_id,
        group_state: Str::from_static("Dead"),
        ..Default::default()
    }
}

fn refuse(access: Access<'_>, group_ids: Vec<Str>, error: &GroupError) -> DescribeGroupsResponse {
    let groups = group_ids.into_iter().map(|group_id| {
        let error_code = group_refusal(access, Operation::Describe, &group_id, error).code;
        DescribedGroup { error_code, group_id, ..Default::default() }
    });
    DescribeGroupsResponse { groups: groups.collect(), ..Default::default() }
}
