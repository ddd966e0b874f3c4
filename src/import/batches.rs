//! Reads the batches of one of Kafka's segments or snapshots, and checks each. Message formats 0 and 1 are converted.

use std::io;
use std::path::Path;

use super::ImportError;
use crate::disk::{Disk, File};
use crate::protocol::Offset;
use crate::record::{Batch, BatchError, WorkClass, convert_legacy_messages, starts_with_legacy_message};
use crate::settings::TopicSettings;

/// In every message format, a batch begins with its offset and with the length of the rest.
const OFFSET_BYTES: usize = 8;
const PREFIX_BYTES: usize = 12;
/// The file is read in pieces of this size, or of one batch if that is larger.
const READ_BYTES: usize = 1 << 20;
/// Old messages are small, so this many bytes of them are offered for gathering into one batch.
const LEGACY_BYTES: usize = 64 << 10;

/// What follows the last valid batch of a file.
#[derive(PartialEq)]
pub(super) enum Tail {
    Nothing,
    /// Kafka has preallocated the file, and has not trimmed it.
    Zeros,
    /// One invalid batch ends the file, as after a crash in the middle of a write. The text says what is wrong.
    Torn(String),
}

pub(super) struct BatchFile<'a> {
    /// These settings give the compression levels of converted batches.
    settings: &'a TopicSettings,
    file: File,
    size: u64,
    buffer: Vec<u8>,
    /// The position in the file of the buffer's first byte.
    buffer_start: u64,
}

impl<'a> BatchFile<'a> {
    pub fn open(disk: &Disk, path: &Path, settings: &'a TopicSettings) -> io::Result<Self> {
        let file = disk.open_read_only(path)?;
        Ok(Self { settings, size: file.size()?, file, buffer: Vec::new(), buffer_start: 0 })
    }

    /// Visits the batches, each with the number of bytes that it took in the file. An invalid batch that has data after
    /// it is an error.
    pub fn visit(
        mut self,
        mut visit: impl FnMut(&Batch<'_>, u64) -> Result<(), ImportError>,
    ) -> Result<Tail, ImportError> {
        let mut position = 0;
        while position < self.size {
            let size = self.stated_size(position)?;
            let end = position + size as u64;
            if end > self.size {
                return Ok(Tail::Torn(format!("at byte {position}, the record batch is cut short")));
            }

            let settings = self.settings;
            let stored_bytes = match parse(self.bytes(position, size.max(LEGACY_BYTES))?, size, settings) {
                Ok((batch, stored_bytes)) => {
                    visit(&batch, stored_bytes)?;
                    stored_bytes
                }
                Err(error) => return self.classify_tail(position, end, format!("at byte {position}, {error}")),
            };
            position += stored_bytes;
        }
        Ok(Tail::Nothing)
    }

    /// Returns the size that the batch at `position` claims to have.
    fn stated_size(&mut self, position: u64) -> io::Result<usize> {
        let prefix = self.bytes(position, PREFIX_BYTES)?;
        let length = prefix.get(OFFSET_BYTES..).and_then(<[u8]>::first_chunk).copied().map_or(0, i32::from_be_bytes);
        Ok(PREFIX_BYTES + usize::try_from(length).unwrap_or(0))
    }

    /// Tells what the invalid batch between `start` and `end` is.
    fn classify_tail(&mut self, start: u64, end: u64, problem: String) -> Result<Tail, ImportError> {
        if self.has_only_zeros_from(start)? {
            return Ok(Tail::Zeros);
        }
        if self.has_only_zeros_from(end)? {
            return Ok(Tail::Torn(problem));
        }
        Err(ImportError::damaged(self.file.path(), problem))
    }

    fn has_only_zeros_from(&mut self, start: u64) -> io::Result<bool> {
        for position in (start..self.size).step_by(READ_BYTES) {
            if self.bytes(position, READ_BYTES)?.iter().any(|byte| *byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns `length` bytes from `position` on, or fewer at the end of the file.
    fn bytes(&mut self, position: u64, length: usize) -> io::Result<&[u8]> {
        let bytes_left = usize::try_from(self.size - position).unwrap_or(usize::MAX);
        let length = length.min(bytes_left);
        let buffer_end = self.buffer_start + self.buffer.len() as u64;
        if position < self.buffer_start || position + length as u64 > buffer_end {
            self.buffer.resize(length.max(READ_BYTES).min(bytes_left), 0);
            self.buffer_start = position;
            self.file.read_at(&mut self.buffer, position)?;
        }
        let start = (position - self.buffer_start) as usize;
        Ok(&self.buffer[start..start + length])
    }
}

/// Returns the batch at the start of `bytes`, whose stated size is `size`, and the number of bytes that it was made
/// from.
fn parse<'a>(bytes: &'a [u8], size: usize, settings: &TopicSettings) -> Result<(Batch<'a>, u64), BatchError> {
    if !starts_with_legacy_message(bytes) {
        return Ok((Batch::parse(bytes)?, size as u64));
    }
    let converted = convert_legacy_messages(bytes, Offset::MAX, settings, WorkClass::Large)?;
    let converted = converted.ok_or(BatchError::Invalid("it is cut short"))?;
    Ok((converted.batch, converted.legacy_bytes as u64))
}
