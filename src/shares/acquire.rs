//! Handing records out: a `Plan` says which offsets to read, and what the read finds says which of them are granted.

use std::ops::Range;

use super::{DONE, InFlightBatch, InFlightRecords, RecordState};
use crate::protocol::{Offset, Str};
use crate::settings::ShareSettings;

/// The rest of a batch is granted past all limits, but no more of it than this, or a window could grow without bound.
const MAX_OVERSHOOT: i64 = 10_000;

/// What a member asks for.
#[derive(Clone, Copy)]
pub struct AcquireLimits {
    pub max_records: i64,
    /// Otherwise it gets whole batches, which may be more.
    pub is_exact: bool,
    /// New records are parted into lots of about this many.
    pub lot_size: i64,
}

pub struct Plan {
    /// Those that were handed out before.
    again: Vec<Range<Offset>>,
    /// From the window's end on.
    new: Range<Offset>,
    appetite: AcquireLimits,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcquiredRecords {
    pub offsets: Range<Offset>,
    pub deliveries: i16,
}

impl Plan {
    /// What has to be read.
    pub fn offsets(&self) -> Range<Offset> {
        let end = self.again.last().filter(|_| self.new.is_empty()).unwrap_or(&self.new).end;
        self.again.first().unwrap_or(&self.new).start..end
    }
}

impl InFlightBatch {
    /// Records that keep coming back go out by themselves, fewer each time, and at last one by one. So one that kills its
    /// worker does not use up the deliveries of the others.
    fn ration(&self, settings: &ShareSettings) -> Option<i64> {
        let past_half = self.deliveries - ((settings.delivery_limit + 1) / 2).max(2);
        match self.deliveries + 1 >= settings.delivery_limit {
            _ if past_half < 0 => None,
            true => Some(1),
            false => Some(((self.lot.end - self.lot.start) >> (past_half + 1)).max(1)),
        }
    }
}

impl InFlightRecords {
    /// `None` if nothing is free, and no more may be in flight.
    pub fn plan(&self, appetite: AcquireLimits, settings: &ShareSettings) -> Option<Plan> {
        let (mut again, mut left, mut last_lot) = (Vec::new(), appetite.max_records, None);
        for (span, run) in self.spans().filter(|(_, run)| run.state == RecordState::Available) {
            let (ration, goes_on) =
                (run.ration(settings), last_lot.replace(&run.lot) == Some(&run.lot) && !appetite.is_exact);
            if (left <= 0 && !goes_on) || (ration.is_some() && !again.is_empty()) {
                left = 0;
                break;
            }
            let most = ration.unwrap_or(i64::MAX).min(if appetite.is_exact { left } else { i64::MAX });
            let taken = span.start..span.end.min(span.start + most);
            left = if ration.is_some() { 0 } else { left - (taken.end - taken.start) };
            again.push(taken);
            if ration.is_some() {
                break;
            }
        }
        let room = settings.max_in_flight - (self.end - self.start());
        let plan = Plan { again, new: self.end..self.end + left.min(room).max(0), appetite };
        Some(plan).filter(|plan| !plan.offsets().is_empty())
    }

    /// `batches` are the offsets of those that the plan's read gave, and `void` those that have nothing to deliver.
    /// Both are in order.
    pub fn acquire(
        &mut self,
        plan: Plan,
        (batches, void): (&[Range<Offset>], &[Range<Offset>]),
        member: &Str,
        expires_ms: i64,
    ) -> Vec<AcquiredRecords> {
        let (read_end, old_end) = (batches.iter().chain(void).map(|it| it.end).max().unwrap_or_default(), self.end);
        let new_end = read_end.min(plan.new.end + if plan.appetite.is_exact { 0 } else { MAX_OVERSHOOT });
        let new = old_end..if plan.new.is_empty() { old_end } else { new_end.max(old_end) };
        let mut first = new.start;
        for boundary in batches.iter().map(|batch| batch.start).filter(|at| new.contains(at)).chain([new.end]) {
            let is_enough = !plan.appetite.is_exact && boundary - first >= plan.appetite.lot_size;
            if first < boundary && (is_enough || boundary == new.end) {
                self.runs.insert(
                    first,
                    InFlightBatch { state: RecordState::Available, deliveries: 0, lot: first..boundary },
                );
                first = boundary;
            }
        }
        self.end = new.end;
        for offsets in void {
            // A long stretch of nothing is passed in one step.
            if offsets.start <= self.end && self.end < offsets.end {
                self.runs.insert(std::mem::replace(&mut self.end, offsets.end), DONE);
            }
            self.within(offsets.clone()).filter(|run| run.state == RecordState::Available).for_each(|run| *run = DONE);
        }
        let mut grants: Vec<(AcquiredRecords, Range<Offset>)> = Vec::new();
        for wanted in
            plan.again.into_iter().chain([new]).map(|it| it.start..it.end.min(read_end)).filter(|it| !it.is_empty())
        {
            self.split_at(wanted.start);
            self.split_at(wanted.end);
            let mut runs = self.runs.range_mut(wanted.clone()).peekable();
            while let Some((first, run)) = runs.next() {
                let offsets = *first..runs.peek().map_or(wanted.end, |(next, _)| **next);
                if run.state == RecordState::Available {
                    (run.state, run.deliveries) =
                        (RecordState::Acquired { member: member.clone(), expires_ms }, run.deliveries + 1);
                    grants.push((AcquiredRecords { offsets, deliveries: run.deliveries }, run.lot.clone()));
                }
            }
        }
        grants.dedup_by(|(next, next_lot), (last, lot)| {
            let goes_on =
                (next.offsets.start, next.deliveries, &*next_lot) == (last.offsets.end, last.deliveries, &*lot);
            last.offsets.end = if goes_on { next.offsets.end } else { last.offsets.end };
            goes_on
        });
        self.tidy();
        grants.into_iter().map(|(grant, _)| grant).collect()
    }
}
