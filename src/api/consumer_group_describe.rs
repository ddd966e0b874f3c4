//! ConsumerGroupDescribe. v1 says which protocol each member speaks.

use super::{ApiError, Context, Outcome, dedup_by};
use crate::protocol::Str;
use crate::protocol::messages::consumer_group_describe::*;
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: ConsumerGroupDescribeRequest,
) -> Outcome<ConsumerGroupDescribeResponse> {
    dedup_by(&mut request.group_ids, Str::clone);
    cx.ask_groups(|groups, env| {
        let find = |id: &Str| {
            access.check(Operation::Describe, Resource::Group(id))?;
            let mut group = groups.describe_consumer(env.catalog, id)?;
            let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
            for topic in assignments.flat_map(|assignment| &assignment.topic_partitions) {
                access.check(Operation::Describe, Resource::Topic(&topic.topic_name))?;
            }
            if request.include_authorized_operations {
                group.authorized_operations = access.operations(Resource::Group(id));
            }
            Ok(group)
        };
        let describe = |group_id: Str| match find(&group_id) {
            Ok(group) => group,
            Err(ApiError { code, message }) => {
                DescribedGroup { error_code: code, error_message: Some(message), group_id, ..Default::default() }
            }
        };
        ConsumerGroupDescribeResponse {
            groups: request.group_ids.into_iter().map(describe).collect(),
            ..Default::default()
        }
    })
    .await
}
