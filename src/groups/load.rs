//! Builds the groups at start from their records, of which the last for each key counts.

use std::collections::{HashMap, HashSet};

use super::classic::Classic;
use super::consumer::Saved;
use super::offsets::Offsets;
use super::{Env, Group, Groups, Kind, OwnSettings, Share};
use crate::protocol::messages::group_records::*;
use crate::protocol::{Message, ProducerId, Str, owned};
use crate::record::{BatchHeader, TxnResult};
use crate::settings::GroupSettings;

#[derive(Default)]
struct Image {
    classic: Option<GroupMetadataValue>,
    consumer: Saved,
    share: Option<ShareGroupMetadataValue>,
    shared: Option<ShareGroupStatePartitionMetadataValue>,
    offsets: Offsets,
}

#[derive(Default)]
pub struct Loader {
    images: HashMap<Str, Image>,
    /// By the partition of the offsets topic and the producer: the groups with offsets in its open transaction.
    open: HashMap<(usize, ProducerId), HashSet<Str>>,
}

fn set<V>(map: &mut HashMap<Str, V>, key: Str, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl Loader {
    fn image(&mut self, group: Str) -> &mut Image {
        self.images.entry(group).or_default()
    }

    /// `None` if the record cannot be read. One of a type that is not used here is passed over.
    pub fn replay(&mut self, log: usize, batch: &BatchHeader, key: &[u8], value: Option<&[u8]>) -> Option<()> {
        let producer = batch.producer_id;
        if batch.has(BatchHeader::CONTROL) {
            for group in self.open.remove(&(log, producer)).unwrap_or_default() {
                self.image(group).offsets.end_transaction(producer, TxnResult::from_key(key)?);
            }
        } else if let Some(OffsetCommitKey { group, topic, partition }) = Message::from_key(key) {
            let committed = OffsetCommitValue::from_optional(value)?;
            let committed = committed.map(|it| OffsetCommitValue { metadata: owned(&it.metadata), ..it });
            match committed {
                Some(committed) if batch.has(BatchHeader::TRANSACTIONAL) => {
                    self.open.entry((log, producer)).or_default().insert(group.clone());
                    self.image(group).offsets.set_pending(producer, &topic, partition, committed);
                }
                _ => self.image(group).offsets.set(&topic, partition, committed),
            }
        } else if let Some(GroupMetadataKey { group }) = Message::from_key(key) {
            self.image(group).classic = Message::from_optional(value)?;
        } else if let Some(ConsumerGroupMetadataKey { group_id }) = Message::from_key(key) {
            self.image(group_id).consumer.epoch = Message::from_optional(value)?;
        } else if let Some(ConsumerGroupTargetAssignmentMetadataKey { group_id }) = Message::from_key(key) {
            self.image(group_id).consumer.assignment_epoch = Message::from_optional(value)?;
        } else if let Some(ConsumerGroupMemberMetadataKey { group_id, member_id }) = Message::from_key(key) {
            set(&mut self.image(group_id).consumer.profiles, member_id, Message::from_optional(value)?);
        } else if let Some(ConsumerGroupTargetAssignmentMemberKey { group_id, member_id }) = Message::from_key(key) {
            set(&mut self.image(group_id).consumer.targets, member_id, Message::from_optional(value)?);
        } else if let Some(ConsumerGroupCurrentMemberAssignmentKey { group_id, member_id }) = Message::from_key(key) {
            set(&mut self.image(group_id).consumer.assignments, member_id, Message::from_optional(value)?);
        } else if let Some(ShareGroupMetadataKey { group_id }) = Message::from_key(key) {
            self.image(group_id).share = Message::from_optional(value)?;
        } else if let Some(ShareGroupStatePartitionMetadataKey { group_id }) = Message::from_key(key) {
            self.image(group_id).shared = Message::from_optional(value)?;
        }
        Some(())
    }

    /// `seed` is for the ids of members.
    pub fn finish(self, env: &Env<'_>, settings: GroupSettings, own: OwnSettings, seed: u64) -> Groups {
        let mut groups = Groups::new(settings, own, seed);
        for (id, Image { classic, consumer, share, shared, offsets }) in self.images {
            let kind = match (share, consumer.restore()) {
                (Some(share), _) => Kind::Share(Share::restore(&share, shared)),
                (None, Some(consumer)) => Kind::Consumer(consumer),
                (None, None) => Kind::Classic(classic.map(Classic::restore).unwrap_or_default()),
            };
            groups.groups.insert(id, Group { offsets, ..Group::new(kind) });
        }
        for ((_, producer), ids) in self.open {
            ids.iter().for_each(|id| groups.note_pending(producer, id));
        }
        groups.for_each(
            env,
            |_| true,
            |group, step| {
                match &mut group.kind {
                    Kind::Classic(classic) => classic.resume(step),
                    Kind::Consumer(consumer) => consumer.resume(step),
                    Kind::Share(_) => {}
                }
                Ok(())
            },
        );
        // A crash may have come between a topic's deletion and that of its offsets.
        groups.forget_deleted_topics(env);
        groups.bytes = groups.count_bytes();
        groups
    }
}
