//! The state of one share-partition's records, as a state machine. It is given the time, and it touches no log.
//!
//! Every record before the start offset is archived, and no record from the end offset on has been handed out. Between
//! the two lie the in-flight batches, each a range of offsets that are in the same state. Acquisition locks are not
//! stored, so acquired records are available again after a restart.

use std::collections::BTreeMap;
use std::ops::Range;

use super::ShareError;
use crate::protocol::{Offset, Str};
use crate::settings::ShareSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcknowledgeType {
    /// This stands for Kafka's Accept, Reject and Gap, which all end a record's delivery.
    Archive,
    Release,
    Renew,
}

/// What a member says about a range of the records that it has acquired.
pub struct Acknowledgement {
    pub offsets: Range<Offset>,
    pub acknowledge_type: AcknowledgeType,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum RecordState {
    Available,
    Acquired {
        member_id: Str,
        expires_ms: i64,
    },
    /// The record is never delivered again. This also covers Kafka's Acknowledged.
    Archived,
}

/// A range of offsets that are in the same state. Its bounds are known to `InFlightRecords`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct InFlightBatch {
    pub state: RecordState,
    pub delivery_count: i16,
    /// The offsets together with which these were first handed out. They are handed out together again.
    pub first_delivery: Range<Offset>,
}

impl InFlightBatch {
    /// All archived batches are equal, so that neighbours merge.
    pub const ARCHIVED: Self =
        Self { state: RecordState::Archived, delivery_count: 0, first_delivery: Offset(0)..Offset(0) };

    pub fn available(offsets: Range<Offset>, delivery_count: i16) -> Self {
        Self { state: RecordState::Available, delivery_count, first_delivery: offsets }
    }

    /// Makes the records available again, or archives them if that was their last delivery.
    fn release(&mut self, settings: &ShareSettings) {
        if self.delivery_count >= settings.delivery_count_limit {
            *self = Self::ARCHIVED;
        } else {
            self.state = RecordState::Available;
        }
    }

    fn is_acquired_by(&self, member: &str) -> bool {
        matches!(&self.state, RecordState::Acquired { member_id, .. } if *member_id == member)
    }

    fn lock_expiry_ms(&self) -> Option<i64> {
        match self.state {
            RecordState::Acquired { expires_ms, .. } => Some(expires_ms),
            RecordState::Available | RecordState::Archived => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct InFlightRecords {
    /// The batches by their first offsets. Each reaches up to the next, and the last up to `end_offset`.
    pub batches: BTreeMap<Offset, InFlightBatch>,
    /// The first offset that has never been handed out.
    pub end_offset: Offset,
}

impl InFlightRecords {
    pub fn starting_at(start_offset: Offset) -> Self {
        Self { batches: BTreeMap::new(), end_offset: start_offset }
    }

    /// Returns the first offset that is not archived.
    pub fn start_offset(&self) -> Offset {
        self.batches.first_key_value().map_or(self.end_offset, |(first_offset, _)| *first_offset)
    }

    /// Returns how many offsets before `high_watermark` are not archived.
    pub fn lag(&self, high_watermark: Offset) -> i64 {
        (high_watermark - self.start_offset() - self.archived_count()).max(0)
    }

    /// Returns how many offsets after the start offset are archived.
    pub fn archived_count(&self) -> i64 {
        let archived = self.iter().filter(|(_, batch)| batch.state == RecordState::Archived);
        archived.map(|(offsets, _)| offsets.end - offsets.start).sum()
    }

    pub fn batch_count(&self) -> usize {
        self.batches.len()
    }

    /// Returns each batch with its offsets, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Range<Offset>, &InFlightBatch)> {
        let end_offsets = self.batches.keys().skip(1).chain([&self.end_offset]);
        self.batches.iter().zip(end_offsets).map(|((first_offset, batch), end)| (*first_offset..*end, batch))
    }

    /// Makes a batch begin at the offset, if the offset is in flight.
    pub fn split_at(&mut self, offset: Offset) {
        if offset >= self.end_offset {
            return;
        }
        if let Some((_, batch)) = self.batches.range(..offset).next_back() {
            let second_part = batch.clone();
            self.batches.entry(offset).or_insert(second_part);
        }
    }

    /// Splits batches as needed, and returns those that make up the part of `offsets` that is in flight.
    pub fn batches_within(&mut self, offsets: Range<Offset>) -> impl Iterator<Item = &mut InFlightBatch> {
        self.split_at(offsets.start);
        self.split_at(offsets.end);
        self.batches.range_mut(offsets).map(|(_, batch)| batch)
    }

    /// Merges each batch into an equal one before it. What lies before the start offset is archived, so archived
    /// batches at the front are dropped, and the start offset moves past them.
    pub fn merge_batches(&mut self) {
        let mut previous = InFlightBatch::ARCHIVED;
        self.batches.retain(|_, batch| {
            let differs = *batch != previous;
            previous = batch.clone();
            differs
        });
    }

    /// Forgets the offsets that the log does not have. Retention moves the start of a log, and truncation its end.
    pub fn clamp_to_log(&mut self, log_offsets: Range<Offset>) {
        if self.start_offset() >= log_offsets.start && self.end_offset <= log_offsets.end {
            return;
        }
        self.split_at(log_offsets.start);
        self.batches.retain(|first_offset, _| log_offsets.contains(first_offset));
        self.end_offset = self.end_offset.min(log_offsets.end).max(log_offsets.start);
        self.merge_batches();
    }

    /// Returns when the next acquisition lock expires.
    pub fn next_expiry_ms(&self) -> Option<i64> {
        self.batches.values().filter_map(InFlightBatch::lock_expiry_ms).min()
    }

    pub fn expire_locks(&mut self, now_ms: i64, settings: &ShareSettings) {
        self.release_where(settings, |batch| batch.lock_expiry_ms().is_some_and(|expires_ms| expires_ms <= now_ms));
    }

    /// Releases all records that the member has acquired.
    pub fn release_all(&mut self, member_id: &str, settings: &ShareSettings) {
        self.release_where(settings, |batch| batch.is_acquired_by(member_id));
    }

    fn release_where(&mut self, settings: &ShareSettings, should_release: impl Fn(&InFlightBatch) -> bool) {
        for batch in self.batches.values_mut() {
            if should_release(batch) {
                batch.release(settings);
            }
        }
        self.merge_batches();
    }

    /// Applies a member's acknowledgements, and ignores those for offsets before the start offset. After an error,
    /// some of them may have been applied, so the caller must throw this copy away.
    pub fn acknowledge(
        &mut self,
        member_id: &str,
        acknowledgements: &[Acknowledgement],
        now_ms: i64,
        settings: &ShareSettings,
    ) -> Result<(), ShareError> {
        let start_offset = self.start_offset();
        for Acknowledgement { offsets, acknowledge_type } in acknowledgements {
            if offsets.end <= start_offset {
                continue;
            }
            if self.batches.is_empty() {
                return Err(ShareError::NotHeld);
            }
            if offsets.end > self.end_offset {
                return Err(ShareError::InvalidRequest("The offsets lie past those that were handed out."));
            }

            for batch in self.batches_within(offsets.clone()) {
                if !batch.is_acquired_by(member_id) {
                    return Err(ShareError::NotHeld);
                }
                match acknowledge_type {
                    AcknowledgeType::Archive => *batch = InFlightBatch::ARCHIVED,
                    AcknowledgeType::Release => batch.release(settings),
                    AcknowledgeType::Renew if !settings.renew_enabled => return Err(ShareError::NoRenewal),
                    AcknowledgeType::Renew => {
                        if let RecordState::Acquired { expires_ms, .. } = &mut batch.state {
                            *expires_ms = now_ms + i64::from(settings.record_lock_duration_ms);
                        }
                    }
                }
            }
        }
        self.merge_batches();
        Ok(())
    }
}
