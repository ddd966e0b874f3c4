//! The console's routes for groups, their members and their lag.

use std::cmp::Reverse;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::request::{HttpError, RequestContext};
use crate::broker::Coordinators;
use crate::protocol::{Offset, Str, TopicPartition};
use crate::security::{Operation, Resource};

/// A member's row lists at most this many partitions of each topic.
const MAX_LISTED_PARTITIONS: usize = 32;

/// How far a group has come in one partition.
pub(super) struct PartitionLag {
    pub topic: Str,
    pub partition: i32,
    /// The committed offset, or the start offset for a share group.
    pub offset: Offset,
    pub high_watermark: Offset,
    pub lag: i64,
}

/// A group as the console and the metrics show it.
pub(super) struct GroupStats {
    pub id: Str,
    pub group_type: Str,
    pub state: Str,
    pub member_count: usize,
    /// The partitions of the topics that the user may describe, ordered by topic and partition.
    pub partitions: Vec<PartitionLag>,
}

impl RequestContext<'_> {
    /// Returns the ids of the groups that the user may describe, in order. Only the leader of a replica set knows any.
    pub(super) fn visible_group_ids(&self) -> Vec<Str> {
        let Ok(coordinators) = self.broker.coordinators() else { return Vec::new() };
        let mut ids = coordinators.groups.inspect(|groups, _| groups.ids());
        ids.retain(|id| self.access.allows(Operation::Describe, Resource::Group(id)));
        ids.sort_unstable();
        ids
    }

    /// Returns `None` if the group does not exist. The coordinator is locked for this group only, so that a listing of
    /// many groups does not hold up their members.
    pub(super) fn group_stats(&self, id: Str) -> Option<GroupStats> {
        let coordinators = self.broker.coordinators().ok()?;
        let overview = coordinators.groups.inspect(|groups, _| groups.overview(&id))?;
        let share_positions = coordinators.shares.inspect_positions(&id);

        let mut partitions = Vec::new();
        for (TopicPartition { topic, partition }, offset) in overview.offsets {
            if let Some(committed) = self.partition_lag(topic, partition, offset) {
                partitions.push(committed);
            }
        }
        for (partition, position) in share_positions {
            if let Some(shared) = self.partition_lag(partition.topic, partition.partition, position.start_offset) {
                // A share group may be done with records past its start offset, so its coordinator computes the lag.
                partitions.push(PartitionLag { lag: position.lag, ..shared });
            }
        }
        Some(GroupStats {
            id,
            group_type: overview.kind,
            state: overview.state,
            member_count: overview.member_count,
            partitions,
        })
    }

    /// Returns `None` if the partition is gone, the offset is not set, or the user may not describe the topic.
    fn partition_lag(&self, topic_name: Str, partition: i32, offset: Offset) -> Option<PartitionLag> {
        let topic = self.broker.topics.get_by_name(&topic_name).ok()?;
        if offset < Offset(0) || !self.may_describe_topic(&topic_name) {
            return None;
        }
        let high_watermark = topic.partition(partition).ok()?.offset_snapshot().high_watermark;
        let lag = (high_watermark - offset).max(0);
        Some(PartitionLag { topic: topic_name, partition, offset, high_watermark, lag })
    }

    /// Returns the coordinators, or else an error that names the node which has them.
    fn leader_coordinators(&self) -> Result<&Coordinators, HttpError> {
        self.broker.coordinators().map_err(|_| {
            let message = match self.broker.replica.as_ref().and_then(|node| node.view().leader_id) {
                Some(leader_id) => format!("Only the leader knows the groups. Open the console of node {leader_id}."),
                None => "Only the leader knows the groups, and this node knows of no leader.".into(),
            };
            HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })
    }

    /// Returns the `group` parameter, if the user may describe that group.
    fn requested_group_id(&self) -> Result<&str, HttpError> {
        let id = self.query.text("group");
        self.access.check(Operation::Describe, Resource::Group(id))?;
        Ok(id)
    }
}

/// Serves `/api/groups`.
pub(super) fn list(context: &RequestContext<'_>) -> Result<Value, HttpError> {
    context.leader_coordinators()?;
    let matches_search = context.query.search_filter();
    let mut ids = context.visible_group_ids();
    ids.retain(|id| matches_search(id));

    context.query.paginate(ids, |id| match context.group_stats(id.clone()) {
        Some(group) => group_summary(&group),
        // The group was deleted after the ids were listed.
        None => json!({ "id": *id, "kind": "", "state": "Dead", "members": 0, "lag": 0 }),
    })
}

/// Serves `/api/group`, which lists the partitions of one group. The partitions with the most lag come first.
pub(super) fn offsets(context: &RequestContext<'_>) -> Result<Value, HttpError> {
    let id = context.requested_group_id()?;
    context.leader_coordinators()?;
    let Some(mut group) = context.group_stats(id.into()) else {
        return Err(HttpError::new(StatusCode::NOT_FOUND, "There is no such group."));
    };
    let summary = group_summary(&group);

    group.partitions.sort_by_key(|partition| Reverse(partition.lag));
    let mut page = context.query.paginate(group.partitions, partition_row)?;
    page["group"] = summary;
    Ok(page)
}

/// Serves `/api/members`, which lists the members of one group with their assigned partitions.
pub(super) fn members(context: &RequestContext<'_>) -> Result<Value, HttpError> {
    let id = context.requested_group_id()?;
    let members = context.leader_coordinators()?.groups.inspect(|groups, catalog| groups.member_overviews(catalog, id));

    context.query.paginate(members, |member| {
        let topics: Vec<Value> = member
            .partitions
            .iter()
            .filter(|(topic, _)| context.may_describe_topic(topic))
            .map(|(topic, partitions)| assignment_summary(topic, partitions))
            .collect();
        json!({ "id": *member.id, "client": *member.client.id, "host": *member.client.host, "topics": topics })
    })
}

fn group_summary(group: &GroupStats) -> Value {
    json!({
        "id": *group.id,
        "kind": *group.group_type,
        "state": *group.state,
        "members": group.member_count,
        "lag": group.partitions.iter().map(|partition| partition.lag).sum::<i64>(),
    })
}

fn partition_row(PartitionLag { topic, partition, offset, high_watermark, lag }: PartitionLag) -> Value {
    json!({ "topic": *topic, "partition": partition, "offset": offset.0, "end": high_watermark.0, "lag": lag })
}

fn assignment_summary(topic: &str, partitions: &[i32]) -> Value {
    let listed = &partitions[..partitions.len().min(MAX_LISTED_PARTITIONS)];
    json!({ "topic": topic, "count": partitions.len(), "first": listed })
}
