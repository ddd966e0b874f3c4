//! A sparse index: sorted entries of a fixed size, in Kafka's format.
//!
//! New entries collect in memory and are appended to the file with ordinary writes. Older entries are read through a
//! memory map. Index files are never synced. Instead, a file is compared with its checksum whenever it is mapped, and
//! rebuilt from the segment if they differ.
//!
//! ```text
//! |<---------------- summary.bytes ---------------->|
//! |<--------- written_bytes --------->|             |
//! |<--- mapped_bytes() --->|<------- recent ------->|
//! ```

use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::{IndexKind, crc_of_prefix};
use crate::disk::{Disk, FileSlot, MappedFile, if_found};
use crate::log::commit::IndexSummary;

/// An append waits for a flush when this many entries exist only in memory.
const MAX_UNWRITTEN_ENTRIES: usize = 512;
/// This many entries stay in memory after a flush, so that consumers at the log's end need no map.
const ENTRIES_KEPT_IN_MEMORY: usize = 4;

/// An entry of the offset index. It points to one batch.
pub struct OffsetIndexEntry {
    /// The batch's last offset, counted from the segment's base offset.
    pub relative_offset: u32,
    pub position: u32,
}

impl OffsetIndexEntry {
    pub const BYTES: usize = 8;

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut fields = &mut bytes[..];
        fields.put_u32(self.relative_offset);
        fields.put_u32(self.position);
        bytes
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let mut fields = &bytes[..];
        Self { relative_offset: fields.get_u32(), position: fields.get_u32() }
    }
}

/// An entry of the time index. It holds the largest timestamp of the segment so far.
pub struct TimeIndexEntry {
    pub timestamp: i64,
    /// The last offset of the batch that has this timestamp, counted from the segment's base offset.
    pub relative_offset: u32,
}

impl TimeIndexEntry {
    pub const BYTES: usize = 12;

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut fields = &mut bytes[..];
        fields.put_i64(self.timestamp);
        fields.put_u32(self.relative_offset);
        bytes
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let mut fields = &bytes[..];
        Self { timestamp: fields.get_i64(), relative_offset: fields.get_u32() }
    }
}

/// One index of a segment.
#[derive(Default)]
pub struct SparseIndex {
    /// The size and the checksum of all entries, written or not.
    pub(super) summary: IndexSummary,
    /// The newest entries. All entries before them are in the file.
    pub(super) recent: Vec<u8>,
    /// How many bytes the file holds.
    pub(super) written_bytes: u32,
    /// How many of those bytes an earlier process wrote.
    pub(super) inherited_bytes: u32,
    pub(super) map: FileSlot<MappedFile>,
}

/// The error of a lookup that needs the index file to be mapped first.
pub struct NotMapped;

/// The entries on both sides of the point that a search found.
pub struct AdjacentEntries<const N: usize> {
    pub before: Option<[u8; N]>,
    pub after: Option<[u8; N]>,
}

impl<const N: usize> AdjacentEntries<N> {
    fn search(entries: &[[u8; N]], is_before: impl Fn(&[u8; N]) -> bool) -> Self {
        let (before, after) = entries.split_at(entries.partition_point(is_before));
        Self { before: before.last().copied(), after: after.first().copied() }
    }
}

impl SparseIndex {
    /// Returns the index that a checkpoint describes. Its file is not read until a lookup needs it.
    pub fn from_checkpoint(summary: IndexSummary) -> Self {
        Self { written_bytes: summary.bytes, inherited_bytes: summary.bytes, summary, ..Self::default() }
    }

    pub fn summary(&self) -> &IndexSummary {
        &self.summary
    }

    pub fn append(&mut self, entry: &[u8]) {
        self.recent.extend_from_slice(entry);
        self.summary.bytes += entry.len() as u32;
        self.summary.crc = crc32c::crc32c_append(self.summary.crc, entry);
    }

    /// Finds the point where `is_before` turns false. It must be true for a prefix of the entries and for no others.
    pub fn search<const N: usize>(
        &self,
        is_before: impl Fn(&[u8; N]) -> bool,
    ) -> Result<AdjacentEntries<N>, NotMapped> {
        let in_recent = AdjacentEntries::search(as_entries(&self.recent), &is_before);
        if in_recent.before.is_some() || self.mapped_bytes() == 0 {
            return Ok(in_recent);
        }
        let map = self.map()?;
        let in_file = AdjacentEntries::search(as_entries(&map[..self.mapped_bytes()]), &is_before);
        Ok(AdjacentEntries { before: in_file.before, after: in_file.after.or(in_recent.after) })
    }

    /// Visits the entries from the point where `is_before` turns false, until `visit` breaks. If this fails, it has
    /// visited nothing.
    pub fn visit_from<const N: usize>(
        &self,
        is_before: impl Fn(&[u8; N]) -> bool,
        mut visit: impl FnMut(&[u8; N]) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, NotMapped> {
        let mut visit_part = |entries: &[[u8; N]]| {
            for entry in &entries[entries.partition_point(&is_before)..] {
                visit(entry)?;
            }
            ControlFlow::Continue(())
        };

        let recent = as_entries(&self.recent);
        let starts_in_recent = self.mapped_bytes() == 0 || recent.first().is_some_and(&is_before);
        if !starts_in_recent {
            let map = self.map()?;
            if visit_part(as_entries(&map[..self.mapped_bytes()])).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(visit_part(recent))
    }

    pub fn has_unwritten_entries(&self) -> bool {
        self.summary.bytes > self.written_bytes
    }

    /// Returns whether so many entries exist only in memory that they have to be written before more are added.
    pub fn needs_flush(&self, kind: IndexKind) -> bool {
        let unwritten_bytes = (self.summary.bytes - self.written_bytes) as usize;
        unwritten_bytes >= MAX_UNWRITTEN_ENTRIES * kind.entry_bytes()
    }

    /// Copies the unwritten entries, so that they can be written while no lock is held.
    pub fn begin_flush(&self, kind: IndexKind) -> IndexWrite {
        let unwritten = &self.recent[self.written_bytes as usize - self.mapped_bytes()..];
        IndexWrite { kind, position: self.written_bytes, bytes: unwritten.to_vec() }
    }

    /// Records that `write` has succeeded, and drops all but the newest written entries from memory.
    pub fn end_flush(&mut self, write: &IndexWrite) {
        self.written_bytes = write.position + write.bytes.len() as u32;
        let keep_from = (self.written_bytes as usize).saturating_sub(ENTRIES_KEPT_IN_MEMORY * write.kind.entry_bytes());
        if keep_from > self.mapped_bytes() {
            self.recent = self.recent[keep_from - self.mapped_bytes()..].to_vec();
            // An existing map does not cover the entries that were just dropped.
            self.map = FileSlot::default();
        }
    }

    /// Returns what is needed to map the file, or `None` if all entries are in memory.
    pub fn mapping(&self) -> Option<IndexMapping> {
        if self.mapped_bytes() == 0 {
            return None;
        }
        Some(IndexMapping {
            slot: self.map.clone(),
            mapped_bytes: self.mapped_bytes(),
            recent: self.recent.clone(),
            crc: self.summary.crc,
        })
    }

    /// Returns the size of the entries that can only be read through the map.
    fn mapped_bytes(&self) -> usize {
        self.summary.bytes as usize - self.recent.len()
    }

    fn map(&self) -> Result<Arc<MappedFile>, NotMapped> {
        self.map.get().ok_or(NotMapped)
    }
}

fn as_entries<const N: usize>(bytes: &[u8]) -> &[[u8; N]] {
    let (entries, _remainder) = bytes.as_chunks();
    entries
}

/// New entries on their way to an index file.
pub struct IndexWrite {
    pub kind: IndexKind,
    position: u32,
    bytes: Vec<u8>,
}

impl IndexWrite {
    /// Writes the entries, and makes the file end with them. After a crash, the file may have held more.
    pub fn write(&self, disk: &Disk, path: &Path) -> io::Result<()> {
        let end = u64::from(self.position) + self.bytes.len() as u64;
        if self.kind == IndexKind::Txn && end == 0 {
            return disk.remove_file(path);
        }

        let file = disk.open_or_create(path)?;
        file.write_at([&self.bytes], self.position.into())?;
        if file.size()? > end {
            file.truncate(end)?;
        }
        Ok(())
    }
}

/// A copy of what is needed to check and map an index file, so that no lock is held while the file is read.
pub struct IndexMapping {
    /// The slot that receives the map.
    pub slot: FileSlot<MappedFile>,
    mapped_bytes: usize,
    /// The entries that follow the mapped bytes.
    recent: Vec<u8>,
    /// The checksum of the mapped bytes and `recent` together.
    crc: u32,
}

impl IndexMapping {
    /// Maps the file. Fails with `InvalidData` if the file is missing or is not the index that was written.
    pub fn load(&self, disk: &Disk, path: &Path) -> io::Result<MappedFile> {
        let file = if_found(disk.open(path))?.ok_or(io::ErrorKind::InvalidData)?;
        // The check uses ordinary reads, because a bad sector under a map would kill the process with a signal.
        let file_crc = crc_of_prefix(&file, self.mapped_bytes as u64).ok_or(io::ErrorKind::InvalidData)?;
        if crc32c::crc32c_append(file_crc, &self.recent) != self.crc {
            return Err(io::ErrorKind::InvalidData.into());
        }
        file.map()
    }
}
