//! ShareGroupDescribe describes share groups and their members.

use super::common::{ApiError, Context, HandlerOutcome, dedup_by_key, group_refusal};
use crate::groups::{Catalog, GroupError, Groups};
use crate::protocol::Str;
use crate::protocol::messages::share_group_describe::*;
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: ShareGroupDescribeRequest,
) -> HandlerOutcome<ShareGroupDescribeResponse> {
    dedup_by_key(&mut request.group_ids, Str::clone);
    let coordinator = match cx.group_coordinator_without_min_in_sync() {
        Ok(coordinator) => coordinator,
        Err(error) => return refuse(access, request.group_ids, &error).into(),
    };
    cx.describe_groups(coordinator, |groups, env| {
        let described = request.group_ids.into_iter().map(|group_id| {
            describe_group(access, groups, env.catalog, &group_id, request.include_authorized_operations)
                .unwrap_or_else(|error| group_error(group_id, error))
        });
        ShareGroupDescribeResponse { groups: described.collect(), ..Default::default() }
    })
    .await
}

/// Describes a group, if the client may describe the group and every topic that is assigned in it.
fn describe_group(
    access: Access<'_>,
    groups: &Groups,
    catalog: &dyn Catalog,
    group_id: &Str,
    include_authorized_operations: bool,
) -> Result<DescribedGroup, ApiError> {
    access.check(Operation::Describe, Resource::Group(group_id))?;
    let mut group = groups.describe_share(catalog, group_id)?;
    for topic in group.members.iter().flat_map(|member| &member.assignment.topic_partitions) {
        access.check(Operation::Describe, Resource::Topic(&topic.topic_name))?;
    }

    if include_authorized_operations {
        group.authorized_operations = access.authorized_operations(Resource::Group(group_id));
    }
    Ok(group)
}

fn group_error(group_id: Str, error: ApiError) -> DescribedGroup {
    DescribedGroup { error_code: error.code, error_message: Some(error.message), group_id, ..Default::default() }
}

fn refuse(access: Access<'_>, group_ids: Vec<Str>, error: &GroupError) -> ShareGroupDescribeResponse {
    let groups = group_ids.into_iter().map(|group_id| {
        let error = group_refusal(access, Operation::Describe, &group_id, error);
        group_error(group_id, error)
    });
    ShareGroupDescribeResponse { groups: groups.collect(), ..Default::default() }
}
