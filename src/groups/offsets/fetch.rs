//! Reads committed offsets for OffsetFetch.

use super::CommittedOffset;
use crate::groups::{Group, GroupError, GroupKind, Groups};
use crate::protocol::Str;

impl Groups {
    /// Checks the id and the epoch of a member of a consumer group that fetches offsets. Any client may instead fetch
    /// without naming a member, and other kinds of group check nothing.
    pub fn validate_offset_fetch(
        &self,
        group_id: &str,
        member_id: Option<&Str>,
        member_epoch: i32,
    ) -> Result<(), GroupError> {
        let Some(Group { kind: GroupKind::Consumer(group), .. }) = self.groups.get(group_id) else {
            return Ok(());
        };
        let is_anonymous = member_id.is_none_or(|member_id| member_id.is_empty()) && member_epoch < 0;
        if is_anonymous {
            return Ok(());
        }

        let member = member_id.and_then(|member_id| group.members().get(member_id)).ok_or(GroupError::UnknownMember)?;
        if member.epoch == member_epoch {
            Ok(())
        } else if member.metadata.uses_classic_protocol() {
            Err(GroupError::IllegalGeneration)
        } else {
            Err(GroupError::StaleEpoch)
        }
    }

    /// Returns the group's committed offset in this partition.
    pub fn committed_offset(&self, group_id: &str, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.groups.get(group_id)?.offsets.get(topic, partition)
    }

    /// Returns each of the group's committed offsets with its topic name and partition index, sorted by topic and
    /// partition. A group that does not exist has none.
    pub fn committed_offsets(&self, group_id: &str) -> impl Iterator<Item = (&Str, i32, &CommittedOffset)> {
        self.groups.get(group_id).into_iter().flat_map(|group| group.offsets.iter())
    }
}
