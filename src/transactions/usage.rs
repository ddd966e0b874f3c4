//! Counts the memory of the transactional ids, and knows which ids the timers have to visit and which may be dropped.
//!
//! Some jobs take a new id for each checkpoint, as Flink's sink does. Their ids must make room for each other, and not
//! push out the id of a producer that merely pauses. Neither the connection nor the client id tells such a job apart,
//! but its ids differ only in their numbers. So the ids are divided into buckets by their text up to the first digit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use parking_lot::Mutex;

use super::coordinator::TransactionEntry;
use super::{TransactionError, TransactionMetadata, TransactionState};
use crate::metrics::{Cap, Caps};
use crate::protocol::{Str, owned};
use crate::settings::TransactionSettings;

/// The number of buckets is fixed, so that looking at all of them stays cheap.
const BUCKETS: u64 = 1024;
/// A bucket gives up its ids before all others while it has more than this fraction of `transaction.idle.max.bytes`.
const LARGE_BUCKET_DIVISOR: usize = 16;
/// An id takes about this much memory in `Usage`, besides the copy of its text.
const INDEX_BYTES: usize = 96;

/// Orders the idle ids by their last use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LastUse {
    /// The time is in the unit of `Time::steady_ms`.
    time_ms: i64,
    /// This number tells apart the ids that were used in the same millisecond.
    serial: u64,
}

/// How an id is counted in `Usage`.
#[derive(Clone, Copy, Default)]
pub(super) enum Counted {
    #[default]
    Not,
    /// The id's transaction is open, or still needs markers.
    Open {
        bytes: usize,
    },
    Idle {
        bytes: usize,
        last_use: LastUse,
    },
}

/// An idle id. It has not been used since if its entry still has the same `last_use`.
pub(super) struct IdleId {
    pub id: Str,
    last_use: LastUse,
}

impl IdleId {
    pub fn is_still_idle(&self, entry: &TransactionEntry) -> bool {
        matches!(entry.counted, Counted::Idle { last_use, .. } if last_use == self.last_use)
    }
}

#[derive(Default)]
struct IdBucket {
    open_bytes: usize,
    idle_bytes: usize,
    idle_ids: BTreeMap<LastUse, Str>,
}

#[derive(Default)]
struct IdIndex {
    buckets: HashMap<u64, IdBucket>,
    /// The ids whose transaction is under way, or whose completion is not written yet.
    unfinished: HashSet<Str>,
    next_serial: u64,
}

pub(super) struct Usage {
    pub idle: Arc<Cap>,
    open: Arc<Cap>,
    index: Mutex<IdIndex>,
}

impl Usage {
    pub fn new(caps: &Caps, settings: &TransactionSettings) -> Self {
        Self {
            idle: caps.register("transaction.idle.max.bytes", settings.max_idle_bytes),
            open: caps.register("transaction.open.max.bytes", settings.max_open_bytes),
            index: Mutex::default(),
        }
    }

    /// Checks that there is room for `next`, an open transaction, to become the state of the entry.
    pub fn check_room(
        &self,
        id: &str,
        entry: &TransactionEntry,
        next: &TransactionMetadata,
    ) -> Result<(), TransactionError> {
        let old_bytes = if let Counted::Open { bytes } = entry.counted { bytes } else { 0 };
        let growth = estimated_bytes(id, next).saturating_sub(old_bytes);
        let held = self.index.lock().buckets.get(&bucket_of(id)).map_or(0, |bucket| bucket.open_bytes);
        if growth > 0 && !self.open.has_fair_room_for(growth, held + growth) {
            self.open.count_refusal(format_args!("to add partitions to a transaction of {id:?}"));
            return Err(TransactionError::Full);
        }
        Ok(())
    }

    /// Brings the counts in line with an entry that has changed.
    pub fn recount(&self, id: &str, entry: &mut TransactionEntry) {
        let mut index = self.index.lock();
        let index = &mut *index;

        let is_unfinished =
            entry.completion_unwritten || entry.transaction.as_ref().is_some_and(TransactionMetadata::is_under_way);
        if !is_unfinished {
            index.unfinished.remove(id);
        } else if !index.unfinished.contains(id) {
            index.unfinished.insert(owned(id));
        }

        let bucket = index.buckets.entry(bucket_of(id)).or_default();
        self.remove_from(bucket, std::mem::take(&mut entry.counted));
        if let Some(transaction) = &entry.transaction {
            index.next_serial += 1;
            let last_use = LastUse { time_ms: entry.used_at_ms, serial: index.next_serial };
            entry.counted = self.add_to(bucket, id, transaction, last_use);
        }
    }

    fn remove_from(&self, bucket: &mut IdBucket, counted: Counted) {
        match counted {
            Counted::Not => {}
            Counted::Open { bytes } => {
                bucket.open_bytes -= bytes;
                self.open.release(bytes);
            }
            Counted::Idle { bytes, last_use } => {
                bucket.idle_ids.remove(&last_use);
                bucket.idle_bytes -= bytes;
                self.idle.release(bytes);
            }
        }
    }

    fn add_to(&self, bucket: &mut IdBucket, id: &str, transaction: &TransactionMetadata, last_use: LastUse) -> Counted {
        let bytes = estimated_bytes(id, transaction);
        // A prepared transaction that has all its markers is completed by whoever takes its lock next.
        let needs_markers = transaction.is_prepared() && !transaction.partitions.is_empty();
        if transaction.state == TransactionState::Ongoing || needs_markers {
            bucket.open_bytes += bytes;
            self.open.add(bytes);
            return Counted::Open { bytes };
        }
        bucket.idle_ids.insert(last_use, owned(id));
        bucket.idle_bytes += bytes;
        self.idle.add(bytes);
        Counted::Idle { bytes, last_use }
    }

    /// Returns the ids whose transaction is under way, or whose completion is not written yet.
    pub fn unfinished_ids(&self) -> Vec<Str> {
        self.index.lock().unfinished.iter().cloned().collect()
    }

    /// Returns the idle ids that were last used at or before this time, which is in the unit of `Time::steady_ms`.
    pub fn ids_idle_since(&self, time_ms: i64) -> Vec<IdleId> {
        let index = self.index.lock();
        let latest = LastUse { time_ms, serial: u64::MAX };
        let found = index.buckets.values().flat_map(|bucket| bucket.idle_ids.range(..=latest));
        found.map(|(last_use, id)| IdleId { id: id.clone(), last_use: *last_use }).collect()
    }

    /// Returns the id to drop next, or `None` if the idle ids fit into their cap. That is the least recently used id
    /// of the largest bucket if that bucket is large, and otherwise the least recently used of all.
    pub fn next_to_evict(&self) -> Option<IdleId> {
        if self.idle.used() <= self.idle.limit() {
            return None;
        }
        let index = self.index.lock();
        let largest = index.buckets.values().max_by_key(|bucket| bucket.idle_bytes)?;
        let (last_use, id) = if largest.idle_bytes > self.idle.limit() / LARGE_BUCKET_DIVISOR {
            largest.idle_ids.first_key_value()?
        } else {
            index.buckets.values().filter_map(|bucket| bucket.idle_ids.first_key_value()).min()?
        };
        Some(IdleId { id: id.clone(), last_use: *last_use })
    }
}

fn bucket_of(id: &str) -> u64 {
    let prefix = id.split(|character: char| character.is_ascii_digit()).next().unwrap_or_default();
    BuildHasherDefault::<DefaultHasher>::default().hash_one(prefix) % BUCKETS
}

/// Returns about how much memory an id takes. The coordinator's map and the index each have a copy of its text.
fn estimated_bytes(id: &str, transaction: &TransactionMetadata) -> usize {
    2 * id.len() + INDEX_BYTES + transaction.estimated_bytes()
}
