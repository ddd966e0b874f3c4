//! The entry points for the requests that only share groups serve. Each finds or creates the group.

use std::collections::HashSet;

use super::{ShareGroup, ShareHeartbeat};
use crate::groups::change::GroupChange;
use crate::groups::error::reject_if;
use crate::groups::membership::check_group_id;
use crate::groups::partitions::PartitionSet;
use crate::groups::{Env, Group, GroupError, GroupKind, Groups};
use crate::protocol::messages::share_group_heartbeat::ShareGroupHeartbeatResponse;
use crate::protocol::{Str, TopicIdPartition, Uuid};

/// The id of a share group is limited because the state of each partition repeats it, in memory and in every record.
const MAX_SHARE_GROUP_ID_BYTES: usize = 1024;

/// Checks that an id is short enough for a share group.
pub fn check_share_group_id(group_id: &str) -> Result<(), GroupError> {
    reject_if(group_id.len() > MAX_SHARE_GROUP_ID_BYTES, "The id of a share group can have at most 1024 bytes.")
}

impl Group {
    /// Returns the group as a share group. A blank group, which has just been created, is made one first. No other
    /// group can become a share group.
    fn get_or_create_share_group(&mut self, change: &mut GroupChange<'_>) -> Result<&mut ShareGroup, GroupError> {
        if self.is_blank() {
            check_share_group_id(change.group_id)?;
            let mut share = ShareGroup::default();
            share.bump_epoch(change);
            self.kind = GroupKind::Share(share);
        }
        match &mut self.kind {
            GroupKind::Share(share) => Ok(share),
            _ => Err(GroupError::wrong_group_kind(change.group_id, "share")),
        }
    }
}

impl ShareGroup {
    fn check_empty(&self) -> Result<(), GroupError> {
        if self.members.is_empty() { Ok(()) } else { Err(GroupError::NotEmpty) }
    }
}

impl Groups {
    pub(in crate::groups) fn share_group(&self, group_id: &str) -> Result<&ShareGroup, GroupError> {
        match &self.group(group_id)?.kind {
            GroupKind::Share(share) => Ok(share),
            _ => Err(GroupError::wrong_group_kind(group_id, "share")),
        }
    }

    /// Serves ShareGroupHeartbeat. A member that joins creates the group if need be.
    pub fn share_heartbeat(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        request: ShareHeartbeat,
    ) -> Result<ShareGroupHeartbeatResponse, GroupError> {
        request.validate(group_id)?;
        if !request.is_joining() && !self.groups.contains_key(group_id) {
            return Err(GroupError::group_not_found(group_id));
        }

        self.create_or_change_group(env, group_id, |group, change| {
            let share = group.get_or_create_share_group(change)?;
            share.heartbeat(change, request)
        })
    }

    /// Returns the partitions in which a share group may have delivery state.
    pub fn initialized_share_partitions(&self, group_id: &str) -> Result<&PartitionSet, GroupError> {
        Ok(&self.share_group(group_id)?.initialized_partitions)
    }

    /// Adds to the initialized partitions of a share group that has no members. The group is created if need be.
    pub fn initialize_share_partitions(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        partitions: impl Iterator<Item = TopicIdPartition>,
    ) -> Result<(), GroupError> {
        check_group_id(group_id)?;

        self.create_or_change_group(env, group_id, |group, change| {
            let share = group.get_or_create_share_group(change)?;
            share.check_empty()?;
            share.initialize_partitions(change, partitions)
        })
    }

    /// Removes topics from the initialized partitions of a share group that has no members. Returns the ids of the
    /// topics in which the group had partitions.
    pub fn remove_share_topics(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        topic_ids: &[Uuid],
    ) -> Result<Vec<Uuid>, GroupError> {
        check_group_id(group_id)?;

        self.change_group(env, group_id, |group, change| {
            let share = group.get_or_create_share_group(change)?;
            share.check_empty()?;

            let requested_ids: HashSet<&Uuid> = topic_ids.iter().collect();
            let mut removed_ids = share.initialized_topic_ids();
            removed_ids.retain(|topic_id| requested_ids.contains(topic_id));
            share.remove_topics(change, &removed_ids);
            Ok(removed_ids)
        })
    }

    /// Removes the partitions whose offsets a mirror's source has deleted, and deletes the group if it has no others.
    /// A group that has members on this broker is left as it is.
    pub fn delete_copied_share_partitions(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        partitions: &[TopicIdPartition],
    ) -> Result<(), GroupError> {
        if !self.share_group(group_id).is_ok_and(|share| share.members.is_empty()) {
            return Ok(());
        }

        let has_partitions_left = self.change_group(env, group_id, |group, change| {
            let share = group.get_or_create_share_group(change)?;
            share.remove_partitions(change, partitions);
            Ok(!share.initialized_partitions.is_empty())
        })?;
        if has_partitions_left { Ok(()) } else { self.delete_group(env, group_id) }
    }
}
