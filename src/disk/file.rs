//! An open file that knows whether it has unsynced writes, and the two ways to read a file without copying: a memory
//! map, and a range that is sent to a socket.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{fs, ops};

use parking_lot::Mutex;

use super::{CachedFile, Disk, WritePriority, error_context, platform};

/// A deleted file is truncated at multiples of this size. No page of the page cache is larger, so no page is cut in
/// two, which would change its bytes while a socket may still be sending them.
const FREEING_STEP_BYTES: u64 = 2 << 20;

/// A file that is open for reading and writing.
#[derive(Debug)]
pub struct File {
    inner: fs::File,
    path: Box<Path>,
    disk: Disk,
    /// The number of writes and truncations so far.
    writes: AtomicU64,
    /// The value that `writes` had when the last successful sync began.
    synced_writes: AtomicU64,
    /// Keeps syncs from overlapping. The kernel reports a failed write-back only once, so one of two overlapping syncs
    /// could wrongly succeed.
    sync_lock: Mutex<()>,
}

impl File {
    pub(super) fn new(disk: Disk, path: &Path, inner: fs::File) -> Self {
        Self {
            inner,
            path: path.into(),
            disk,
            writes: AtomicU64::new(0),
            synced_writes: AtomicU64::new(0),
            sync_lock: Mutex::new(()),
        }
    }

    /// Returns the path under which the file was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> io::Result<u64> {
        let metadata = self.inner.metadata().map_err(error_context("inspect", &self.path))?;
        Ok(metadata.len())
    }

    /// Writes the parts one after the other, usually with one system call. On a full disk it may use the whole reserve.
    pub fn write_at<const N: usize>(&self, parts: [&[u8]; N], position: u64) -> io::Result<()> {
        self.write_with_priority(WritePriority::Critical, parts, position)
    }

    /// Writes as `write_at` does, but uses only as much of the reserve as the priority allows.
    pub fn write_with_priority<const N: usize>(
        &self,
        priority: WritePriority,
        parts: [&[u8]; N],
        position: u64,
    ) -> io::Result<()> {
        let file = &self.inner;
        let result = self.disk.retry_with_reserve(priority, || {
            recorded!(self.disk, &self.path, Write { file, position, parts: &parts }, write_all(file, parts, position))
        });
        // A write that failed may have changed the file too.
        self.mark_dirty();
        result.map_err(error_context("write to", &self.path))
    }

    /// Sets the file's size.
    pub fn truncate(&self, size: u64) -> io::Result<()> {
        let file = &self.inner;
        let result = recorded!(self.disk, &self.path, Truncate { file, size }, file.set_len(size));
        self.mark_dirty();
        result.map_err(error_context("truncate", &self.path))
    }

    /// Fills the whole buffer, or fails. This may block on the disk.
    pub fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        recorded!(self.disk, &self.path, Read, self.inner.read_exact_at(buffer, position))
            .map_err(error_context("read", &self.path))
    }

    /// Fills the buffer if that needs no wait for the disk, and returns whether it did.
    pub fn read_cached_at(&self, buffer: &mut [u8], position: u64) -> bool {
        recorded!(self.disk, &self.path, Read, platform::read_cached_at(&self.inner, buffer, position)).is_ok()
    }

    /// Waits for the write-back that the last call started, and starts the write-back of the remaining dirty pages.
    /// This makes nothing durable, and a later `sync` does not report its errors again.
    pub fn write_back(&self) -> io::Result<()> {
        platform::write_back(&self.inner).map_err(error_context("write to", &self.path))
    }

    /// Closes a file that was unlinked. If nobody else has the file open, its space is freed in steps with pauses,
    /// because freeing it all at once holds up every sync on the disk until that is done. This blocks.
    pub fn free_gradually(self) {
        let Ok(metadata) = self.inner.metadata() else { return };
        let is_unlinked = metadata.nlink() == 0;
        if !is_unlinked || metadata.len() <= FREEING_STEP_BYTES || !platform::is_open_only_here(&self.inner) {
            return;
        }

        // Closing the file frees the last step.
        let steps = metadata.len().div_ceil(FREEING_STEP_BYTES);
        for steps_left in (1..steps).rev() {
            let started = Instant::now();
            if self.inner.set_len(steps_left * FREEING_STEP_BYTES).is_err() {
                return;
            }
            std::thread::sleep(started.elapsed());
        }
    }

    /// Marks the file as dirty, so that the next `sync` reaches the disk. A file that a killed process was writing
    /// needs this too.
    pub fn mark_dirty(&self) {
        self.writes.fetch_add(1, Ordering::AcqRel);
    }

    /// Makes everything durable that was written before the call.
    #[cfg_attr(test, track_caller)]
    pub fn sync(&self) -> io::Result<()> {
        let writes_before_call = self.writes.load(Ordering::Acquire);
        let _guard = self.sync_lock.lock();
        if self.synced_writes.load(Ordering::Acquire) >= writes_before_call {
            return Ok(());
        }

        // This sync also covers the writes that were made during the wait for the lock.
        let covered_writes = self.writes.load(Ordering::Acquire);
        self.disk.sync_unless_failed(&self.path, &self.inner, fs::File::sync_data)?;
        self.synced_writes.store(covered_writes, Ordering::Release);
        Ok(())
    }

    /// Maps the file at its current size. The map stays valid after the file is closed.
    #[allow(unsafe_code)]
    pub fn map(&self) -> io::Result<MappedFile> {
        // SAFETY: the data directory is locked, and only indexes are mapped. While an index has a map, its file is only
        // appended to or unlinked.
        let map = unsafe { memmap2::Mmap::map(&self.inner) };
        map.map(MappedFile).map_err(error_context("map", &self.path))
    }
}

fn write_all<const N: usize>(file: &fs::File, parts: [&[u8]; N], mut position: u64) -> io::Result<()> {
    let mut slices = parts.map(IoSlice::new);
    let mut unwritten = &mut slices[..];
    // Advancing by zero drops the empty slices at the front, so that an empty write makes no system call.
    IoSlice::advance_slices(&mut unwritten, 0);
    while !unwritten.is_empty() {
        let written_bytes = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, unwritten, position))?;
        IoSlice::advance_slices(&mut unwritten, written_bytes);
        position += written_bytes as u64;
    }
    Ok(())
}

impl CachedFile for File {
    fn is_dirty(&self) -> bool {
        self.synced_writes.load(Ordering::Acquire) < self.writes.load(Ordering::Acquire)
    }

    fn flush(&self) -> io::Result<()> {
        self.sync()
    }
}

/// A file's content, mapped read-only.
pub struct MappedFile(memmap2::Mmap);

impl CachedFile for MappedFile {}

impl ops::Deref for MappedFile {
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

    /// Sends as many bytes as the non-blocking socket takes, removes them from the range and returns their number.
    pub fn send(&mut self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        let sent_bytes = platform::send_file(socket, &self.file.inner, self.range.start, self.len())?;
        if sent_bytes == 0 {
            return Err(error_context("send", &self.file.path)(io::ErrorKind::UnexpectedEof.into()));
        }
        self.advance(sent_bytes);
        Ok(sent_bytes)
    }

    /// Reads the start of the range, as far as the buffer holds it, for a stream that cannot send from a file.
    pub fn peek<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let length = self.len().min(buffer.len());
        self.file.read_at(&mut buffer[..length], self.range.start)?;
        Ok(&buffer[..length])
    }

    /// Removes bytes from the start of the range.
    pub fn advance(&mut self, bytes: usize) {
        self.range.start += bytes as u64;
    }

    /// Reads the whole range. This may block on the disk.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len()];
        self.file.read_at(&mut bytes, self.range.start)?;
        Ok(bytes)
    }
}

impl PartialEq for FileRange {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.range == other.range
    }
}
