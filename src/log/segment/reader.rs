//! Reads a segment's batches through a window, so that stepping over small ones costs no system call each.

use std::ops::Range;

use crate::blocking::Blocking;
use crate::disk::File;
use crate::log::LogError;
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, CRC_START, HEADER_BYTES};

/// Covers one interval of the offset index, at its default.
pub(in crate::log) const SEEK_WINDOW_BYTES: usize = 4096 + 2 * HEADER_BYTES;
pub(in crate::log) const SCAN_WINDOW_BYTES: usize = 128 << 10;

pub(in crate::log) struct Cursor<'a> {
    file: &'a File,
    /// Nothing is read from here on.
    pub end: u64,
    /// Whether something that was wanted was not in the page cache.
    pub was_cold: bool,
    on: Blocking,
    window_bytes: usize,
    window: Vec<u8>,
    window_start: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a File, end: u64, window_bytes: usize, on: Blocking) -> Self {
        Self { file, end, was_cold: false, on, window_bytes, window: Vec::new(), window_start: 0 }
    }

    pub fn damaged(&self, position: u64) -> LogError {
        LogError::Damaged { file: self.file.path().into(), position }
    }

    fn in_window(&self, position: u64, length: usize) -> Option<&[u8]> {
        self.window.get(position.checked_sub(self.window_start)? as usize..)?.get(..length)
    }

    fn fill(&mut self, buffer: &mut [u8], position: u64) -> Result<(), LogError> {
        if !self.was_cold && self.file.read_cached_at(buffer, position) {
            return Ok(());
        }
        self.was_cold = true;
        if self.on == Blocking::Forbidden {
            return Err(LogError::WouldBlock);
        }
        // Behind the kernel's read-ahead this rarely sleeps, and would keep its core from a tailing consumer's worker.
        std::thread::yield_now();
        self.file.read_at(buffer, position).map_err(|error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof => self.damaged(position),
            _ => error.into(),
        })
    }

    pub fn bytes(&mut self, position: u64, length: usize) -> Result<&[u8], LogError> {
        if position + length as u64 > self.end {
            return Err(self.damaged(position));
        }
        if self.in_window(position, length).is_none() {
            let mut window = std::mem::take(&mut self.window);
            window.resize(length.max(self.window_bytes).min((self.end - position) as usize), 0);
            self.fill(&mut window, position)?;
            (self.window, self.window_start) = (window, position);
        }
        Ok(&self.window[(position - self.window_start) as usize..][..length])
    }

    /// Continues a CRC over the range, in steps, since a damaged length can claim most of the file.
    pub fn crc(&mut self, crc: u32, range: Range<u64>) -> Result<u32, LogError> {
        range.clone().step_by(SCAN_WINDOW_BYTES).try_fold(crc, |crc, at| {
            Ok(crc32c::crc32c_append(crc, self.bytes(at, SCAN_WINDOW_BYTES.min((range.end - at) as usize))?))
        })
    }

    /// Whether the batch at `position`, which has this header, matches its CRC.
    pub fn is_intact(&mut self, position: u64, header: &BatchHeader) -> Result<bool, LogError> {
        Ok(self.crc(0, position + CRC_START as u64..position + u64::from(header.size))? == header.crc)
    }

    /// The header of a batch that ends within the cursor's range.
    pub fn header(&mut self, position: u64) -> Result<BatchHeader, LogError> {
        let header = BatchHeader::parse(self.bytes(position, HEADER_BYTES)?).ok();
        header.filter(|header| position + u64::from(header.size) <= self.end).ok_or_else(|| self.damaged(position))
    }

    /// Steps over batches to the first one that is `wanted`.
    pub fn seek(
        &mut self,
        mut position: u64,
        mut wanted: impl FnMut(u64, &BatchHeader) -> bool,
    ) -> Result<Option<(u64, BatchHeader)>, LogError> {
        while position < self.end {
            let header = self.header(position)?;
            if wanted(position, &header) {
                return Ok(Some((position, header)));
            }
            position += u64::from(header.size);
        }
        Ok(None)
    }

    /// A whole batch, with its CRC checked.
    pub fn batch(&mut self, position: u64) -> Result<Batch<'_>, LogError> {
        let (size, file) = (self.header(position)?.size as usize, self.file);
        Batch::parse(self.bytes(position, size)?).map_err(|_| LogError::Damaged { file: file.path().into(), position })
    }

    /// Checks the CRCs of the batches in the range, and their offsets, which no CRC covers: they rise within `offsets`,
    /// and unless the segment `has_gaps`, each batch ends where the next begins.
    pub fn check(&mut self, range: Range<u64>, offsets: Range<Offset>, has_gaps: bool) -> Result<(), LogError> {
        self.window_bytes = SCAN_WINDOW_BYTES.min((range.end - range.start) as usize);
        let (mut position, mut next) = (range.start, offsets.start);
        while position < range.end {
            let header = self.header(position)?;
            let (end, may_skip) = (position + u64::from(header.size), has_gaps || position == range.start);
            let follows = header.base_offset == next || (may_skip && header.base_offset > next);
            next = header.next_offset();
            let leads_on = end < range.end || next == offsets.end || (has_gaps && next < offsets.end);
            if !follows || !leads_on || end > range.end || !self.is_intact(position, &header)? {
                return Err(self.damaged(position));
            }
            position = end;
        }
        Ok(())
    }

    /// Sets `was_cold` if sending the range would wait for the disk, as far as samples of it can tell.
    pub fn sample(&mut self, range: Range<u64>) {
        let mut samples = (range.start..range.end).step_by(2 * SCAN_WINDOW_BYTES).skip(1).chain([range.end - 1]);
        self.was_cold |= !samples.all(|position| self.file.read_cached_at(&mut [0], position));
    }
}
