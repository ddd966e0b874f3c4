//! Reads a segment that is not to be trusted, and tells sound batches from the rest.

use std::ops::Range;

use super::LogError;
use super::cursor::{Cursor, SCAN_WINDOW_BYTES};
use crate::disk::{File, On};
use crate::protocol::Offset;
use crate::record::{HEADER_BYTES, Header, Marker};

pub(super) struct Scanner<'a> {
    cursor: Cursor<'a>,
    /// The offsets that the next batch may have.
    offsets: Range<Offset>,
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a File, size: u64, offsets: Range<Offset>) -> Self {
        Self { cursor: Cursor::new(file, size, SCAN_WINDOW_BYTES, On::Lane), offsets }
    }

    /// For a file that was written to, and now has this size.
    pub fn reread(&mut self, file: &'a File, size: u64) {
        *self = Self::new(file, size, self.offsets.clone());
    }

    /// The batch at `position`, if it is sound. Then the next one has to come after it.
    pub fn take(&mut self, position: u64, allow_gap: bool) -> Result<Option<Header>, LogError> {
        let header = self.sound(position, allow_gap)?;
        self.offsets.start = header.map_or(self.offsets.start, |header| header.next_offset());
        Ok(header)
    }

    /// Of the sound batch at `position`, if it is a marker.
    pub fn marker(&mut self, position: u64, batch: &Header) -> Result<Option<Marker>, LogError> {
        Ok(if batch.has(Header::CONTROL) { self.cursor.batch(position)?.marker() } else { None })
    }

    fn header(&mut self, position: u64) -> Result<Option<Header>, LogError> {
        match self.cursor.header(position) {
            Err(LogError::Damaged { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    fn sound(&mut self, position: u64, allow_gap: bool) -> Result<Option<Header>, LogError> {
        let Some(header) = self.header(position)? else { return Ok(None) };
        let (gap, end) = (header.base_offset > self.offsets.start, position + u64::from(header.size));
        let in_range = header.base_offset >= self.offsets.start && header.next_offset() <= self.offsets.end;
        if !in_range || header.last_offset_delta < 0 || (gap && !allow_gap) || end > i32::MAX as u64 {
            return Ok(None);
        }
        // The CRC does not cover the base offset. One that jumps past the next batch is the one that is wrong.
        let overtaken = self.offsets.start..header.next_offset();
        let overtakes = gap && self.header(end)?.is_some_and(|next| overtaken.contains(&next.base_offset));
        Ok((!overtakes && self.cursor.is_intact(position, &header)?).then_some(header))
    }

    /// The offset after the unsound batch at `position`, if its header can be believed, and otherwise before it.
    pub fn claimed_end(&mut self, position: u64) -> Result<Offset, LogError> {
        let next = self.offsets.start;
        let header = self
            .header(position)?
            .filter(|it| it.base_offset == next && it.last_offset_delta == it.count.wrapping_sub(1));
        Ok(header.map_or(next, |header| header.next_offset()))
    }

    /// Where the damage at `position` ends: at the next sound batch, whose offset is given too, or with the file.
    pub fn end_of_damage(&mut self, position: u64) -> Result<(u64, Option<Offset>), LogError> {
        // Its own length is tried first, since a record's value may hold what looks like a batch.
        let by_length = self.header(position)?.map(|header| position + u64::from(header.size));
        let last_start = self.cursor.end.saturating_sub(HEADER_BYTES as u64);
        for candidate in by_length.into_iter().filter(|at| *at <= last_start).chain(position + 1..=last_start) {
            if Header::parse(self.cursor.bytes(candidate, HEADER_BYTES)?).is_ok()
                && let Some(batch) = self.sound(candidate, true)?
            {
                return Ok((candidate, Some(batch.base_offset)));
            }
        }
        Ok((self.cursor.end, None))
    }
}
