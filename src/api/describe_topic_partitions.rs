//! DescribeTopicPartitions describes topics in the order of their names, a page of partitions at a time. No topics
//! means all topics.

use std::ops::Range;

use super::common::{Cluster, Context, HandlerOutcome};
use crate::protocol::messages::describe_topic_partitions::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Denied, Operation, Resource};
use crate::topics::{Topic, name};

/// The topics that are left to describe.
struct TopicListing {
    /// The names of the topics that the client may describe, in order, from the cursor on.
    names: Vec<Str>,
    /// Whether the request asks for all topics. Then a topic that is denied or has just been deleted is left out.
    wants_all: bool,
    /// The errors of the topics that the request names and the client may not describe.
    denied: Vec<DescribeTopicPartitionsResponseTopic>,
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DescribeTopicPartitionsRequest,
) -> HandlerOutcome<DescribeTopicPartitionsResponse> {
    let names: Vec<_> = request.topics.into_iter().map(|topic| topic.name).collect();
    if let Some(cursor) = &request.cursor
        && !is_valid_cursor(cursor, &names)
    {
        let topics = names.into_iter().map(|name| topic_error(name, ErrorCode::INVALID_REQUEST)).collect();
        return DescribeTopicPartitionsResponse { topics, ..Default::default() }.into();
    }

    let cluster = cx.cluster_with_leader().await;
    if names.is_empty()
        && let Err(reason) = cx.check_knows_topics(&cluster)
    {
        return HandlerOutcome::Close(reason);
    }

    let cursor = request.cursor.unwrap_or_default();
    let listing = list_topics(cx, access, names, &cursor);
    let limit = (request.response_partition_limit.max(1) as usize).min(cx.broker.settings.describe_partition_limit);
    let mut response = describe_page(cx, &cluster, &listing, &cursor, limit);

    for topic in &mut response.topics {
        let name = topic.name.as_deref().unwrap_or_default();
        topic.topic_authorized_operations = access.authorized_operations(Resource::Topic(name));
    }
    response.topics.extend(listing.denied);
    response.into()
}

fn is_valid_cursor(cursor: &Cursor, requested_names: &[Str]) -> bool {
    let is_requested = requested_names.is_empty() || requested_names.contains(&cursor.topic_name);
    is_requested && cursor.partition_index >= 0
}

fn list_topics(cx: &Context<'_>, access: Access<'_>, mut names: Vec<Str>, cursor: &Cursor) -> TopicListing {
    let wants_all = names.is_empty();
    if wants_all {
        names.extend(cx.broker.topics.all().iter().map(|topic| topic.name.clone()));
    }
    names.sort_unstable();
    names.dedup();
    names.retain(|name| *name >= cursor.topic_name);

    let mut listing = TopicListing { names: Vec::new(), wants_all, denied: Vec::new() };
    for name in names {
        if wants_all {
            if access.allows(Operation::Describe, Resource::Topic(&name)) {
                listing.names.push(name);
            }
        } else if let Err(denied) = access.check(Operation::Describe, Resource::Topic(&name)) {
            listing.denied.push(denied_topic(name, denied));
        } else {
            listing.names.push(name);
        }
    }
    listing
}

/// Describes up to `limit` partitions from the cursor on. If more are left, the response has the next cursor.
fn describe_page(
    cx: &Context<'_>,
    cluster: &Cluster,
    listing: &TopicListing,
    cursor: &Cursor,
    limit: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let mut partitions_left = limit;
    for name in &listing.names {
        if partitions_left == 0 {
            response.next_cursor = Some(ResponseCursor { topic_name: name.clone(), partition_index: 0 });
            break;
        }
        let topic = match cx.broker.topics.get_by_validated_name(name) {
            Ok(topic) => topic,
            Err(_) if listing.wants_all => continue,
            Err(error) => {
                response.topics.push(topic_error(name.clone(), cluster.missing_topic_code(error)));
                continue;
            }
        };

        let first = if *name == cursor.topic_name { cursor.partition_index as usize } else { 0 };
        let end = topic.partitions.len().min(first + partitions_left);
        partitions_left -= end.saturating_sub(first);
        response.topics.push(describe_topic(cx, cluster, &topic, first..end));
        if end < topic.partitions.len() {
            response.next_cursor = Some(ResponseCursor { topic_name: name.clone(), partition_index: end as i32 });
            break;
        }
    }
    response
}

fn describe_topic(
    cx: &Context<'_>,
    cluster: &Cluster,
    topic: &Topic,
    indexes: Range<usize>,
) -> DescribeTopicPartitionsResponseTopic {
    let state = cx.partition_state(cluster, topic);
    let partitions = indexes.map(|index| DescribeTopicPartitionsResponsePartition {
        error_code: state.error_code,
        partition_index: index as i32,
        leader_id: state.leader_id,
        leader_epoch: state.leader_epoch,
        replica_nodes: state.replicas.all.clone(),
        isr_nodes: state.replicas.in_sync.clone(),
        offline_replicas: state.replicas.offline.clone(),
        eligible_leader_replicas: Some(Vec::new()),
        last_known_elr: Some(Vec::new()),
    });
    DescribeTopicPartitionsResponseTopic {
        error_code: ErrorCode::NONE,
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

fn topic_error(name: Str, error_code: ErrorCode) -> DescribeTopicPartitionsResponseTopic {
    let is_internal = name::is_internal(&name);
    DescribeTopicPartitionsResponseTopic { error_code, name: Some(name), is_internal, ..Default::default() }
}

/// Returns the error of a denied topic, which does not even tell whether the topic is internal.
fn denied_topic(name: Str, denied: Denied) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic { is_internal: false, ..topic_error(name, denied.into()) }
}
