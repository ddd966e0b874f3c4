//! What a partition remembers about each idempotent producer: enough to reject a gap in its sequence numbers and to
//! recognise a retry, and where its open transaction began. A producer with an open transaction is never forgotten.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::log::LogError;
use crate::log::commit::{BatchMetadata, ProducerStateEntry};
use crate::protocol::{Offset, ProducerId};
use crate::record::{BatchHeader, TxnMarker};

/// A producer may have this many batches in flight, and may retry any of them.
const REMEMBERED_BATCHES: usize = 5;
/// A partition with this many producers evicts those that have been idle longest. They can continue to write, but a
/// retry of a batch from before the eviction would not be recognised.
const MAX_PRODUCERS_PER_PARTITION: usize = 20_000;
/// Once all partitions together have this many producers, `MAX_PRODUCERS_UNDER_PRESSURE` is each partition's limit.
const MAX_PRODUCERS_IN_PROCESS: usize = 400_000;
const MAX_PRODUCERS_UNDER_PRESSURE: usize = 32;
/// An eviction removes one in this many producers.
const EVICTION_DIVISOR: usize = 10;

const NO_SEQUENCE: i32 = -1;
const NO_COORDINATOR_EPOCH: i32 = -1;

static PRODUCERS_IN_PROCESS: AtomicUsize = AtomicUsize::new(0);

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
    fn next_sequence(&self) -> i32 {
        self.last_sequence().wrapping_add(1) & i32::MAX
    }

    fn find_duplicate(&self, batch: &BatchHeader) -> Option<&BatchMetadata> {
        self.batches.iter().find(|earlier| {
            earlier.first_sequence == batch.base_sequence && earlier.last_sequence == batch.last_sequence()
        })
    }

    fn update(&mut self, batch: &BatchHeader, marker: Option<TxnMarker>, now_ms: i64) {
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

/// The producers of one partition.
pub struct ProducerStates {
    entries: HashMap<ProducerId, ProducerStateEntry>,
    /// The number of entries in all partitions. Tests use a counter of their own.
    process_count: &'static AtomicUsize,
    /// How many producers may be added before the next eviction, which has to sort all of them.
    additions_until_eviction: usize,
}

impl Default for ProducerStates {
    fn default() -> Self {
        Self::counted_in(&PRODUCERS_IN_PROCESS)
    }
}

impl Drop for ProducerStates {
    fn drop(&mut self) {
        self.process_count.fetch_sub(self.entries.len(), Ordering::Relaxed);
    }
}

impl ProducerStates {
    fn counted_in(process_count: &'static AtomicUsize) -> Self {
        Self { entries: HashMap::new(), process_count, additions_until_eviction: 0 }
    }

    pub fn from_checkpoint(entries: Vec<ProducerStateEntry>) -> Self {
        let mut producers = Self::default();
        producers.entries.extend(entries.into_iter().map(|entry| (entry.id, entry)));
        producers.process_count.fetch_add(producers.entries.len(), Ordering::Relaxed);
        producers
    }

    pub fn to_checkpoint(&self) -> Vec<ProducerStateEntry> {
        self.entries.values().cloned().collect()
    }

    pub fn describe(&self, id: ProducerId) -> Option<ProducerInfo> {
        self.entries.get(&id).map(ProducerStateEntry::describe)
    }

    pub fn describe_all(&self) -> Vec<ProducerInfo> {
        self.entries.values().map(ProducerStateEntry::describe).collect()
    }

    pub fn epoch(&self, id: ProducerId) -> Option<i16> {
        self.entries.get(&id).map(|entry| entry.epoch)
    }

    /// Returns the first offset of the producer's open transaction.
    pub fn txn_first_offset(&self, id: ProducerId) -> Option<Offset> {
        self.entries.get(&id)?.txn_first_offset()
    }

    /// Returns the base offset of each producer's last batch.
    pub fn last_batch_offsets(&self) -> impl Iterator<Item = Offset> {
        self.entries.values().filter_map(|entry| Some(entry.batches.last()?.base_offset))
    }

    /// Checks that the batch may be appended. If the batch is a retry, returns the original, and the batch must not be
    /// appended again. An unknown producer may start at any sequence number.
    pub fn check_sequence(&self, batch: &BatchHeader) -> Result<Option<&BatchMetadata>, LogError> {
        let producer = batch.producer_id;
        let Some(entry) = self.entries.get(&producer) else { return Ok(None) };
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
        if !self.entries.contains_key(&id) {
            self.make_room_for_new_producer();
        }
        let entry = self.entries.entry(id).or_insert_with(|| ProducerStateEntry { id, ..Default::default() });
        entry.update(batch, marker, now_ms);
    }

    /// Counts one more producer, and evicts others if the partition is at its limit.
    fn make_room_for_new_producer(&mut self) {
        let is_under_pressure = self.process_count.fetch_add(1, Ordering::Relaxed) >= MAX_PRODUCERS_IN_PROCESS;
        let limit = if is_under_pressure { MAX_PRODUCERS_UNDER_PRESSURE } else { MAX_PRODUCERS_PER_PARTITION };
        self.additions_until_eviction = self.additions_until_eviction.saturating_sub(1);
        if self.additions_until_eviction > 0 || self.entries.len() < limit {
            return;
        }

        let count = self.entries.len() / EVICTION_DIVISOR;
        self.evict_longest_idle(count);
        self.additions_until_eviction = count;
    }

    fn evict_longest_idle(&mut self, count: usize) {
        let evictable = self.entries.values().filter(|entry| entry.txn_first_offset().is_none());
        let mut oldest_first: Vec<_> = evictable.map(|entry| (entry.last_seen_ms, entry.id)).collect();
        oldest_first.sort_unstable();
        for (_, id) in oldest_first.iter().take(count) {
            self.entries.remove(id);
            self.process_count.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Forgets the producers that have no open transaction and have not written since this time.
    ///
    /// The time is the broker's and not that of the records, so a producer of old records is kept while it writes.
    pub fn expire(&mut self, idle_since_ms: i64) {
        let count_before = self.entries.len();
        self.entries.retain(|_, entry| entry.last_seen_ms > idle_since_ms || entry.txn_first_offset().is_some());
        self.process_count.fetch_sub(count_before - self.entries.len(), Ordering::Relaxed);
        self.entries.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(producer_id: i64, base_sequence: i32, count: i32) -> BatchHeader {
        BatchHeader {
            producer_id: ProducerId(producer_id),
            producer_epoch: 0,
            base_sequence,
            last_offset_delta: count - 1,
            ..BatchHeader::EMPTY
        }
    }

    /// Has the producers with the ids `0..count` write one batch each, one millisecond apart.
    fn add_producers(producers: &mut ProducerStates, count: i64) {
        for id in 0..count {
            producers.update(&batch(id, 0, 1), None, id);
        }
    }

    #[test]
    fn sequence_numbers_wrap() {
        let mut producers = ProducerStates::default();
        producers.update(&batch(1, i32::MAX - 1, 3), None, 0);
        assert!(matches!(producers.check_sequence(&batch(1, 1, 1)), Ok(None)));
        assert!(matches!(producers.check_sequence(&batch(1, 0, 1)), Err(LogError::OutOfSequence { expected: 1, .. })));
    }

    #[test]
    fn the_producers_of_all_partitions_together_are_bounded() {
        const PARTITIONS: usize = 30;
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let mut partitions: Vec<_> = (0..PARTITIONS).map(|_| ProducerStates::counted_in(&COUNT)).collect();
        for producers in &mut partitions {
            add_producers(producers, 15_000);
            assert!(matches!(producers.check_sequence(&batch(14_990, 0, 1)), Ok(Some(_))));
        }

        let remembered: usize = partitions.iter().map(|producers| producers.entries.len()).sum();
        assert!(remembered <= MAX_PRODUCERS_IN_PROCESS + PARTITIONS * MAX_PRODUCERS_UNDER_PRESSURE, "{remembered}");
        assert_eq!(COUNT.load(Ordering::Relaxed), remembered);

        partitions[0].expire(i64::MAX);
        drop(partitions);
        assert_eq!(COUNT.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn too_many_producers_evict_those_that_have_been_idle_longest() {
        let limit = MAX_PRODUCERS_PER_PARTITION as i64;
        let mut producers = ProducerStates::default();
        add_producers(&mut producers, limit + 1);

        assert!(producers.entries.len() < MAX_PRODUCERS_PER_PARTITION);
        assert!(matches!(producers.check_sequence(&batch(0, 0, 1)), Ok(None)));
        assert!(matches!(producers.check_sequence(&batch(limit - 1, 0, 1)), Ok(Some(_))));
    }
}
