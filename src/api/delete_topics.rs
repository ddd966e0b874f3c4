//! DeleteTopics deletes topics. v3 has an error of its own for deletion being disabled, v5 can be rejected for the
//! client's quota, and v6 takes a name or an id for each topic.

use std::collections::HashSet;
use std::sync::Arc;

use super::common::{ApiError, Context, OverQuota, apply_to_valid, code_and_message, dedup_by_key, duplicates};
use crate::protocol::messages::delete_topics::*;
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::security::{Access, Denied, Operation, Resource};
use crate::topics::Topic;

const DELETION_DISABLED_ERROR_SINCE: i16 = 3;
const QUOTA_ERROR_SINCE: i16 = 5;

/// How the request, and later the response, identifies a topic. An id that is not known is nil.
#[derive(Clone, PartialEq, Eq, Hash)]
struct TopicNameAndId {
    name: Option<Str>,
    id: Uuid,
}

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let mut entries = requested_topics(request);
    let duplicate_entries = duplicates(entries.iter().cloned());
    dedup_by_key(&mut entries, TopicNameAndId::clone);

    let mut lookups = Vec::new();
    for entry in &mut entries {
        let lookup = find_deletable_topic(cx, access, entry, &duplicate_entries);
        if let Ok(topic) = &lookup {
            *entry = TopicNameAndId { name: Some(topic.name.clone()), id: topic.id };
        }
        lookups.push(lookup);
    }

    let named_both_ways = duplicates(lookups.iter().filter_map(|lookup| lookup.as_ref().ok()).map(|topic| topic.id));
    let checked = lookups.into_iter().map(|lookup| check_deletion(cx, &*lookup?, &named_both_ways)).collect();
    let results = apply_to_valid(checked, async |ids: Vec<_>| cx.broker.delete_topics(&ids).await).await;

    let responses = entries.into_iter().zip(results).map(|(entry, result)| {
        let (error_code, error_message) = code_and_message(&result);
        DeletableTopicResult { name: entry.name, topic_id: entry.id, error_code, error_message }
    });
    let mut responses = responses.collect();
    // A topic that was given both by name and by id has two equal entries by now, and gets its error once.
    dedup_by_key(&mut responses, |response| (response.name.clone(), response.topic_id));
    DeleteTopicsResponse { responses, ..Default::default() }
}

fn requested_topics(request: DeleteTopicsRequest) -> Vec<TopicNameAndId> {
    let before_v6 = request.topic_names.into_iter().map(|name| TopicNameAndId { name: Some(name), id: Uuid::nil() });
    let since_v6 = request.topics.into_iter().map(|topic| TopicNameAndId { name: topic.name, id: topic.topic_id });
    before_v6.chain(since_v6).collect()
}

/// Finds the topic that an entry means, and checks that the client may delete it. An entry that gives an id gets the
/// topic's name if the client may describe the topic, so that even an error can name it.
fn find_deletable_topic(
    cx: &Context<'_>,
    access: Access<'_>,
    entry: &mut TopicNameAndId,
    duplicate_entries: &HashSet<TopicNameAndId>,
) -> Result<Arc<Topic>, ApiError> {
    cx.check_controller()?;
    if !cx.broker.settings.delete_topic_enabled {
        return Err(deletion_disabled(cx));
    }
    if entry.name.is_none() && entry.id.is_nil() {
        return Err(ApiError::invalid_request("Neither topic name nor id were specified."));
    }
    if entry.name.is_some() && !entry.id.is_nil() {
        return Err(ApiError::invalid_request("You may not specify both topic name and topic id."));
    }
    if duplicate_entries.contains(entry) {
        let message = if entry.name.is_some() { "Duplicate topic name." } else { "Duplicate topic id." };
        return Err(ApiError::invalid_request(message));
    }

    let topic = match &entry.name {
        Some(name) => {
            check_right(access, Operation::Describe, name)?;
            cx.broker.topics.get_by_name(name)?
        }
        None => {
            let topic = cx.broker.topics.get_by_id(entry.id)?;
            if access.allows(Operation::Describe, Resource::Topic(&topic.name)) {
                entry.name = Some(topic.name.clone());
            }
            topic
        }
    };
    check_right(access, Operation::Delete, &topic.name)?;
    Ok(topic)
}

/// Checks a right on a topic. A client with the right to delete on the cluster needs no right on the topic.
fn check_right(access: Access<'_>, operation: Operation, topic: &str) -> Result<(), Denied> {
    if access.allows(Operation::Delete, Resource::Cluster) {
        return Ok(());
    }
    access.check(operation, Resource::Topic(topic))
}

/// Makes the last checks, charges the topic's partitions to the client's quota, and returns the topic's id.
fn check_deletion(cx: &Context<'_>, topic: &Topic, named_both_ways: &HashSet<Uuid>) -> Result<Uuid, ApiError> {
    cx.broker.check_not_mirror()?;
    if named_both_ways.contains(&topic.id) {
        return Err(ApiError::invalid_request("The provided topic name maps to an ID that was already supplied."));
    }
    cx.charge_mutations(topic.partitions.len(), OverQuota::RejectSince(QUOTA_ERROR_SINCE))?;
    Ok(topic.id)
}

fn deletion_disabled(cx: &Context<'_>) -> ApiError {
    let knows_error = cx.version() >= DELETION_DISABLED_ERROR_SINCE;
    let code = if knows_error { ErrorCode::TOPIC_DELETION_DISABLED } else { ErrorCode::INVALID_REQUEST };
    ApiError::new(code, "Topic deletion is disabled.")
}
