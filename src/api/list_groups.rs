//! ListGroups. v4 filters by state and v5 by type, in any letter case.

use std::collections::HashSet;

use super::{Context, Outcome};
use crate::protocol::Str;
use crate::protocol::messages::list_groups::*;
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ListGroupsRequest,
) -> Outcome<ListGroupsResponse> {
    let set = |words: &[Str]| words.iter().map(|word| word.trim().to_ascii_lowercase()).collect::<HashSet<_>>();
    let (states, types) = (set(&request.states_filter), set(&request.types_filter));
    let passes =
        |filter: &HashSet<String>, word: &str| filter.is_empty() || filter.contains(&word.to_ascii_lowercase());
    let sees_all = access.allows(Operation::Describe, Resource::Cluster);
    let sees = |group: &ListedGroup| sees_all || access.allows(Operation::Describe, Resource::Group(&group.group_id));
    cx.ask_groups(|groups, _| {
        let wanted =
            groups.list().filter(|group| passes(&states, &group.group_state) && passes(&types, &group.group_type));
        ListGroupsResponse { groups: wanted.filter(sees).collect(), ..Default::default() }
    })
    .await
}
