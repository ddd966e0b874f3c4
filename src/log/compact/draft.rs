//! A segment in the making. It lies in a directory of its own inside the log's, under the names that it will have.

use std::io;

use super::Interrupted;
use super::swap::DRAFTS;
use crate::disk::{File, WritePriority};
use crate::log::segment::reader::SCAN_WINDOW_BYTES;
use crate::log::segment::{LOG, Segment, file_path};
use crate::log::{AbortedTxn, Log, LogError, LogKind};
use crate::protocol::Offset;
use crate::record::{Batch, now_ms};
use crate::settings::TopicSettings;

/// What planning needs to know of a segment, taken out of the lock.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub base: Offset,
    pub next: Offset,
    pub size: u32,
    stable_at_end: Offset,
    oldest_ms: i64,
    newest_ms: i64,
}

impl Extent {
    pub fn of(segment: &Segment) -> Self {
        let (base, next, size) = (segment.base(), segment.next_offset(), segment.size());
        Self {
            base,
            next,
            size,
            stable_at_end: segment.stable_at_end(),
            oldest_ms: segment.oldest_ms(),
            newest_ms: segment.newest_ms(),
        }
    }

    pub fn describes(&self, segment: &Segment) -> bool {
        (self.base, self.next, self.size) == (segment.base(), segment.next_offset(), segment.size())
    }

    /// Whether one segment can hold this and the next.
    pub fn takes(&self, next: &Self, max_bytes: u32, settings: &TopicSettings) -> bool {
        // Retention goes by a segment's newest record, so old ones that kept getting new company would never expire.
        let expires = settings.delete && settings.retention_ms.is_some();
        let too_long = expires && next.newest_ms.saturating_sub(self.oldest_ms) > settings.segment_ms;
        let too_large = self.size.saturating_add(next.size) > max_bytes;
        next.next - self.base <= i32::MAX.into() && (self.size == 0 || !(too_long || too_large))
    }
}

pub(super) struct Draft<'a> {
    log: &'a Log,
    /// The segments whose place it takes, in order.
    pub replaces: Vec<Extent>,
    segment: Segment,
    index_interval_bytes: u32,
    file: File,
    /// The segment's last bytes.
    unwritten: Vec<u8>,
}

impl<'a> Draft<'a> {
    pub fn begin(log: &'a Log, base: Offset, index_interval_bytes: u32) -> Result<Self, LogError> {
        // Paths mean this log's files only under the lock: without it, a new topic of the same name may have them.
        let _chores = log.begin_chores()?;
        let (disk, dir) = (log.manager.disk(), log.dir().join(DRAFTS));
        disk.create_dir(&dir)?;
        let (file, segment) = (disk.create(&file_path(&dir, base, LOG))?, Segment::new(base, now_ms()));
        Ok(Self { log, replaces: Vec::new(), segment, index_interval_bytes, file, unwritten: Vec::new() })
    }

    pub fn extent(&self) -> Extent {
        Extent::of(&self.segment)
    }

    /// A marker comes with the transaction that it aborts.
    pub fn push(&mut self, batch: &Batch<'_>, aborted: Option<AbortedTxn>) -> Result<(), Interrupted> {
        // A batch can grow when it gets a delete horizon or is compressed anew.
        if self.segment.size().saturating_add(batch.header.size) > i32::MAX as u32 {
            return Err(io::Error::other(format!("{} would outgrow 2 GiB", self.file.path().display())).into());
        }
        self.unwritten.extend_from_slice(&batch.header.to_bytes());
        self.unwritten.extend_from_slice(&batch.payload);
        self.segment.note(&batch.header, self.index_interval_bytes);
        aborted.into_iter().for_each(|aborted| self.segment.note_aborted(aborted));
        if self.unwritten.len() >= SCAN_WINDOW_BYTES {
            self.write()?;
        }
        if self.segment.is_overdue_for_flush() {
            self.flush_indexes()?;
        }
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        let size = self.segment.size();
        // The broker's own logs shrink to a small part, which makes room for what keeps consumers going.
        let claim = if self.log.kind == LogKind::Internal { WritePriority::Critical } else { WritePriority::Normal };
        self.log.manager.disk().refill_reserve(claim)?;
        self.file.write_claiming(claim, [&self.unwritten], u64::from(size) - self.unwritten.len() as u64)?;
        self.unwritten.clear();
        // Bit by bit, since one large sync would hold up those that producers wait for.
        self.file.write_back()
    }

    fn flush_indexes(&mut self) -> Result<(), LogError> {
        let _chores = self.log.begin_chores()?;
        Ok(self.segment.flush_indexes(self.log.manager.disk(), &self.log.dir().join(DRAFTS))?)
    }

    /// Makes it durable, and puts it in the place of the segments that it replaces.
    pub fn install(mut self) -> Result<(), Interrupted> {
        self.write()?;
        self.file.sync()?;
        self.segment.index_max_timestamp();
        self.segment.set_stable_at_end(self.replaces.last().map_or(Offset(0), |last| last.stable_at_end));
        self.flush_indexes()?;
        self.log.swap(self.segment, &self.replaces)
    }
}

impl Log {
    pub(super) fn remove_drafts(&self) -> Result<(), LogError> {
        let (disk, dir, chores) = (self.manager.disk(), self.dir().join(DRAFTS), self.begin_chores()?);
        // Freeing a large file takes long, and happens when it is closed: after the lock is let go.
        let names = disk.list(&dir).unwrap_or_default();
        let last_handles: Vec<_> = names.iter().map(|name| disk.open(&dir.join(name))).collect();
        disk.remove_dir(&dir)?;
        drop(chores);
        last_handles.into_iter().flatten().for_each(File::free_gently);
        Ok(())
    }
}
