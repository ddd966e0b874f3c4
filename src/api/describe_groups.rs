//! DescribeGroups, for classic groups. Before v6, any other group is no error and merely "Dead".

use super::{Context, Outcome, Refusal, dedup_by};
use crate::protocol::messages::describe_groups::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::Resource;

pub(super) async fn handle(cx: &Context<'_>, mut request: DescribeGroupsRequest) -> Outcome<DescribeGroupsResponse> {
    dedup_by(&mut request.groups, Str::clone);
    let authorized_operations = cx.authorized_operations(request.include_authorized_operations, Resource::Group);
    cx.ask_groups(|groups, _| {
        let describe = |group_id: Str| match groups.describe_classic(&group_id).map_err(Refusal::from) {
            Ok(group) => DescribedGroup { authorized_operations, ..group },
            Err(Refusal { code, message }) => DescribedGroup {
                error_code: if cx.version() >= 6 { code } else { ErrorCode::NONE },
                error_message: Some(message),
                group_id,
                group_state: Str::from_static("Dead"),
                ..Default::default()
            },
        };
        DescribeGroupsResponse { groups: request.groups.into_iter().map(describe).collect(), ..Default::default() }
    })
    .await
}
