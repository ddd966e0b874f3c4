//! An open file that knows whether it has unsynced writes, and the two ways to read one without copying.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{fs, ops};

use parking_lot::Mutex;

use super::{CachedFile, Disk, WritePriority, during, platform};

/// No page of the cache is larger, so none is cut, and changed, while a socket is still sending it.
const FREEING_STEP_BYTES: u64 = 2 << 20;

#[derive(Debug)]
pub struct File {
    inner: fs::File,
    path: Box<Path>,
    disk: Disk,
    writes: AtomicU64,
    synced_writes: AtomicU64,
    /// The kernel reports a failed write-back once, so of two overlapping syncs one could wrongly succeed.
    syncing: Mutex<()>,
}

impl File {
    pub(super) fn new(disk: Disk, path: &Path, inner: fs::File) -> Self {
        Self { inner, path: path.into(), disk, writes: 0.into(), synced_writes: 0.into(), syncing: Mutex::new(()) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.inner.metadata().map_err(during("inspect", &self.path))?.len())
    }

    /// Writes the parts one after the other, with one system call as a rule.
    pub fn write_at<const N: usize>(&self, parts: [&[u8]; N], position: u64) -> io::Result<()> {
        self.write_claiming(WritePriority::Critical, parts, position)
    }

    pub fn write_claiming<const N: usize>(
        &self,
        claim: WritePriority,
        parts: [&[u8]; N],
        position: u64,
    ) -> io::Result<()> {
        let Self { disk, path, inner, .. } = self;
        let result = disk.claiming(claim, || {
            recorded!(disk, path, Write(inner, position, &parts), write_all(inner, parts, position))
        });
        self.assume_unsynced();
        result.map_err(during("write to", path))
    }

    pub fn truncate(&self, size: u64) -> io::Result<()> {
        let result = recorded!(self.disk, &self.path, Truncate(&self.inner, size), self.inner.set_len(size));
        self.assume_unsynced();
        result.map_err(during("truncate", &self.path))
    }

    pub fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        recorded!(self.disk, &self.path, Read, self.inner.read_exact_at(buffer, position))
            .map_err(during("read", &self.path))
    }

    /// Fills the buffer only if that needs no wait for the disk.
    pub fn read_cached_at(&self, buffer: &mut [u8], position: u64) -> bool {
        recorded!(self.disk, &self.path, Read, platform::read_cached_at(&self.inner, buffer, position)).is_ok()
    }

    /// Waits for what the last call began, and has the disk begin with the rest. It makes nothing durable, and a later
    /// `sync` does not report its errors again.
    pub fn write_back(&self) -> io::Result<()> {
        platform::write_back(&self.inner).map_err(during("write to", &self.path))
    }

    /// Closes a file that has lost its name. If nobody else has it open, its space is freed in steps with pauses: all at
    /// once, that holds up every sync on the disk for as long as it takes. Blocks.
    pub fn free_gently(self) {
        let size = self.inner.metadata().ok().filter(|found| found.nlink() == 0).map_or(0, |found| found.len());
        if size > FREEING_STEP_BYTES && platform::is_open_only_here(&self.inner) {
            for steps in (1..size.div_ceil(FREEING_STEP_BYTES)).rev() {
                let began = Instant::now();
                if self.inner.set_len(steps * FREEING_STEP_BYTES).is_err() {
                    return;
                }
                std::thread::sleep(began.elapsed());
            }
        }
    }

    /// Makes the next `sync` a real one: also for a file that a killed process was writing.
    pub fn assume_unsynced(&self) {
        self.writes.fetch_add(1, Ordering::AcqRel);
    }

    /// Makes durable what was written before the call.
    #[cfg_attr(test, track_caller)]
    pub fn sync(&self) -> io::Result<()> {
        let wanted = self.writes.load(Ordering::Acquire);
        let _alone = self.syncing.lock();
        if self.synced_writes.load(Ordering::Acquire) < wanted {
            let covered = self.writes.load(Ordering::Acquire);
            self.disk.guarded_sync(&self.path, &self.inner, fs::File::sync_data)?;
            self.synced_writes.store(covered, Ordering::Release);
        }
        Ok(())
    }

    /// Maps the file as it is now. The map outlives the descriptor.
    #[allow(unsafe_code)]
    pub fn map(&self) -> io::Result<Map> {
        // SAFETY: the data directory is locked, and the mapped files, indexes, are only appended to or unlinked.
        unsafe { memmap2::Mmap::map(&self.inner) }.map(Map).map_err(during("map", &self.path))
    }
}

fn write_all<const N: usize>(file: &fs::File, parts: [&[u8]; N], mut position: u64) -> io::Result<()> {
    let mut slices = parts.map(IoSlice::new);
    let mut rest = &mut slices[..];
    IoSlice::advance_slices(&mut rest, 0);
    while !rest.is_empty() {
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, rest, position))?;
        IoSlice::advance_slices(&mut rest, written);
        position += written as u64;
    }
    Ok(())
}

impl CachedFile for File {
    fn is_dirty(&self) -> bool {
        self.synced_writes.load(Ordering::Acquire) < self.writes.load(Ordering::Acquire)
    }

    fn clean(&self) -> io::Result<()> {
        self.sync()
    }
}

/// A file's content, mapped read-only.
pub struct Map(memmap2::Mmap);

impl CachedFile for Map {}

impl ops::Deref for Map {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Bytes of a file that are to be sent. They stay readable if the file is deleted meanwhile.
#[derive(Clone, Debug)]
pub struct FileRange {
    file: Arc<File>,
    range: ops::Range<u64>,
}

impl FileRange {
    pub fn new(file: Arc<File>, range: ops::Range<u64>) -> Self {
        Self { file, range }
    }

    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    /// Sends what the non-blocking socket takes, which is then no longer part of the range.
    pub fn send(&mut self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        let sent = platform::send_file(socket, &self.file.inner, self.range.start, self.len())?;
        if sent == 0 {
            return Err(during("send", &self.file.path)(io::ErrorKind::UnexpectedEof.into()));
        }
        self.range.start += sent as u64;
        Ok(sent)
    }

    /// For a stream that cannot send from a file: the start of the range, as far as the buffer holds it.
    pub fn peek<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let length = self.len().min(buffer.len());
        self.file.read_at(&mut buffer[..length], self.range.start).map(|()| &buffer[..length])
    }

    pub fn advance(&mut self, bytes: usize) {
        self.range.start += bytes as u64;
    }

    /// May block.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len()];
        self.file.read_at(&mut bytes, self.range.start).map(|()| bytes)
    }
}

impl PartialEq for FileRange {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.range == other.range
    }
}
