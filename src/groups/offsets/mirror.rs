//! The committed offsets that a mirror copies from its source.
//!
//! No offset is stored further than its partition has been copied. Such a *capped* offset is raised as the records
//! arrive, until it is the source's.

use std::collections::{BTreeMap, HashSet};

use super::{CommitRequest, CommittedOffset, GroupOffsets, NewOffset, PartitionCommit};
use crate::groups::{Env, Group, GroupError, Groups, MemberIdentity};
use crate::protocol::{LeaderEpoch, Offset, Str, TopicPartition, owned};
use crate::topics::TopicRef;

/// A commit with this generation comes from outside the group.
const NO_GENERATION: i32 = -1;

/// An offset that a group has committed at the source.
pub struct SourceCommit {
    pub partition: TopicPartition,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: Str,
}

/// How far the mirror has copied a partition.
pub struct CopyProgress {
    pub end_offset: Offset,
    /// Whether the source may have further records that are about to be copied.
    pub expects_records: bool,
}

pub enum CopyOutcome {
    Copied,
    /// Some offsets are capped, and their records are on their way.
    AwaitsRecords,
    /// The group is used on the mirror, and was left as it is.
    InUse,
}

/// A committed offset that is lower than the source's.
pub(in crate::groups) struct CappedOffset {
    stored_offset: Offset,
    source_offset: Offset,
    source_leader_epoch: LeaderEpoch,
    /// This is false for an offset that lies past the end of the source's log too.
    awaits_records: bool,
}

/// The capped offsets of one group.
pub(in crate::groups) type CappedOffsets = BTreeMap<TopicPartition, CappedOffset>;

impl Groups {
    /// Stores those of the source's offsets that differ from the group's. `progress_of` is given a topic name and a
    /// partition index. A share group, or a group that has members on this broker, is left as it is.
    pub fn copy_offsets(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        source_commits: &[SourceCommit],
        progress_of: impl Fn(&str, i32) -> Option<CopyProgress>,
    ) -> Result<CopyOutcome, GroupError> {
        if self.is_in_use_on_mirror(group_id) {
            return Ok(CopyOutcome::InUse);
        }

        let mut commits = Vec::new();
        let mut capped_offsets = CappedOffsets::new();
        for source in source_commits {
            let TopicPartition { topic, partition } = &source.partition;
            let Some(progress) = progress_of(topic, *partition) else { continue };
            let offset = source.offset.min(progress.end_offset);
            let is_capped = offset < source.offset;
            if is_capped {
                let capped = CappedOffset {
                    stored_offset: offset,
                    source_offset: source.offset,
                    source_leader_epoch: source.leader_epoch,
                    awaits_records: progress.expects_records,
                };
                capped_offsets.insert(source.partition.clone(), capped);
            }

            let committed = self.committed_offset(group_id, topic, *partition);
            if committed.is_none_or(|committed| committed.offset != offset || committed.metadata != source.metadata) {
                commits.push(PartitionCommit {
                    topic: TopicRef::Name(topic.clone()),
                    partition: *partition,
                    offset,
                    // The source's leader epoch describes the source's offset, and not a lower one.
                    leader_epoch: if is_capped { LeaderEpoch::NONE } else { source.leader_epoch },
                    metadata: source.metadata.clone(),
                });
            }
        }

        let awaits_records = capped_offsets.values().any(|capped| capped.awaits_records);
        if capped_offsets.is_empty() {
            self.capped_offsets.remove(group_id);
        } else {
            self.capped_offsets.insert(owned(group_id), capped_offsets);
        }
        if !commits.is_empty() {
            let request = CommitRequest {
                identity: MemberIdentity { generation: NO_GENERATION, ..MemberIdentity::default() },
                commits,
                ..CommitRequest::default()
            };
            self.commit_offsets(env, group_id, &request).into_iter().collect::<Result<(), _>>()?;
        }
        Ok(if awaits_records { CopyOutcome::AwaitsRecords } else { CopyOutcome::Copied })
    }

    fn is_in_use_on_mirror(&self, group_id: &str) -> bool {
        self.groups.get(group_id).is_some_and(|group| group.has_members() || group.is_share_group())
    }

    pub fn ids_of_groups_with_members(&self) -> HashSet<Str> {
        self.groups.iter().filter(|(_, group)| group.has_members()).map(|(group_id, _)| group_id.clone()).collect()
    }

    /// Returns whether the group's offset in this partition is capped, and is about to be raised.
    pub fn offset_awaits_records(&self, group_id: &str, topic: &Str, partition: i32) -> bool {
        let Some(capped_offsets) = self.capped_offsets.get(group_id) else {
            return false;
        };
        capped_offsets.get(&TopicPartition::new(topic.clone(), partition)).is_some_and(|capped| capped.awaits_records)
    }

    /// Raises each capped offset as far as its partition has been copied by now, even if the group has members. An
    /// offset that somebody else has replaced meanwhile is left as it is.
    pub fn raise_capped_offsets(&mut self, env: &Env<'_>, progress_of: impl Fn(&str, i32) -> Option<CopyProgress>) {
        for (group_id, mut capped_offsets) in std::mem::take(&mut self.capped_offsets) {
            let mut raised = Vec::new();
            for (partition, mut capped) in std::mem::take(&mut capped_offsets) {
                let committed = self.committed_offset(&group_id, &partition.topic, partition.partition);
                let Some(committed) = committed.filter(|committed| committed.offset == capped.stored_offset) else {
                    continue;
                };
                let Some(progress) = progress_of(&partition.topic, partition.partition) else { continue };

                let offset = capped.source_offset.min(progress.end_offset);
                let is_capped = offset < capped.source_offset;
                if offset > capped.stored_offset {
                    let leader_epoch = if is_capped { LeaderEpoch::NONE } else { capped.source_leader_epoch };
                    let committed = CommittedOffset { offset, leader_epoch, ..committed.clone() };
                    raised.push(NewOffset { partition: partition.clone(), committed });
                    capped.stored_offset = offset;
                }
                if is_capped {
                    capped.awaits_records = progress.expects_records;
                    capped_offsets.insert(partition, capped);
                }
            }

            if !raised.is_empty() {
                // If the write fails, the next refresh of the mirror tries again, and reports the error.
                let _ = self.change_group(env, &group_id, |group, change| group.store_offsets(change, None, raised));
            }
            if !capped_offsets.is_empty() {
                self.capped_offsets.insert(group_id, capped_offsets);
            }
        }
    }

    /// Deletes offsets that the source has deleted, unless the group is in use on this broker.
    pub fn delete_copied_offsets(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        partitions: &[TopicPartition],
    ) -> Result<(), GroupError> {
        if self.groups.contains_key(group_id) && !self.is_in_use_on_mirror(group_id) {
            // The only error of a single partition is that it does not exist.
            self.delete_offsets(env, group_id, partitions)?;
        }
        Ok(())
    }

    /// Caps the offsets in a partition that has been emptied and is copied afresh, so that they rise again with its records.
    pub fn cap_offsets_of_emptied_partition(&mut self, env: &Env<'_>, partition: &TopicPartition) {
        for (group_id, group) in &self.groups {
            let committed = group.offsets.get(&partition.topic, partition.partition);
            let Some(committed) = committed.filter(|committed| committed.offset > Offset(0)) else { continue };

            let capped_offsets = self.capped_offsets.entry(group_id.clone()).or_default();
            let capped = capped_offsets.entry(partition.clone()).or_insert(CappedOffset {
                stored_offset: Offset(0),
                source_offset: committed.offset,
                source_leader_epoch: committed.leader_epoch,
                awaits_records: true,
            });
            capped.stored_offset = Offset(0);
        }
        let is_emptied = |topic: &str, index| topic == &*partition.topic && index == partition.partition;
        self.clamp_offsets_to_log_end(env, |topic, index| is_emptied(topic, index).then_some(Offset(0)));
    }

    /// Moves each committed offset that lies past the end of its partition back to that end. `end_offset_of` returns
    /// the end for a topic name and a partition index.
    pub fn clamp_offsets_to_log_end(&mut self, env: &Env<'_>, end_offset_of: impl Fn(&str, i32) -> Option<Offset>) {
        let is_affected = |group: &Group| !clamped_offsets(&group.offsets, &end_offset_of).is_empty();
        self.change_each_group(env, is_affected, |group, change| {
            let clamped = clamped_offsets(&group.offsets, &end_offset_of);
            group.store_offsets(change, None, clamped)
        });
    }
}

/// Returns a replacement for each offset that lies past the end of its partition.
fn clamped_offsets(offsets: &GroupOffsets, end_offset_of: impl Fn(&str, i32) -> Option<Offset>) -> Vec<NewOffset> {
    let mut clamped = Vec::new();
    for (topic, index, committed) in offsets.iter() {
        if let Some(end_offset) = end_offset_of(topic, index)
            && end_offset < committed.offset
        {
            clamped.push(NewOffset {
                partition: TopicPartition::new(topic.clone(), index),
                committed: CommittedOffset { offset: end_offset, leader_epoch: LeaderEpoch::NONE, ..committed.clone() },
            });
        }
    }
    clamped
}
