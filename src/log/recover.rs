//! Opening a log: trust what the checkpoint describes, and read only the rest.
//!
//! Past the recovery point a crash may have left anything, so the log ends at the first batch that is unsound or does
//! not follow its predecessor; nothing after that can have been acknowledged as durable. Below the point, an unsound
//! batch is damage: it is taken out and what follows is kept.

use std::sync::Arc;

use super::aborts::History;
use super::checkpoint::{SegmentCheckpoint, SegmentSummary};
use super::chores::Chores;
use super::commit::SYNC_THREADS;
use super::cursor::Cursor;
use super::producers::Producers;
use super::repair::{Hole, filler};
use super::scan::Scanner;
use super::segment::{LOG, Segment, file_path, parse_name, remove_indexes};
use super::{Checkpoint, Log, LogError};
use crate::disk::{File, On, if_found, in_parallel};
use crate::protocol::Offset;
use crate::record::{HEADER_BYTES, now_ms};
use crate::settings::Durability;

/// The recovery point of a log without a checkpoint: any of it may have been acknowledged.
const ALL_PROTECTED: Offset = Offset(i64::MAX);

/// For a scan of batches that the log's state has all seen.
const ALL_KNOWN: Offset = Offset(i64::MAX);

/// What is known of a segment before it is read.
struct Expected {
    base: Offset,
    next_base: Option<Offset>,
    described: Option<SegmentCheckpoint>,
    recovery_point: Offset,
    /// The log is known to have reached this offset.
    log_end: Offset,
}

impl Log {
    /// Brings new `Log`s up to what their files hold. Blocks.
    pub fn recover_all(logs: &[Arc<Self>], checkpoint: &Checkpoint) -> Result<(), LogError> {
        // Threads pay only where there are many logs to wait for.
        let threads = SYNC_THREADS.min(logs.len().div_ceil(8));
        in_parallel(logs, threads, |log| log.recover(checkpoint)).into_iter().collect()
    }

    fn recover(self: &Arc<Self>, checkpoint: &Checkpoint) -> Result<(), LogError> {
        let (disk, dir, now) = (self.store.disk(), self.dir(), now_ms());
        let names = if_found(disk.list(&dir))?.unwrap_or_default();
        let mut bases: Vec<_> = names.iter().filter_map(|name| parse_name(name, LOG)).collect();
        bases.sort_unstable();
        let swaps = self.find_swaps(&names)?;
        let saved = checkpoint.of(self);
        let recovery_point = saved.as_ref().map_or(ALL_PROTECTED, |saved| saved.recovery_point);
        let saved = saved.unwrap_or_default();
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
            state.start.max(saved.recovery_point)
        };

        let (mut end, mut cut, mut scanned_any) = (None, false, false);
        for (index, &base) in bases.iter().enumerate() {
            if end.is_some_and(|end| base < end) && swaps.iter().any(|swap| swap.removes(base)) {
                self.remove_leftover(base)?;
                continue;
            }
            cut |= end.is_some_and(|end| end >= recovery_point && end != base);
            if cut {
                self.set_segment_aside(base)?;
                continue;
            }
            let (next_base, size) = (bases.get(index + 1).copied(), disk.size(&file_path(&dir, base, LOG))?);
            let described = saved.segments.binary_search_by_key(&base, |saved| saved.summary.base);
            let described = described.ok().filter(|_| swaps.iter().all(|swap| swap.base != base));
            let is_whole = |summary: &SegmentSummary| {
                u64::from(summary.size) == size && (next_base.is_some() || summary.next >= log_end)
            };
            let segment = match described.map(|at| saved.segments[at].clone()) {
                Some(described) if is_whole(&described.summary) => Segment::resume(described, now),
                described => {
                    scanned_any = true;
                    self.scan(Expected { base, next_base, described, recovery_point, log_end }, saved.recovery_point)?
                }
            };
            end = Some(segment.next_offset());
            self.state.lock().push_segment(segment);
        }
        // The segments that were to lead up to the known end have been cut, so this one has to.
        let short = self.state.lock().segments.pop_back_if(|last| cut && last.next_offset() < log_end);
        if let Some(last) = short {
            let (base, described) = (last.base(), Some(last.checkpoint()));
            let filled =
                self.scan(Expected { base, next_base: None, described, recovery_point, log_end }, ALL_KNOWN)?;
            self.state.lock().push_segment(filled);
        }
        self.settle(log_end.max(end.unwrap_or_default()), scanned_any || cut)
    }

    /// Sets the bounds, and sees to it that what will be served is durable.
    fn settle(self: &Arc<Self>, end: Offset, scanned_any: bool) -> Result<(), LogError> {
        let mut state = self.state.lock();
        state.end = end;
        state.start = state.start.max(state.segments.front().map_or(end, Segment::base));
        state.reveal_all();
        if !state.segments.is_empty() {
            self.tell_cleaner(&mut state);
        }
        if scanned_any {
            state.unsynced.note_new_file(true);
            self.note_activity(&mut state, 0);
        }
        let needs_sync = scanned_any && state.settings.durability == Durability::Fsync;
        drop(state);
        Ok(if needs_sync { self.sync() } else { Ok(()) }?)
    }

    /// Reads a segment from where its description ends, indexing and mending it. The batches from `news_from` on are
    /// applied to the log's state.
    fn scan(&self, expected: Expected, news_from: Offset) -> Result<Segment, LogError> {
        let Expected { base, next_base, described, recovery_point, log_end } = expected;
        let (disk, dir) = (self.store.disk(), self.dir());
        let mut file = disk.open(&file_path(&dir, base, LOG))?;
        let size = file.size()?;
        let mut segment = match described {
            Some(described) if begins_as(&file, size, &described.summary) => Segment::resume(described, now_ms()),
            _ => remove_indexes(disk, &dir, base).map(|()| Segment::new(base, now_ms()))?,
        };
        let (interval, limit) = (self.state.lock().settings.index_interval_bytes, base + (1 << 31));
        // The segment is indexed by the sizes of its batches alone, as they will lie once it is mended.
        let cover = |segment: &mut Segment, until: Offset| {
            let lost = segment.next_offset()..until.min(limit);
            filler(lost.clone(), self.state.lock().epochs.at(lost.start))
                .inspect(|filler| segment.note(filler, interval))
        };
        let mut scanner = Scanner::new(&file, size, segment.next_offset()..limit);
        let mut history =
            if segment.next_offset() < news_from { History::before(self, base) } else { History::default() };
        let (mut position, mut holes) = (u64::from(segment.size()), Vec::new());
        while position < size {
            let protected = segment.next_offset() < recovery_point;
            if let Some(batch) = scanner.take(position, protected)? {
                segment.note(&batch, interval);
                let marker = scanner.marker(position, &batch)?;
                let aborted = match batch.base_offset >= news_from {
                    true => self.state.lock().apply(&batch, marker, now_ms()),
                    false => history.note(self, &batch, marker.map(|marker| marker.decision))?,
                };
                aborted.into_iter().for_each(|aborted| segment.note_aborted(aborted));
                position += u64::from(batch.size);
            } else if protected && let (end, Some(resumes_at)) = scanner.end_of_damage(position)? {
                holes.push(Hole { bytes: position..end, filler: cover(&mut segment, resumes_at) });
                position = end;
            } else {
                break;
            }
        }
        // A sealed segment may end short of the next one for no worse reason than compaction.
        let reached = match next_base {
            Some(next_base) if position < size => next_base.min(log_end.max(recovery_point)),
            Some(_) => base,
            None if segment.next_offset() < recovery_point => log_end.max(scanner.claimed_end(position)?),
            None => log_end,
        };
        let tail = Hole { bytes: position..size, filler: cover(&mut segment, reached) };
        holes.extend(Some(tail).filter(|tail| position < size || tail.filler.is_some()));
        if !holes.is_empty() {
            file = self.mend(file, &holes)?;
        }
        if next_base.is_some() {
            segment.index_max_timestamp();
        }
        segment.flush_indexes(disk, &dir)?;
        // A killed process leaves its writes in the page cache, where they look no different from durable ones.
        file.assume_unsynced();
        self.store.files.fill(&segment.file, || Ok(file))?;
        Ok(segment)
    }

    /// Reads a segment anew while the log is in use, to index and mend it.
    pub(super) fn rebuild_segment(&self, chores: &Chores<'_>, base: Offset) -> Result<(), LogError> {
        let at_the_tail = base >= self.state.lock().visible.segment;
        let rebuild = || {
            // Then no sync can still need the handle that is replaced.
            self.sync_files()?;
            let (next_base, log_end) = {
                let state = self.state.lock();
                (state.segments.iter().map(Segment::base).find(|other| *other > base), state.end)
            };
            let expected = Expected { base, next_base, described: None, recovery_point: ALL_PROTECTED, log_end };
            let mut rebuilt = self.scan(expected, ALL_KNOWN)?;
            rebuilt.was_rebuilt = true;
            let (mut state, size) = (self.state.lock(), rebuilt.size());
            let old = state.segment(base).map(|segment| std::mem::replace(segment, rebuilt));
            state.relink_segments();
            if at_the_tail && old.is_some_and(|old| old.size() != size) {
                // Positions have moved, and all is synced.
                state.reveal_all();
            }
            Ok(())
        };
        if at_the_tail { self.paused(chores, rebuild) } else { rebuild() }
    }

    /// Runs a read again after mending the segment in which it met damage. A segment is read whole only once.
    pub(super) fn mending<T>(&self, on: On, mut read: impl FnMut() -> Result<T, LogError>) -> Result<T, LogError> {
        let mut tried = None;
        loop {
            let result = read();
            let Err(LogError::Damaged { file, .. }) = &result else { return result };
            let base = file.file_name().and_then(|name| parse_name(name.to_str()?, LOG));
            let Some(base) = base.filter(|base| tried.replace(*base) != Some(*base)) else { return result };
            if on == On::Worker {
                return Err(LogError::Deferred);
            }
            let chores = self.begin_chores()?;
            if self.state.lock().segment(base).is_some_and(|segment| !segment.was_rebuilt) {
                self.rebuild_segment(&chores, base)?;
            }
        }
    }
}

fn begins_as(file: &File, size: u64, summary: &SegmentSummary) -> bool {
    let last = Cursor::new(file, size, HEADER_BYTES, On::Lane).header(summary.last_position.into());
    last.is_ok_and(|last| {
        (last.crc, last.next_offset()) == (summary.last_crc, summary.next)
            && summary.last_position.checked_add(last.size) == Some(summary.size)
    })
}
