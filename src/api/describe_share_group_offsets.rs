//! DescribeShareGroupOffsets reports the start offsets of share groups. No list of topics means all that a group has
//! offsets for. v1 adds the lag.

use std::collections::HashMap;

use super::common::{ApiError, Context, HandlerOutcome, dedup_by_key};
use crate::groups::{GroupCoordinator, group_by_topic};
use crate::log::{Log, Ticket};
use crate::protocol::messages::describe_share_group_offsets::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestGroup as RequestGroup,
    DescribeShareGroupOffsetsRequestTopic as RequestTopic, DescribeShareGroupOffsetsResponse,
    DescribeShareGroupOffsetsResponseGroup as ResponseGroup,
    DescribeShareGroupOffsetsResponsePartition as ResponsePartition,
    DescribeShareGroupOffsetsResponseTopic as ResponseTopic,
};
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, Str, TopicIdPartition, Uuid};
use crate::security::{Access, Operation, Resource};
use crate::shares::{ShareCoordinator, SharePosition};

/// Looks up one group's positions and remembers them, so that naming a partition again costs little.
struct PositionCache<'a> {
    coordinator: &'a ShareCoordinator,
    group_id: Str,
    positions: HashMap<TopicIdPartition, Option<SharePosition>>,
    /// The client may be told the positions once this ticket is complete.
    ticket: Ticket,
}

impl PositionCache<'_> {
    async fn get(&mut self, partition: TopicIdPartition, log: &Log) -> Option<SharePosition> {
        if let Some(known) = self.positions.get(&partition) {
            return *known;
        }

        let mut position = None;
        if let Some((written, found)) = self.coordinator.position(&self.group_id, partition, log).await {
            self.ticket = self.ticket.max(written.without_min_in_sync());
            position = Some(found);
        }
        self.positions.insert(partition, position);
        position
    }
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DescribeShareGroupOffsetsRequest,
) -> HandlerOutcome<DescribeShareGroupOffsetsResponse> {
    dedup_by_key(&mut request.groups, |group| group.group_id.clone());

    let mut ticket = Ticket::DONE;
    let mut groups = Vec::new();
    for requested in request.groups {
        let (written, group) = describe_group(cx, access, requested).await;
        ticket = ticket.max(written);
        groups.push(group);
    }
    HandlerOutcome::RespondAfter(ticket, DescribeShareGroupOffsetsResponse { groups, ..Default::default() })
}

/// Describes one group. The client may be told the result once the ticket is complete.
async fn describe_group(cx: &Context<'_>, access: Access<'_>, requested: RequestGroup) -> (Ticket, ResponseGroup) {
    let group_id = requested.group_id;
    if let Err(denied) = access.check(Operation::Describe, Resource::Group(&group_id)) {
        return (Ticket::DONE, failed_group(group_id, denied.into()));
    }
    let coordinators = match cx.group_coordinators() {
        Ok(coordinators) => coordinators,
        Err(error) => return (Ticket::DONE, failed_group(group_id, error.into())),
    };

    let requested_topics = match requested.topics {
        Some(topics) => topics,
        None => topics_of_group(cx, &coordinators.groups, access, &group_id).await,
    };
    let mut positions = PositionCache {
        coordinator: &coordinators.shares,
        group_id: group_id.clone(),
        positions: HashMap::new(),
        ticket: Ticket::DONE,
    };
    let mut topics = Vec::new();
    for topic in requested_topics {
        topics.push(describe_topic(cx, access, topic, &mut positions).await);
    }
    (positions.ticket, ResponseGroup { group_id, topics, error_code: ErrorCode::NONE, error_message: None })
}

fn failed_group(group_id: Str, error: ApiError) -> ResponseGroup {
    ResponseGroup { group_id, topics: Vec::new(), error_code: error.code, error_message: Some(error.message) }
}

/// Returns the group's partitions in the topics that still exist and that the client may describe. An unknown group has
/// none.
async fn topics_of_group(
    cx: &Context<'_>,
    coordinator: &GroupCoordinator,
    access: Access<'_>,
    group_id: &str,
) -> Vec<RequestTopic> {
    let with_name = |(topic_id, partitions)| {
        let topic = cx.broker.topics.get_by_id(topic_id).ok()?;
        Some(RequestTopic { topic_name: topic.name.clone(), partitions })
    };
    let (_, topics) = coordinator
        .with_groups(|groups, _| {
            groups.initialized_share_partitions(group_id).map(|partitions| group_by_topic(partitions, with_name))
        })
        .await;

    let existing = topics.unwrap_or_default().into_iter().flatten();
    existing.filter(|topic| access.allows(Operation::Describe, Resource::Topic(&topic.topic_name))).collect()
}

/// Describes the requested partitions of a topic. A topic or partition that does not exist has no offset, and that is
/// no error.
async fn describe_topic(
    cx: &Context<'_>,
    access: Access<'_>,
    requested: RequestTopic,
    positions: &mut PositionCache<'_>,
) -> ResponseTopic {
    let mut error_code = ErrorCode::NONE;
    let mut topic = None;
    match access.check(Operation::Describe, Resource::Topic(&requested.topic_name)) {
        Ok(()) => topic = cx.broker.topics.get_by_name(&requested.topic_name).ok(),
        Err(denied) => error_code = denied.into(),
    }

    let mut partitions = Vec::new();
    for partition_index in requested.partitions {
        let mut response =
            ResponsePartition { partition_index, start_offset: Offset::NONE, error_code, ..Default::default() };
        if let Some(topic) = &topic
            && let Ok(log) = topic.partition(partition_index)
            && let Some(position) = positions.get(TopicIdPartition::new(topic.id, partition_index), log).await
        {
            response.start_offset = position.start_offset;
            response.lag = position.lag;
            response.leader_epoch = log.epoch_at(position.start_offset).max(LeaderEpoch(0));
        }
        partitions.push(response);
        tokio::task::coop::consume_budget().await;
    }

    let topic_id = topic.map_or(Uuid::nil(), |topic| topic.id);
    ResponseTopic { topic_name: requested.topic_name, topic_id, partitions }
}
