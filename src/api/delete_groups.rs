//! DeleteGroups deletes groups that have no members. v3 has room for a message, which Kafka leaves empty for these
//! errors.

use std::collections::HashSet;

use super::common::{Context, HandlerOutcome, code_of, dedup_by_key, group_refusal};
use crate::groups::GroupError;
use crate::protocol::Str;
use crate::protocol::messages::delete_groups::*;
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DeleteGroupsRequest,
) -> HandlerOutcome<DeleteGroupsResponse> {
    dedup_by_key(&mut request.groups_names, Str::clone);
    let coordinators = match cx.group_coordinators() {
        Ok(coordinators) => coordinators,
        Err(error) => return refuse(access, request.groups_names, &error).into(),
    };
    let group_ids: HashSet<Str> = request.groups_names.iter().cloned().collect();

    let outcome = cx
        .respond_from_groups(&coordinators.groups, |groups, env| {
            let mut results = Vec::new();
            for group_id in request.groups_names {
                let error_code = match access.check(Operation::Delete, Resource::Group(&group_id)) {
                    Ok(()) => code_of(groups.delete_group(env, &group_id)),
                    Err(denied) => denied.into(),
                };
                results.push(DeletableGroupResult { group_id, error_code, error_message: None });
            }
            DeleteGroupsResponse { results, ..Default::default() }
        })
        .await;

    // The share coordinator drops the delivery state of the share groups that are gone now.
    coordinators.shares.reconcile(|key| group_ids.contains(&key.group_id)).await;
    outcome
}

fn refuse(access: Access<'_>, group_ids: Vec<Str>, error: &GroupError) -> DeleteGroupsResponse {
    let results = group_ids.into_iter().map(|group_id| {
        let error_code = group_refusal(access, Operation::Delete, &group_id, error).code;
        DeletableGroupResult { group_id, error_code, error_message: None }
    });
    DeleteGroupsResponse { results: results.collect(), ..Default::default() }
}
