//! Writes the redo log, with which one sync of one file makes the small writes to many logs durable.
//!
//! A round of the group commit copies each log's new bytes into the redo log, and does not sync the segments. **Until
//! the next checkpoint, the redo log is therefore the only synced copy of those writes.** When the redo log is full or
//! cannot be written, rounds sync the segments instead.
//!
//! For a log that was synced in its segment, the redo log records only the end offset. With that, recovery can tell
//! damage to acknowledged batches from a torn write that nobody was promised.
//!
//! # A crash
//!
//! 1. A producer appends offsets 100 to 104 to `orders-0`. The batch is written to the segment, in the page cache.
//! 2. A round copies the batch into `redo.a` and syncs that file. The producer gets its acknowledgement.
//! 3. The power fails before the kernel has written the segment's page. On the disk, the segment ends at offset 100.
//! 4. Recovery finds no batch at offset 100, looks the offset up in the `RedoIndex`, and writes the copy back.
//!
//! # Files
//!
//! Two files take turns. A checkpoint closes the current file when it begins, and frees that file when it ends, because
//! the segments are synced by then. A free file is overwritten instead of removed, since a sync that does not change a
//! file's size needs no commit of the filesystem's journal.
//!
//! ```text
//! file  = salt (8 random bytes), frame*
//! frame = size of the entries (u32), CRC-32C of the salt and the entries (u32), entry*
//! entry = topic id (u128), partition (i32), end offset (i64), segment base offset (i64), end position (u32),
//!         number of copied bytes (u32), the copied bytes
//! ```
//!
//! A file ends at its first invalid frame. Each use of a file has a new salt, which invalidates the frames that are
//! left from the previous use.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::disk::{Disk, File, WritePriority};
use crate::log::state::LogOffsetMetadata;
use crate::protocol::{Offset, TopicIdPartition, Uuid};

pub const FILE_NAMES: [&str; 2] = ["redo.a", "redo.b"];
pub const SALT_BYTES: usize = 8;
pub const FRAME_HEADER_BYTES: usize = 8;
const ENTRY_HEADER_BYTES: usize = 44;
/// A frame ends with the entry that takes it to this size.
const TARGET_FRAME_BYTES: usize = 192 << 10;
/// When a frame below this size makes the file grow, `PADDING_BYTES` of zeros are written after the frame. The next
/// small rounds then only overwrite.
const SMALL_FRAME_BYTES: usize = TARGET_FRAME_BYTES / 4;
const PADDING_BYTES: u64 = 256 << 10;

/// The statement that one log is durable up to a boundary.
#[derive(Clone, Copy)]
pub struct RedoEntry {
    pub log: TopicIdPartition,
    pub end: LogOffsetMetadata,
    /// How many of the segment's bytes before `end` are stored with the entry. This is 0 if the segment was synced.
    pub copied_bytes: u32,
}

impl RedoEntry {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u128(self.log.topic_id.as_u128());
        out.put_i32(self.log.partition);
        out.put_i64(self.end.offset.0);
        out.put_i64(self.end.segment_base_offset.0);
        out.put_u32(self.end.position);
        out.put_u32(self.copied_bytes);
    }

    /// Decodes the entry at the start of `rest`, and advances `rest` to the entry's copied bytes.
    pub fn decode(rest: &mut &[u8]) -> Option<Self> {
        let mut fields = rest.split_off(..ENTRY_HEADER_BYTES)?;
        let log = TopicIdPartition { topic_id: Uuid::from_u128(fields.get_u128()), partition: fields.get_i32() };
        let end = LogOffsetMetadata {
            offset: Offset(fields.get_i64()),
            segment_base_offset: Offset(fields.get_i64()),
            position: fields.get_u32(),
        };
        let copied_bytes = fields.get_u32();
        (copied_bytes <= end.position).then_some(Self { log, end, copied_bytes })
    }
}

/// An entry that is still to be written.
pub struct PendingRedoEntry {
    pub entry: RedoEntry,
    /// The segment that holds the bytes to copy, if the entry has any.
    pub copy_from: Option<Arc<File>>,
}

impl PendingRedoEntry {
    /// Returns the entry for a log that is synced in its segments.
    pub fn without_copy(log: TopicIdPartition, end: LogOffsetMetadata) -> Self {
        Self { entry: RedoEntry { log, end, copied_bytes: 0 }, copy_from: None }
    }

    fn append_to(&self, frame: &mut Vec<u8>) -> io::Result<()> {
        self.entry.encode(frame);
        let Some(segment_file) = &self.copy_from else { return Ok(()) };
        let start = frame.len();
        frame.resize(start + self.entry.copied_bytes as usize, 0);
        let position = self.entry.end.position - self.entry.copied_bytes;
        segment_file.read_at(&mut frame[start..], position.into())
    }
}

/// Returns the checksum of a frame with these entries.
pub fn frame_checksum(salt: &[u8], entries: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(salt), entries)
}

/// The writer of the redo log.
pub struct RedoLog {
    disk: Disk,
    root: PathBuf,
    /// The size to which each file may grow.
    file_capacity: u64,
    /// For each of `FILE_NAMES`, whether the file has entries that recovery would need. If not, the file is free.
    is_needed: [bool; 2],
    current: Option<OpenRedoFile>,
    /// The buffer in which a frame is built.
    frame: Vec<u8>,
}

/// For each of `FILE_NAMES`, whether the file was closed when a checkpoint began.
pub struct ClosedRedoFiles {
    is_closed: [bool; 2],
}

impl RedoLog {
    /// Creates the writer. A file that a crash has left stays untouched until a checkpoint frees it.
    pub fn new(disk: Disk, root: &Path, file_capacity: u64) -> io::Result<Self> {
        let [first, second] = FILE_NAMES.map(|name| root.join(name));
        let is_needed = [disk.exists(&first)?, disk.exists(&second)?];
        Ok(Self { disk, root: root.into(), file_capacity, is_needed, current: None, frame: Vec::new() })
    }

    /// Returns how many more bytes the files may come to take on the disk.
    pub fn room_to_grow(&self) -> io::Result<u64> {
        let mut room = 0;
        for name in FILE_NAMES {
            room += self.file_capacity.saturating_sub(self.disk.usage(&self.root.join(name))?);
        }
        Ok(room)
    }

    /// Returns whether the current file is half full, or no file is left to write to.
    pub fn needs_checkpoint(&self) -> bool {
        match &self.current {
            Some(current) => current.position > self.file_capacity / 2,
            None => self.free_file().is_none(),
        }
    }

    /// Closes the current file, so that later rounds write to the other one. If the other file is not free, which
    /// happens only after a failed checkpoint, the current file stays in use.
    pub fn begin_checkpoint(&mut self) -> ClosedRedoFiles {
        if self.free_file().is_some() {
            self.current = None;
        }
        self.frame = Vec::new();

        let mut is_closed = self.is_needed;
        if let Some(current) = &self.current {
            is_closed[current.index] = false;
        }
        ClosedRedoFiles { is_closed }
    }

    /// Frees the files that were closed when the checkpoint began. The checkpoint is durable now.
    pub fn end_checkpoint(&mut self, closed: ClosedRedoFiles) {
        for (is_needed, is_closed) in self.is_needed.iter_mut().zip(closed.is_closed) {
            if is_closed {
                *is_needed = false;
            }
        }
    }

    /// Removes both files. This is for a clean stop, after its checkpoint.
    pub fn remove_all_files(&mut self) -> io::Result<()> {
        self.current = None;
        self.is_needed = [false; 2];
        self.remove_free_files()
    }

    /// Removes the free files. Recovery cannot tell that a file is free, and would read its old entries.
    pub fn remove_free_files(&self) -> io::Result<()> {
        for (name, is_needed) in FILE_NAMES.into_iter().zip(self.is_needed) {
            if !is_needed {
                self.disk.remove_file(&self.root.join(name))?;
            }
        }
        Ok(())
    }

    /// Records that the file with this index in `FILE_NAMES` was cut off at `size`, where a frame began.
    pub fn on_file_truncated(&mut self, index: usize, size: u64) {
        if let Some(current) = self.current.as_mut().filter(|current| current.index == index) {
            current.position = current.position.min(size);
            current.size = size;
        }
    }

    /// Writes the entries with their copied bytes, and returns the file to sync. Fails with `StorageFull` if the redo
    /// log or the disk has no room.
    pub fn append(&mut self, entries: &[PendingRedoEntry]) -> io::Result<&File> {
        if !self.disk.has_room_for(WritePriority::Normal) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let current = match self.current.take() {
            Some(current) => current,
            None => self.open_free_file()?,
        };
        let current = self.current.insert(current);

        let mut remaining = entries;
        while !remaining.is_empty() {
            self.frame.clear();
            self.frame.resize(FRAME_HEADER_BYTES, 0);
            while self.frame.len() < TARGET_FRAME_BYTES
                && let Some(entry) = remaining.split_off_first()
            {
                entry.append_to(&mut self.frame)?;
            }
            current.write_frame(&mut self.frame, self.file_capacity)?;
        }
        Ok(&current.file)
    }

    /// Returns the index of a free file. The current file is never free.
    fn free_file(&self) -> Option<usize> {
        self.is_needed.iter().position(|is_needed| !is_needed)
    }

    fn open_free_file(&mut self) -> io::Result<OpenRedoFile> {
        let index = self.free_file().ok_or(io::ErrorKind::StorageFull)?;
        let file = self.disk.open_or_create(&self.root.join(FILE_NAMES[index]))?;
        let size = file.size()?;
        if size == 0 {
            // The file may be new, and its entries are worthless unless its name survives a power cut.
            self.disk.sync_dir(&self.root)?;
        }

        let (_, random_bits) = Uuid::new_v4().as_u64_pair();
        let salt = random_bits.to_be_bytes();
        file.write_with_priority(WritePriority::Normal, [&salt], 0)?;
        self.is_needed[index] = true;
        Ok(OpenRedoFile { index, file, salt, position: SALT_BYTES as u64, size })
    }
}

/// The file that rounds currently write to.
struct OpenRedoFile {
    /// The index of the file in `FILE_NAMES`.
    index: usize,
    file: File,
    salt: [u8; SALT_BYTES],
    /// Where the next frame goes.
    position: u64,
    /// The size of the file, which includes padding and the frames of its previous use.
    size: u64,
}

impl OpenRedoFile {
    /// Fills in the header of `frame`, and writes the frame.
    fn write_frame(&mut self, frame: &mut [u8], capacity: u64) -> io::Result<()> {
        let end = self.position + frame.len() as u64;
        if end > capacity {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let (mut header, entries) = frame.split_at_mut(FRAME_HEADER_BYTES);
        header.put_u32(entries.len() as u32);
        header.put_u32(frame_checksum(&self.salt, entries));

        let needs_padding = end > self.size && frame.len() < SMALL_FRAME_BYTES;
        let padding = if needs_padding { PADDING_BYTES.min(capacity - end) } else { 0 };
        self.file.write_with_priority(WritePriority::Normal, [frame, &vec![0; padding as usize]], self.position)?;
        self.position = end;
        self.size = self.size.max(end + padding);
        Ok(())
    }
}
