//! Copies the groups' committed offsets. No offset is set further than its partition has been copied.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use regex_lite::Regex;

use super::source::{BrokerAddress, SourceCluster, SourceMetadata};
use super::{MirrorContext, MirrorError};
use crate::broker::Broker;
use crate::groups::PartitionCommit;
use crate::protocol::messages::list_groups::*;
use crate::protocol::messages::offset_fetch::*;
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, Uuid};
use crate::topics::{Topic, TopicRef};

const LIST_GROUPS_VERSIONS: RangeInclusive<i16> = 3..=5;
const OFFSET_FETCH_VERSIONS: RangeInclusive<i16> = 8..=9;
const GROUPS_PER_REQUEST: usize = 100;

/// Copies the offsets of all groups in the mirrored topics. If a broker fails, the groups of the other brokers are
/// still copied, and the first error is returned.
pub(super) async fn copy_committed_offsets(
    context: &MirrorContext,
    source: &mut SourceCluster,
    metadata: &SourceMetadata,
    pattern: &Regex,
) -> Result<(), MirrorError> {
    let mirrored_ids: HashSet<Uuid> = metadata.mirrored_topics(pattern).map(|topic| topic.topic_id).collect();
    let mut outcome = Ok(());
    for coordinator in metadata.brokers.values() {
        let result = copy_from_coordinator(context, source, coordinator, &mirrored_ids).await;
        outcome = outcome.and(result);
    }
    outcome
}

/// Copies the offsets of the groups that one broker coordinates, which are the groups that the broker lists.
async fn copy_from_coordinator(
    context: &MirrorContext,
    source: &mut SourceCluster,
    coordinator: &BrokerAddress,
    mirrored_ids: &HashSet<Uuid>,
) -> Result<(), MirrorError> {
    let listing: ListGroupsResponse =
        source.call(coordinator, LIST_GROUPS_VERSIONS, &ListGroupsRequest::default()).await?;
    let mut groups = listing.groups;
    for group in groups.extract_if(.., |group| group.group_type.eq_ignore_ascii_case("share")) {
        context.status.warn_once(format!("the share group {:?} is not copied", &*group.group_id));
    }

    for chunk in groups.chunks(GROUPS_PER_REQUEST) {
        let request = OffsetFetchRequest { groups: chunk.iter().map(all_offsets_of).collect(), ..Default::default() };
        let response: OffsetFetchResponse = source.call(coordinator, OFFSET_FETCH_VERSIONS, &request).await?;
        for group in &response.groups {
            store_offsets(context, group, mirrored_ids).await;
        }
    }
    Ok(())
}

fn all_offsets_of(group: &ListedGroup) -> OffsetFetchRequestGroup {
    OffsetFetchRequestGroup { group_id: group.group_id.clone(), topics: None, ..Default::default() }
}

async fn store_offsets(context: &MirrorContext, group: &OffsetFetchResponseGroup, mirrored_ids: &HashSet<Uuid>) {
    let broker = &*context.broker;
    let Some(coordinators) = broker.loaded_coordinators() else { return };
    // The commits are built under the groups' lock, so that no partition is truncated between the read of its high
    // watermark and the write of the offset.
    let store = coordinators.groups.with_groups(|groups, env| {
        let commits = group.topics.iter().flat_map(|topic| topic_commits(broker, topic, mirrored_ids)).collect();
        groups.copy_offsets(env, &group.group_id, commits)
    });
    let (_ticket, outcome) = store.await;
    if let Err(error) = outcome {
        context.status.warn_once(format!("offsets of group {:?} are not copied: {error}", &*group.group_id));
    }
}

/// Returns the commits for one topic of a group. A topic that is not mirrored has none.
fn topic_commits(
    broker: &Broker,
    fetched: &OffsetFetchResponseTopics,
    mirrored_ids: &HashSet<Uuid>,
) -> Vec<PartitionCommit> {
    let Ok(topic) = broker.topics.get_by_name(&fetched.name) else { return Vec::new() };
    if !mirrored_ids.contains(&topic.id) {
        return Vec::new();
    }
    fetched.partitions.iter().filter_map(|partition| partition_commit(&topic, partition)).collect()
}

/// Returns the commit for one partition, with the offset capped at the high watermark of the copy.
fn partition_commit(topic: &Topic, fetched: &OffsetFetchResponsePartitions) -> Option<PartitionCommit> {
    let log = topic.partition(fetched.partition_index).ok()?;
    let offset = fetched.committed_offset.min(log.offset_snapshot().high_watermark);
    if fetched.error_code != ErrorCode::NONE || offset < Offset(0) {
        return None;
    }

    // The source's leader epoch describes the source's offset, and not a lower one.
    let is_capped = offset != fetched.committed_offset;
    Some(PartitionCommit {
        topic: TopicRef::Name(topic.name.clone()),
        partition: fetched.partition_index,
        offset,
        leader_epoch: if is_capped { LeaderEpoch::NONE } else { fetched.committed_leader_epoch },
        metadata: fetched.metadata.clone().unwrap_or_default(),
    })
}
