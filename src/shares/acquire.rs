//! Hands records out, in two steps. `plan_acquire` says which offsets to read from the log. `acquire` is then told
//! which batches the read has found, and locks their records for the member.

use std::ops::Range;

use super::partition::{InFlightBatch, InFlightRecords, RecordState};
use crate::protocol::{Offset, Str};
use crate::settings::ShareSettings;

/// The rest of a producer's batch is acquired even past all limits, but no more of it than this many records.
/// Otherwise the number of records in flight would have no bound.
const MAX_OVERSHOOT: i64 = 10_000;

/// What a member asks for.
#[derive(Clone, Copy)]
pub struct AcquireLimits {
    pub max_records: i64,
    /// Whether the member must get no more than `max_records`, as with `share.acquire.mode=record_limit`. Otherwise
    /// it gets whole batches.
    pub is_strict: bool,
    /// New records are divided into in-flight batches of about this many.
    pub batch_size: i64,
}

/// The offsets that a member would acquire if the log has them.
pub(super) struct AcquirePlan {
    /// The offsets that were handed out before and are available again, in order.
    redeliveries: Vec<Range<Offset>>,
    /// The offsets that were never handed out. They begin at the end offset, and may be none.
    new: Range<Offset>,
    limits: AcquireLimits,
}

impl AcquirePlan {
    /// Returns the offsets that have to be read.
    pub fn offsets(&self) -> Range<Offset> {
        let start = self.redeliveries.first().map_or(self.new.start, |first| first.start);
        let end = match self.redeliveries.last() {
            Some(last) if self.new.is_empty() => last.end,
            _ => self.new.end,
        };
        start..end
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcquiredRecords {
    pub offsets: Range<Offset>,
    pub delivery_count: i16,
}

impl AcquiredRecords {
    pub(super) fn count(&self) -> i64 {
        self.offsets.end - self.offsets.start
    }
}

impl InFlightBatch {
    /// Returns how many records of the batch may go out at once, or `None` if they are not throttled.
    ///
    /// Records that have used half of their deliveries go out without any others, fewer each time, and one by one for
    /// their last delivery. So a record that kills its worker does not use up the deliveries of its neighbours.
    fn throttled_record_limit(&self, settings: &ShareSettings) -> Option<i64> {
        let throttled_from = ((settings.delivery_count_limit + 1) / 2).max(2);
        if self.delivery_count < throttled_from {
            return None;
        }
        let is_last_delivery = self.delivery_count + 1 >= settings.delivery_count_limit;
        if is_last_delivery {
            return Some(1);
        }
        let halvings = self.delivery_count - throttled_from + 1;
        let first_delivery_size = self.first_delivery.end - self.first_delivery.start;
        Some((first_delivery_size >> halvings).max(1))
    }
}

impl InFlightRecords {
    /// Plans redeliveries first, and then as many new records as the member and `max_in_flight` allow. The result is
    /// `None` if there is neither.
    pub fn plan_acquire(&self, limits: AcquireLimits, settings: &ShareSettings) -> Option<AcquirePlan> {
        let (redeliveries, records_left) = self.plan_redeliveries(limits, settings);

        let room_in_flight = settings.max_in_flight - (self.end_offset - self.start_offset());
        let new = self.end_offset..self.end_offset + records_left.min(room_in_flight).max(0);

        let plan = AcquirePlan { redeliveries, new, limits };
        if plan.offsets().is_empty() { None } else { Some(plan) }
    }

    /// Returns the available offsets that are to go out again, and how many new records may go out with them.
    fn plan_redeliveries(&self, limits: AcquireLimits, settings: &ShareSettings) -> (Vec<Range<Offset>>, i64) {
        let mut redeliveries = Vec::new();
        let mut records_left = limits.max_records;
        let mut previous_delivery = None;

        for (offsets, batch) in self.iter().filter(|(_, batch)| batch.state == RecordState::Available) {
            // Unless the limit is strict, records that first went out together are not parted now.
            let belongs_with_previous = !limits.is_strict && previous_delivery == Some(&batch.first_delivery);
            previous_delivery = Some(&batch.first_delivery);
            if records_left <= 0 && !belongs_with_previous {
                return (redeliveries, 0);
            }

            let mut count = offsets.end - offsets.start;
            if limits.is_strict {
                count = count.min(records_left);
            }
            if let Some(throttled_limit) = batch.throttled_record_limit(settings) {
                // Throttled records go out alone, so they wait for a later fetch if this one has others already.
                if redeliveries.is_empty() {
                    redeliveries.push(offsets.start..offsets.start + count.min(throttled_limit));
                }
                return (redeliveries, 0);
            }
            redeliveries.push(offsets.start..offsets.start + count);
            records_left -= count;
        }
        (redeliveries, records_left)
    }

    /// Locks for the member those planned records that the read has reached. `read_batches` are the offsets of the
    /// batches that the read returned, and `undeliverable` the offsets that have nothing to deliver. Both are in order.
    pub fn acquire(
        &mut self,
        plan: AcquirePlan,
        read_batches: &[Range<Offset>],
        undeliverable: &[Range<Offset>],
        member_id: &Str,
        expires_ms: i64,
    ) -> Vec<AcquiredRecords> {
        let read_end = read_batches.iter().chain(undeliverable).map(|offsets| offsets.end).max().unwrap_or_default();

        let new = self.add_new_batches(&plan, read_batches, read_end);
        for offsets in undeliverable {
            self.archive_undeliverable(offsets.clone());
        }

        let mut acquired = AcquiredList::default();
        for planned in plan.redeliveries.into_iter().chain([new]) {
            let offsets = planned.start..planned.end.min(read_end);
            if !offsets.is_empty() {
                self.lock_available(offsets, member_id, expires_ms, &mut acquired);
            }
        }
        self.merge_batches();
        acquired.records
    }

    /// Moves the end offset past the new records that were read, and returns their offsets. They become available
    /// batches of about `batch_size` records, divided only where a batch of the log begins.
    fn add_new_batches(
        &mut self,
        plan: &AcquirePlan,
        read_batches: &[Range<Offset>],
        read_end: Offset,
    ) -> Range<Offset> {
        let overshoot = if plan.limits.is_strict { 0 } else { MAX_OVERSHOOT };
        let new = self.end_offset..read_end.min(plan.new.end + overshoot);
        if plan.new.is_empty() || new.is_empty() {
            return self.end_offset..self.end_offset;
        }

        let mut first_offset = new.start;
        if !plan.limits.is_strict {
            for boundary in read_batches.iter().map(|batch| batch.start).filter(|start| new.contains(start)) {
                if boundary > first_offset && boundary - first_offset >= plan.limits.batch_size {
                    self.batches.insert(first_offset, InFlightBatch::available(first_offset..boundary, 0));
                    first_offset = boundary;
                }
            }
        }
        self.batches.insert(first_offset, InFlightBatch::available(first_offset..new.end, 0));
        self.end_offset = new.end;
        new
    }

    /// Archives the available records among offsets that have nothing to deliver.
    fn archive_undeliverable(&mut self, offsets: Range<Offset>) {
        // A long stretch past the end offset is skipped in one step, whatever the limits on records in flight are.
        if offsets.contains(&self.end_offset) {
            self.batches.insert(self.end_offset, InFlightBatch::ARCHIVED);
            self.end_offset = offsets.end;
        }
        for batch in self.batches_within(offsets) {
            if batch.state == RecordState::Available {
                *batch = InFlightBatch::ARCHIVED;
            }
        }
    }

    /// Locks the available records among `offsets` for the member, and counts the delivery.
    fn lock_available(
        &mut self,
        offsets: Range<Offset>,
        member_id: &Str,
        expires_ms: i64,
        acquired: &mut AcquiredList,
    ) {
        self.split_at(offsets.start);
        self.split_at(offsets.end);

        let mut batches = self.batches.range_mut(offsets.clone()).peekable();
        while let Some((first_offset, batch)) = batches.next() {
            if batch.state != RecordState::Available {
                continue;
            }
            batch.state = RecordState::Acquired { member_id: member_id.clone(), expires_ms };
            batch.delivery_count += 1;

            let end_offset = batches.peek().map_or(offsets.end, |(next_offset, _)| **next_offset);
            acquired.push(*first_offset..end_offset, batch);
        }
    }
}

/// Collects acquired records for a response, which tells the member in what batches they were acquired.
#[derive(Default)]
struct AcquiredList {
    records: Vec<AcquiredRecords>,
    /// The `first_delivery` of the last entry.
    last_first_delivery: Range<Offset>,
}

impl AcquiredList {
    /// Extends the last entry if the offsets continue it and were first delivered with it, or else adds an entry.
    fn push(&mut self, offsets: Range<Offset>, batch: &InFlightBatch) {
        if let Some(last) = self.records.last_mut()
            && last.offsets.end == offsets.start
            && last.delivery_count == batch.delivery_count
            && self.last_first_delivery == batch.first_delivery
        {
            last.offsets.end = offsets.end;
            return;
        }
        self.records.push(AcquiredRecords { offsets, delivery_count: batch.delivery_count });
        self.last_first_delivery = batch.first_delivery.clone();
    }
}
