//! AlterShareGroupOffsets, for a group without members. It forgets what the group has done in those partitions.

use std::collections::HashMap;

use super::{ApiError, Context, Outcome};
use crate::protocol::messages::alter_share_group_offsets::*;
use crate::protocol::{Offset, Str, TopicIdPartition};
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: AlterShareGroupOffsetsRequest,
) -> Outcome<AlterShareGroupOffsetsResponse> {
    let find = |topic: &Str, index| -> Result<TopicIdPartition, ApiError> {
        access.check(Operation::Read, Resource::Topic(topic))?;
        let topic = cx.broker.topics.named(topic)?;
        Ok(topic.partition(index).map(|_| TopicIdPartition::new(topic.id, index))?)
    };
    let found = request
        .topics
        .iter()
        .map(|topic| Vec::from_iter(topic.partitions.iter().map(|it| find(&topic.topic_name, it.partition_index))));
    let (found, group) = (Vec::from_iter(found), &request.group_id);
    let (mut ticket, shared) = cx
        .broker
        .groups()
        .with_groups(|groups, env| groups.share_partitions(env, group, found.iter().flatten().flatten().copied()))
        .await;
    if let Err(error) = shared {
        return Outcome::After(ticket, refuse(request, error.into()));
    }
    // Of a partition that is named twice the last counts, and it is written once.
    let asked = request.topics.iter().flat_map(|topic| &topic.partitions).zip(found.iter().flatten());
    let starts: HashMap<_, _> =
        asked.filter_map(|(it, found)| Some((*found.as_ref().ok()?, it.start_offset))).collect();
    let start_of = |partition| starts.get(&partition).copied().filter(|start| *start >= Offset(0));
    let mut responses = Vec::new();
    for (topic, found) in request.topics.iter().zip(found) {
        let (topic_id, mut partitions) =
            (found.iter().flatten().map(|partition| partition.topic_id).next().unwrap_or_default(), Vec::new());
        for (asked, found) in topic.partitions.iter().zip(found) {
            let outcome = match found {
                Ok(it) => cx.broker.shares().reset_start_offset(group, it, start_of(it)).await.map_err(ApiError::from),
                Err(refusal) => Err(refusal),
            };
            let (error_code, error_message) = ApiError::fields(&outcome);
            partitions.push(AlterShareGroupOffsetsResponsePartition {
                partition_index: asked.partition_index,
                error_code,
                error_message,
            });
            ticket = ticket.max(outcome.unwrap_or_default());
        }
        responses.push(AlterShareGroupOffsetsResponseTopic {
            topic_name: topic.topic_name.clone(),
            topic_id,
            partitions,
        });
    }
    Outcome::After(ticket, AlterShareGroupOffsetsResponse { responses, ..Default::default() })
}

pub(super) fn refuse(
    _: AlterShareGroupOffsetsRequest,
    ApiError { code, message }: ApiError,
) -> AlterShareGroupOffsetsResponse {
    AlterShareGroupOffsetsResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
