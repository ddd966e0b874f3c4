//! The committed offsets that a mirror copies from its source.

use super::{CommitRequest, CommittedOffset, GroupOffsets, NewOffset, PartitionCommit};
use crate::groups::{Env, Group, GroupError, Groups, MemberIdentity};
use crate::protocol::{LeaderEpoch, Offset, Str, TopicPartition};
use crate::topics::TopicRef;

/// A commit with this generation comes from outside the group.
const NO_GENERATION: i32 = -1;

impl Groups {
    /// Stores those of the source's offsets that differ from the group's, and returns the first error. A share group,
    /// or a group that has members on this broker, is left as it is.
    pub fn copy_offsets(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        mut commits: Vec<PartitionCommit>,
    ) -> Result<(), GroupError> {
        let is_used_here = self.groups.get(group_id).is_some_and(|group| group.has_members() || group.is_share_group());
        if is_used_here {
            return Ok(());
        }
        commits.retain(|commit| !self.is_already_committed(group_id, commit));
        if commits.is_empty() {
            return Ok(());
        }

        let request = CommitRequest {
            identity: MemberIdentity { generation: NO_GENERATION, ..MemberIdentity::default() },
            commits,
            ..CommitRequest::default()
        };
        self.commit_offsets(env, group_id, &request).into_iter().collect()
    }

    fn is_already_committed(&self, group_id: &str, commit: &PartitionCommit) -> bool {
        let TopicRef::Name(topic) = &commit.topic else {
            return false;
        };
        let committed = self.committed_offset(group_id, topic, commit.partition);
        committed.is_some_and(|committed| committed.offset == commit.offset && committed.metadata == commit.metadata)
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
