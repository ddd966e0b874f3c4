//! Reads the logs of a data directory that was stopped cleanly, and changes nothing.
//!
//! The checkpoint of a clean stop describes every segment to its last byte, so any difference from it is damage.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::blocking::Blocking;
use crate::disk::{Disk, if_found};
use crate::log::LogError;
use crate::log::commit::checkpoint::{self, LogCheckpoint};
use crate::log::compact::swap::Swap;
use crate::log::segment::reader::{Cursor, SCAN_WINDOW_BYTES};
use crate::log::segment::{LOG, bases_in, file_path};
use crate::protocol::{Offset, ProducerId, Str, Uuid};
use crate::record::{Batch, BatchHeader};

pub struct OfflineLogDir {
    disk: Disk,
    root: PathBuf,
    logs: HashMap<Str, LogCheckpoint>,
}

pub struct OfflineLog {
    disk: Disk,
    dir: PathBuf,
    saved: LogCheckpoint,
}

impl OfflineLogDir {
    /// `None` without a sound checkpoint.
    pub fn open(disk: &Disk, root: &Path) -> Result<Option<Self>, LogError> {
        Ok(checkpoint::read(disk, root)?.map(|logs| Self { disk: disk.clone(), root: root.into(), logs }))
    }

    /// One that never had a record is empty.
    pub fn log(&self, name: &str, topic_id: Uuid) -> OfflineLog {
        let saved = self.logs.get(name).filter(|saved| saved.topic_id == topic_id).cloned().unwrap_or_default();
        OfflineLog { disk: self.disk.clone(), dir: self.root.join(name), saved }
    }
}

impl OfflineLog {
    /// Where the first segment begins. DeleteRecords may have moved the log's start past that.
    pub fn base(&self) -> Offset {
        self.saved.segments.first().map_or(self.end(), |first| first.summary.base)
    }

    pub fn end(&self) -> Offset {
        self.saved.recovery_point
    }

    pub fn size(&self) -> u64 {
        self.saved.segments.iter().map(|segment| u64::from(segment.summary.size)).sum()
    }

    pub fn has_open_transaction(&self, id: ProducerId) -> bool {
        self.saved.producers.iter().any(|producer| producer.id == id && producer.open_since != Offset::NONE)
    }

    /// Visits every batch in order, with the base offset of its segment. Each has been checked. Blocks.
    pub fn walk<E: From<LogError>>(&self, mut visit: impl FnMut(Offset, &Batch<'_>) -> Result<(), E>) -> Result<(), E> {
        self.check_for_strays()?;
        for summary in self.saved.segments.iter().map(|segment| &segment.summary).filter(|it| it.size > 0) {
            let file = self.disk.open(&file_path(&self.dir, summary.base, LOG)).map_err(LogError::Io)?;
            let (size, mut position, mut next) = (u64::from(summary.size), 0, summary.base);
            let mut cursor = Cursor::new(&file, size, SCAN_WINDOW_BYTES, Blocking::Allowed);
            let damaged = |position| LogError::Damaged { file: file.path().into(), position };
            while position < size {
                let batch = cursor.batch(position)?;
                let BatchHeader { base_offset, size: batch_size, .. } = batch.header;
                // No CRC covers the offsets.
                let follows = base_offset == next || (summary.has_gaps && base_offset > next);
                next = batch.header.next_offset();
                if !follows || next > summary.next {
                    return Err(damaged(position).into());
                }
                visit(summary.base, &batch)?;
                position += u64::from(batch_size);
            }
            if file.size().map_err(LogError::Io)? != size {
                return Err(damaged(size).into());
            }
        }
        Ok(())
    }

    /// Visits the key and value of every record but markers. `visit` gives `None` for one that it cannot read. Blocks.
    pub fn walk_keyed(&self, mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Option<()>) -> Result<(), LogError> {
        self.walk(|_, batch| {
            let (mut readable, offset) = (true, batch.header.base_offset);
            let walked = batch.header.has(BatchHeader::CONTROL)
                || batch.for_each(|it| readable &= it.key.and_then(|key| visit(key, it.value)).is_some()).is_ok();
            let unreadable = || LogError::Unreadable { log: self.dir.display().to_string(), offset };
            (walked && readable).then_some(()).ok_or_else(unreadable)
        })
    }

    /// Records that the checkpoint does not know of would be left out unnoticed.
    fn check_for_strays(&self) -> Result<(), LogError> {
        let names = if_found(self.disk.list(&self.dir))?.unwrap_or_default();
        let swaps = Vec::from_iter(names.iter().filter_map(|name| Swap::parse(name)));
        for base in bases_in(&names) {
            let at = self.saved.segments.binary_search_by_key(&base, |segment| segment.summary.base);
            let is_known = at.is_ok_and(|at| self.saved.segments[at].summary.size > 0);
            let is_obsolete = base < self.base() || swaps.iter().any(|swap| swap.removes(base));
            let file = file_path(&self.dir, base, LOG);
            if !is_known && !is_obsolete && self.disk.stat(&file)?.size > 0 {
                return Err(LogError::Damaged { file, position: 0 });
            }
        }
        Ok(())
    }
}
