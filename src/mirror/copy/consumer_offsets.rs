//! Copies the committed offsets of consumer groups, and deletes those that the source has deleted. A group that is left
//! without offsets disappears.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::copy_progress;
use super::findings::Findings;
use super::group_partitions::{CopiedOffsets, GroupPartition, GroupPartitions, PartitionsByTopic};
use super::source_groups::*;
use crate::broker::Broker;
use crate::groups::{CopyOutcome, SourceCommit};
use crate::mirror::MirrorError;
use crate::mirror::source::{BrokerAddress, SourceCluster};
use crate::protocol::messages::offset_fetch::*;
use crate::protocol::{ErrorCode, Offset, Str, TopicPartition};

const OFFSET_FETCH_VERSIONS: RangeInclusive<i16> = 8..=9;

pub(super) struct ConsumerOffsetCopier {
    copied: CopiedOffsets,
}

/// What one refresh has learned so far.
#[derive(Default)]
struct Round {
    /// The offsets that the source has listed, except those of `groups_in_use`.
    listed: GroupPartitions,
    /// The groups that have members on the mirror. Their offsets are their own from then on.
    groups_in_use: HashSet<String>,
}

impl ConsumerOffsetCopier {
    /// This blocks on the disk.
    pub fn load(broker: &Broker) -> Self {
        Self { copied: CopiedOffsets::load(broker, "mirror-offsets.json") }
    }

    /// If a coordinator fails, the groups of the others are still copied, and the first error is returned.
    pub async fn copy(
        &mut self,
        broker: &Broker,
        source: &mut SourceCluster,
        listings: &[GroupListing],
        topics: &MirroredTopics,
        findings: &mut Findings,
    ) -> Result<(), MirrorError> {
        let mut round = Round::default();
        let mut outcome = Ok(());
        for listing in listings {
            outcome = outcome.and(copy_listed_groups(broker, source, listing, topics, &mut round, findings).await);
        }
        self.copied.add(broker, &round.listed, findings).await;
        self.copied.remove(broker, |item| round.groups_in_use.contains(item.group_id), findings).await;
        outcome?;

        let unlisted = self.copied.unlisted(&round.listed, topics);
        let absent = find_absent_offsets(source, &unlisted, findings).await?;
        let deleted = self.copied.confirm_deleted(&absent, findings);
        let mut done = HashSet::new();
        for (group_id, partitions) in deleted.by_group() {
            if delete_offsets(broker, group_id, partitions, findings).await {
                done.insert(group_id.as_str());
            }
        }
        if !done.is_empty() {
            self.copied.remove(broker, |item| done.contains(item.group_id) && deleted.contains(item), findings).await;
        }
        Ok(())
    }
}

async fn fetch_offsets(
    source: &mut SourceCluster,
    coordinator: &BrokerAddress,
    groups: impl Iterator<Item = OffsetFetchRequestGroup>,
) -> Result<Vec<OffsetFetchResponseGroup>, MirrorError> {
    let request = OffsetFetchRequest { groups: groups.collect(), ..Default::default() };
    let response: OffsetFetchResponse = source.call(coordinator, OFFSET_FETCH_VERSIONS, &request).await?;
    Ok(response.groups)
}

async fn copy_listed_groups(
    broker: &Broker,
    source: &mut SourceCluster,
    listing: &GroupListing,
    topics: &MirroredTopics,
    round: &mut Round,
    findings: &mut Findings,
) -> Result<(), MirrorError> {
    let all_offsets_of =
        |group_id: &Str| OffsetFetchRequestGroup { group_id: group_id.clone(), topics: None, ..Default::default() };
    for chunk in listing.consumer_groups.chunks(GROUPS_PER_REQUEST) {
        for group in fetch_offsets(source, &listing.coordinator, chunk.iter().map(all_offsets_of)).await? {
            let commits = commits_in(&group, topics, findings);
            if !commits.is_empty() {
                store_commits(broker, &group.group_id, &commits, round, findings).await;
            }
        }
    }
    Ok(())
}

/// Returns the group's commits in the mirrored topics, and reports the errors.
fn commits_in(group: &OffsetFetchResponseGroup, topics: &MirroredTopics, findings: &mut Findings) -> Vec<SourceCommit> {
    if !matches!(group.error_code, ErrorCode::NONE | ErrorCode::GROUP_ID_NOT_FOUND) {
        report_group_error(&group.group_id, group.error_code, findings);
        return Vec::new();
    }

    let mut commits = Vec::new();
    for fetched_topic in &group.topics {
        let Some(topic) = topics.get(&fetched_topic.name) else { continue };
        for fetched in &fetched_topic.partitions {
            if fetched.error_code != ErrorCode::NONE {
                report_group_error(&group.group_id, fetched.error_code, findings);
            } else if fetched.committed_offset >= Offset(0) {
                commits.push(SourceCommit {
                    partition: TopicPartition::new(topic.name.clone(), fetched.partition_index),
                    offset: fetched.committed_offset,
                    leader_epoch: fetched.committed_leader_epoch,
                    metadata: fetched.metadata.clone().unwrap_or_default(),
                });
            }
        }
    }
    commits
}

async fn store_commits(
    broker: &Broker,
    group_id: &Str,
    commits: &[SourceCommit],
    round: &mut Round,
    findings: &mut Findings,
) {
    let Some(coordinators) = broker.loaded_coordinators() else { return };
    // The progress is read under the groups' lock, so that no partition is truncated between the read of its high
    // watermark and the write of the offset.
    let progress_of = |topic: &str, partition| copy_progress(broker, topic, partition);
    let store = coordinators.groups.with_groups(|groups, env| groups.copy_offsets(env, group_id, commits, progress_of));
    let (_ticket, outcome) = store.await;
    match outcome {
        Ok(CopyOutcome::Copied) => {}
        Ok(CopyOutcome::AwaitsRecords) => report_capped_offsets(group_id, findings),
        Ok(CopyOutcome::InUse) => {
            report_members_on_mirror(group_id, findings);
            round.groups_in_use.insert(group_id.to_string());
            return;
        }
        Err(error) => findings.not_copied(format!("the offsets of group {:?} are not copied: {error}", &**group_id)),
    }

    for SourceCommit { partition, .. } in commits {
        round.listed.insert(GroupPartition { group_id, topic: &partition.topic, partition: partition.partition });
    }
}

/// Asks the groups' coordinators for exactly these offsets, and returns those that they lack. Asked in this way, a
/// coordinator answers with an error for what it hides or has not loaded.
async fn find_absent_offsets(
    source: &mut SourceCluster,
    wanted: &GroupPartitions,
    findings: &mut Findings,
) -> Result<GroupPartitions, MirrorError> {
    let request_for = |group_id: &Str| {
        let topics = wanted.by_group().get(&**group_id)?.iter().map(|(name, partitions)| OffsetFetchRequestTopics {
            name: name.as_str().into(),
            partition_indexes: partitions.iter().copied().collect(),
            ..Default::default()
        });
        Some(OffsetFetchRequestGroup {
            group_id: group_id.clone(),
            topics: Some(topics.collect()),
            ..Default::default()
        })
    };

    let mut absent = GroupPartitions::default();
    for (coordinator, group_ids) in find_coordinators(source, wanted, findings).await? {
        for chunk in group_ids.chunks(GROUPS_PER_REQUEST) {
            for group in fetch_offsets(source, &coordinator, chunk.iter().filter_map(request_for)).await? {
                add_absent_offsets(&group, wanted, &mut absent, findings);
            }
        }
    }
    Ok(absent)
}

fn add_absent_offsets(
    group: &OffsetFetchResponseGroup,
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
        for fetched in &topic.partitions {
            let item = GroupPartition { group_id, topic: &topic.name, partition: fetched.partition_index };
            if fetched.error_code != ErrorCode::NONE {
                report_group_error(group_id, fetched.error_code, findings);
            } else if fetched.committed_offset >= Offset(0) {
                report_unlisted_group(group_id, findings);
            } else if wanted.contains(item) {
                absent.insert(item);
            }
        }
    }
}

/// Deletes a group's offsets in these partitions, unless the group is in use. Returns whether nothing is left to do.
async fn delete_offsets(
    broker: &Broker,
    group_id: &str,
    by_topic: &PartitionsByTopic,
    findings: &mut Findings,
) -> bool {
    let Some(coordinators) = broker.loaded_coordinators() else { return false };
    let mut partitions = Vec::new();
    for (topic, indexes) in by_topic {
        partitions.extend(indexes.iter().map(|index| TopicPartition::new(topic.as_str().into(), *index)));
    }

    let id = Str::from(group_id);
    let delete =
        coordinators.groups.with_groups_durably(|groups, env| groups.delete_copied_offsets(env, &id, &partitions));
    let outcome = delete.await;
    if let Err(error) = &outcome {
        findings.not_copied(format!("offsets of group {group_id:?} are deleted only at the source: {error}"));
    }
    outcome.is_ok()
}
