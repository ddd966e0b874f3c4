//! Which leader epoch wrote which offsets. Consumers ask, to find out whether what they read has been lost since.

use super::commit::checkpoint::EpochStart;
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::BatchHeader;

pub(super) struct Epochs {
    current: LeaderEpoch,
    /// The epochs that wrote something, in rising order.
    pub history: Vec<EpochStart>,
}

impl Epochs {
    pub fn new(current: LeaderEpoch) -> Self {
        Self { current, history: Vec::new() }
    }

    pub fn current(&self) -> LeaderEpoch {
        self.current
    }

    pub fn raise(&mut self, epoch: LeaderEpoch) {
        self.current = self.current.max(epoch);
    }

    pub fn note(&mut self, batch: &BatchHeader) {
        // The CRC does not cover a batch's epoch, so one from the future is damage, and is not learnt.
        let is_new = self.history.last().map_or(LeaderEpoch::NONE, |last| last.epoch) < batch.leader_epoch;
        if is_new && batch.leader_epoch <= self.current {
            self.history.reserve_exact(1);
            self.history.push(EpochStart { epoch: batch.leader_epoch, start: batch.base_offset });
        }
    }

    pub fn at(&self, offset: Offset) -> LeaderEpoch {
        let begun = &self.history[..self.history.partition_point(|entry| entry.start <= offset)];
        begun.last().map_or(LeaderEpoch::NONE, |entry| entry.epoch)
    }

    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        if epoch > self.current || epoch == LeaderEpoch::NONE {
            return None;
        }
        let (up_to, later) = self.history.split_at(self.history.partition_point(|entry| entry.epoch <= epoch));
        let found = up_to.last().filter(|_| epoch < self.current).map_or(epoch, |entry| entry.epoch);
        Some((found, later.first().map_or(log_end, |entry| entry.start)))
    }

    /// Forgets the epochs that ended before the log's start.
    pub fn trim(&mut self, start: Offset) {
        let begun = self.history.partition_point(|entry| entry.start <= start);
        self.history.drain(..begun.saturating_sub(1));
    }
}
