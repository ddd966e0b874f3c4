//! What a partition remembers of each idempotent producer: enough to refuse a gap and to recognise a retry, and
//! where its open transaction began. A producer is never forgotten while it has one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::log::LogError;
use crate::log::commit::checkpoint::{Producer, ProducerBatch};
use crate::protocol::{Offset, ProducerId};
use crate::record::{BatchHeader, TxnMarker};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Past this many producers, a partition forgets the tenth that have been silent longest. They can go on writing; only
/// a retry of what they sent before would not be recognised.
const MAX_PRODUCERS: usize = 20_000;
/// Past this many in all partitions of the process, so does each that has `ALWAYS_KEPT` or more.
const MAX_IN_ALL: usize = 400_000;
const ALWAYS_KEPT: usize = 32;

static IN_ALL: AtomicUsize = AtomicUsize::new(0);

pub struct ProducerInfo {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
    /// The first offset of its open transaction.
    pub open_since: Option<Offset>,
    pub coordinator_epoch: i32,
}

pub(in crate::log) struct Producers {
    known: HashMap<ProducerId, Producer>,
    in_all: &'static AtomicUsize,
    /// How many may be added before it is worth looking for some to forget.
    respite: usize,
}

impl Default for Producers {
    fn default() -> Self {
        Self { known: HashMap::new(), in_all: &IN_ALL, respite: 0 }
    }
}

impl Drop for Producers {
    fn drop(&mut self) {
        self.in_all.fetch_sub(self.known.len(), Ordering::Relaxed);
    }
}

impl Producer {
    fn describe(&self) -> ProducerInfo {
        let Self { id, epoch, last_timestamp, coordinator_epoch, .. } = *self;
        ProducerInfo {
            id,
            epoch,
            last_sequence: self.last_sequence(),
            last_timestamp,
            open_since: self.open_since(),
            coordinator_epoch,
        }
    }

    fn open_since(&self) -> Option<Offset> {
        Some(self.open_since).filter(|offset| *offset != Offset::NONE)
    }

    fn last_sequence(&self) -> i32 {
        self.batches.last().map_or(-1, |batch| batch.last_sequence)
    }
}

impl Producers {
    pub fn restore(saved: Vec<Producer>) -> Self {
        let mut producers = Self::default();
        producers.known.extend(saved.into_iter().map(|producer| (producer.id, producer)));
        producers.in_all.fetch_add(producers.known.len(), Ordering::Relaxed);
        producers
    }

    pub fn checkpoint(&self) -> Vec<Producer> {
        self.known.values().cloned().collect()
    }

    pub fn get(&self, id: ProducerId) -> Option<ProducerInfo> {
        self.known.get(&id).map(Producer::describe)
    }

    /// The first offset of the producer's open transaction.
    pub fn open_since(&self, id: ProducerId) -> Option<Offset> {
        self.known.get(&id)?.open_since()
    }

    /// Gives the original if the batch is a retry. A producer that is not known may start at any sequence number.
    pub fn check(&self, batch: &BatchHeader) -> Result<Option<&ProducerBatch>, LogError> {
        let Some(known) = self.known.get(&batch.producer_id) else { return Ok(None) };
        let producer = batch.producer_id;
        if batch.producer_epoch < known.epoch {
            return Err(LogError::StaleProducerEpoch { producer, current: known.epoch, got: batch.producer_epoch });
        }
        // The broker's own batches have no sequence number.
        if batch.base_sequence < 0 {
            return Ok(None);
        }
        let mut expected = 0;
        if batch.producer_epoch == known.epoch {
            let sequences = (batch.base_sequence, batch.last_sequence());
            if let Some(original) =
                known.batches.iter().find(|old| (old.first_sequence, old.last_sequence) == sequences)
            {
                return Ok(Some(original));
            }
            expected = known.last_sequence().wrapping_add(1) & i32::MAX;
        }
        if batch.base_sequence != expected {
            return Err(LogError::OutOfSequence { producer, expected, got: batch.base_sequence });
        }
        if known.open_since().is_some() && !batch.has(BatchHeader::TRANSACTIONAL) {
            return Err(LogError::OutsideTransaction(producer));
        }
        Ok(None)
    }

    pub fn note(&mut self, batch: &BatchHeader, marker: Option<TxnMarker>, now_ms: i64) {
        if !batch.has_producer() {
            return;
        }
        if !self.known.contains_key(&batch.producer_id) {
            self.make_room();
        }
        let id = batch.producer_id;
        let producer = self.known.entry(id).or_insert_with(|| Producer { id, ..Producer::default() });
        if producer.epoch != batch.producer_epoch {
            producer.batches.clear();
        }
        (producer.epoch, producer.last_timestamp, producer.seen_ms) =
            (batch.producer_epoch, batch.max_timestamp, now_ms);
        if batch.has(BatchHeader::CONTROL) {
            (producer.open_since, producer.coordinator_epoch) =
                (Offset::NONE, marker.map_or(-1, |it| it.coordinator_epoch));
        } else if batch.has(BatchHeader::TRANSACTIONAL) {
            producer.open_since = producer.open_since().unwrap_or(batch.base_offset);
        }
        if batch.base_sequence < 0 {
            return;
        }
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.remove(0);
        }
        producer.batches.reserve_exact(1);
        producer.batches.push(ProducerBatch {
            first_sequence: batch.base_sequence,
            last_sequence: batch.last_sequence(),
            base_offset: batch.base_offset,
            timestamp: batch.max_timestamp,
        });
    }

    pub fn epoch(&self, id: ProducerId) -> Option<i16> {
        self.known.get(&id).map(|producer| producer.epoch)
    }

    /// For one more.
    fn make_room(&mut self) {
        let crowded = self.in_all.fetch_add(1, Ordering::Relaxed) >= MAX_IN_ALL;
        self.respite = self.respite.saturating_sub(1);
        if self.respite > 0 || self.known.len() < if crowded { ALWAYS_KEPT } else { MAX_PRODUCERS } {
            return;
        }
        self.respite = self.known.len() / 10;
        let idle = self.known.values().filter(|producer| producer.open_since().is_none());
        let mut by_age: Vec<_> = idle.map(|producer| (producer.seen_ms, producer.id)).collect();
        by_age.sort_unstable();
        for (_, id) in by_age.iter().take(self.respite) {
            self.known.remove(id);
            self.in_all.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Goes by the broker's clock, so that a producer of old records is not forgotten while it writes.
    pub fn expire(&mut self, silent_since_ms: i64) {
        let before = self.known.len();
        self.known.retain(|_, producer| producer.seen_ms > silent_since_ms || producer.open_since().is_some());
        self.in_all.fetch_sub(before - self.known.len(), Ordering::Relaxed);
        self.known.shrink_to_fit();
    }

    /// The base offset of each producer's last batch.
    pub fn last_batches(&self) -> impl Iterator<Item = Offset> {
        self.known.values().filter_map(|producer| Some(producer.batches.last()?.base_offset))
    }

    pub fn describe(&self) -> Vec<ProducerInfo> {
        self.known.values().map(Producer::describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(id: i64, base_sequence: i32, count: i32) -> BatchHeader {
        BatchHeader {
            producer_id: ProducerId(id),
            producer_epoch: 0,
            base_sequence,
            last_offset_delta: count - 1,
            ..BatchHeader::EMPTY
        }
    }

    #[test]
    fn sequence_numbers_wrap() {
        let mut producers = Producers::default();
        producers.note(&batch(1, i32::MAX - 1, 3), None, 0);
        assert!(matches!(producers.check(&batch(1, 1, 1)), Ok(None)));
        assert!(matches!(producers.check(&batch(1, 0, 1)), Err(LogError::OutOfSequence { expected: 1, .. })));
    }

    #[test]
    fn a_crowd_on_many_partitions_is_bounded_in_all() {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let mut partitions = [(); 30].map(|()| Producers { known: HashMap::new(), in_all: &COUNT, respite: 0 });
        for producers in &mut partitions {
            (0..15_000).for_each(|id| producers.note(&batch(id, 0, 1), None, id));
            assert!(matches!(producers.check(&batch(14_990, 0, 1)), Ok(Some(_))));
        }
        let known: usize = partitions.iter().map(|producers| producers.known.len()).sum();
        assert!(known <= MAX_IN_ALL + 30 * ALWAYS_KEPT && known == COUNT.load(Ordering::Relaxed), "{known}");
        partitions[0].expire(i64::MAX);
        drop(partitions);
        assert_eq!(COUNT.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn a_crowd_of_producers_pushes_out_the_quietest() {
        let mut producers = Producers::default();
        (0..=MAX_PRODUCERS as i64).for_each(|id| producers.note(&batch(id, 0, 1), None, id));
        assert!(producers.known.len() < MAX_PRODUCERS);
        assert!(matches!(producers.check(&batch(0, 0, 1)), Ok(None)));
        assert!(matches!(producers.check(&batch(MAX_PRODUCERS as i64 - 1, 0, 1)), Ok(Some(_))));
    }
}
