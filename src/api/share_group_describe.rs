//! ShareGroupDescribe.

use super::{ApiError, Context, Outcome, dedup_by};
use crate::protocol::Str;
use crate::protocol::messages::share_group_describe::*;
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: ShareGroupDescribeRequest,
) -> Outcome<ShareGroupDescribeResponse> {
    dedup_by(&mut request.group_ids, Str::clone);
    cx.ask_groups(|groups, env| {
        let find = |id: &Str| {
            access.check(Operation::Describe, Resource::Group(id))?;
            let mut group = groups.describe_share(env.catalog, id)?;
            for topic in group.members.iter().flat_map(|member| &member.assignment.topic_partitions) {
                access.check(Operation::Describe, Resource::Topic(&topic.topic_name))?;
            }
            if request.include_authorized_operations {
                group.authorized_operations = access.operations(Resource::Group(id));
            }
            Ok(group)
        };
        let describe = |group_id: Str| {
            find(&group_id).unwrap_or_else(|ApiError { code, message }| DescribedGroup {
                error_code: code,
                error_message: Some(message),
                group_id,
                ..Default::default()
            })
        };
        ShareGroupDescribeResponse {
            groups: request.group_ids.into_iter().map(describe).collect(),
            ..Default::default()
        }
    })
    .await
}
