//! ListGroups lists the groups that the client may describe. v4 filters by state, and v5 by type.

use std::collections::HashSet;

use super::common::{Context, HandlerOutcome};
use crate::protocol::Str;
use crate::protocol::messages::list_groups::*;
use crate::security::{Access, Operation, Resource};

/// Matches any of some words, in any letter case. A filter without words matches everything.
struct WordFilter {
    lowercase_words: HashSet<String>,
}

impl WordFilter {
    fn new(words: &[Str]) -> Self {
        Self { lowercase_words: words.iter().map(|word| word.trim().to_ascii_lowercase()).collect() }
    }

    fn matches(&self, word: &str) -> bool {
        self.lowercase_words.is_empty() || self.lowercase_words.contains(&word.to_ascii_lowercase())
    }
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ListGroupsRequest,
) -> HandlerOutcome<ListGroupsResponse> {
    let Ok(coordinator) = cx.group_coordinator_without_min_in_sync() else {
        return ListGroupsResponse { error_code: cx.empty_list_code(), ..Default::default() }.into();
    };
    let states = WordFilter::new(&request.states_filter);
    let types = WordFilter::new(&request.types_filter);
    let may_describe_all = access.allows(Operation::Describe, Resource::Cluster);

    cx.describe_groups(coordinator, |groups, _| {
        let listed = groups
            .list()
            .filter(|group| states.matches(&group.group_state) && types.matches(&group.group_type))
            .filter(|group| may_describe_all || access.allows(Operation::Describe, Resource::Group(&group.group_id)));
        ListGroupsResponse { groups: listed.collect(), ..Default::default() }
    })
    .await
}
