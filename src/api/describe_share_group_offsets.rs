//! DescribeShareGroupOffsets. v1 adds the lag.

use std::collections::hash_map::{Entry, HashMap};

use super::{ApiError, Context, Outcome, dedup_by};
use crate::groups::by_topic;
use crate::log::Ticket;
use crate::protocol::messages::describe_share_group_offsets::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestTopic as Asked,
    DescribeShareGroupOffsetsResponse, DescribeShareGroupOffsetsResponseGroup as GroupAnswer,
    DescribeShareGroupOffsetsResponsePartition as PartitionAnswer,
    DescribeShareGroupOffsetsResponseTopic as TopicAnswer,
};
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, Str, TopicIdPartition};
use crate::security::{Access, Operation, Resource};
use crate::shares::SharePosition;

/// What has been looked up for a group, so that naming a partition again costs little.
type Positions = HashMap<TopicIdPartition, Option<(Ticket, SharePosition)>>;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DescribeShareGroupOffsetsRequest,
) -> Outcome<DescribeShareGroupOffsetsResponse> {
    dedup_by(&mut request.groups, |group| group.group_id.clone());
    let (mut ticket, mut groups) = (Ticket::DONE, Vec::new());
    for group in request.groups {
        let id = group.group_id;
        let asked = match (access.check(Operation::Describe, Resource::Group(&id)), group.topics) {
            (Err(denied), _) => Err(denied.into()),
            (_, Some(topics)) => Ok(topics),
            (_, None) => all_of(cx, access, &id).await,
        };
        let ((error_code, error_message), mut topics) = (ApiError::fields(&asked), Vec::new());
        let mut positions = Positions::new();
        for topic in asked.unwrap_or_default() {
            topics.push(describe(cx, access, &id, topic, &mut positions).await);
        }
        ticket = positions.into_values().flatten().map(|(written, ..)| written).fold(ticket, Ticket::max);
        groups.push(GroupAnswer { group_id: id, topics, error_code, error_message });
    }
    Outcome::After(ticket, DescribeShareGroupOffsetsResponse { groups, ..Default::default() })
}

async fn all_of(cx: &Context<'_>, access: Access<'_>, group: &str) -> Result<Vec<Asked>, ApiError> {
    let named =
        |(id, partitions)| Some(Asked { topic_name: cx.broker.topics.with_id(id).ok()?.name.clone(), partitions });
    let (_, all) = cx
        .broker
        .groups()
        .with_groups(|groups, _| groups.shared_partitions(group).map(|all| by_topic(all, named)))
        .await;
    Ok(all
        .unwrap_or_default()
        .into_iter()
        .flatten()
        .filter(|it| access.allows(Operation::Describe, Resource::Topic(&it.topic_name)))
        .collect())
}

/// What does not exist has no offset, and that is no error.
async fn describe(
    cx: &Context<'_>,
    access: Access<'_>,
    group: &Str,
    asked: Asked,
    positions: &mut Positions,
) -> TopicAnswer {
    let allowed = access.check(Operation::Describe, Resource::Topic(&asked.topic_name));
    let (topic, mut partitions) =
        (cx.broker.topics.named(&asked.topic_name).ok().filter(|_| allowed.is_ok()), Vec::new());
    for partition_index in asked.partitions {
        let error_code = allowed.err().map_or(ErrorCode::NONE, ErrorCode::from);
        let mut answer =
            PartitionAnswer { partition_index, start_offset: Offset::NONE, error_code, ..Default::default() };
        if let Some((topic, Ok(log))) = topic.as_ref().map(|topic| (topic, topic.partition(partition_index))) {
            let position = match positions.entry(TopicIdPartition::new(topic.id, partition_index)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let position = cx.broker.shares().position(group, *new.key(), log).await;
                    *new.insert(position)
                }
            };
            if let Some((_, SharePosition { start_offset: start, lag })) = position {
                (answer.start_offset, answer.lag) = (start, lag);
                answer.leader_epoch = log.epoch_at(start).max(LeaderEpoch(0));
            }
        }
        partitions.push(answer);
        tokio::task::coop::consume_budget().await;
    }
    TopicAnswer { topic_name: asked.topic_name, topic_id: topic.map(|topic| topic.id).unwrap_or_default(), partitions }
}
