//! Reads a segment that is not to be trusted, and tells sound batches from the rest.

use std::ops::Range;

use crate::blocking::Blocking;
use crate::disk::File;
use crate::log::LogError;
use crate::log::compact::swap::Swap;
use crate::log::segment::reader::{Cursor, SCAN_WINDOW_BYTES};
use crate::protocol::Offset;
use crate::record::{BatchHeader, HEADER_BYTES, TxnMarker};

/// What is known of where a segment ends. No CRC covers a base offset, so a batch that follows a gap is believed only
/// if the next batch or this agrees with it.
#[derive(Clone, Copy)]
pub(in crate::log) struct Ending {
    pub offset: Offset,
    /// Otherwise the segment may have grown past `offset`.
    pub is_final: bool,
    /// Whether compaction may have left gaps.
    pub has_gaps: bool,
}

impl Ending {
    /// For a segment that is followed by those with these bases, in a log that has reached `log_end`.
    pub fn before(later: &[Offset], swaps: &[Swap], log_end: Offset, has_gaps: bool) -> Self {
        let next = later.iter().copied().find(|base| !swaps.iter().any(|swap| swap.removes(*base)));
        Self { offset: next.unwrap_or(log_end), is_final: next.is_some(), has_gaps: has_gaps || !swaps.is_empty() }
    }
}

/// Why a batch may begin later than the last one ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gap {
    Never,
    Compaction,
    Damage,
}

pub(in crate::log) struct Scanner<'a> {
    cursor: Cursor<'a>,
    /// The offsets that the next batch may have.
    offsets: Range<Offset>,
    ending: Ending,
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a File, size: u64, offsets: Range<Offset>, ending: Ending) -> Self {
        Self { cursor: Cursor::new(file, size, SCAN_WINDOW_BYTES, Blocking::Allowed), offsets, ending }
    }

    /// For a file that was written to, and now has this size.
    pub fn reread(&mut self, file: &'a File, size: u64) {
        *self = Self::new(file, size, self.offsets.clone(), self.ending);
    }

    /// The batch at `position`, if it is sound. Then the next one has to come after it.
    pub fn take(&mut self, position: u64, allow_gap: bool) -> Result<Option<BatchHeader>, LogError> {
        let header = self.sound(position, if allow_gap { Gap::Compaction } else { Gap::Never })?;
        self.ending.has_gaps |= header.is_some_and(|header| header.base_offset > self.offsets.start);
        self.offsets.start = header.map_or(self.offsets.start, |header| header.next_offset());
        Ok(header)
    }

    /// Of the sound batch at `position`, if it is a marker.
    pub fn marker(&mut self, position: u64, batch: &BatchHeader) -> Result<Option<TxnMarker>, LogError> {
        Ok(if batch.has(BatchHeader::CONTROL) { self.cursor.batch(position)?.marker() } else { None })
    }

    fn header(&mut self, position: u64) -> Result<Option<BatchHeader>, LogError> {
        match self.cursor.header(position) {
            Err(LogError::Damaged { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    fn sound(&mut self, position: u64, allowed: Gap) -> Result<Option<BatchHeader>, LogError> {
        let Some(header) = self.header(position)? else { return Ok(None) };
        let (gap, end) = (header.base_offset > self.offsets.start, position + u64::from(header.size));
        let in_range = header.base_offset >= self.offsets.start && header.next_offset() <= self.offsets.end;
        if !in_range || header.last_offset_delta < 0 || (gap && allowed == Gap::Never) || end > i32::MAX as u64 {
            return Ok(None);
        }
        let is_in_place = !gap || self.may_end_at(header.next_offset(), end, allowed)?;
        Ok((is_in_place && self.cursor.is_intact(position, &header)?).then_some(header))
    }

    /// Whether a batch after a gap can end at this offset and position.
    fn may_end_at(&mut self, offset: Offset, position: u64, gap: Gap) -> Result<bool, LogError> {
        let Ending { offset: end, is_final, has_gaps } = self.ending;
        Ok(match self.header(position)?.filter(|next| next.base_offset >= self.offsets.start) {
            _ if is_final && offset > end => false,
            Some(next) => offset <= next.base_offset,
            None => gap == Gap::Damage || offset == end || (has_gaps && offset < end),
        })
    }

    /// The offset after the unsound batch at `position`, if its header can be believed, and otherwise before it.
    pub fn claimed_end(&mut self, position: u64) -> Result<Offset, LogError> {
        let next = self.offsets.start;
        let header = self.header(position)?.filter(|it| it.count > 0 && it.last_offset_delta == it.count - 1);
        let Some(header) = header else { return Ok(next) };
        let is_credible = header.base_offset == next || self.cursor.is_intact(position, &header)?;
        Ok(if is_credible { next + i64::from(header.count) } else { next })
    }

    /// Where the damage at `position` ends: at the next sound batch, whose offset is given too, or with the file.
    pub fn end_of_damage(&mut self, position: u64) -> Result<(u64, Option<Offset>), LogError> {
        // Its own length is tried first, since a record's value may hold what looks like a batch.
        let by_length = self.header(position)?.map(|header| position + u64::from(header.size));
        let last_start = self.cursor.end.saturating_sub(HEADER_BYTES as u64);
        for candidate in by_length.into_iter().filter(|at| *at <= last_start).chain(position + 1..=last_start) {
            if BatchHeader::parse(self.cursor.bytes(candidate, HEADER_BYTES)?).is_ok()
                && let Some(batch) = self.sound(candidate, Gap::Damage)?
            {
                self.offsets.start = batch.base_offset;
                return Ok((candidate, Some(batch.base_offset)));
            }
        }
        Ok((self.cursor.end, None))
    }
}
