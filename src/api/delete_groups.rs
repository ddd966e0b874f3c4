//! DeleteGroups. v3 has room for a message, which Kafka leaves empty for these errors.

use super::group_member::code;
use super::{Context, Outcome, dedup_by};
use crate::protocol::Str;
use crate::protocol::messages::delete_groups::*;

pub(super) async fn handle(cx: &Context<'_>, mut request: DeleteGroupsRequest) -> Outcome<DeleteGroupsResponse> {
    dedup_by(&mut request.groups_names, Str::clone);
    cx.ask_groups(|groups, env| {
        let delete = |group_id| DeletableGroupResult {
            error_code: code(groups.delete(env, &group_id)),
            group_id,
            error_message: None,
        };
        DeleteGroupsResponse { results: request.groups_names.into_iter().map(delete).collect(), ..Default::default() }
    })
    .await
}
