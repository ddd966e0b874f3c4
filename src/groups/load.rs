//! Builds the groups at start by replaying `__consumer_offsets`. For each key, the last record counts.

use std::collections::{HashMap, HashSet};

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroupRecords;
use super::offsets::{CommittedOffset, GroupOffsets};
use super::{Env, Group, GroupChange, GroupError, GroupKind, Groups, SettingsByGroup, ShareGroup};
use crate::metrics::Caps;
use crate::protocol::messages::group_records::{
    ConsumerGroupCurrentMemberAssignmentKey, ConsumerGroupMemberMetadataKey, ConsumerGroupMetadataKey,
    ConsumerGroupTargetAssignmentMemberKey, ConsumerGroupTargetAssignmentMetadataKey, GroupMetadataKey,
    GroupMetadataValue, OffsetCommitKey, ShareGroupMetadataKey, ShareGroupMetadataValue,
    ShareGroupStatePartitionMetadataKey, ShareGroupStatePartitionMetadataValue,
};
use crate::protocol::{Message, ProducerId, Str, TopicPartition, owned};
use crate::record::{BatchHeader, TxnResult};
use crate::settings::GroupSettings;

/// What the records that have been replayed so far say about one group id.
#[derive(Default)]
struct ReplayedGroup {
    classic: Option<GroupMetadataValue>,
    consumer: ConsumerGroupRecords,
    share: Option<ShareGroupMetadataValue>,
    share_partitions: Option<ShareGroupStatePartitionMetadataValue>,
    offsets: GroupOffsets,
}

impl ReplayedGroup {
    fn into_group(self) -> Group {
        let kind = if let Some(metadata) = self.share {
            GroupKind::Share(ShareGroup::from_records(&metadata, self.share_partitions))
        } else if let Some(consumer) = self.consumer.into_group() {
            GroupKind::Consumer(consumer)
        } else {
            GroupKind::Classic(self.classic.map(ClassicGroup::from_record).unwrap_or_default())
        };
        Group::new(kind, self.offsets)
    }
}

/// A producer's transaction in one partition of `__consumer_offsets`. Each partition gets a marker of its own.
#[derive(PartialEq, Eq, Hash)]
struct PartitionTransaction {
    log_partition: usize,
    producer_id: ProducerId,
}

/// Collects the records of `__consumer_offsets`, and then builds the groups from them.
#[derive(Default)]
pub(super) struct GroupLoader {
    groups: HashMap<Str, ReplayedGroup>,
    /// For each transaction that has no marker yet, these are the groups in which it has offsets.
    open_transactions: HashMap<PartitionTransaction, HashSet<Str>>,
}

impl GroupLoader {
    /// Replays one record from this partition of `__consumer_offsets`. Returns `None` if the record cannot be read. A
    /// record of a type that is not used here is skipped.
    pub fn replay(
        &mut self,
        log_partition: usize,
        batch: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Option<()> {
        let transaction = PartitionTransaction { log_partition, producer_id: batch.producer_id };
        if batch.has_flag(BatchHeader::CONTROL) {
            return self.replay_marker(&transaction, key);
        }
        if let Some(key) = OffsetCommitKey::from_key(key) {
            let transaction = batch.has_flag(BatchHeader::TRANSACTIONAL).then_some(transaction);
            return self.replay_offset(transaction, key, value);
        }
        self.replay_membership(key, value)
    }

    fn replay_marker(&mut self, transaction: &PartitionTransaction, key: &[u8]) -> Option<()> {
        for group_id in self.open_transactions.remove(transaction).unwrap_or_default() {
            let result = TxnResult::from_key(key)?;
            self.group(group_id).offsets.end_transaction(transaction.producer_id, result);
        }
        Some(())
    }

    fn replay_offset(
        &mut self,
        transaction: Option<PartitionTransaction>,
        key: OffsetCommitKey,
        value: Option<&[u8]>,
    ) -> Option<()> {
        let partition = TopicPartition::new(key.topic, key.partition);
        let Some(mut committed) = CommittedOffset::from_value_or_tombstone(value)? else {
            self.group(key.group).offsets.remove(&partition);
            return Some(());
        };
        // The copy lets go of the buffer from which the record was decoded.
        committed.metadata = owned(&committed.metadata);

        if let Some(transaction) = transaction {
            let producer_id = transaction.producer_id;
            self.open_transactions.entry(transaction).or_default().insert(key.group.clone());
            self.group(key.group).offsets.insert_pending(producer_id, &partition, committed);
        } else {
            self.group(key.group).offsets.insert(&partition, committed);
        }
        Some(())
    }

    fn replay_membership(&mut self, key: &[u8], value: Option<&[u8]>) -> Option<()> {
        if let Some(GroupMetadataKey { group }) = Message::from_key(key) {
            self.group(group).classic = Message::from_value_or_tombstone(value)?;
        } else if let Some(ConsumerGroupMetadataKey { group_id }) = Message::from_key(key) {
            self.group(group_id).consumer.metadata = Message::from_value_or_tombstone(value)?;
        } else if let Some(ConsumerGroupTargetAssignmentMetadataKey { group_id }) = Message::from_key(key) {
            self.group(group_id).consumer.target_assignment_metadata = Message::from_value_or_tombstone(value)?;
        } else if let Some(ConsumerGroupMemberMetadataKey { group_id, member_id }) = Message::from_key(key) {
            replay_member_record(&mut self.group(group_id).consumer.member_metadata, member_id, value)?;
        } else if let Some(ConsumerGroupTargetAssignmentMemberKey { group_id, member_id }) = Message::from_key(key) {
            replay_member_record(&mut self.group(group_id).consumer.target_assignments, member_id, value)?;
        } else if let Some(ConsumerGroupCurrentMemberAssignmentKey { group_id, member_id }) = Message::from_key(key) {
            replay_member_record(&mut self.group(group_id).consumer.current_assignments, member_id, value)?;
        } else if let Some(ShareGroupMetadataKey { group_id }) = Message::from_key(key) {
            self.group(group_id).share = Message::from_value_or_tombstone(value)?;
        } else if let Some(ShareGroupStatePartitionMetadataKey { group_id }) = Message::from_key(key) {
            self.group(group_id).share_partitions = Message::from_value_or_tombstone(value)?;
        }
        Some(())
    }

    fn group(&mut self, group_id: Str) -> &mut ReplayedGroup {
        self.groups.entry(group_id).or_default()
    }

    /// Builds the groups and starts their members' sessions. New member ids are derived from `random_seed`.
    pub fn finish(
        self,
        env: &Env<'_>,
        default_settings: GroupSettings,
        settings_by_group: SettingsByGroup,
        caps: &Caps,
        random_seed: u64,
    ) -> Groups {
        let mut groups = Groups::new(default_settings, settings_by_group, caps, random_seed);
        for (group_id, replayed) in self.groups {
            groups.insert_group(group_id, replayed.into_group(), None);
        }
        for (transaction, group_ids) in self.open_transactions {
            for group_id in &group_ids {
                groups.add_to_open_transaction(transaction.producer_id, group_id);
            }
        }

        groups.change_each_group(env, |_| true, start_sessions);
        // A crash may have come between the deletion of a topic and the deletion of its offsets.
        groups.remove_deleted_topics(env, groups.groups_by_topic.topics());
        groups
    }
}

/// Stores a member's record, or removes it if `value` is a tombstone. Returns `None` if the value cannot be read.
fn replay_member_record<V: Message>(records: &mut HashMap<Str, V>, member_id: Str, value: Option<&[u8]>) -> Option<()> {
    if let Some(record) = V::from_value_or_tombstone(value)? {
        records.insert(member_id, record);
    } else {
        records.remove(&member_id);
    }
    Some(())
}

fn start_sessions(group: &mut Group, change: &mut GroupChange<'_>) -> Result<(), GroupError> {
    match &mut group.kind {
        GroupKind::Classic(classic) => classic.start_sessions(change),
        GroupKind::Consumer(consumer) => consumer.start_sessions(change),
        // The members of a share group are not stored.
        GroupKind::Share(_) => {}
    }
    Ok(())
}
