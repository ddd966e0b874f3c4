//! DeleteGroups. v3 has room for a message, which Kafka leaves empty for these errors.

use std::collections::HashSet;

use super::common::group_member::code;
use super::{Context, Outcome, dedup_by};
use crate::protocol::Str;
use crate::protocol::messages::delete_groups::*;
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DeleteGroupsRequest,
) -> Outcome<DeleteGroupsResponse> {
    dedup_by(&mut request.groups_names, Str::clone);
    let named = HashSet::<_>::from_iter(request.groups_names.clone());
    let outcome = cx
        .ask_groups(|groups, env| {
            let delete = |group_id: Str| DeletableGroupResult {
                error_code: match access.check(Operation::Delete, Resource::Group(&group_id)) {
                    Ok(()) => code(groups.delete(env, &group_id)),
                    Err(denied) => denied.into(),
                },
                group_id,
                error_message: None,
            };
            DeleteGroupsResponse {
                results: request.groups_names.into_iter().map(delete).collect(),
                ..Default::default()
            }
        })
        .await;
    cx.broker.shares().reconcile(|key| named.contains(&key.group_id)).await;
    outcome
}
