//! What clients asked for and were told, each fact with the moment of the disk's history at which it became true.

use std::ops::Range;

use bytes::Bytes;

use crate::protocol::{LeaderEpoch, Offset, ProducerId, Str, Uuid};

/// A partition, by its topic's id.
pub type Place = (Uuid, i32);

/// Each value is a number that no other has. A key has one writer, so a greater number is a later write of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub key: String,
    /// `None` for a tombstone.
    pub value: Option<u64>,
}

/// What is in the present tense was asked for, and may have happened. What is in the past was answered or seen.
#[derive(Clone, Debug)]
pub enum Fact {
    Serving {
        cluster: Str,
        epochs: Vec<(Uuid, LeaderEpoch)>,
    },
    Stopping,
    /// All that came before is durable, under `page-cache` too.
    Stopped,
    /// A topic has at least this many partitions, and this `segment.jitter.ms`, which only rises.
    Made {
        id: Uuid,
        name: Str,
        partitions: usize,
        jitter_ms: i64,
    },
    Deleting(Uuid),
    Deleted(Uuid),
    GotProducerId(ProducerId),
    /// A batch of an idempotent producer, with the numbers of its records.
    Sending {
        place: Place,
        producer: ProducerId,
        batch: Bytes,
        numbers: Range<u64>,
    },
    Erasing {
        place: Place,
        key: String,
        number: u64,
    },
    /// `volatile` is for a topic whose durability is `page-cache`.
    Stored {
        place: Place,
        offset: Offset,
        content: Content,
        volatile: bool,
    },
    Reached {
        place: Place,
        offset: Offset,
        volatile: bool,
    },
    Trimming(Place, Offset),
    Trimmed(Place, Offset),
    Committing(Offset),
    Committed(Offset),
    /// Records that a member of a share group is done with.
    Accepting(Place, Vec<Offset>),
    Accepted(Place, Vec<Offset>),
    /// The records of a transaction, which is known by the first. It commits that number as its group's offset.
    Ending(Str, Vec<u64>),
    Ended(u64),
    /// Bytes that were put in the directory, and belong to no topic.
    Stray(Vec<u8>),
    /// A batch of the fragile topic, as it is now.
    Damaged(Range<Offset>, Vec<u8>),
}

#[derive(Clone, Default)]
pub struct Ledger {
    facts: Vec<(usize, Fact)>,
    last_number: u64,
}

impl Ledger {
    pub fn note(&mut self, moment: usize, fact: Fact) {
        self.facts.push((moment, fact));
    }

    pub fn numbers(&mut self, count: u64) -> Range<u64> {
        self.last_number += count;
        self.last_number + 1 - count..self.last_number + 1
    }

    pub fn facts(&self) -> impl DoubleEndedIterator<Item = &Fact> + Clone {
        self.facts.iter().map(|(_, fact)| fact)
    }

    /// What still has to hold after a crash at this moment.
    pub fn until(&self, moment: usize, cuts_power: bool) -> Self {
        let past = || self.facts.iter().filter(|(since, _)| *since <= moment).map(|(_, fact)| fact).enumerate();
        let synced = past().filter(|(_, fact)| matches!(fact, Fact::Stopped)).last().map_or(0, |(at, _)| at);
        let holds = |(at, fact): &(usize, &Fact)| match fact {
            Fact::Stored { volatile: true, .. } | Fact::Reached { volatile: true, .. } => !cuts_power || *at < synced,
            _ => true,
        };
        Self { facts: past().filter(holds).map(|(_, fact)| (0, fact.clone())).collect(), ..*self }
    }
}
