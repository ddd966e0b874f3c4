//! The redo log: one sync of one file makes the small writes to many logs durable.
//!
//! A round copies each log's new bytes into it, and recovery puts them back where a power cut took them. For a log
//! that was synced by itself, it notes only how far; that tells recovery damage from a tail that nobody was promised.
//! It is only ever a shortcut: when it is full or fails, rounds sync the segments.
//!
//! Two files take turns. A checkpoint closes the one in use as it begins, and frees it as it ends. They are then
//! overwritten, since a sync that changes no size needs no journal.
//!
//! A file is a random salt, and frames up to the first that is unsound. A frame is its size, the CRC-32C of the salt and
//! its entries, and the entries. An entry is an `Entry`, and that many bytes of the segment.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::disk::{Disk, File, WritePriority};
use crate::log::state::LogOffsetMetadata;
use crate::protocol::{Offset, TopicIdPartition, Uuid};

pub(in crate::log) const FILE_NAMES: [&str; 2] = ["redo.a", "redo.b"];
pub(in crate::log) const SALT_BYTES: usize = 8;
pub(in crate::log) const FRAME_HEADER_BYTES: usize = 8;
const ENTRY_BYTES: usize = 44;
/// A frame ends with the entry that takes it past this.
const FRAME_BYTES: usize = 192 << 10;
/// A file that grows gets this many zeros ahead, so that the next small rounds only overwrite.
const GROWTH_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub(in crate::log) struct Entry {
    pub log: TopicIdPartition,
    /// The log is durable up to here.
    pub end: LogOffsetMetadata,
    /// How many of the bytes before `end` come with the entry.
    pub bytes: u32,
}

impl Entry {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_u128(self.log.topic_id.as_u128());
        out.put_i32(self.log.partition);
        out.put_i64(self.end.offset.0);
        out.put_i64(self.end.segment.0);
        out.put_u32(self.end.position);
        out.put_u32(self.bytes);
    }

    pub fn read(rest: &mut &[u8]) -> Option<Self> {
        let mut fields = rest.split_off(..ENTRY_BYTES)?;
        let log = TopicIdPartition::new(Uuid::from_u128(fields.get_u128()), fields.get_i32());
        let (offset, segment) = (Offset(fields.get_i64()), Offset(fields.get_i64()));
        let (end, bytes) = (LogOffsetMetadata { offset, segment, position: fields.get_u32() }, fields.get_u32());
        (bytes <= end.position).then_some(Self { log, end, bytes })
    }

    pub fn positions(&self) -> Range<u64> {
        u64::from(self.end.position - self.bytes)..self.end.position.into()
    }
}

pub(in crate::log) fn checksum(salt: &[u8], entries: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(salt), entries)
}

struct Current {
    index: usize,
    file: File,
    salt: [u8; SALT_BYTES],
    position: u64,
    size: u64,
}

pub(in crate::log) struct Redo {
    disk: Disk,
    root: PathBuf,
    /// Of each file.
    capacity: u64,
    /// Whether each file has entries that recovery would need.
    needed: [bool; 2],
    current: Option<Current>,
    frame: Vec<u8>,
}

/// The files that were closed when a checkpoint began.
pub(in crate::log) struct Closed([bool; 2]);

impl Redo {
    pub fn new(disk: Disk, root: &Path, capacity: u64) -> io::Result<Self> {
        let [a, b] = FILE_NAMES.map(|name| disk.exists(&root.join(name)));
        Ok(Self { disk, root: root.into(), capacity, needed: [a?, b?], current: None, frame: Vec::new() })
    }

    /// How much more than now its files may take.
    pub fn room_to_grow(&self) -> io::Result<u64> {
        let left = |name| Ok(self.capacity.saturating_sub(self.disk.usage(&self.root.join(name))?));
        FILE_NAMES.into_iter().map(left).sum()
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.current.as_ref().map_or(self.needed == [true; 2], |current| current.position > self.capacity / 2)
    }

    /// The file in use stays so if the other is not free, which happens only after a checkpoint has failed.
    pub fn begin_checkpoint(&mut self) -> Closed {
        self.current.take_if(|current| !self.needed[1 - current.index]);
        self.frame = Vec::new();
        Closed([0, 1].map(|index| self.needed[index] && self.current.as_ref().is_none_or(|it| it.index != index)))
    }

    pub fn end_checkpoint(&mut self, Closed(closed): Closed) {
        self.needed = [0, 1].map(|index| self.needed[index] && !closed[index]);
    }

    /// For a clean stop, after its checkpoint.
    pub fn remove(&mut self) -> io::Result<()> {
        (self.current, self.needed) = (None, [false; 2]);
        self.remove_free()
    }

    /// Recovery reads a file that is no longer needed too.
    pub fn remove_free(&self) -> io::Result<()> {
        let mut free = FILE_NAMES.iter().zip(self.needed).filter(|(_, needed)| !needed);
        free.try_for_each(|(name, _)| self.disk.remove_file(&self.root.join(name)))
    }

    fn begin_file(&mut self) -> io::Result<Current> {
        let index = self.needed.iter().position(|needed| !needed).ok_or(io::ErrorKind::StorageFull)?;
        let file = self.disk.open_or_create(&self.root.join(FILE_NAMES[index]))?;
        let (salt, size) = (Uuid::new_v4().as_u64_pair().1.to_be_bytes(), file.size()?);
        if size == 0 {
            self.disk.sync_dir(&self.root)?;
        }
        file.write_claiming(WritePriority::Normal, [&salt], 0)?;
        self.needed[index] = true;
        Ok(Current { index, file, salt, position: SALT_BYTES as u64, size })
    }

    /// Writes the entries, each with the segment that has its bytes, if it has any. Gives the file to sync.
    pub fn append(&mut self, entries: &[(Entry, Option<Arc<File>>)]) -> io::Result<&File> {
        if !self.disk.has_room_for(WritePriority::Normal) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let current = self.current.take().map_or_else(|| self.begin_file(), Ok)?;
        let (current, frame) = (self.current.insert(current), &mut self.frame);
        let mut entries = entries.iter().peekable();
        while entries.peek().is_some() {
            frame.clear();
            frame.resize(FRAME_HEADER_BYTES, 0);
            while let Some((entry, segment)) = entries.next_if(|_| frame.len() < FRAME_BYTES) {
                entry.write(frame);
                let start = frame.len();
                frame.resize(start + entry.bytes as usize, 0);
                segment.iter().try_for_each(|file| file.read_at(&mut frame[start..], entry.positions().start))?;
            }
            current.write(frame, self.capacity)?;
        }
        Ok(&current.file)
    }
}

impl Current {
    fn write(&mut self, frame: &mut [u8], capacity: u64) -> io::Result<()> {
        let end = self.position + frame.len() as u64;
        if end > capacity {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let (mut header, entries) = frame.split_at_mut(FRAME_HEADER_BYTES);
        header.put_u32(entries.len() as u32);
        header.put_u32(checksum(&self.salt, entries));
        let ahead = if end > self.size && frame.len() < FRAME_BYTES / 4 { GROWTH_BYTES.min(capacity - end) } else { 0 };
        self.file.write_claiming(WritePriority::Normal, [frame, &vec![0; ahead as usize]], self.position)?;
        (self.position, self.size) = (end, self.size.max(end + ahead));
        Ok(())
    }
}
