//! Remembers which leader epoch wrote which offsets. Consumers ask for this to detect that records which they have
//! read were lost afterwards.

use super::commit::EpochEntry;
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::BatchHeader;

/// The leader epochs of one log.
pub struct LeaderEpochCache {
    /// The epoch that new batches get.
    current: LeaderEpoch,
    /// The epochs that wrote at least one batch, in rising order.
    entries: Vec<EpochEntry>,
}

impl LeaderEpochCache {
    pub fn new(current: LeaderEpoch) -> Self {
        Self { current, entries: Vec::new() }
    }

    pub fn current(&self) -> LeaderEpoch {
        self.current
    }

    pub fn set_current(&mut self, epoch: LeaderEpoch) {
        self.current = epoch;
    }

    /// Returns the entries that a checkpoint stores.
    pub fn to_checkpoint(&self) -> Vec<EpochEntry> {
        self.entries.clone()
    }

    /// Replaces the entries with those of a checkpoint.
    pub fn restore(&mut self, entries: Vec<EpochEntry>) {
        self.entries = entries;
    }

    /// Adds an entry if the batch is the first of its epoch.
    pub fn update(&mut self, batch: &BatchHeader) {
        let latest = self.entries.last().map_or(LeaderEpoch::NONE, |entry| entry.epoch);
        if batch.leader_epoch <= latest {
            return;
        }
        // The CRC does not cover a batch's epoch, so an epoch from the future is damage.
        if batch.leader_epoch > self.current {
            return;
        }
        // Most logs have few epochs, and there can be very many logs.
        self.entries.reserve_exact(1);
        self.entries.push(EpochEntry { epoch: batch.leader_epoch, start_offset: batch.base_offset });
    }

    /// Returns the last epoch that started at or before `offset`.
    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        let started = self.count_started_by(offset);
        self.entries[..started].last().map_or(LeaderEpoch::NONE, |entry| entry.epoch)
    }

    /// Returns the last epoch up to `requested` that wrote a batch, and the offset at which the next epoch started, or
    /// `log_end_offset` if none has. The current epoch is returned even if it has written nothing.
    pub fn end_offset_for(&self, requested: LeaderEpoch, log_end_offset: Offset) -> Option<(LeaderEpoch, Offset)> {
        if requested > self.current || requested == LeaderEpoch::NONE {
            return None;
        }
        let (earlier, later) = self.entries.split_at(self.entries.partition_point(|entry| entry.epoch <= requested));
        let epoch = match earlier.last() {
            Some(entry) if requested < self.current => entry.epoch,
            _ => requested,
        };
        let end_offset = later.first().map_or(log_end_offset, |entry| entry.start_offset);
        Some((epoch, end_offset))
    }

    /// Returns the offset at which the first epoch after that of `offset` started.
    pub fn next_start_after(&self, offset: Offset) -> Option<Offset> {
        self.entries.get(self.count_started_by(offset)).map(|entry| entry.start_offset)
    }

    /// Makes `earlier` the epochs of the records before `offset`. The later records keep theirs.
    pub fn replace_before(&mut self, offset: Offset, mut earlier: Vec<EpochEntry>) {
        let latest = earlier.last().map_or(LeaderEpoch::NONE, |entry| entry.epoch);
        self.truncate_from_start(offset);
        for entry in self.entries.iter().filter(|entry| entry.epoch > latest) {
            earlier.push(EpochEntry { epoch: entry.epoch, start_offset: entry.start_offset.max(offset) });
        }
        self.entries = earlier;
    }

    /// Forgets the epochs that ended at or before the log start offset.
    pub fn truncate_from_start(&mut self, log_start_offset: Offset) {
        let ended = self.count_started_by(log_start_offset).saturating_sub(1);
        self.entries.drain(..ended);
    }

    fn count_started_by(&self, offset: Offset) -> usize {
        self.entries.partition_point(|entry| entry.start_offset <= offset)
    }
}
