//! Reading by offset: whole batches from one segment, below the high watermark.

use std::sync::Arc;

use super::chores::{Chore, Halt};
use super::cursor::{Cursor, SCAN_WINDOW_BYTES, SEEK_WINDOW_BYTES};
use super::segment::Segment;
use super::state::State;
use super::{Aborted, Bounds, Log, LogError};
use crate::disk::{File, FileRange, On};
use crate::protocol::{Offset, Records};
use crate::record::{Batch, Header};

/// From this size on, `sendfile` is cheaper than reading and writing.
const SENDFILE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Up to the high watermark.
    Uncommitted,
    /// Up to the last stable offset.
    Committed,
}

#[derive(Clone, Copy)]
pub struct ReadLimit {
    pub isolation: Isolation,
    pub max_bytes: usize,
    /// Whether the first batch is wanted even if it is larger.
    pub at_least_one: bool,
}

/// Where a read began.
#[derive(Clone, Copy)]
pub struct Place {
    offset: Offset,
    isolation: Isolation,
    segment: Offset,
    position: u32,
    /// Of compaction, which moves batches.
    generation: u32,
}

pub struct Found {
    pub bounds: Bounds,
    pub records: Records,
    /// Among the records, for `Isolation::Committed`.
    pub aborted: Vec<Aborted>,
    pub place: Place,
    /// Whether there was more to read than was given.
    pub more: bool,
}

/// A part of a segment, taken out of the lock.
pub(super) struct Span {
    pub file: Arc<File>,
    pub base: Offset,
    /// The offset after the last batch.
    pub next: Offset,
    /// The position of a batch.
    pub from: u64,
    pub end: u64,
}

fn position_before(segment: &Segment, offset: Offset) -> Result<u32, Chore> {
    if offset <= segment.base() {
        Ok(0)
    } else {
        segment.position_before_offset(offset).or(Err(Chore::MapIndexes(segment.base())))
    }
}

impl Span {
    /// The visible part of the segment, from the batch before `offset` on.
    pub fn of(state: &State, segment: &Segment, offset: Offset) -> Result<Self, Halt> {
        let base = segment.base();
        let from = position_before(segment, offset)?;
        let file = segment.file.get().ok_or(Chore::Open(base))?;
        let (next, end) = (segment.next_offset().min(state.visible.offset), state.visible.bytes_of(segment));
        Ok(Self { file, base, next, from: from.into(), end: end.into() })
    }
}

impl State {
    /// How many bytes are visible from `place` on, counting to `enough` at most.
    pub(super) fn bytes_from(&self, place: Place, enough: usize) -> usize {
        // Otherwise what lies behind an open transaction counts too, which can only end a wait early.
        if self.bounds().end(place.isolation) <= place.offset {
            return 0;
        }
        if place.generation != self.compaction.generation && place.segment < self.visible.segment {
            // Only another read can tell.
            return enough;
        }
        let mut bytes = 0;
        for segment in self.segments.range(self.segments.partition_point(|found| found.base() < place.segment)..) {
            let skipped = if segment.base() == place.segment { place.position } else { 0 };
            bytes += self.visible.bytes_of(segment).saturating_sub(skipped) as usize;
            if bytes >= enough {
                break;
            }
        }
        bytes.min(enough)
    }

    /// The segment in which a read from `offset` finds something.
    pub(super) fn visible_segment(&self, offset: Offset) -> Option<&Segment> {
        let holds_any = |segment: &&Segment| segment.size() > 0;
        self.segments.range(self.segment_index(offset)..).find(holds_any).filter(|_| offset < self.visible.offset)
    }
}

impl Log {
    /// The batch that holds `offset`, or the first one after it, and those that follow within the limit.
    pub fn read(&self, offset: Offset, limit: ReadLimit, on: On) -> Result<Found, LogError> {
        self.mending(on, || self.try_read(offset, limit, on))
    }

    fn try_read(&self, offset: Offset, limit: ReadLimit, on: On) -> Result<Found, LogError> {
        let max_bytes = limit.max_bytes.min(i32::MAX as usize) as u64;
        let (mut found, work) = self.with_state(on, |state| {
            if offset < state.start || offset > state.end {
                return Err(LogError::OutOfRange { offset, start: state.start, end: state.end }.into());
            }
            let (bounds, isolation, generation) = (state.bounds(), limit.isolation, state.compaction.generation);
            let segment = state.visible_segment(offset);
            let (base, position) = match segment {
                Some(held_back) if offset >= bounds.end(isolation) => {
                    (held_back.base(), position_before(held_back, offset)?)
                }
                _ => (state.visible.segment, state.visible.position),
            };
            let place = Place { offset, isolation, segment: base, position, generation };
            let segment = segment.filter(|_| offset < bounds.end(isolation));
            let nothing =
                Found { bounds, records: Records::default(), aborted: Vec::new(), place, more: segment.is_some() };
            let Some(segment) = segment.filter(|_| max_bytes > 0 || limit.at_least_one) else {
                return Ok((nothing, None));
            };
            let span = Span::of(state, segment, offset)?;
            let near_limit = match span.from + max_bytes {
                limit if limit >= span.end => span.end,
                limit => segment.position_before(limit as u32).or(Err(Chore::MapIndexes(span.base)))?.into(),
            };
            let near_end = if bounds.end(isolation) < span.next {
                position_before(segment, bounds.end(isolation))?.into()
            } else {
                span.end
            };
            Ok((nothing, Some((span, near_limit.min(near_end)))))
        })?;
        let Some((span, near_limit)) = work else { return Ok(found) };

        // Near the tail, one read finds the batch and brings all that is sent.
        let all_of_it = (span.end - span.from) as usize;
        let window_bytes = if all_of_it <= 4 * SEEK_WINDOW_BYTES { all_of_it } else { SEEK_WINDOW_BYTES };
        let mut cursor = Cursor::new(&span.file, span.end, window_bytes, on);
        let first = cursor.seek(span.from, |_, batch| batch.last_offset() >= offset)?;
        let (start, first) = first.ok_or_else(|| cursor.damaged(span.from))?;
        let end = found.bounds.end(limit.isolation);
        let room = if limit.at_least_one { max_bytes.max(first.size.into()) } else { max_bytes };
        let is_left_out =
            |at: u64, batch: &Header| at + u64::from(batch.size) > start + room || batch.base_offset >= end;
        let left_out = match is_left_out(start, &first) {
            true => Some((start, first)),
            false if start + room >= span.end && end >= span.next => None,
            false => cursor.seek(near_limit.max(start), is_left_out)?,
        };
        let (stop, next) = left_out.map_or((span.end, span.next), |(position, batch)| (position, batch.base_offset));
        found.records = if stop - start >= SENDFILE_BYTES {
            cursor.warm(start..stop)?;
            Records::File(FileRange::new(span.file.clone(), start..stop))
        } else {
            Records::Bytes(cursor.copy(start, (stop - start) as usize)?.into())
        };
        found.place = Place { segment: span.base, position: start as u32, ..found.place };
        found.more = next < end;
        if limit.isolation == Isolation::Committed && stop > start {
            found.aborted = self.aborted(offset.max(span.base)..next, on)?;
        }
        Ok(found)
    }

    /// Visits the key and value of every visible record. `visit` gives `None` for one that it cannot read. Blocks.
    pub fn replay_keyed(
        &self,
        mut visit: impl FnMut(&Header, &[u8], Option<&[u8]>) -> Option<()>,
    ) -> Result<(), LogError> {
        self.replay(|batch| {
            let mut readable = true;
            let walked = batch.for_each(|record| {
                readable &= record.key.and_then(|key| visit(&batch.header, key, record.value)).is_some()
            });
            let unreadable = || LogError::Unreadable { log: self.name().into(), offset: batch.header.base_offset };
            (readable && walked.is_ok()).then_some(()).ok_or_else(unreadable)
        })
    }

    /// Visits every visible batch in order. Blocks.
    pub fn replay<E: From<LogError>>(&self, mut visit: impl FnMut(&Batch<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut offset = self.bounds().start;
        self.mending(On::Lane, || {
            loop {
                let span =
                    |state: &mut State| state.visible_segment(offset).map(|it| Span::of(state, it, offset)).transpose();
                let Some(span) = self.with_state(On::Lane, span)? else { return Ok(Ok(())) };
                let (mut cursor, mut position) =
                    (Cursor::new(&span.file, span.end, SCAN_WINDOW_BYTES, On::Lane), span.from);
                while position < span.end {
                    let batch = cursor.batch(position)?;
                    position += u64::from(batch.header.size);
                    if batch.header.last_offset() >= offset {
                        offset = batch.header.next_offset().min(span.next);
                        if let Err(error) = visit(&batch) {
                            return Ok(Err(error));
                        }
                    }
                }
                offset = span.next;
            }
        })?
    }
}
