//! What a partition remembers about each idempotent producer: enough to reject a gap in its sequence numbers and to
//! recognise a retry, and where its open transaction began. A producer with an open transaction is never forgotten.

use std::collections::HashMap;
use std::sync::Arc;

use super::RewoundProducer;
use super::limits::{CrowdedPartition, MIN_IDLE_MS, ProducerLimits};
use crate::log::LogError;
use crate::log::commit::{BatchMetadata, ProducerStateEntry};
use crate::protocol::{Offset, ProducerId};
use crate::record::{BatchHeader, TxnMarker};

/// A producer may have this many batches in flight, and may retry any of them.
pub(super) const REMEMBERED_BATCHES: usize = 5;
/// Recovery, a mirror and the coordinators cannot refuse a batch. They may take a count to this many times its limit.
const OVERFLOW_FACTOR: usize = 2;
/// Beyond that, a partition forgets one in this many of its producers, idle or not.
const OVERFLOW_DIVISOR: usize = 10;

const NO_SEQUENCE: i32 = -1;
const NO_COORDINATOR_EPOCH: i32 = -1;

/// A producer's state in one partition, as DescribeProducers reports it.
pub struct ProducerInfo {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
    /// The first offset of the producer's open transaction.
    pub current_txn_first_offset: Option<Offset>,
    /// The coordinator epoch in the producer's last marker.
    pub coordinator_epoch: i32,
}

impl ProducerStateEntry {
    /// Returns the first offset of the producer's open transaction.
    pub fn txn_first_offset(&self) -> Option<Offset> {
        (self.current_txn_first_offset != Offset::NONE).then_some(self.current_txn_first_offset)
    }

    fn last_sequence(&self) -> i32 {
        self.batches.last().map_or(NO_SEQUENCE, |batch| batch.last_sequence)
    }

    /// Returns the sequence number that follows the last one. Sequence numbers wrap to 0 after `i32::MAX`.
    pub(super) fn next_sequence(&self) -> i32 {
        self.last_sequence().wrapping_add(1) & i32::MAX
    }

    fn find_duplicate(&self, batch: &BatchHeader) -> Option<&BatchMetadata> {
        self.batches.iter().find(|earlier| {
            earlier.first_sequence == batch.base_sequence && earlier.last_sequence == batch.last_sequence()
        })
    }

    pub(super) fn update(&mut self, batch: &BatchHeader, marker: Option<TxnMarker>, now_ms: i64) {
        if self.epoch != batch.producer_epoch {
            self.batches.clear();
        }
        self.epoch = batch.producer_epoch;
        self.last_timestamp = batch.max_timestamp;
        self.last_seen_ms = now_ms;

        if batch.has_flag(BatchHeader::CONTROL) {
            self.current_txn_first_offset = Offset::NONE;
            self.coordinator_epoch = marker.map_or(NO_COORDINATOR_EPOCH, |marker| marker.coordinator_epoch);
        } else if batch.has_flag(BatchHeader::TRANSACTIONAL) && self.txn_first_offset().is_none() {
            self.current_txn_first_offset = batch.base_offset;
        }

        if has_sequence(batch) {
            self.remember_batch(batch);
        }
    }

    fn remember_batch(&mut self, batch: &BatchHeader) {
        if self.batches.len() == REMEMBERED_BATCHES {
            self.batches.remove(0);
        }
        // There can be very many producers, so the list gets no spare capacity.
        self.batches.reserve_exact(1);
        self.batches.push(BatchMetadata {
            first_sequence: batch.base_sequence,
            last_sequence: batch.last_sequence(),
            base_offset: batch.base_offset,
            max_timestamp: batch.max_timestamp,
        });
    }

    fn describe(&self) -> ProducerInfo {
        ProducerInfo {
            id: self.id,
            epoch: self.epoch,
            last_sequence: self.last_sequence(),
            last_timestamp: self.last_timestamp,
            current_txn_first_offset: self.txn_first_offset(),
            coordinator_epoch: self.coordinator_epoch,
        }
    }
}

/// Returns whether the batch has sequence numbers. The batches that the broker writes itself have none.
fn has_sequence(batch: &BatchHeader) -> bool {
    batch.base_sequence >= 0
}

/// One producer of a partition.
struct KnownProducer {
    entry: ProducerStateEntry,
    /// When the producer last wrote or retried, by `ProducerLimits::steady_ms`.
    seen_at_ms: i64,
}

impl KnownProducer {
    /// Returns whether the producer has no open transaction and was not seen after this time.
    fn is_silent_since(&self, steady_ms: i64) -> bool {
        self.seen_at_ms <= steady_ms && self.entry.txn_first_offset().is_none()
    }

    fn last_batch_offset(&self) -> Option<Offset> {
        Some(self.entry.batches.last()?.base_offset)
    }
}

/// The producers of one partition.
pub struct ProducerStates {
    known: HashMap<ProducerId, KnownProducer>,
    limits: Arc<ProducerLimits>,
    pub(super) crowded: Option<Box<CrowdedPartition>>,
}

impl Drop for ProducerStates {
    fn drop(&mut self) {
        self.limits.total.release(self.known.len());
    }
}

impl ProducerStates {
    pub fn new(limits: Arc<ProducerLimits>) -> Self {
        Self { known: HashMap::new(), limits, crowded: None }
    }

    /// Adds the producers of a checkpoint or a snapshot.
    ///
    /// Nobody could retry while the broker was down. So a producer that was not idle yet counts as seen now.
    pub fn restore(&mut self, entries: Vec<ProducerStateEntry>) {
        let steady_ms = self.limits.steady_ms();
        self.known.reserve(entries.len());
        for entry in entries {
            let seen_at_ms = if entry.silent_ms >= MIN_IDLE_MS { steady_ms - entry.silent_ms } else { steady_ms };
            self.insert(KnownProducer { entry, seen_at_ms });
        }
    }

    /// Gives the producers of truncated batches the state that they had before those batches.
    pub fn rewind(&mut self, producers: Vec<RewoundProducer>) {
        let seen_at_ms = self.limits.steady_ms();
        for RewoundProducer { id, entry } in producers {
            if let Some(entry) = entry {
                self.insert(KnownProducer { entry, seen_at_ms });
            } else if self.known.remove(&id).is_some() {
                self.limits.total.release(1);
            }
        }
    }

    pub fn to_checkpoint(&self) -> Vec<ProducerStateEntry> {
        let steady_ms = self.limits.steady_ms();
        let to_entry = |producer: &KnownProducer| ProducerStateEntry {
            silent_ms: steady_ms - producer.seen_at_ms,
            ..producer.entry.clone()
        };
        self.known.values().map(to_entry).collect()
    }

    pub fn count(&self) -> usize {
        self.known.len()
    }

    /// Returns whether the batch has a producer that the partition does not know.
    pub fn is_from_new_producer(&self, batch: &BatchHeader) -> bool {
        batch.has_producer() && !self.known.contains_key(&batch.producer_id)
    }

    pub(super) fn entry(&self, id: ProducerId) -> Option<&ProducerStateEntry> {
        self.known.get(&id).map(|producer| &producer.entry)
    }

    pub fn describe(&self, id: ProducerId) -> Option<ProducerInfo> {
        self.entry(id).map(ProducerStateEntry::describe)
    }

    pub fn describe_all(&self) -> Vec<ProducerInfo> {
        self.known.values().map(|producer| producer.entry.describe()).collect()
    }

    pub fn epoch(&self, id: ProducerId) -> Option<i16> {
        self.entry(id).map(|entry| entry.epoch)
    }

    /// Returns the first offset of the producer's open transaction.
    pub fn txn_first_offset(&self, id: ProducerId) -> Option<Offset> {
        self.entry(id)?.txn_first_offset()
    }

    /// Returns the base offset of each producer's last batch.
    pub fn last_batch_offsets(&self) -> impl Iterator<Item = Offset> {
        self.known.values().filter_map(KnownProducer::last_batch_offset)
    }

    /// Checks that the batch may be appended. If the batch is a retry, returns the original, and the batch must not be
    /// appended again. An unknown producer may start at any sequence number.
    pub fn check_sequence(&self, batch: &BatchHeader) -> Result<Option<&BatchMetadata>, LogError> {
        let producer = batch.producer_id;
        let Some(entry) = self.entry(producer) else { return Ok(None) };
        if batch.producer_epoch < entry.epoch {
            return Err(LogError::StaleProducerEpoch { producer, current: entry.epoch, got: batch.producer_epoch });
        }
        if !has_sequence(batch) {
            return Ok(None);
        }

        let is_same_epoch = batch.producer_epoch == entry.epoch;
        if is_same_epoch && let Some(original) = entry.find_duplicate(batch) {
            return Ok(Some(original));
        }
        let expected = if is_same_epoch { entry.next_sequence() } else { 0 };
        if batch.base_sequence != expected {
            return Err(LogError::OutOfSequence { producer, expected, got: batch.base_sequence });
        }
        if entry.txn_first_offset().is_some() && !batch.has_flag(BatchHeader::TRANSACTIONAL) {
            return Err(LogError::OutsideTransaction(producer));
        }
        Ok(None)
    }

    /// Updates the state of the producer of a batch that is now in the log.
    pub fn update(&mut self, batch: &BatchHeader, marker: Option<TxnMarker>, now_ms: i64) {
        if !batch.has_producer() {
            return;
        }
        let id = batch.producer_id;
        let seen_at_ms = self.limits.steady_ms();
        if let Some(producer) = self.known.get_mut(&id) {
            producer.entry.update(batch, marker, now_ms);
            producer.seen_at_ms = seen_at_ms;
            return;
        }

        // A marker cannot be refused, and has no sequence number to remember. So it takes no room that is scarce.
        if batch.has_flag(BatchHeader::CONTROL) && self.limits.is_crowded(self.count()) {
            return;
        }
        if self.is_overflowing() {
            self.forget_oldest(self.count() / OVERFLOW_DIVISOR);
        }
        let mut entry = ProducerStateEntry { id, ..Default::default() };
        entry.update(batch, marker, now_ms);
        self.insert(KnownProducer { entry, seen_at_ms });
    }

    /// Records that the producer has retried a batch, and so may do that again.
    pub fn mark_seen(&mut self, id: ProducerId) {
        if let Some(producer) = self.known.get_mut(&id) {
            producer.seen_at_ms = self.limits.steady_ms();
        }
    }

    fn insert(&mut self, producer: KnownProducer) {
        if self.known.insert(producer.entry.id, producer).is_none() {
            self.limits.total.add(1);
        }
        if self.count() > self.limits.per_partition.used() {
            self.limits.per_partition.set_used(self.count());
        }
    }

    fn is_overflowing(&self) -> bool {
        let ProducerLimits { total, per_partition, .. } = &*self.limits;
        total.used() / OVERFLOW_FACTOR >= total.limit() || self.count() / OVERFLOW_FACTOR >= per_partition.limit()
    }

    /// Forgets this many of the producers without an open transaction, starting with the least recently seen.
    fn forget_oldest(&mut self, count: usize) {
        let evictable = self.known.values().filter(|producer| producer.entry.txn_first_offset().is_none());
        let mut oldest_first: Vec<_> =
            evictable.map(|producer| (producer.seen_at_ms, producer.last_batch_offset(), producer.entry.id)).collect();
        oldest_first.sort_unstable();
        for (_, _, id) in oldest_first.iter().take(count) {
            self.known.remove(id);
            self.limits.total.release(1);
        }
    }

    /// Returns when each idle producer was last seen.
    pub(super) fn seen_times_of_idle(&self) -> impl Iterator<Item = i64> {
        let idle_since_ms = self.limits.steady_ms() - MIN_IDLE_MS;
        let idle = self.known.values().filter(move |producer| producer.is_silent_since(idle_since_ms));
        idle.map(|producer| producer.seen_at_ms)
    }

    /// Forgets the producers that have no open transaction and were not seen after this time. Returns their number.
    pub(super) fn forget_seen_until(&mut self, steady_ms: i64) -> usize {
        self.forget_if(|producer| producer.is_silent_since(steady_ms))
    }

    /// Forgets the producers that have no open transaction and have not written since this time.
    ///
    /// The time is the broker's and not that of the records, so a producer of old records is kept while it writes. The
    /// broker's clock can jump, so the steady clock has to agree, at least that the producer is idle.
    pub fn expire(&mut self, idle_since_ms: i64, now_ms: i64) {
        let expiration_ms = now_ms.saturating_sub(idle_since_ms);
        let silent_since_ms = self.limits.steady_ms() - expiration_ms.clamp(0, MIN_IDLE_MS);
        self.forget_if(|producer| {
            producer.entry.last_seen_ms <= idle_since_ms && producer.is_silent_since(silent_since_ms)
        });
    }

    /// Forgets all producers, because the log is deleted.
    pub fn clear(&mut self) {
        self.forget_if(|_| true);
    }

    fn forget_if(&mut self, should_forget: impl Fn(&KnownProducer) -> bool) -> usize {
        let count_before = self.count();
        self.known.retain(|_, producer| !should_forget(producer));
        self.known.shrink_to_fit();

        let forgotten = count_before - self.count();
        self.limits.total.release(forgotten);
        forgotten
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Caps;

    fn batch(producer_id: i64, base_sequence: i32, count: i32) -> BatchHeader {
        BatchHeader {
            producer_id: ProducerId(producer_id),
            producer_epoch: 0,
            base_sequence,
            last_offset_delta: count - 1,
            ..BatchHeader::EMPTY
        }
    }

    #[test]
    fn sequence_numbers_wrap() {
        let mut producers = ProducerStates::new(Arc::new(ProducerLimits::new(&Caps::default())));
        producers.update(&batch(1, i32::MAX - 1, 3), None, 0);
        assert!(matches!(producers.check_sequence(&batch(1, 1, 1)), Ok(None)));
        assert!(matches!(producers.check_sequence(&batch(1, 0, 1)), Err(LogError::OutOfSequence { expected: 1, .. })));
    }
}
