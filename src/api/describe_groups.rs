//! DescribeGroups, for classic groups. Before v6, any other group is no error and merely "Dead".

use super::{ApiError, Context, Outcome, dedup_by};
use crate::protocol::messages::describe_groups::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DescribeGroupsRequest,
) -> Outcome<DescribeGroupsResponse> {
    dedup_by(&mut request.groups, Str::clone);
    cx.ask_groups(|groups, _| {
        let describe = |group_id: Str| {
            if let Err(denied) = access.check(Operation::Describe, Resource::Group(&group_id)) {
                return DescribedGroup { error_code: denied.into(), group_id, ..Default::default() };
            }
            let dead = |ApiError { code, message }| DescribedGroup {
                error_code: if cx.version() >= 6 { code } else { ErrorCode::NONE },
                error_message: Some(message),
                group_id: group_id.clone(),
                group_state: Str::from_static("Dead"),
                ..Default::default()
            };
            let mut group = groups.describe_classic(&group_id).map_err(ApiError::from).unwrap_or_else(dead);
            if request.include_authorized_operations && group.error_code == ErrorCode::NONE {
                group.authorized_operations = access.operations(Resource::Group(&group_id));
            }
            group
        };
        DescribeGroupsResponse { groups: request.groups.into_iter().map(describe).collect(), ..Default::default() }
    })
    .await
}
