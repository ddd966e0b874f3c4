//! What clients asked for and what they were told. Each fact carries the moment of the disk's history at which it
//! became true.

use std::ops::Range;

use bytes::Bytes;

use super::crash::CrashKind;
use crate::protocol::{LeaderEpoch, Offset, ProducerId, Str, TopicIdPartition, Uuid};

/// The key and the value of a record.
///
/// Each value is a number that no other record has. A key has only one writer, so a greater number is a later write of
/// that key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordContent {
    pub key: String,
    /// The value is `None` for a tombstone.
    pub value: Option<u64>,
}

/// One entry of the ledger. What was only requested or sent *may* have taken effect. What a client was told, or saw,
/// *must* hold after a crash.
#[derive(Clone, Debug)]
pub enum Fact {
    /// The broker served clients under this cluster id, and with this leader epoch for each topic id.
    Started { cluster_id: Str, leader_epochs: Vec<(Uuid, LeaderEpoch)> },
    /// The broker was asked to stop in order.
    StopRequested,
    /// The broker has stopped in order, so all that came before is durable, under `page-cache` too.
    Stopped,
    /// A topic has at least this many partitions and at least this `segment.jitter.ms`. Both only rise.
    TopicSeen { id: Uuid, name: Str, partition_count: usize, jitter_ms: i64 },
    /// DeleteTopics was sent for the topic with this id.
    TopicDeletionRequested(Uuid),
    /// The topic with this id is gone.
    TopicDeleted(Uuid),
    /// InitProducerId returned this id.
    ProducerIdAssigned(ProducerId),
    /// An idempotent producer sent a batch whose records have these numbers.
    BatchSent { partition: TopicIdPartition, producer_id: ProducerId, batch: Bytes, numbers: Range<u64> },
    /// A tombstone for the key was sent, in place of the record with this number.
    TombstoneSent { partition: TopicIdPartition, key: String, number: u64 },
    /// A record was acknowledged or read. It is volatile if its topic's durability is `page-cache`.
    RecordStored { partition: TopicIdPartition, offset: Offset, content: RecordContent, is_volatile: bool },
    /// A consumer read the partition up to this offset.
    EndSeen { partition: TopicIdPartition, offset: Offset, is_volatile: bool },
    /// DeleteRecords or retention may have removed the records before this offset.
    RecordDeletionRequested { partition: TopicIdPartition, before: Offset },
    /// DeleteRecords has removed the records before this offset.
    RecordsDeleted { partition: TopicIdPartition, before: Offset },
    /// The consumer group sent this offset in an OffsetCommit.
    OffsetCommitRequested(Offset),
    /// The consumer group's offset is at least this one.
    OffsetCommitted(Offset),
    /// The member of the share group sent its acceptance of these records.
    AcceptRequested { partition: TopicIdPartition, offsets: Vec<Offset> },
    /// The broker confirmed the acceptance of these records.
    Accepted { partition: TopicIdPartition, offsets: Vec<Offset> },
    /// A producer asked to commit the transaction whose records have these numbers. The first number identifies the
    /// transaction, which also commits that number as its group's offset.
    TxnCommitRequested { transactional_id: Str, numbers: Vec<u64> },
    /// The broker confirmed the commit of a transaction.
    TxnCommitted { first_number: u64 },
    /// The backup with this number was asked for. Once it is confirmed, all that came before is in the store.
    BackupRequested(u64),
    /// The data directory was restored from the backup.
    Restored,
    /// These bytes were put in the data directory from outside, and belong to no topic.
    UnclaimedBytes(Vec<u8>),
    /// The batch of `CORRUPTED_TOPIC` with these offsets was corrupted, and now consists of these bytes.
    BatchCorrupted { offsets: Range<Offset>, bytes: Vec<u8> },
}

impl Fact {
    /// Returns whether this fact holds after a restore, even if it came after the backup.
    fn outlives_restore(&self) -> bool {
        matches!(
            self,
            Self::Started { .. }
                | Self::ProducerIdAssigned(_)
                | Self::TopicDeletionRequested(_)
                | Self::BatchSent { .. }
                | Self::TombstoneSent { .. }
                | Self::RecordDeletionRequested { .. }
                | Self::OffsetCommitRequested(_)
                | Self::AcceptRequested { .. }
                | Self::TxnCommitRequested { .. }
        )
    }

    /// Returns whether a power cut may undo this fact.
    fn is_volatile(&self) -> bool {
        matches!(self, Self::RecordStored { is_volatile: true, .. } | Self::EndSeen { is_volatile: true, .. })
    }
}

#[derive(Clone)]
struct LedgerEntry {
    moment: usize,
    fact: Fact,
}

#[derive(Clone, Default)]
pub struct Ledger {
    entries: Vec<LedgerEntry>,
    /// The greatest number that `take_numbers` has returned.
    last_number: u64,
}

impl Ledger {
    /// Adds a fact that is true from `moment` on.
    pub fn record(&mut self, moment: usize, fact: Fact) {
        self.entries.push(LedgerEntry { moment, fact });
    }

    /// Returns `count` numbers that are greater than all earlier ones.
    pub fn take_numbers(&mut self, count: u64) -> Range<u64> {
        let first = self.last_number + 1;
        self.last_number += count;
        first..first + count
    }

    /// Returns the facts in the order in which they were recorded.
    pub fn facts(&self) -> impl DoubleEndedIterator<Item = &Fact> + Clone {
        self.entries.iter().map(|entry| &entry.fact)
    }

    /// Returns the highest offset before which the partition's records may have been deleted, or 0 if there is none.
    pub fn highest_requested_deletion(&self, wanted: TopicIdPartition) -> Offset {
        let offsets = self.facts().filter_map(|fact| match fact {
            Fact::RecordDeletionRequested { partition, before } if *partition == wanted => Some(*before),
            _ => None,
        });
        offsets.fold(Offset(0), Offset::max)
    }

    /// Returns a ledger of the facts that have to hold after a restore, if the backup with this number was the last to
    /// be confirmed. `has_been_restored` tells which of the later facts the restored broker shows to hold anyway.
    pub fn after_restore(&self, confirmed_backup: Option<u64>, has_been_restored: impl Fn(&Fact) -> bool) -> Self {
        let is_confirmed =
            |fact: &Fact| matches!(fact, Fact::BackupRequested(number) if Some(*number) == confirmed_backup);
        let backed_up_count = self.facts().position(is_confirmed).unwrap_or(0);

        let mut remaining = Self { entries: Vec::new(), last_number: self.last_number };
        for (position, fact) in self.facts().enumerate() {
            if position < backed_up_count || fact.outlives_restore() || has_been_restored(fact) {
                remaining.record(0, fact.clone());
            }
        }
        remaining.record(0, Fact::Restored);
        remaining
    }

    /// Returns a ledger of the facts that still have to hold after a crash at `moment`.
    pub fn after_crash(&self, moment: usize, kind: CrashKind) -> Self {
        let past_facts: Vec<_> =
            self.entries.iter().filter(|entry| entry.moment <= moment).map(|entry| &entry.fact).collect();
        let last_stop = past_facts.iter().rposition(|fact| matches!(fact, Fact::Stopped));

        let mut remaining = Self { entries: Vec::new(), last_number: self.last_number };
        for (position, fact) in past_facts.into_iter().enumerate() {
            let was_synced_by_stop = last_stop.is_some_and(|stop| position < stop);
            let may_be_lost = kind == CrashKind::PowerCut && fact.is_volatile() && !was_synced_by_stop;
            if !may_be_lost {
                remaining.record(0, fact.clone());
            }
        }
        remaining
    }
}
