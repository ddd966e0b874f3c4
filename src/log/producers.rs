//! What a partition remembers of each idempotent producer: enough to refuse a gap and to recognise a retry.

use std::collections::HashMap;

use super::LogError;
use super::checkpoint::{Producer, ProducerBatch};
use crate::protocol::{Offset, ProducerId};
use crate::record::Header;

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Past this many producers, a partition forgets the tenth that have been silent longest. They can go on writing; only
/// a retry of what they sent before would not be recognised.
const MAX_PRODUCERS: usize = 20_000;

pub struct ProducerInfo {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
}

#[derive(Default)]
pub(super) struct Producers(HashMap<ProducerId, Producer>);

impl Producer {
    fn last_sequence(&self) -> i32 {
        self.batches.last().map_or(-1, |batch| batch.last_sequence)
    }
}

impl Producers {
    pub fn restore(saved: Vec<Producer>) -> Self {
        Self(saved.into_iter().map(|producer| (producer.id, producer)).collect())
    }

    pub fn checkpoint(&self) -> Vec<Producer> {
        self.0.values().cloned().collect()
    }

    /// Gives the original if the batch is a retry. A producer that is not known may start at any sequence number.
    pub fn check(&self, batch: &Header) -> Result<Option<&ProducerBatch>, LogError> {
        let Some(known) = self.0.get(&batch.producer_id) else { return Ok(None) };
        let producer = batch.producer_id;
        if batch.producer_epoch < known.epoch {
            return Err(LogError::StaleProducerEpoch { producer, current: known.epoch, got: batch.producer_epoch });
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
        Ok(None)
    }

    pub fn note(&mut self, batch: &Header, now_ms: i64) {
        if !batch.has_producer() {
            return;
        }
        if self.0.len() >= MAX_PRODUCERS && !self.0.contains_key(&batch.producer_id) {
            self.forget_the_quietest();
        }
        let id = batch.producer_id;
        let producer = self.0.entry(id).or_insert_with(|| Producer { id, ..Producer::default() });
        if producer.epoch != batch.producer_epoch {
            producer.batches.clear();
        }
        (producer.epoch, producer.last_timestamp, producer.seen_ms) =
            (batch.producer_epoch, batch.max_timestamp, now_ms);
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

    fn forget_the_quietest(&mut self) {
        let mut by_age: Vec<_> = self.0.values().map(|producer| (producer.seen_ms, producer.id)).collect();
        for (_, id) in by_age.select_nth_unstable(MAX_PRODUCERS / 10).0 {
            self.0.remove(id);
        }
    }

    /// Goes by the broker's clock, so that a producer of old records is not forgotten while it writes.
    pub fn expire(&mut self, silent_since_ms: i64) {
        self.0.retain(|_, producer| producer.seen_ms > silent_since_ms);
        self.0.shrink_to_fit();
    }

    /// The base offset of each producer's last batch.
    pub fn last_batches(&self) -> impl Iterator<Item = Offset> {
        self.0.values().filter_map(|producer| Some(producer.batches.last()?.base_offset))
    }

    pub fn describe(&self) -> Vec<ProducerInfo> {
        let describe = |producer: &Producer| ProducerInfo {
            id: producer.id,
            epoch: producer.epoch,
            last_sequence: producer.last_sequence(),
            last_timestamp: producer.last_timestamp,
        };
        self.0.values().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(id: i64, base_sequence: i32, count: i32) -> Header {
        Header {
            producer_id: ProducerId(id),
            producer_epoch: 0,
            base_sequence,
            last_offset_delta: count - 1,
            ..Header::EMPTY
        }
    }

    #[test]
    fn sequence_numbers_wrap() {
        let mut producers = Producers::default();
        producers.note(&batch(1, i32::MAX - 1, 3), 0);
        assert!(matches!(producers.check(&batch(1, 1, 1)), Ok(None)));
        assert!(matches!(producers.check(&batch(1, 0, 1)), Err(LogError::OutOfSequence { expected: 1, .. })));
    }

    #[test]
    fn a_crowd_of_producers_pushes_out_the_quietest() {
        let mut producers = Producers::default();
        (0..=MAX_PRODUCERS as i64).for_each(|id| producers.note(&batch(id, 0, 1), id));
        assert!(producers.0.len() < MAX_PRODUCERS);
        assert!(matches!(producers.check(&batch(0, 0, 1)), Ok(None)));
        assert!(matches!(producers.check(&batch(MAX_PRODUCERS as i64 - 1, 0, 1)), Ok(Some(_))));
    }
}
