//! A sparse index: sorted entries of a fixed size, in Kafka's format.
//!
//! New entries gather in memory and are appended to the file with ordinary writes; older ones are read through a map.
//! Index files are never synced. Each is checked against its checksum whenever it is mapped, and rebuilt if that fails.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use super::reader::Cursor;
use crate::blocking::Blocking;
use crate::disk::{Disk, File, FileSlot, Map, if_found};
use crate::log::commit::checkpoint::IndexSummary;

/// An append waits for a flush when this many entries are only in memory.
const MAX_UNWRITTEN: usize = 512;
/// This many stay in memory after a flush, so that consumers at the tail need no map.
const KEPT: usize = 4;

#[derive(Default)]
pub(in crate::log) struct Index {
    /// Of all entries.
    summary: IndexSummary,
    /// The entries' last bytes. Those before them are in the file.
    recent: Vec<u8>,
    written_bytes: u32,
    map: FileSlot<Map>,
}

/// The index has to be mapped first.
pub(in crate::log) struct Unmapped;

/// Entries on their way to the file.
pub(in crate::log) struct Flush {
    position: u32,
    bytes: Vec<u8>,
}

/// What mapping an index needs to know, taken out so that no lock is held meanwhile.
pub(in crate::log) struct Mapping {
    pub slot: FileSlot<Map>,
    bytes: usize,
    /// The entries after those, and the checksum of all.
    recent: Vec<u8>,
    crc: u32,
}

impl Index {
    pub fn resume(summary: IndexSummary) -> Self {
        Self { written_bytes: summary.bytes, summary, ..Self::default() }
    }

    pub fn summary(&self) -> &IndexSummary {
        &self.summary
    }

    fn mapped_bytes(&self) -> usize {
        self.summary.bytes as usize - self.recent.len()
    }

    pub fn push(&mut self, entry: &[u8]) {
        self.recent.extend_from_slice(entry);
        self.summary.bytes += entry.len() as u32;
        self.summary.crc = crc32c::crc32c_append(self.summary.crc, entry);
    }

    /// The last entry for which `before` holds and the one after it. It must hold for a prefix of the entries.
    pub fn around<const N: usize>(&self, before: impl Fn(&[u8; N]) -> bool) -> Result<[Option<[u8; N]>; 2], Unmapped> {
        let split = |entries: &[[u8; N]]| {
            let (left, right) = entries.split_at(entries.partition_point(&before));
            [left.last().copied(), right.first().copied()]
        };
        let [last, next] = split(self.recent.as_chunks().0);
        if last.is_some() || self.mapped_bytes() == 0 {
            return Ok([last, next]);
        }
        let map: Arc<Map> = self.map.get().ok_or(Unmapped)?;
        let [last, mapped_next] = split(map[..self.mapped_bytes()].as_chunks().0);
        Ok([last, mapped_next.or(next)])
    }

    /// Visits the entries from the first for which `before` does not hold.
    pub fn visit_from<const N: usize>(
        &self,
        before: impl Fn(&[u8; N]) -> bool,
        visit: impl FnMut(&[u8; N]) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Unmapped> {
        let recent = self.recent.as_chunks().0;
        let map =
            (self.mapped_bytes() > 0 && !recent.first().is_some_and(&before)).then(|| self.map.get().ok_or(Unmapped));
        let map = map.transpose()?;
        let mapped = map.as_ref().map_or(&[][..], |map| map[..self.mapped_bytes()].as_chunks().0);
        Ok([mapped, recent].into_iter().flat_map(|part| &part[part.partition_point(&before)..]).try_for_each(visit))
    }

    pub fn has_unwritten(&self) -> bool {
        self.summary.bytes > self.written_bytes
    }

    pub fn is_overdue(&self, entry_bytes: usize) -> bool {
        (self.summary.bytes - self.written_bytes) as usize >= MAX_UNWRITTEN * entry_bytes
    }

    pub fn begin_flush(&self) -> Flush {
        let bytes = self.recent[self.written_bytes as usize - self.mapped_bytes()..].to_vec();
        Flush { position: self.written_bytes, bytes }
    }

    pub fn end_flush(&mut self, flush: &Flush, entry_bytes: usize) {
        self.written_bytes = flush.position + flush.bytes.len() as u32;
        let kept_from = (self.written_bytes as usize).saturating_sub(KEPT * entry_bytes);
        if kept_from > self.mapped_bytes() {
            self.recent = self.recent[kept_from - self.mapped_bytes()..].to_vec();
            self.map = FileSlot::default();
        }
    }

    /// `None` if no entry needs the map.
    pub fn mapping(&self) -> Option<Mapping> {
        let bytes = self.mapped_bytes();
        (bytes > 0).then(|| Mapping {
            slot: self.map.clone(),
            bytes,
            recent: self.recent.clone(),
            crc: self.summary.crc,
        })
    }
}

impl Flush {
    /// Whether the index has no entries at all.
    pub fn is_of_nothing(&self) -> bool {
        self.position == 0 && self.bytes.is_empty()
    }

    /// Leaves the file ending with these entries: after a crash it may have held more.
    pub fn write(&self, disk: &Disk, path: &Path) -> io::Result<()> {
        let (file, end) = (disk.open_or_create(path)?, u64::from(self.position) + self.bytes.len() as u64);
        file.write_at([&self.bytes], self.position.into())?;
        if file.size()? > end { file.truncate(end) } else { Ok(()) }
    }
}

impl Mapping {
    /// Fails with `InvalidData` if the file is not the index that was written.
    pub fn load(&self, disk: &Disk, path: &Path) -> io::Result<Map> {
        let file = if_found(disk.open(path))?;
        // Read, and not through the map, where a bad sector would be a signal.
        let is_intact = |file: &File| {
            let crc = Cursor::new(file, self.bytes as u64, 0, Blocking::Allowed).crc(0, 0..self.bytes as u64);
            crc.is_ok_and(|crc| crc32c::crc32c_append(crc, &self.recent) == self.crc)
        };
        file.filter(is_intact).ok_or(io::ErrorKind::InvalidData)?.map()
    }
}
