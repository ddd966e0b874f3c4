//! DeleteTopics. v3 has an error of its own for deletion being off, and v6 takes a name or an id for each topic.

use super::{ApiError, Context, dedup_by, on_accepted, repeated};
use crate::broker::ReadOnly;
use crate::protocol::messages::delete_topics::*;
use crate::protocol::{ErrorCode, Uuid};
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let mut asked: Vec<_> =
        by_name.chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id))).collect();
    let twice = repeated(asked.iter().cloned());
    dedup_by(&mut asked, Clone::clone);

    let deletes_all = access.allows(Operation::Delete, Resource::Cluster);
    let check =
        |operation, name: &str| if deletes_all { Ok(()) } else { access.check(operation, Resource::Topic(name)) };
    let by_name = |name: &str| {
        check(Operation::Describe, name)?;
        let topic = cx.broker.topics.named(name)?;
        Ok(check(Operation::Delete, name).map(|()| topic)?)
    };
    let mut found: Vec<_> = Vec::new();
    for entry in &mut asked {
        found.push(match &*entry {
            _ if !cx.broker.settings.delete_topics => Err(disabled(cx)),
            (None, id) if id.is_nil() => Err(ApiError::invalid_request("Neither topic name nor id were specified.")),
            (Some(_), id) if !id.is_nil() => {
                Err(ApiError::invalid_request("You may not specify both topic name and topic id."))
            }
            (Some(_), _) if twice.contains(entry) => Err(ApiError::invalid_request("Duplicate topic name.")),
            (None, _) if twice.contains(entry) => Err(ApiError::invalid_request("Duplicate topic id.")),
            (Some(name), _) => by_name(name),
            (None, id) => cx.broker.topics.with_id(*id).map_err(ApiError::from).and_then(|topic| {
                entry.0 = access.allows(Operation::Describe, Resource::Topic(&topic.name)).then(|| topic.name.clone());
                Ok(check(Operation::Delete, &topic.name).map(|()| topic)?)
            }),
        });
    }
    // From here on a topic that exists is known by both, and one that was named both ways is refused, once.
    for (entry, topic) in asked.iter_mut().zip(&found) {
        if let Ok(topic) = topic {
            *entry = (Some(topic.name.clone()), topic.id);
        }
    }
    let both_ways = repeated(found.iter().flatten().map(|topic| topic.id));
    let plan = found.into_iter().map(|topic| match topic? {
        _ if cx.broker.is_mirror() => Err(ReadOnly.into()),
        topic if both_ways.contains(&topic.id) => {
            Err(ApiError::invalid_request("The provided topic name maps to an ID that was already supplied."))
        }
        topic => cx.mutate(topic.partitions.len(), 5).map(|()| topic.id),
    });
    let outcomes = on_accepted(plan.collect(), async |ids: Vec<_>| cx.broker.delete_topics(&ids).await).await;
    let result = |((name, topic_id), outcome)| {
        let (error_code, error_message) = ApiError::fields(&outcome);
        DeletableTopicResult { name, topic_id, error_code, error_message }
    };
    let mut responses = asked.into_iter().zip(outcomes).map(result).collect();
    dedup_by(&mut responses, |result| (result.name.clone(), result.topic_id));
    DeleteTopicsResponse { responses, ..Default::default() }
}

fn disabled(cx: &Context<'_>) -> ApiError {
    let code = if cx.version() < 3 { ErrorCode::INVALID_REQUEST } else { ErrorCode::TOPIC_DELETION_DISABLED };
    ApiError::new(code, "Topic deletion is disabled.")
}
