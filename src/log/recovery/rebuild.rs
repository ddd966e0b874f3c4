//! Reads a segment whole, to index it and to mend it: at the start, or when a read has met damage.

use super::redo_replay::Redone;
use super::repair::Hole;
use super::scanner::{Ending, Scanner};
use crate::blocking::Blocking;
use crate::disk::{File, if_found};
use crate::log::blocking_op::Chores;
use crate::log::commit::checkpoint::{SegmentCheckpoint, SegmentSummary};
use crate::log::segment::reader::Cursor;
use crate::log::segment::txn_index::{AbortedTxn, History};
use crate::log::segment::{LOG, Segment, file_path, parse_name, remove_indexes};
use crate::log::state::LogOffsetMetadata;
use crate::log::{Log, LogError};
use crate::protocol::Offset;
use crate::record::{BatchHeader, HEADER_BYTES, TxnMarker, now_ms};

/// Past every offset.
pub(in crate::log) const ALL: Offset = Offset(i64::MAX);

/// What is known of a segment before it is read.
pub(in crate::log) struct Expected {
    pub base: Offset,
    pub next_base: Option<Offset>,
    /// No batch of it goes past this offset.
    pub limit: Offset,
    pub ending: Ending,
    pub described: Option<SegmentCheckpoint>,
    /// What lies before this offset may have been acknowledged.
    pub protected: Offset,
    /// The log is known to have reached this offset.
    pub log_end: Offset,
}

impl Log {
    /// Reads a segment from where its description ends. The batches from `news_from` on are applied to the log's state.
    /// Also tells whether it had to be mended.
    pub(in crate::log) fn scan(
        &self,
        expected: Expected,
        news_from: Offset,
        redone: Option<&Redone>,
    ) -> Result<(Segment, bool), LogError> {
        let Expected { base, next_base, limit, ending, described, protected, log_end } = expected;
        let (disk, dir) = (self.manager.disk(), self.dir());
        let mut file = disk.open(&file_path(&dir, base, LOG))?;
        let mut size = file.size()?;
        let aborts = AbortedTxn::read_unchecked(disk, &dir, base);
        let mut segment = match described {
            Some(described) if begins_as(&file, size, &described.summary) => Segment::resume(described, now_ms()),
            _ => remove_indexes(disk, &dir, base).map(|()| Segment::new(base, now_ms()))?,
        };
        let (interval, limit) = (self.state.lock().settings.index_interval_bytes, limit.min(base + (1 << 31)));
        let mut scanner = Scanner::new(&file, size, segment.next_offset()..limit, ending);
        let mut history =
            if segment.next_offset() < news_from { History::before(self, base) } else { History::default() };
        let mut note =
            |segment: &mut Segment, batch: &BatchHeader, marker: Option<TxnMarker>| -> Result<(), LogError> {
                segment.note(batch, interval);
                let aborted = match batch.base_offset >= news_from {
                    true => self.state.lock().apply(batch, marker, now_ms()),
                    false => history.note(self, batch, marker.map(|marker| marker.decision))?,
                };
                aborted.into_iter().for_each(|aborted| segment.note_aborted(aborted));
                Ok(())
            };
        let (mut position, mut holes, mut restored) = (u64::from(segment.size()), Vec::new(), None);
        loop {
            let place = LogOffsetMetadata { offset: segment.next_offset(), segment: base, position: position as u32 };
            let copy = || redone.map_or(Ok(None), |redone| redone.batches_at(self.key, place));
            // A gap may be a damaged offset, so the redo log is asked first.
            let mut batch = scanner.take(position, false)?;
            if batch.is_none()
                && restored.is_none_or(|(_, last)| last < position)
                && let Some(bytes) = copy()?
            {
                file.write_at([&bytes], position)?;
                size = size.max(position + bytes.len() as u64);
                scanner.reread(&file, size);
                restored = Some((restored.map_or(place, |(first, _)| first), position));
                continue;
            }
            if batch.is_none() && place.offset < protected {
                batch = scanner.take(position, true)?;
            }
            if let Some(batch) = batch {
                note(&mut segment, &batch, scanner.marker(position, &batch)?)?;
                position += u64::from(batch.size);
                self.manager.stats.scanned_bytes.add(batch.size.into());
            } else if place.offset < protected
                && let (end, Some(resumes_at)) = scanner.end_of_damage(position)?
                && resumes_at <= protected
            {
                // The segment is indexed by the sizes of its batches alone, as they will lie once it is mended.
                let fillers = self.fillers(segment.next_offset()..resumes_at.min(limit), &aborts);
                fillers.iter().try_for_each(|filler| note(&mut segment, &filler.header, filler.marker()))?;
                holes.push(Hole { bytes: position..end, fillers });
                position = end;
            } else {
                break;
            }
        }
        if let Some((LogOffsetMetadata { offset, position, .. }, _)) = restored {
            let path = file.path().display();
            tracing::warn!(
                "{path} was short or damaged from byte {position} (offset {offset}); the redo log restored it"
            );
        }
        // A sealed segment may end short of the next one for no worse reason than compaction.
        let reached = match next_base {
            Some(next_base) if position < size || !self.may_have_gaps() => next_base.min(log_end.max(protected)),
            Some(_) => base,
            None if protected == ALL => log_end.max(scanner.claimed_end(position)?),
            None => log_end,
        };
        let fillers = self.fillers(segment.next_offset()..reached.min(limit), &aborts);
        fillers.iter().try_for_each(|filler| note(&mut segment, &filler.header, filler.marker()))?;
        let tail = Hole { bytes: position..size, fillers };
        holes.extend(Some(tail).filter(|tail| position < size || !tail.fillers.is_empty()));
        if next_base.is_some() {
            segment.index_max_timestamp();
        }
        // The indexes come first: if they cannot be written, a segment that is in use is still what it was.
        segment.flush_indexes(disk, &dir)?;
        if !holes.is_empty() {
            file = self.mend(file, &holes)?;
        }
        // A killed process leaves its writes in the page cache, where they look no different from durable ones.
        file.assume_unsynced();
        self.manager.files.fill(&segment.file, || Ok(file))?;
        Ok((segment, !holes.is_empty()))
    }

    pub(in crate::log) fn may_have_gaps(&self) -> bool {
        let state = self.state.lock();
        state.settings.compact || state.compaction.done.clean_offset > Offset(0)
    }

    /// Reads a segment anew while the log is in use. Tells whether it had to be mended.
    pub(in crate::log) fn rebuild_segment(&self, chores: &Chores<'_>, base: Offset) -> Result<bool, LogError> {
        let at_the_tail = base >= self.state.lock().high_watermark.segment;
        let rebuild = || {
            // Then nothing rests on the handle that is replaced, or on positions in the redo log.
            self.sync()?;
            let (next_base, ending, log_end) = {
                let mut state = self.state.lock();
                let Some(segment) = state.segment(base) else { return Ok(false) };
                let ending = Ending { offset: segment.next_offset(), is_final: true, has_gaps: segment.has_gaps() };
                (state.segments.iter().map(Segment::base).find(|other| *other > base), ending, state.log_end_offset)
            };
            // A file that has vanished has lost all its batches.
            let (disk, path) = (self.manager.disk(), file_path(&self.dir(), base, LOG));
            if if_found(disk.stat(&path))?.is_none() {
                disk.create_dir(&self.dir())?;
                disk.open_or_create(&path)?;
            }
            let expected =
                Expected { base, next_base, limit: ending.offset, ending, described: None, protected: ALL, log_end };
            let (rebuilt, mended) = self.scan(expected, ALL, None)?;
            let mut state = self.state.lock();
            let _closed_after_unlocking = state.segment(base).map(|segment| std::mem::replace(segment, rebuilt));
            state.relink_segments();
            if mended {
                state.unsynced.note_new_file(true);
                state.compaction.generation = state.compaction.generation.wrapping_add(1);
            }
            if mended && at_the_tail {
                // Positions have moved.
                state.reset_high_watermark_to_end();
            }
            drop(state);
            Ok(mended)
        };
        if at_the_tail { self.paused(chores, rebuild) } else { rebuild() }
    }

    /// Reads the segment that has this offset whole, and mends it and its indexes. Blocks.
    pub fn repair(&self, offset: Offset) -> Result<(), LogError> {
        let chores = self.begin_chores()?;
        let base = self.state.lock().segments.iter().map(Segment::base).rfind(|base| *base <= offset);
        base.map_or(Ok(()), |base| self.rebuild_segment(&chores, base).map(drop))
    }

    /// Runs a read again after mending the segment in which it met damage.
    pub(in crate::log) fn mending<T>(
        &self,
        on: Blocking,
        mut read: impl FnMut() -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        let mut tried = None;
        loop {
            let generation = (on == Blocking::Allowed).then(|| self.state.lock().compaction.generation);
            let result = read();
            let Err(LogError::Damaged { file, .. }) = &result else { return result };
            let Some(base) = file.file_name().and_then(|name| parse_name(name.to_str()?, LOG)) else { return result };
            if on == Blocking::Forbidden {
                return Err(LogError::WouldBlock);
            }
            let chores = self.begin_chores()?;
            let mut state = self.state.lock();
            // Otherwise another reader has mended it meanwhile.
            if Some(state.compaction.generation) == generation {
                let Some(segment) = state.segment(base) else { return result };
                // Reading it again for each fetch would only keep the disk busy.
                segment.is_beyond_mending |= tried.replace(base) == Some(base);
                if segment.is_beyond_mending {
                    return result;
                }
                drop(state);
                self.rebuild_segment(&chores, base)?;
            }
        }
    }
}

fn begins_as(file: &File, size: u64, summary: &SegmentSummary) -> bool {
    let last = Cursor::new(file, size, HEADER_BYTES, Blocking::Allowed).header(summary.last_position.into());
    last.is_ok_and(|last| {
        (last.crc, last.next_offset()) == (summary.last_crc, summary.next)
            && summary.last_position.checked_add(last.size) == Some(summary.size)
    })
}
