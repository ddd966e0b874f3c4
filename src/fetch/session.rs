//! The partitions that one consumer reads, and which of them need a look.

use std::collections::HashMap;
use std::sync::Arc;

use crate::log::{Log, LogError, LogOffsetSnapshot, ReadPosition, Watch};
use crate::protocol::{LeaderEpoch, Offset};
use crate::topics::TopicRef;

/// What a client asks of one partition.
#[derive(Clone, Copy)]
pub struct RequestedPartition {
    pub offset: Offset,
    pub max_bytes: usize,
    pub current_leader_epoch: LeaderEpoch,
    pub last_fetched_epoch: LeaderEpoch,
}

pub(super) struct Slot {
    pub topic: TopicRef,
    pub partition: i32,
    pub wanted: RequestedPartition,
    /// What the client was last told.
    pub reported: Option<LogOffsetSnapshot>,
    /// Where the last read began.
    pub source: Option<(Arc<Log>, ReadPosition)>,
    /// The bytes that count towards `min_bytes`.
    pub available: usize,
    pub due: bool,
    /// Whether the log will tell of its next change.
    watching: bool,
}

/// Slots go by tokens, which are never used twice, so a log's word about a forgotten one is harmless.
#[derive(Default)]
pub struct FetchSession {
    pub(super) slots: HashMap<u64, Slot>,
    tokens: HashMap<(TopicRef, i32), u64>,
    next_token: u64,
    /// In the order of reading.
    pub(super) due: Vec<u64>,
    pub(super) watch: Arc<Watch>,
    /// About what the slots take.
    pub(super) bytes: usize,
    /// The version of the ACLs at the last read.
    rights: u64,
}

fn slot_bytes(topic: &TopicRef) -> usize {
    2 * size_of::<Slot>() + if let TopicRef::Name(name) = topic { name.len() } else { 0 }
}

impl FetchSession {
    /// Adds a partition, or changes what is asked of it.
    pub fn want(&mut self, topic: &TopicRef, partition: i32, wanted: RequestedPartition) {
        let token = *self.tokens.entry((topic.clone(), partition)).or_insert(self.next_token);
        self.next_token += 1;
        let new = || {
            self.bytes += slot_bytes(topic);
            let topic = topic.clone();
            Slot { topic, partition, wanted, reported: None, source: None, available: 0, due: false, watching: false }
        };
        let slot = self.slots.entry(token).or_insert_with(new);
        slot.wanted = wanted;
        if !std::mem::replace(&mut slot.due, true) {
            self.due.push(token);
        }
    }

    pub fn forget(&mut self, topic: &TopicRef, partition: i32) {
        if let Some(token) = self.tokens.remove(&(topic.clone(), partition)) {
            self.slots.remove(&token);
            self.bytes -= slot_bytes(topic);
        }
    }

    /// Makes every partition due if the ACLs have changed, so that a client hears of a denial on a quiet one too.
    pub(super) fn follow_rights(&mut self, version: u64) {
        if std::mem::replace(&mut self.rights, version) != version {
            let idle = self
                .slots
                .iter_mut()
                .filter_map(|(token, slot)| (!std::mem::replace(&mut slot.due, true)).then_some(*token));
            self.due.extend(idle);
        }
    }

    /// Makes due the partitions whose logs changed, and gives them.
    pub(super) fn take_changed(&mut self) -> Vec<u64> {
        let changed = self.watch.take_changed();
        for token in &changed {
            if let Some(slot) = self.slots.get_mut(token) {
                slot.watching = false;
                self.due.extend((!std::mem::replace(&mut slot.due, true)).then_some(token));
            }
        }
        changed
    }
}

impl Slot {
    /// Counts what there is to read since the last read began, and has the log tell of its next change.
    pub fn watch(&mut self, watch: &Arc<Watch>, token: u64) -> Result<LogOffsetSnapshot, LogError> {
        let (log, place) = self.source.as_ref().ok_or(LogError::Deleted)?;
        let watch = (!self.watching).then_some((watch, token));
        let (bounds, available) = log.look(*place, self.wanted.max_bytes.max(1), watch)?;
        (self.watching, self.available) = (true, available);
        Ok(bounds)
    }
}
