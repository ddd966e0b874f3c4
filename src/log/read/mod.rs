//! Reading by offset: whole batches from one segment, below the high watermark.

pub(super) mod by_time;
pub(super) mod replay;
pub(super) mod watch;

use std::ops::Range;
use std::sync::Arc;

use super::blocking_op::{BlockingOp, TryError};
use super::segment::Segment;
use super::segment::reader::{Cursor, SEEK_WINDOW_BYTES};
use super::segment::unverified::Unchecked;
use super::state::LogState;
use super::{AbortedTxn, Log, LogError, LogOffsetSnapshot};
use crate::blocking::Blocking;
use crate::disk::{File, FileRange};
use crate::protocol::{Offset, Records};
use crate::record::BatchHeader;

/// From this size on, `sendfile` is cheaper than reading and writing.
const SENDFILE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsolationLevel {
    /// Up to the high watermark.
    Uncommitted,
    /// Up to the last stable offset.
    Committed,
}

#[derive(Clone, Copy)]
pub struct ReadLimit {
    pub isolation: IsolationLevel,
    pub max_bytes: usize,
    /// Whether the first batch is wanted even if it is larger.
    pub at_least_one: bool,
}

/// Where a read began.
#[derive(Clone, Copy)]
pub struct ReadPosition {
    offset: Offset,
    isolation: IsolationLevel,
    segment: Offset,
    position: u32,
    /// Of compaction, which moves batches.
    generation: u32,
}

pub struct LogReadInfo {
    pub bounds: LogOffsetSnapshot,
    pub records: Records,
    /// Among the records, for `IsolationLevel::Committed`.
    pub aborted: Vec<AbortedTxn>,
    pub place: ReadPosition,
    /// Whether there was more to read than was given.
    pub more: bool,
    /// The offset after the records.
    pub next: Offset,
    /// Only from `read_batches`.
    pub batches: Vec<BatchHeader>,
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
    pub has_gaps: bool,
    /// From here on, something has to be checked before it is sent.
    unchecked: u64,
}

fn position_before(segment: &Segment, offset: Offset) -> Result<u32, BlockingOp> {
    if offset <= segment.base() {
        Ok(0)
    } else {
        segment.position_before_offset(offset).or(Err(BlockingOp::MapIndexes(segment.base())))
    }
}

type Checked = (Records, Option<Range<u64>>);

impl Span {
    /// The visible part of the segment, from the batch before `offset` on.
    pub fn of(state: &LogState, segment: &Segment, offset: Offset) -> Result<Self, TryError> {
        let base = segment.base();
        let from = position_before(segment, offset)?;
        let file = segment.file.get().ok_or(BlockingOp::Open(base))?;
        let (next, end) =
            (segment.next_offset().min(state.high_watermark.offset), state.high_watermark.bytes_of(segment));
        let unchecked = segment.unchecked.first_from(from).map_or(u64::MAX, u64::from);
        Ok(Self { file, base, next, from: from.into(), end: end.into(), has_gaps: segment.has_gaps(), unchecked })
    }

    pub fn starting_at(self, position: u32) -> Self {
        Self { from: self.from.max(position.into()), ..self }
    }

    /// The batches from `start` up to `stop`, where offset `next` begins. Also gives what had to be checked for it.
    fn records(
        &self,
        cursor: &mut Cursor<'_>,
        start: u64,
        stop: u64,
        next: Offset,
        on: Blocking,
    ) -> Result<Checked, LogError> {
        let by_file = stop - start >= SENDFILE_BYTES;
        if by_file && self.unchecked >= stop {
            cursor.sample(start..stop);
        }
        // The batches that were stepped over are checked too: a damaged offset could hide the one that is wanted.
        let checked = (cursor.was_cold || self.unchecked < stop).then_some(self.from..stop);
        if checked.is_some() && on == Blocking::Forbidden && by_file {
            return Err(LogError::WouldBlock);
        }
        if let Some(range) = checked.clone().or((!by_file).then_some(start..stop)) {
            cursor.check(range, self.base..next, self.has_gaps)?;
        }
        let records = match by_file {
            true => Records::File(FileRange::new(self.file.clone(), start..stop)),
            false => Records::Bytes(cursor.bytes(start, (stop - start) as usize)?.to_vec().into()),
        };
        Ok((records, checked))
    }
}

impl LogState {
    /// How many bytes are visible from `place` on, counting to `enough` at most.
    pub(super) fn bytes_from(&self, place: ReadPosition, enough: usize) -> usize {
        // Otherwise what lies behind an open transaction counts too, which can only end a wait early.
        if self.bounds().end(place.isolation) <= place.offset {
            return 0;
        }
        if place.generation != self.compaction.generation && place.segment < self.high_watermark.segment {
            // Only another read can tell.
            return enough;
        }
        let mut bytes = 0;
        for segment in self.segments.range(self.segments.partition_point(|found| found.base() < place.segment)..) {
            let skipped = if segment.base() == place.segment { place.position } else { 0 };
            bytes += self.high_watermark.bytes_of(segment).saturating_sub(skipped) as usize;
            if bytes >= enough {
                break;
            }
        }
        bytes.min(enough)
    }

    /// The segment in which a read from `offset` finds something.
    pub(super) fn visible_segment(&self, offset: Offset) -> Option<&Segment> {
        let holds_any = |segment: &&Segment| segment.size() > 0;
        self.segments
            .range(self.segment_index(offset)..)
            .find(holds_any)
            .filter(|_| offset < self.high_watermark.offset)
    }
}

impl Log {
    /// The batch that holds `offset`, or the first one after it, and those that follow within the limit.
    pub fn read(&self, offset: Offset, limit: ReadLimit, on: Blocking) -> Result<LogReadInfo, LogError> {
        self.mending(on, || self.try_read(offset, None, limit, on))
    }

    /// Like `read`, but only batches with some of these offsets. It also gives their headers.
    pub fn read_batches(
        &self,
        offsets: Range<Offset>,
        limit: ReadLimit,
        on: Blocking,
    ) -> Result<LogReadInfo, LogError> {
        self.mending(on, || self.try_read(offsets.start, Some(offsets.end), limit, on))
    }

    fn try_read(
        &self,
        offset: Offset,
        until: Option<Offset>,
        limit: ReadLimit,
        on: Blocking,
    ) -> Result<LogReadInfo, LogError> {
        let max_bytes = limit.max_bytes.min(i32::MAX as usize) as u64;
        let (found, work) = self.with_state(on, |state| {
            if offset < state.log_start_offset || offset > state.log_end_offset {
                return Err(
                    LogError::OutOfRange { offset, start: state.log_start_offset, end: state.log_end_offset }.into()
                );
            }
            let (bounds, isolation, generation) = (state.bounds(), limit.isolation, state.compaction.generation);
            let segment = state.visible_segment(offset);
            let (base, position) = match segment {
                Some(held_back) if offset >= bounds.end(isolation) => {
                    (held_back.base(), position_before(held_back, offset)?)
                }
                _ => (state.high_watermark.segment, state.high_watermark.position),
            };
            let place = ReadPosition { offset, isolation, segment: base, position, generation };
            let segment = segment.filter(|_| offset < bounds.end(isolation));
            let nothing = LogReadInfo {
                bounds,
                records: Records::default(),
                aborted: Vec::new(),
                place,
                more: segment.is_some(),
                next: offset,
                batches: Vec::new(),
            };
            let Some(segment) = segment.filter(|_| max_bytes > 0 || limit.at_least_one) else {
                return Ok((nothing, None));
            };
            let span = Span::of(state, segment, offset)?;
            let near_limit = match span.from + max_bytes {
                limit if limit >= span.end => span.end,
                limit => segment.position_before(limit as u32).or(Err(BlockingOp::MapIndexes(span.base)))?.into(),
            };
            let end = until.into_iter().fold(bounds.end(isolation), Offset::min);
            let near_end = if end < span.next { position_before(segment, end)?.into() } else { span.end };
            Ok((nothing, Some((span, near_limit.min(near_end)))))
        })?;
        let Some((span, near_limit)) = work else { return Ok(found) };

        // Even to ask for a cold page has the kernel read ahead, which takes a worker too long.
        if on == Blocking::Forbidden
            && span.unchecked < near_limit
            && near_limit.saturating_sub(span.from) >= SENDFILE_BYTES
        {
            return Err(LogError::WouldBlock);
        }
        // Near the tail, one read finds the batch and brings all that is sent.
        let all_of_it = (span.end - span.from) as usize;
        let window_bytes = if all_of_it <= 4 * SEEK_WINDOW_BYTES { all_of_it } else { SEEK_WINDOW_BYTES };
        let mut cursor = Cursor::new(&span.file, span.end, window_bytes, on);
        let outcome = Self::read_span(&span, &mut cursor, (near_limit, until), found, limit, on);
        let checked = outcome.as_ref().ok().and_then(|(_, checked)| checked.clone());
        if (cursor.was_cold || checked.is_some())
            && let Some(segment) = self.state.lock().segment(span.base)
            && segment.file.get().is_some_and(|file| Arc::ptr_eq(&file, &span.file))
        {
            if cursor.was_cold {
                // The kernel reads ahead, so more than this comes from the disk now.
                segment.unchecked = Unchecked::all(segment.size());
            }
            checked.into_iter().for_each(|range| segment.unchecked.remove(range.start as u32..range.end as u32));
        }
        let (mut found, _) = outcome?;
        if limit.isolation == IsolationLevel::Committed && !found.records.is_empty() {
            found.aborted = self.aborted(offset.max(span.base)..found.next, on)?;
            // Compaction may have dropped an aborted record that was read, and then the note of its abort.
            if self.state.lock().compaction.generation != found.place.generation {
                return self.try_read(offset, until, limit, on);
            }
        }
        Ok(found)
    }

    /// Also gives what was checked.
    fn read_span(
        span: &Span,
        cursor: &mut Cursor<'_>,
        (near_limit, until): (u64, Option<Offset>),
        found: LogReadInfo,
        limit: ReadLimit,
        on: Blocking,
    ) -> Result<(LogReadInfo, Option<Range<u64>>), LogError> {
        let first = cursor.seek(span.from, |_, batch| batch.last_offset() >= found.place.offset)?;
        let (start, first) = first.ok_or_else(|| cursor.damaged(span.from))?;
        let end = until.into_iter().fold(found.bounds.end(limit.isolation), Offset::min);
        let max_bytes = limit.max_bytes.min(i32::MAX as usize) as u64;
        let room = if limit.at_least_one { max_bytes.max(first.size.into()) } else { max_bytes };
        let is_left_out =
            |at: u64, batch: &BatchHeader| at + u64::from(batch.size) > start + room || batch.base_offset >= end;
        let left_out = match is_left_out(start, &first) {
            // Otherwise a damaged offset would look like the end.
            true if first.next_offset() > span.next => return Err(cursor.damaged(start)),
            true => Some((start, first)),
            false if start + room >= span.end && end >= span.next => None,
            false => cursor.seek(near_limit.max(start), is_left_out)?,
        };
        let (stop, next) = left_out.map_or((span.end, span.next), |(position, batch)| (position, batch.base_offset));
        let (records, checked) = span.records(cursor, start, stop, next, on)?;
        let place = ReadPosition { segment: span.base, position: start as u32, ..found.place };
        let (mut batches, mut position) = (Vec::new(), start);
        while until.is_some() && position < stop {
            let header = cursor.header(position)?;
            position += u64::from(header.size);
            batches.push(header);
        }
        Ok((LogReadInfo { records, place, more: next < end, next, batches, ..found }, checked))
    }
}
