//! A set of groups with some partitions of each, and the bookkeeping by which offsets are deleted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::copied_file::CopiedFile;
use super::findings::Findings;
use super::source_groups::MirroredTopics;
use crate::broker::Broker;

/// The indexes of partitions, by the name of their topic.
pub(super) type PartitionsByTopic = BTreeMap<String, BTreeSet<i32>>;

/// One partition of one group.
#[derive(Clone, Copy)]
pub(super) struct GroupPartition<'a> {
    pub group_id: &'a str,
    pub topic: &'a str,
    pub partition: i32,
}

/// No group and no topic in the set is without partitions.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct GroupPartitions(BTreeMap<String, PartitionsByTopic>);

impl GroupPartitions {
    pub fn insert(&mut self, item: GroupPartition<'_>) {
        let topics = self.0.entry(item.group_id.into()).or_default();
        topics.entry(item.topic.into()).or_default().insert(item.partition);
    }

    /// Gives a group the partitions that it has in `other`.
    pub fn insert_group_of(&mut self, other: &Self, group_id: &str) {
        if let Some(topics) = other.0.get(group_id) {
            self.0.insert(group_id.into(), topics.clone());
        }
    }

    pub fn contains(&self, item: GroupPartition<'_>) -> bool {
        let partitions = self.0.get(item.group_id).and_then(|topics| topics.get(item.topic));
        partitions.is_some_and(|partitions| partitions.contains(&item.partition))
    }

    pub fn by_group(&self) -> &BTreeMap<String, PartitionsByTopic> {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = GroupPartition<'_>> {
        self.0.iter().flat_map(|(group_id, topics)| {
            topics.iter().flat_map(move |(topic, partitions)| {
                partitions.iter().map(move |&partition| GroupPartition { group_id, topic, partition })
            })
        })
    }
}

impl<'a> FromIterator<GroupPartition<'a>> for GroupPartitions {
    fn from_iter<I: IntoIterator<Item = GroupPartition<'a>>>(items: I) -> Self {
        let mut set = Self::default();
        for item in items {
            set.insert(item);
        }
        set
    }
}

/// Knows which offsets of one kind of group are copies, and which of those the source has deleted.
pub(super) struct CopiedOffsets {
    file: CopiedFile<GroupPartitions>,
    /// The copied offsets that the source said it lacked when it was last asked.
    absent: GroupPartitions,
}

impl CopiedOffsets {
    /// This blocks on the disk.
    pub fn load(broker: &Broker, file_name: &'static str) -> Self {
        Self { file: CopiedFile::load(broker, file_name), absent: GroupPartitions::default() }
    }

    pub fn contains(&self, item: GroupPartition<'_>) -> bool {
        self.file.items().contains(item)
    }

    /// Records durably that these offsets are copies. Returns whether that has succeeded.
    pub async fn add(&mut self, broker: &Broker, added: &GroupPartitions, findings: &mut Findings) -> bool {
        if added.iter().all(|item| self.contains(item)) {
            return true;
        }
        let items = self.file.items().iter().chain(added.iter()).collect();
        self.file.store(broker, items, findings).await
    }

    /// Records that the offsets which `is_gone` selects are no copies any more. Nor are those of deleted topics.
    pub async fn remove(
        &mut self,
        broker: &Broker,
        is_gone: impl Fn(GroupPartition<'_>) -> bool,
        findings: &mut Findings,
    ) {
        let is_kept = |item: &GroupPartition<'_>| !is_gone(*item) && broker.topics.get_by_name(item.topic).is_ok();
        if self.file.items().iter().all(|item| is_kept(&item)) {
            return;
        }
        let items = self.file.items().iter().filter(is_kept).collect();
        self.file.store(broker, items, findings).await;
    }

    /// Returns the copied offsets in the mirrored topics that are not among the `listed` ones. That proves no deletion,
    /// because a listing leaves out what the mirror's user may not see, and the groups that are being loaded.
    pub fn unlisted(&self, listed: &GroupPartitions, topics: &MirroredTopics) -> GroupPartitions {
        self.file.items().iter().filter(|item| !listed.contains(*item) && topics.get(item.topic).is_some()).collect()
    }

    /// Takes the offsets that the source says it lacks, and returns those of which it has now said so twice in a row.
    pub fn confirm_deleted(&mut self, absent: &GroupPartitions, findings: &mut Findings) -> GroupPartitions {
        let deleted: GroupPartitions = absent.iter().filter(|item| self.absent.contains(*item)).collect();
        self.absent = absent.iter().filter(|item| !deleted.contains(*item)).collect();
        for group_id in self.absent.by_group().keys() {
            findings.not_copied(format!("the deletion of offsets of group {group_id:?} has yet to be confirmed"));
        }
        deleted
    }
}
