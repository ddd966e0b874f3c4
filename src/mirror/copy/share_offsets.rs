//! Copies the start offsets of share groups, and deletes those that the source has deleted.
//!
//! The source does not tell which records after a start offset are acknowledged. After a takeover those are delivered
//! again, and no record is skipped.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::copy_progress;
use super::findings::Findings;
use super::group_partitions::{CopiedOffsets, GroupPartition, GroupPartitions, PartitionsByTopic};
use super::source_groups::*;
use crate::broker::{Broker, Coordinators};
use crate::groups::{CopyOutcome, GroupError};
use crate::mirror::MirrorError;
use crate::mirror::source::{BrokerAddress, SourceCluster};
use crate::protocol::messages::describe_share_group_offsets::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestGroup as RequestGroup,
    DescribeShareGroupOffsetsRequestTopic as RequestTopic, DescribeShareGroupOffsetsResponse,
    DescribeShareGroupOffsetsResponseGroup as ResponseGroup,
};
use crate::protocol::{ErrorCode, Offset, Str, TopicIdPartition, owned};
use crate::shares::ShareError;

const DESCRIBE_SHARE_GROUP_OFFSETS_VERSIONS: RangeInclusive<i16> = 0..=1;

#[derive(Debug, thiserror::Error)]
enum StoreError {
    #[error(transparent)]
    Group(#[from] GroupError),
    #[error(transparent)]
    Share(#[from] ShareError),
}

/// Where a share group stands in one partition of the source.
#[derive(Clone)]
struct StartOffset {
    topic_name: Str,
    partition: TopicIdPartition,
    offset: Offset,
}

impl StartOffset {
    fn of_group<'a>(&'a self, group_id: &'a str) -> GroupPartition<'a> {
        GroupPartition { group_id, topic: &self.topic_name, partition: self.partition.partition }
    }
}

/// The source's start offsets that lie past the copied records, by group id. Whoever writes copied start offsets holds
/// the lock meanwhile.
#[derive(Default)]
pub(super) struct CappedStartOffsets(Mutex<BTreeMap<Str, Vec<StartOffset>>>);

impl CappedStartOffsets {
    /// Moves the capped start offsets as far as their records have been copied.
    pub async fn raise(&self, broker: &Broker) {
        let Some(coordinators) = broker.loaded_coordinators() else { return };
        let mut capped = self.0.lock().await;
        for (group_id, offsets) in capped.iter_mut() {
            // The next refresh meets the same error, and reports it.
            if let Ok(CopyOutcome::InUse) = store_start_offsets(broker, coordinators, group_id, offsets).await {
                offsets.clear();
            }
        }
        capped.retain(|_, offsets| !offsets.is_empty());
    }
}

pub(super) struct ShareOffsetCopier {
    copied: CopiedOffsets,
    capped: Arc<CappedStartOffsets>,
}

impl ShareOffsetCopier {
    /// This blocks on the disk.
    pub fn load(broker: &Broker, capped: Arc<CappedStartOffsets>) -> Self {
        Self { copied: CopiedOffsets::load(broker, "mirror-share-offsets.json"), capped }
    }

    pub async fn copy(
        &mut self,
        broker: &Broker,
        source: &mut SourceCluster,
        listings: &[GroupListing],
        topics: &MirroredTopics,
        findings: &mut Findings,
    ) -> Result<(), MirrorError> {
        let Some(coordinators) = broker.loaded_coordinators() else { return Ok(()) };
        let mut by_group = BTreeMap::new();
        let mut outcome = Ok(());
        for listing in listings {
            outcome = outcome.and(read_listed_groups(source, listing, topics, &mut by_group, findings).await);
        }

        // A group that has had members on the mirror keeps its own positions. The source's could lie past records
        // that it has not delivered.
        let (_, groups_in_use) = coordinators.groups.with_groups(|groups, _| groups.ids_of_groups_with_members()).await;
        self.copied.remove(broker, |item| groups_in_use.contains(item.group_id), findings).await;
        for (group_id, offsets) in &mut by_group {
            self.retain_replaceable(broker, coordinators, group_id, offsets, findings).await;
        }

        // The file comes first, or a crash would leave copies that pass for the mirror's own positions.
        let mut listed = GroupPartitions::default();
        for (group_id, offsets) in &by_group {
            if !groups_in_use.contains(group_id) {
                for offset in offsets {
                    listed.insert(offset.of_group(group_id));
                }
            }
        }
        if self.copied.add(broker, &listed, findings).await {
            self.store(broker, coordinators, by_group, findings).await;
        }
        outcome?;

        let unlisted = self.copied.unlisted(&listed, topics);
        let absent = find_absent_offsets(source, &unlisted, findings).await?;
        let deleted = self.copied.confirm_deleted(&absent, findings);
        self.delete(broker, coordinators, &deleted, topics, findings).await;
        Ok(())
    }

    /// Drops the offsets of the partitions in which the group has a position of its own on the mirror.
    async fn retain_replaceable(
        &self,
        broker: &Broker,
        coordinators: &Coordinators,
        group_id: &Str,
        offsets: &mut Vec<StartOffset>,
        findings: &mut Findings,
    ) {
        for offset in std::mem::take(offsets) {
            let is_own = !self.copied.contains(offset.of_group(group_id))
                && local_start_offset(broker, coordinators, group_id, offset.partition).await.is_some();
            if is_own {
                report_members_on_mirror(group_id, findings);
            } else {
                offsets.push(offset);
            }
        }
    }

    async fn store(
        &self,
        broker: &Broker,
        coordinators: &Coordinators,
        by_group: BTreeMap<Str, Vec<StartOffset>>,
        findings: &mut Findings,
    ) {
        let mut capped = self.capped.0.lock().await;
        for (group_id, mut offsets) in by_group {
            match store_start_offsets(broker, coordinators, &group_id, &mut offsets).await {
                Ok(CopyOutcome::Copied) => {}
                Ok(CopyOutcome::AwaitsRecords) => report_capped_offsets(&group_id, findings),
                Ok(CopyOutcome::InUse) => {
                    report_members_on_mirror(&group_id, findings);
                    offsets.clear();
                }
                Err(error) => {
                    findings.not_copied(format!("the offsets of group {:?} are not copied: {error}", &*group_id));
                    offsets.clear();
                }
            }
            capped.insert(group_id, offsets);
        }
    }

    async fn delete(
        &mut self,
        broker: &Broker,
        coordinators: &Coordinators,
        deleted: &GroupPartitions,
        topics: &MirroredTopics,
        findings: &mut Findings,
    ) {
        let mut done = HashSet::new();
        for (group_id, partitions) in deleted.by_group() {
            self.capped.0.lock().await.remove(group_id.as_str());
            match delete_start_offsets(coordinators, &group_id.as_str().into(), partitions, topics).await {
                Ok(()) => _ = done.insert(group_id.as_str()),
                Err(error) => {
                    findings
                        .not_copied(format!("offsets of group {group_id:?} are deleted only at the source: {error}"));
                }
            }
        }
        self.copied.remove(broker, |item| done.contains(item.group_id) && deleted.contains(item), findings).await;
    }
}

async fn describe_offsets(
    source: &mut SourceCluster,
    coordinator: &BrokerAddress,
    groups: impl Iterator<Item = RequestGroup>,
) -> Result<Vec<ResponseGroup>, MirrorError> {
    let request = DescribeShareGroupOffsetsRequest { groups: groups.collect() };
    let response: DescribeShareGroupOffsetsResponse =
        source.call(coordinator, DESCRIBE_SHARE_GROUP_OFFSETS_VERSIONS, &request).await?;
    Ok(response.groups)
}

/// Adds the start offsets of one coordinator's share groups in the mirrored topics to `by_group`.
async fn read_listed_groups(
    source: &mut SourceCluster,
    listing: &GroupListing,
    topics: &MirroredTopics,
    by_group: &mut BTreeMap<Str, Vec<StartOffset>>,
    findings: &mut Findings,
) -> Result<(), MirrorError> {
    let all_offsets_of = |group_id: &Str| RequestGroup { group_id: group_id.clone(), topics: None };
    for chunk in listing.share_groups.chunks(GROUPS_PER_REQUEST) {
        for group in describe_offsets(source, &listing.coordinator, chunk.iter().map(all_offsets_of)).await? {
            match group.error_code {
                ErrorCode::NONE => _ = by_group.insert(owned(&group.group_id), offsets_in(&group, topics, findings)),
                ErrorCode::GROUP_ID_NOT_FOUND => {}
                code => report_group_error(&group.group_id, code, findings),
            }
        }
    }
    Ok(())
}

fn offsets_in(group: &ResponseGroup, topics: &MirroredTopics, findings: &mut Findings) -> Vec<StartOffset> {
    let mut offsets = Vec::new();
    for described_topic in &group.topics {
        let Some(topic) = topics.get(&described_topic.topic_name) else { continue };
        for described in &described_topic.partitions {
            if described.error_code != ErrorCode::NONE {
                report_group_error(&group.group_id, described.error_code, findings);
            } else if described.start_offset >= Offset(0) && described_topic.topic_id == topic.id {
                let partition = TopicIdPartition::new(topic.id, described.partition_index);
                offsets.push(StartOffset { topic_name: topic.name.clone(), partition, offset: described.start_offset });
            }
        }
    }
    offsets
}

async fn local_start_offset(
    broker: &Broker,
    coordinators: &Coordinators,
    group_id: &Str,
    partition: TopicIdPartition,
) -> Option<Offset> {
    let topic = broker.topics.get_by_id(partition.topic_id).ok()?;
    let log = topic.partition(partition.partition).ok()?;
    let (_, position) = coordinators.shares.position(group_id, partition, log).await?;
    Some(position.start_offset)
}

/// Stores those start offsets that differ from the group's, each no further than its partition has been copied. A
/// start offset past the end would skip the records that are written after a takeover. Only the capped ones are left
/// in `offsets`.
async fn store_start_offsets(
    broker: &Broker,
    coordinators: &Coordinators,
    group_id: &Str,
    offsets: &mut Vec<StartOffset>,
) -> Result<CopyOutcome, StoreError> {
    offsets.retain(|start| {
        let topic = broker.topics.get_by_id(start.partition.topic_id);
        topic.is_ok_and(|topic| topic.partition(start.partition.partition).is_ok())
    });
    if offsets.is_empty() {
        return Ok(CopyOutcome::Copied);
    }
    let partitions = offsets.iter().map(|start| start.partition);
    let initialize =
        coordinators.groups.with_groups(|groups, env| groups.initialize_share_partitions(env, group_id, partitions));
    match initialize.await {
        (_, Err(GroupError::NotEmpty)) => return Ok(CopyOutcome::InUse),
        (_, result) => result?,
    }

    let mut outcome = CopyOutcome::Copied;
    for start in std::mem::take(offsets) {
        let Ok(topic) = broker.topics.get_by_id(start.partition.topic_id) else { continue };
        let Ok(log) = topic.partition(start.partition.partition) else { continue };
        let Some(progress) = copy_progress(broker, &topic.name, start.partition.partition) else { continue };
        let offset = start.offset.min(progress.end_offset).max(log.offset_snapshot().log_start_offset);
        if local_start_offset(broker, coordinators, group_id, start.partition).await != Some(offset) {
            coordinators.shares.reset_start_offset(group_id, start.partition, Some(offset)).await?;
        }

        if offset < start.offset {
            if progress.expects_records {
                outcome = CopyOutcome::AwaitsRecords;
            }
            offsets.push(start);
        }
    }
    Ok(outcome)
}

/// Asks the groups' coordinators for exactly these start offsets, and returns those that they lack.
async fn find_absent_offsets(
    source: &mut SourceCluster,
    wanted: &GroupPartitions,
    findings: &mut Findings,
) -> Result<GroupPartitions, MirrorError> {
    let request_for = |group_id: &Str| {
        let topics = wanted.by_group().get(&**group_id)?.iter().map(|(name, partitions)| RequestTopic {
            topic_name: name.as_str().into(),
            partitions: partitions.iter().copied().collect(),
        });
        Some(RequestGroup { group_id: group_id.clone(), topics: Some(topics.collect()) })
    };

    let mut absent = GroupPartitions::default();
    for (coordinator, group_ids) in find_coordinators(source, wanted, findings).await? {
        for chunk in group_ids.chunks(GROUPS_PER_REQUEST) {
            for group in describe_offsets(source, &coordinator, chunk.iter().filter_map(request_for)).await? {
                add_absent_offsets(&group, wanted, &mut absent, findings);
            }
        }
    }
    Ok(absent)
}

fn add_absent_offsets(
    group: &ResponseGroup,
    wanted: &GroupPartitions,
    absent: &mut GroupPartitions,
    findings: &mut Findings,
) {
    let group_id = &*group.group_id;
    if group.error_code == ErrorCode::GROUP_ID_NOT_FOUND {
        absent.insert_group_of(wanted, group_id);
        return;
    }
    if group.error_code != ErrorCode::NONE {
        report_group_error(group_id, group.error_code, findings);
        return;
    }

    for topic in &group.topics {
        for described in &topic.partitions {
            let item = GroupPartition { group_id, topic: &topic.topic_name, partition: described.partition_index };
            if described.error_code != ErrorCode::NONE {
                report_group_error(group_id, described.error_code, findings);
            } else if described.start_offset >= Offset(0) {
                report_unlisted_group(group_id, findings);
            } else if wanted.contains(item) {
                absent.insert(item);
            }
        }
    }
}

/// Deletes a group's start offsets in these partitions, and the group if it has no others.
async fn delete_start_offsets(
    coordinators: &Coordinators,
    group_id: &Str,
    by_topic: &PartitionsByTopic,
    topics: &MirroredTopics,
) -> Result<(), GroupError> {
    let mut partitions = Vec::new();
    for (name, indexes) in by_topic {
        let Some(topic) = topics.get(name) else { continue };
        partitions.extend(indexes.iter().map(|index| TopicIdPartition::new(topic.id, *index)));
    }

    let groups = &coordinators.groups;
    groups.with_groups_durably(|groups, env| groups.delete_copied_share_partitions(env, group_id, &partitions)).await?;
    coordinators.shares.reconcile(|key| key.group_id == *group_id).await;
    Ok(())
}
