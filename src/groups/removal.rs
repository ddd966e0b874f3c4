//! Removes offsets and groups: when an administrator asks, when their topics are deleted, and when they expire.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::change::GroupChange;
use super::classic::ClassicGroup;
use super::membership::check_group_id;
use super::offsets::{CommittedOffset, GroupOffsets, find_partition, has_own_expiry, offset_tombstone};
use super::{Catalog, Env, Group, GroupError, GroupKind, Groups, ItemResults, ShareGroup};
use crate::protocol::{Str, TopicIdPartition, TopicPartition};
use crate::record::KeyValue;
use crate::topics::TopicRef;

/// The partitions of a deleted topic in which one share group may still have delivery state.
pub struct DeletedSharePartitions {
    pub group_id: Str,
    pub partitions: Vec<TopicIdPartition>,
}

impl Groups {
    /// Serves OffsetDelete, and returns a result for each of the partitions.
    pub fn delete_offsets(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        partitions: &[TopicPartition],
    ) -> Result<ItemResults, GroupError> {
        check_group_id(group_id)?;

        self.change_group(env, group_id, |group, change| {
            if group.is_share_group() {
                return Err(GroupError::share_group_has_no_offsets(group_id));
            }
            let subscribed_topics = group.subscribed_topics(change.catalog).ok_or(GroupError::NotEmpty)?;

            let mut results = Vec::with_capacity(partitions.len());
            let mut deletable = BTreeSet::new();
            for partition in partitions {
                let result = check_offset_deletion(change.catalog, partition, &subscribed_topics);
                if result.is_ok() {
                    deletable.insert(partition.clone());
                }
                results.push(result);
            }

            let offsets = group.offsets.iter_with_pending();
            group.remove_offsets(change, select_offsets(offsets, |partition, _| deletable.contains(partition)))?;
            Ok(results)
        })
    }

    /// Serves DeleteGroups for one group, which must have no members.
    pub fn delete_group(&mut self, env: &Env<'_>, group_id: &Str) -> Result<(), GroupError> {
        self.change_group(env, group_id, |group, change| {
            if group.has_members() {
                return Err(GroupError::NotEmpty);
            }
            group.delete(change)
        })
    }

    /// Removes the offsets and the share-partitions of those `topics` that have been deleted, even where a new topic
    /// has the same name. Offsets are found by a topic's name, and share-partitions by its id.
    pub fn remove_deleted_topics(&mut self, env: &Env<'_>, topics: Vec<TopicRef>) -> Vec<DeletedSharePartitions> {
        let mut topics_by_group: BTreeMap<Str, Vec<TopicRef>> = BTreeMap::new();
        for topic in self.deleted_topics.drain(..).chain(topics).collect::<HashSet<_>>() {
            for group_id in self.groups_by_topic.group_ids(&topic) {
                topics_by_group.entry(group_id.clone()).or_default().push(topic.clone());
            }
        }

        let mut deleted = Vec::new();
        for (group_id, topics) in topics_by_group {
            let result = self.change_group(env, &group_id, |group, change| {
                if let GroupKind::Share(share) = &mut group.kind {
                    let partitions = share.remove_deleted_topics(change, &topics);
                    deleted.push(DeletedSharePartitions { group_id: group_id.clone(), partitions });
                }
                group.remove_offsets_of_deleted_topics(change, &topics)
            });
            // The next deletion of a topic tries again.
            if result.is_err() {
                self.deleted_topics.extend(topics);
            }
        }
        deleted
    }

    /// Removes the offsets that nobody has used for `offsets.retention.minutes`, and then the groups that have neither
    /// offsets nor members.
    pub(super) fn expire_offsets(&mut self, env: &Env<'_>) {
        self.change_each_group(env, |_| true, Group::expire_offsets);
    }
}

fn check_offset_deletion(
    catalog: &dyn Catalog,
    partition: &TopicPartition,
    subscribed_topics: &BTreeSet<Str>,
) -> Result<(), GroupError> {
    find_partition(catalog, &TopicRef::Name(partition.topic.clone()), partition.partition)?;
    if subscribed_topics.contains(&partition.topic) {
        return Err(GroupError::SubscribedToTopic);
    }
    Ok(())
}

/// Returns whether the topic in which an offset was committed has been deleted. An offset that was stored without a
/// topic id is taken to belong to the topic that has the name now.
pub fn is_of_deleted_topic(catalog: &dyn Catalog, topic_name: &str, committed: &CommittedOffset) -> bool {
    let Some(topic) = catalog.by_name(topic_name) else {
        return true;
    };
    !committed.topic_id.is_nil() && committed.topic_id != topic.id
}

/// Returns the wall-clock time at which an offset expires. The retention counts from the commit, or from the time at
/// which the group became empty if that is later.
fn expiry_ms(committed: &CommittedOffset, empty_since_ms: i64, retention_ms: i64) -> i64 {
    if has_own_expiry(committed) {
        return committed.expire_timestamp;
    }
    committed.commit_timestamp.max(empty_since_ms).saturating_add(retention_ms)
}

/// Returns the partitions whose offsets `should_remove` selects. A tombstone removes a partition's committed offset
/// together with its pending offsets, so a partition is left out unless all of those are selected.
fn select_offsets<'a>(
    offsets: impl Iterator<Item = (&'a Str, i32, &'a CommittedOffset)>,
    should_remove: impl Fn(&TopicPartition, &CommittedOffset) -> bool,
) -> Vec<TopicPartition> {
    let mut is_removable = BTreeMap::new();
    for (topic, index, committed) in offsets {
        let partition = TopicPartition::new(topic.clone(), index);
        if should_remove(&partition, committed) {
            is_removable.entry(partition).or_insert(true);
        } else {
            is_removable.insert(partition, false);
        }
    }
    is_removable.retain(|_, removable| *removable);
    is_removable.into_keys().collect()
}

impl Group {
    /// Removes the expired offsets of topics to which no member subscribes, and deletes the group if nothing is left.
    fn expire_offsets(&mut self, change: &mut GroupChange<'_>) -> Result<(), GroupError> {
        let Some(subscribed_topics) = self.subscribed_topics(change.catalog) else {
            return Ok(());
        };
        let empty_since_ms = match &self.kind {
            GroupKind::Classic(classic) if !classic.has_members() => classic.state_since_ms,
            GroupKind::Consumer(consumer) if !consumer.has_members() => consumer.last_departure_ms,
            // While the group has members, only the time of the commit counts.
            _ => 0,
        };

        let now_ms = change.now.wall_ms;
        let retention_ms = change.settings.offsets_retention_ms;
        let expired = select_offsets(self.offsets.iter_with_pending(), |partition, committed| {
            let is_in_use = subscribed_topics.contains(&partition.topic);
            !is_in_use && now_ms >= expiry_ms(committed, empty_since_ms, retention_ms)
        });
        self.remove_offsets(change, expired)?;

        let has_pending_members = matches!(&self.kind, GroupKind::Classic(classic) if classic.has_pending_members());
        if self.offsets.is_empty() && !self.has_members() && !has_pending_members {
            self.delete(change)?;
        }
        Ok(())
    }

    fn remove_offsets_of_deleted_topics(
        &mut self,
        change: &mut GroupChange<'_>,
        topics: &[TopicRef],
    ) -> Result<(), GroupError> {
        let mut removed = Vec::new();
        for topic in topics {
            if let TopicRef::Name(name) = topic {
                let is_deleted = |_: &_, committed: &_| is_of_deleted_topic(change.catalog, name, committed);
                removed.extend(select_offsets(self.offsets.of_topic(name), is_deleted));
            }
        }
        self.remove_offsets(change, removed)
    }

    /// Removes the committed offsets and the pending offsets of these partitions.
    fn remove_offsets(&mut self, change: &mut GroupChange<'_>, removed: Vec<TopicPartition>) -> Result<(), GroupError> {
        let tombstones: Vec<KeyValue> = removed
            .iter()
            .map(|partition| offset_tombstone(change.group_id, &partition.topic, partition.partition))
            .collect();
        change.write_now(&tombstones)?;

        for partition in &removed {
            self.offsets.remove(partition);
        }
        change.add_changed_topics(removed.into_iter().map(|partition| TopicRef::Name(partition.topic)));
        Ok(())
    }

    /// Writes tombstones for all of the group's records, and leaves the group blank so that it is dropped.
    fn delete(&mut self, change: &mut GroupChange<'_>) -> Result<(), GroupError> {
        let group_id = change.group_id;
        let mut tombstones: Vec<KeyValue> = self
            .offsets
            .iter_with_pending()
            .map(|(topic, index, _)| offset_tombstone(group_id, topic, index))
            .collect();
        match &self.kind {
            GroupKind::Classic(classic) => tombstones.extend(classic.tombstone(group_id)),
            GroupKind::Consumer(consumer) => tombstones.extend(consumer.tombstones(group_id)),
            GroupKind::Share(_) => tombstones.extend(ShareGroup::tombstones(group_id)),
        }
        change.write_now(&tombstones)?;

        change.add_changed_topics(self.topics_with_state());
        self.kind = GroupKind::Classic(ClassicGroup::default());
        self.offsets = GroupOffsets::default();
        Ok(())
    }

    /// Returns the names of the topics to which the members subscribe. Returns `None` for a share group, and if the
    /// members' metadata cannot be read or a pattern has yet to be matched, in which case any topic may be in use.
    fn subscribed_topics(&mut self, catalog: &dyn Catalog) -> Option<BTreeSet<Str>> {
        match &mut self.kind {
            GroupKind::Classic(classic) => classic.subscribed_topics(),
            GroupKind::Consumer(consumer) => consumer.subscribed_topics(catalog),
            GroupKind::Share(_) => None,
        }
    }
}
