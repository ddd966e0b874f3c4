//! Opening a log: trust what the checkpoint describes, and read only the rest.
//!
//! The checkpoint and the redo log tell how far the log was acknowledged. Up to there, an unsound batch is restored from
//! the redo log, or else it is damage: it is taken out and what follows is kept. Past that a crash may have left
//! anything, so the log ends at the first batch that is unsound or does not follow its predecessor.

pub(super) mod rebuild;
pub(super) mod redo_replay;
pub(super) mod repair;
pub(super) mod scanner;

use std::sync::Arc;
use std::time::Duration;

use super::blocking_op::BlockingOp;
use super::commit::threads_for;
use super::offline::verify::missing_segments;
use super::producer::state::Producers;
use super::read::Span;
use super::recovery::rebuild::{ALL, Expected};
use super::recovery::repair::ASIDE;
use super::recovery::scanner::Ending;
use super::segment::reader::{Cursor, SCAN_WINDOW_BYTES};
use super::segment::{LOG, Segment, bases_in, file_path};
use super::{Checkpoint, Log, LogError};
use crate::blocking::{Blocking, in_parallel};
use crate::disk::if_found;
use crate::protocol::Offset;
use crate::record::now_ms;
use crate::settings::Durability;

/// After an unclean stop, this much before the recovery point is checked as well, since a failing machine can spoil what
/// it has synced. That goes for the logs that were written after the checkpoint, or this long before it.
const TAIL_BYTES: u32 = 4 << 20;
const RECENT: Duration = Duration::from_secs(300);

impl Log {
    /// Brings new `Log`s up to what their files hold. Blocks.
    pub fn recover_all(logs: &[Arc<Self>], checkpoint: &Checkpoint) -> Result<(), LogError> {
        logs.first().inspect(|log| log.manager.stats.listed_logs.add(logs.len() as u64));
        let recover = |log: &Arc<Self>| log.recover(checkpoint, None).map(|()| log.manager.stats.recovered_logs.add(1));
        in_parallel(logs, threads_for(logs), recover).into_iter().collect()
    }

    /// With `until`, the log ends there, whatever its files hold.
    pub(super) fn recover(self: &Arc<Self>, checkpoint: &Checkpoint, until: Option<Offset>) -> Result<(), LogError> {
        let (disk, dir, now) = (self.manager.disk(), self.dir(), now_ms());
        let names = if_found(disk.list(&dir))?.unwrap_or_default();
        let (bases, swaps) = (bases_in(&names), self.find_swaps(&names)?);
        let (saved, redone) = (checkpoint.of(self), &checkpoint.redone);
        // Under `page-cache`, whatever was written was acknowledged.
        let knows_the_end = saved.is_some() && self.state.lock().settings.durability == Durability::Fsync;
        // Up to here compaction may have replaced segments, and the redo log's copies are then of other files.
        let replaced_until = match &saved {
            Some(saved) => saved.recovery_point,
            None if self.may_have_gaps() => ALL,
            None => Offset(0),
        };
        let saved = saved.unwrap_or_default();
        missing_segments(&dir, &saved, &bases, &swaps, checkpoint.after_clean_stop)
            .for_each(|loss| self.report_loss(loss));
        let known_end = until.unwrap_or(saved.recovery_point.max(redone.end(self.key)));
        let protected = if knows_the_end || until.is_some() { known_end } else { ALL };
        let log_end = {
            let mut state = self.state.lock();
            state.epochs.history = saved.epochs;
            state.compaction.done = saved.compacted;
            // If retention has taken segments that the checkpoint never saw, its producers are out of date.
            if bases.first().is_none_or(|first| *first <= saved.recovery_point) {
                state.producers = Producers::restore(saved.producers);
                let open = state.producers.describe().into_iter().filter_map(|producer| producer.open_since);
                open.for_each(|first_offset| state.unstable.begin(first_offset));
            }
            state.log_start_offset.max(known_end)
        };

        let (mut end, mut cut, mut changed, mut is_recent) = (None, false, false, false);
        let mut leftovers = Vec::new();
        for (index, &base) in bases.iter().enumerate() {
            if end.is_some_and(|end| base < end) && swaps.iter().any(|swap| swap.removes(base)) {
                leftovers.push(base);
                continue;
            }
            cut |= end.is_some_and(|end| end >= protected && end != base) || until.is_some_and(|until| base > until);
            if cut {
                self.set_segment_aside(base)?;
                continue;
            }
            let (next_base, stat) = (bases.get(index + 1).copied(), disk.stat(&file_path(&dir, base, LOG))?);
            is_recent |= checkpoint.taken.duration_since(stat.modified).unwrap_or_default() < RECENT;
            let described = saved.segments.binary_search_by_key(&base, |saved| saved.summary.base);
            let described = described.ok().filter(|_| swaps.iter().all(|swap| swap.base != base));
            // The last segment of the checkpoint may have grown since, and have lost just that again.
            let is_whole = |at: usize| {
                let summary = &saved.segments[at].summary;
                let is_final = at + 1 < saved.segments.len() || summary.next >= next_base.unwrap_or(log_end);
                u64::from(summary.size) == stat.size && is_final && (next_base.is_some() || summary.next >= log_end)
            };
            let segment = match described {
                Some(at) if is_whole(at) => Segment::resume(saved.segments[at].clone(), now),
                _ => {
                    changed = true;
                    let described = described.map(|at| saved.segments[at].clone());
                    let has_gaps = self.may_have_gaps() || described.as_ref().is_some_and(|it| it.summary.has_gaps);
                    let ending = Ending::before(&bases[index + 1..], &swaps, log_end, has_gaps);
                    let expected = Expected {
                        base,
                        next_base,
                        limit: until.unwrap_or(ALL),
                        ending,
                        described,
                        protected,
                        log_end,
                    };
                    let copies = next_base.is_none_or(|next| next > replaced_until).then_some(redone);
                    self.scan(expected, saved.recovery_point, copies)?.0
                }
            };
            end = Some(segment.next_offset());
            self.state.lock().push_segment(segment);
        }
        // The segments that were to lead up to the known end have been cut, so this one has to.
        let short = self.state.lock().segments.pop_back_if(|last| cut && last.next_offset() < log_end);
        if let Some(last) = short {
            self.push_filled(&last, log_end)?;
        }
        changed |= self.lead_up_to_empty_end()?;
        // The checkpoint and the redo log know only of files whose names were durable, unless those were replaced since.
        let last_known = saved.segments.last().map(|last| last.summary.base).max(redone.last_segment(self.key));
        let replaced = !swaps.is_empty() || names.iter().any(|name| name.ends_with(ASIDE));
        if cut || (changed && (replaced || last_known != bases.last().copied())) {
            self.state.lock().unsynced.note_new_file(last_known.is_none());
        }
        self.settle(log_end.max(end.unwrap_or_default()), changed || cut)?;
        leftovers.into_iter().try_for_each(|base| self.remove_leftover(base))?;
        if is_recent && !checkpoint.after_clean_stop { self.check_tail(saved.recovery_point) } else { Ok(()) }
    }

    /// Puts a segment back, with an empty batch over the offsets up to `log_end`.
    fn push_filled(&self, short: &Segment, log_end: Offset) -> Result<(), LogError> {
        let (base, described) = (short.base(), Some(short.checkpoint()));
        let ending = Ending { offset: log_end, is_final: true, has_gaps: short.has_gaps() };
        let expected = Expected { base, next_base: None, limit: ALL, ending, described, protected: log_end, log_end };
        let (filled, _) = self.scan(expected, ALL, None)?;
        self.state.lock().push_segment(filled);
        Ok(())
    }

    /// Consumers pass over a missing segment only if a batch follows it. Tells whether one had to be written.
    fn lead_up_to_empty_end(&self) -> Result<bool, LogError> {
        let mut state = self.state.lock();
        let Some(last) = state.segments.pop_back_if(|last| last.size() == 0) else { return Ok(false) };
        let short = state.segments.pop_back_if(|before| before.next_offset() < last.base());
        drop(state);
        short.iter().try_for_each(|short| self.push_filled(short, last.base()))?;
        self.state.lock().push_segment(last);
        Ok(short.is_some())
    }

    /// Sets the bounds, and sees to it that what will be served is durable.
    fn settle(self: &Arc<Self>, end: Offset, changed: bool) -> Result<(), LogError> {
        let mut state = self.state.lock();
        state.log_end_offset = end;
        state.log_start_offset = state.log_start_offset.max(state.segments.front().map_or(end, Segment::base));
        state.reset_high_watermark_to_end();
        if !state.segments.is_empty() {
            self.tell_cleaner(&mut state);
        }
        if changed {
            self.note_activity(&mut state, 0);
            drop(state);
            self.sync()?;
        }
        Ok(())
    }

    /// Checks the last of what lies before the recovery point, which is all that was not just read.
    fn check_tail(&self, recovery_point: Offset) -> Result<(), LogError> {
        let (mut before, mut left) = (recovery_point, TAIL_BYTES);
        while left > 0 {
            let checked = self.mending(Blocking::Allowed, || {
                let span = self.with_state(Blocking::Allowed, |state| {
                    let earlier = state.segments.partition_point(|segment| segment.base() < before);
                    let Some(segment) = earlier.checked_sub(1).map(|at| &state.segments[at]) else { return Ok(None) };
                    let end = segment.unchecked.end();
                    let from = if end > left { segment.position_before(end - left) } else { Ok(0) };
                    let from = from.or(Err(BlockingOp::MapIndexes(segment.base())))?;
                    Ok(Some((Span::of(state, segment, segment.base())?.starting_at(from), u64::from(end))))
                })?;
                let Some((span, end)) = span else { return Ok(None) };
                let mut cursor = Cursor::new(&span.file, span.end, SCAN_WINDOW_BYTES, Blocking::Allowed);
                let next = if end < span.end { cursor.header(end)?.base_offset } else { span.next };
                cursor.check(span.from..end, span.base..next, span.has_gaps)?;
                Ok(Some((span.base, end - span.from)))
            })?;
            let Some((base, bytes)) = checked else { break };
            // Each segment counts for something, so that very many small ones do not hold up the start.
            (before, left) = (base, left.saturating_sub((bytes as u32).max(TAIL_BYTES / 64)));
        }
        Ok(())
    }
}
