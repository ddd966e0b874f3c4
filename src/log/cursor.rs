//! Reads a segment's batches through a window, so that stepping over small ones costs no system call each.

use super::LogError;
use crate::disk::{File, On};
use crate::record::{Batch, HEADER_BYTES, Header};

/// Covers one interval of the offset index, at its default.
pub(super) const SEEK_WINDOW_BYTES: usize = 4096 + 2 * HEADER_BYTES;
pub(super) const SCAN_WINDOW_BYTES: usize = 128 << 10;

pub(super) struct Cursor<'a> {
    file: &'a File,
    /// Nothing is read from here on.
    pub end: u64,
    on: On,
    window_bytes: usize,
    window: Vec<u8>,
    window_start: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a File, end: u64, window_bytes: usize, on: On) -> Self {
        Self { file, end, on, window_bytes, window: Vec::new(), window_start: 0 }
    }

    pub fn damaged(&self, position: u64) -> LogError {
        LogError::Damaged { file: self.file.path().into(), position }
    }

    fn in_window(&self, position: u64, length: usize) -> Option<&[u8]> {
        self.window.get(position.checked_sub(self.window_start)? as usize..)?.get(..length)
    }

    fn fill(&self, buffer: &mut [u8], position: u64) -> Result<(), LogError> {
        match self.on {
            On::Lane => Ok(self.file.read_at(buffer, position)?),
            On::Worker if self.file.read_cached_at(buffer, position) => Ok(()),
            On::Worker => Err(LogError::Deferred),
        }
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

    pub fn copy(&self, position: u64, length: usize) -> Result<Vec<u8>, LogError> {
        if let Some(bytes) = self.in_window(position, length) {
            return Ok(bytes.to_vec());
        }
        let mut bytes = vec![0; length];
        self.fill(&mut bytes, position).map(|()| bytes)
    }

    /// The header of a batch that ends within the cursor's range.
    pub fn header(&mut self, position: u64) -> Result<Header, LogError> {
        let header = Header::parse(self.bytes(position, HEADER_BYTES)?).ok();
        header.filter(|header| position + u64::from(header.size) <= self.end).ok_or_else(|| self.damaged(position))
    }

    /// Steps over batches to the first one that is `wanted`.
    pub fn seek(
        &mut self,
        mut position: u64,
        mut wanted: impl FnMut(u64, &Header) -> bool,
    ) -> Result<Option<(u64, Header)>, LogError> {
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

    /// Sees to it that sending the range will not wait for the disk, as far as samples of it can tell.
    pub fn warm(&mut self, range: std::ops::Range<u64>) -> Result<(), LogError> {
        let mut samples = (range.start..range.end).step_by(2 * SCAN_WINDOW_BYTES).skip(1).chain([range.end - 1]);
        if samples.all(|position| self.file.read_cached_at(&mut [0], position)) {
            return Ok(());
        }
        if self.on == On::Worker {
            return Err(LogError::Deferred);
        }
        (range.start..range.end).step_by(SCAN_WINDOW_BYTES).try_for_each(|position| {
            self.bytes(position, SCAN_WINDOW_BYTES.min((range.end - position) as usize)).map(drop)
        })
    }
}
