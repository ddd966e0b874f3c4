//! Reads a file through a buffer, the *window*, so that stepping over small batches does not cost a system call each.

use std::io;
use std::ops::Range;

use crate::blocking::Blocking;
use crate::disk::File;
use crate::log::LogError;
use crate::record::{Batch, BatchHeader, CRC_START, HEADER_BYTES};

/// The window for finding one batch. It covers one interval of the offset index, at the default setting.
pub const SEEK_WINDOW_BYTES: usize = 4096 + 2 * HEADER_BYTES;
/// The window for reading many batches in a row.
pub const SCAN_WINDOW_BYTES: usize = 128 << 10;
/// The distance between the bytes that `probe_page_cache` tests.
const PROBE_STEP_BYTES: usize = 2 * SCAN_WINDOW_BYTES;

/// The header of a batch, and where the batch lies in its segment.
#[derive(Clone, Copy)]
pub struct LocatedBatch {
    pub position: u64,
    pub header: BatchHeader,
}

impl LocatedBatch {
    /// Returns the position after the batch.
    pub fn end(&self) -> u64 {
        self.position + u64::from(self.header.size)
    }
}

/// Reads bytes, headers and batches at given positions. `CheckedBatches` adds the check of their offsets.
///
/// Anything that would reach past `end`, or past the end of the file, is reported as `LogError::Damaged`.
pub struct SegmentReader<'a> {
    file: &'a File,
    end: u64,
    blocking: Blocking,
    missed_page_cache: bool,
    /// How much one read fetches, unless the caller asks for more.
    window_bytes: usize,
    window: Vec<u8>,
    window_position: u64,
}

impl<'a> SegmentReader<'a> {
    pub fn new(file: &'a File, end: u64, window_bytes: usize, blocking: Blocking) -> Self {
        Self { file, end, blocking, missed_page_cache: false, window_bytes, window: Vec::new(), window_position: 0 }
    }

    /// Returns a reader for many batches in a row, on a thread that may block.
    pub fn for_scan(file: &'a File, end: u64) -> Self {
        Self::new(file, end, SCAN_WINDOW_BYTES, Blocking::Allowed)
    }

    /// Returns the position at which the reader stops.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Returns whether any of the requested bytes were not in the page cache.
    pub fn missed_page_cache(&self) -> bool {
        self.missed_page_cache
    }

    /// Sets how much each later read fetches.
    pub fn set_window_bytes(&mut self, window_bytes: usize) {
        self.window_bytes = window_bytes;
    }

    /// Returns the error for damage at this position of the file.
    pub fn damaged(&self, position: u64) -> LogError {
        damaged(self.file, position)
    }

    /// Returns `length` bytes from `position` on.
    pub fn bytes(&mut self, position: u64, length: usize) -> Result<&[u8], LogError> {
        if position + length as u64 > self.end {
            return Err(self.damaged(position));
        }
        let window_end = self.window_position + self.window.len() as u64;
        let is_in_window = position >= self.window_position && position + length as u64 <= window_end;
        if !is_in_window {
            self.move_window(position, length)?;
        }
        let start = (position - self.window_position) as usize;
        Ok(&self.window[start..start + length])
    }

    fn move_window(&mut self, position: u64, min_length: usize) -> Result<(), LogError> {
        // The window is taken out, so that a failed read leaves it empty instead of half filled.
        let mut window = std::mem::take(&mut self.window);
        let available = (self.end - position) as usize;
        window.resize(min_length.max(self.window_bytes).min(available), 0);
        self.read_file(&mut window, position)?;
        self.window = window;
        self.window_position = position;
        Ok(())
    }

    fn read_file(&mut self, buffer: &mut [u8], position: u64) -> Result<(), LogError> {
        if !self.missed_page_cache && self.file.read_cached_at(buffer, position) {
            return Ok(());
        }
        self.missed_page_cache = true;
        if self.blocking == Blocking::Forbidden {
            return Err(LogError::WouldBlock);
        }

        // Behind the kernel's read-ahead this thread rarely sleeps. Without the yield it would keep its core from the
        // worker of a consumer at the log's end.
        std::thread::yield_now();
        match self.file.read_at(buffer, position) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(self.damaged(position)),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads the header at `position`, and checks that its batch ends within the reader's range.
    pub fn header(&mut self, position: u64) -> Result<LocatedBatch, LogError> {
        let Ok(header) = BatchHeader::parse(self.bytes(position, HEADER_BYTES)?) else {
            return Err(self.damaged(position));
        };
        let batch = LocatedBatch { position, header };
        if batch.end() > self.end {
            return Err(self.damaged(position));
        }
        Ok(batch)
    }

    /// Reads the whole batch at `position`, and checks its CRC.
    pub fn batch(&mut self, position: u64) -> Result<Batch<'_>, LogError> {
        let file = self.file;
        let size = self.header(position)?.header.size as usize;
        Batch::parse(self.bytes(position, size)?).map_err(|_| damaged(file, position))
    }

    /// Steps over the headers from `position` on, and returns the first batch for which `is_wanted` holds.
    pub fn find_batch(
        &mut self,
        mut position: u64,
        is_wanted: impl Fn(&LocatedBatch) -> bool,
    ) -> Result<Option<LocatedBatch>, LogError> {
        while position < self.end {
            let batch = self.header(position)?;
            if is_wanted(&batch) {
                return Ok(Some(batch));
            }
            position = batch.end();
        }
        Ok(None)
    }

    /// Returns whether the batch's content matches the CRC in its header.
    pub fn has_valid_crc(&mut self, batch: &LocatedBatch) -> Result<bool, LogError> {
        Ok(self.crc(batch.position + CRC_START as u64..batch.end())? == batch.header.crc)
    }

    /// Computes the CRC-32C of a range. It reads in steps, because a damaged length can claim most of the file.
    fn crc(&mut self, range: Range<u64>) -> Result<u32, LogError> {
        let mut crc = 0;
        for position in range.clone().step_by(SCAN_WINDOW_BYTES) {
            let length = SCAN_WINDOW_BYTES.min((range.end - position) as usize);
            crc = crc32c::crc32c_append(crc, self.bytes(position, length)?);
        }
        Ok(crc)
    }

    /// Tests a few bytes of the range, and sets `missed_page_cache` if sending the range would wait for the disk. The
    /// start is not tested, because the caller has just read a header there.
    pub fn probe_page_cache(&mut self, range: Range<u64>) {
        let last_byte = range.end - 1;
        let mut probes = range.step_by(PROBE_STEP_BYTES).skip(1).chain([last_byte]);
        if !probes.all(|position| self.file.read_cached_at(&mut [0], position)) {
            self.missed_page_cache = true;
        }
    }
}

/// Returns the CRC-32C of a file's first `length` bytes, or `None` if they cannot be read. This blocks on the disk.
pub fn crc_of_prefix(file: &File, length: u64) -> Option<u32> {
    SegmentReader::for_scan(file, length).crc(0..length).ok()
}

fn damaged(file: &File, position: u64) -> LogError {
    LogError::Damaged { file: file.path().into(), position }
}
