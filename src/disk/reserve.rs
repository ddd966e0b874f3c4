//! Disk space that is reserved in a file, and released step by step when the disk is full. The broker can then still
//! start, and can write what it takes to delete something.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{STAT_BLOCK_BYTES, error_context, platform};

/// The reserve is released in this many equal steps.
const STEPS: u64 = 16;

/// How much of the reserve a write may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WritePriority {
    /// Clients' records, and whatever can wait, use none of the reserve.
    Normal,
    /// The writes that keep consumers going (groups, offsets, the ends of transactions) may use half.
    Coordinator,
    /// The writes that start the broker or free space may use all.
    Critical,
}

/// Returns whether an error says that the disk is full, or that the user's quota is.
pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

#[derive(Debug)]
pub(super) struct Reserve {
    file: Mutex<File>,
    path: Box<Path>,
    step_bytes: u64,
    /// The file's current size. It changes only while `file` is locked.
    reserved_bytes: AtomicU64,
    /// Whether the last `refill` ran into the user's quota, which a filesystem's free space does not show.
    is_over_quota: AtomicBool,
}

impl Reserve {
    /// Opens or creates the file of a reserve whose full size is `bytes`. Only `refill` makes the file grow.
    pub fn open(path: &Path, bytes: u64) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(false);
        let file = options.open(path).map_err(error_context("create", path))?;
        let metadata = file.metadata().map_err(error_context("inspect", path))?;

        // A copy of the directory may have made the file sparse, so only its allocated blocks count.
        let allocated_bytes = metadata.blocks() * STAT_BLOCK_BYTES;
        let step_bytes = bytes.div_ceil(STEPS);
        let reserved_bytes = metadata.len().min(allocated_bytes).min(step_bytes * STEPS);
        if reserved_bytes < metadata.len() {
            file.set_len(reserved_bytes).map_err(error_context("truncate", path))?;
        }
        Ok(Self {
            file: Mutex::new(file),
            path: path.into(),
            step_bytes,
            reserved_bytes: reserved_bytes.into(),
            is_over_quota: false.into(),
        })
    }

    /// Returns the bytes that a write of this priority has to leave in the reserve.
    fn min_reserved_bytes(&self, priority: WritePriority) -> u64 {
        let full_bytes = self.step_bytes * STEPS;
        match priority {
            WritePriority::Normal => full_bytes,
            WritePriority::Coordinator => full_bytes / 2,
            WritePriority::Critical => 0,
        }
    }

    /// Returns whether a write of this priority may start. While the reserve is too small, the write would take the
    /// space that was released for a more urgent one.
    pub fn allows(&self, priority: WritePriority) -> bool {
        self.reserved_bytes.load(Ordering::Relaxed) >= self.min_reserved_bytes(priority)
    }

    /// Returns how many bytes the reserve lacks of its full size.
    pub fn missing_bytes(&self) -> u64 {
        self.min_reserved_bytes(WritePriority::Normal) - self.reserved_bytes.load(Ordering::Relaxed)
    }

    pub fn is_over_quota(&self) -> bool {
        self.is_over_quota.load(Ordering::Relaxed)
    }

    /// Gives one step back to the filesystem. Returns false if the priority allows no more, or if truncating fails.
    pub fn release_step(&self, priority: WritePriority) -> bool {
        let file = self.file.lock();
        let reserved_bytes = self.reserved_bytes.load(Ordering::Relaxed);
        let remaining_bytes = reserved_bytes.saturating_sub(self.step_bytes).max(self.min_reserved_bytes(priority));
        if remaining_bytes >= reserved_bytes {
            return false;
        }
        if file.set_len(remaining_bytes).is_err() {
            return false;
        }
        self.reserved_bytes.store(remaining_bytes, Ordering::Relaxed);
        true
    }

    /// Grows the reserve until it allows writes of this priority. On an error the reserve keeps its size.
    pub fn refill(&self, priority: WritePriority) -> io::Result<()> {
        let file = self.file.lock();
        let reserved_bytes = self.reserved_bytes.load(Ordering::Relaxed);
        let wanted_bytes = self.min_reserved_bytes(priority);
        if reserved_bytes >= wanted_bytes {
            return Ok(());
        }

        let result = take_blocks(&file, reserved_bytes..wanted_bytes, platform::allocate);
        let is_over_quota = result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::QuotaExceeded);
        self.is_over_quota.store(is_over_quota, Ordering::Relaxed);
        if let Err(error) = result {
            // The allocation may have succeeded in part.
            let add_context = error_context("set space aside in", &self.path);
            return match file.set_len(reserved_bytes) {
                Ok(()) => Err(add_context(error)),
                Err(truncate_error) => Err(add_context(truncate_error)),
            };
        }
        self.reserved_bytes.store(wanted_bytes, Ordering::Relaxed);
        Ok(())
    }
}

/// Makes a range of the file take up disk blocks.
///
/// `allocate` may succeed without allocating anything, as `fallocate` does on ZFS. The range is then filled with random
/// bytes, which take their full space even on a filesystem that compresses.
fn take_blocks(file: &File, range: Range<u64>, allocate: fn(&File, Range<u64>) -> io::Result<()>) -> io::Result<()> {
    let length = range.end - range.start;
    let blocks_before = file.metadata()?.blocks();
    allocate(file, range.clone())?;
    let new_blocks = file.metadata()?.blocks().saturating_sub(blocks_before);
    if new_blocks * STAT_BLOCK_BYTES >= length {
        return Ok(());
    }

    let mut random_bytes = vec![0; length as usize];
    fastrand::fill(&mut random_bytes);
    file.write_all_at(&random_bytes, range.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_taken_even_if_allocating_only_makes_the_file_longer() {
        const BYTES: u64 = 1 << 20;
        let file = tempfile::tempfile().unwrap();
        take_blocks(&file, 0..BYTES, |file, range| file.set_len(range.end)).unwrap();
        file.sync_all().unwrap();

        let metadata = file.metadata().unwrap();
        assert_eq!(metadata.len(), BYTES);
        assert!(metadata.blocks() * STAT_BLOCK_BYTES >= BYTES);
    }
}
