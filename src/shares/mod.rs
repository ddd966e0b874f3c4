//! What one share group has made of one partition, as a state machine: the time comes in, and it touches no log.
//!
//! All before the window's start is done with, and nothing past its end has been handed out. Between them lie *runs*
//! of offsets in the same state. Locks are not stored, so after a start their records are free again.

mod acquire;
mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

pub use acquire::{AcquireLimits, AcquiredRecords};
pub use record::{SharePartitionKey, tombstone};

use crate::protocol::{Offset, Str};
use crate::settings::ShareSettings;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShareError {
    #[error("{0}")]
    InvalidRequest(&'static str),
    #[error("The member does not hold these records. Their lock may have expired.")]
    NotHeld,
    #[error("Renewing acquisition locks is not enabled for the group.")]
    NoRenewal,
    #[error("No member of the share group has been given this partition.")]
    NotAssigned,
    #[error("There is no such share session.")]
    NoSession,
    #[error("The share session is at another epoch.")]
    WrongEpoch,
    #[error(
        "There are as many share sessions as group.share.max.share.sessions allows, or they hold too many partitions."
    )]
    TooManySessions,
    #[error("The broker has as much state of share groups as it can keep.")]
    Full,
    #[error("The share group's state cannot be written at the moment.")]
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcknowledgeType {
    /// Accepted or rejected, or there is no record at that offset.
    Done,
    Release,
    Renew,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum RecordState {
    Available,
    Acquired { member: Str, expires_ms: i64 },
    Archived,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct InFlightBatch {
    state: RecordState,
    deliveries: i16,
    /// The offsets with which it was first handed out. They are handed out together again.
    lot: Range<Offset>,
}

const DONE: InFlightBatch = InFlightBatch { state: RecordState::Archived, deliveries: 0, lot: Offset(0)..Offset(0) };

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InFlightRecords {
    /// By their first offsets. Each reaches up to the next, and the last up to `end`.
    runs: BTreeMap<Offset, InFlightBatch>,
    end: Offset,
}

impl InFlightBatch {
    /// It is free again, unless it has had its last chance.
    fn release(&mut self, settings: &ShareSettings) {
        *self = if self.deliveries >= settings.delivery_limit {
            DONE
        } else {
            Self { state: RecordState::Available, ..self.clone() }
        };
    }

    fn is_held_by(&self, who: &str) -> bool {
        matches!(&self.state, RecordState::Acquired { member, .. } if *member == who)
    }
}

impl InFlightRecords {
    pub fn at(start: Offset) -> Self {
        Self { runs: BTreeMap::new(), end: start }
    }

    pub fn start(&self) -> Offset {
        self.runs.first_key_value().map_or(self.end, |(first, _)| *first)
    }

    /// How many offsets before `log_end` are not done with.
    pub fn lag(&self, log_end: Offset) -> i64 {
        (log_end - self.start() - self.done_count()).max(0)
    }

    fn done_count(&self) -> i64 {
        self.spans().filter(|(_, run)| run.state == RecordState::Archived).map(|(span, _)| span.end - span.start).sum()
    }

    /// A measure of its memory.
    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    fn spans(&self) -> impl Iterator<Item = (Range<Offset>, &InFlightBatch)> {
        let ends = self.runs.keys().skip(1).chain([&self.end]);
        self.runs.iter().zip(ends).map(|((first, run), end)| (*first..*end, run))
    }

    /// Has a run begin at the offset, if that lies within the window.
    fn split_at(&mut self, offset: Offset) {
        if let Some((_, run)) = self.runs.range(..offset).next_back().filter(|_| offset < self.end) {
            let run = run.clone();
            self.runs.entry(offset).or_insert(run);
        }
    }

    /// The runs that make up as much of these offsets as lies within the window.
    fn within(&mut self, offsets: Range<Offset>) -> impl Iterator<Item = &mut InFlightBatch> {
        self.split_at(offsets.start);
        self.split_at(offsets.end);
        self.runs.range_mut(offsets).map(|(_, run)| run)
    }

    /// Joins runs that are alike, and moves the start past what is done.
    fn tidy(&mut self) {
        let mut last = DONE;
        self.runs.retain(|_, run| std::mem::replace(&mut last, run.clone()) != *run);
    }

    /// Keeps it to the offsets that the log has. Retention moves its start, and a lost tail its end.
    pub fn fit(&mut self, log: Range<Offset>) {
        if self.start() < log.start || self.end > log.end {
            self.split_at(log.start);
            self.runs.retain(|first, _| log.contains(first));
            self.end = self.end.min(log.end).max(log.start);
            self.tidy();
        }
    }

    /// When the next lock expires.
    pub fn next_expiry_ms(&self) -> Option<i64> {
        self.runs
            .values()
            .filter_map(
                |run| if let RecordState::Acquired { expires_ms, .. } = run.state { Some(expires_ms) } else { None },
            )
            .min()
    }

    pub fn expire(&mut self, now_ms: i64, settings: &ShareSettings) {
        self.release_where(
            settings,
            |run| matches!(run.state, RecordState::Acquired { expires_ms, .. } if expires_ms <= now_ms),
        );
    }

    pub fn release_all(&mut self, member: &str, settings: &ShareSettings) {
        self.release_where(settings, |run| run.is_held_by(member));
    }

    fn release_where(&mut self, settings: &ShareSettings, is_due: impl Fn(&InFlightBatch) -> bool) {
        self.runs.values_mut().filter(|run| is_due(run)).for_each(|run| run.release(settings));
        self.tidy();
    }

    /// Offsets before the start are passed over. After an error the window is to be thrown away.
    pub fn acknowledge(
        &mut self,
        member: &str,
        verdicts: &[(Range<Offset>, AcknowledgeType)],
        now_ms: i64,
        settings: &ShareSettings,
    ) -> Result<(), ShareError> {
        let start = self.start();
        for (offsets, verdict) in verdicts.iter().filter(|(offsets, _)| offsets.end > start) {
            if self.runs.is_empty() {
                return Err(ShareError::NotHeld);
            } else if offsets.end > self.end {
                return Err(ShareError::InvalidRequest("The offsets lie past those that were handed out."));
            }
            for run in self.within(offsets.clone()) {
                match verdict {
                    _ if !run.is_held_by(member) => return Err(ShareError::NotHeld),
                    AcknowledgeType::Done => *run = DONE,
                    AcknowledgeType::Release => run.release(settings),
                    AcknowledgeType::Renew if !settings.renews => return Err(ShareError::NoRenewal),
                    AcknowledgeType::Renew => {
                        if let RecordState::Acquired { expires_ms, .. } = &mut run.state {
                            *expires_ms = now_ms + i64::from(settings.lock_ms);
                        }
                    }
                }
            }
        }
        self.tidy();
        Ok(())
    }
}
