//! All file access goes through this module. Every error names its path, and every sync passes through one function.
//!
//! A failed sync is final: the kernel may have dropped the pages, so a retry could report success for data that is
//! gone. The first failure is kept, all later syncs fail, and the broker stops.

#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

/// Evaluates `$io`, an operation on `$path`. In tests, the recorder sees it as `$call` and may make it fail.
macro_rules! recorded {
    ($disk:expr, $path:expr, $call:expr, $io:expr) => {{
        #[cfg(test)]
        let result = {
            use $crate::disk::recorder::DiskCall::*;
            match &$disk.shared.recorder {
                Some(recorder) => recorder.record($path, $call, || $io),
                None => $io,
            }
        };
        #[cfg(not(test))]
        let result = $io;
        result
    }};
}

mod cache;
mod file;
mod lock;
pub mod platform;
#[cfg(test)]
pub mod recorder;
mod reserve;
pub mod socket_calls;

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

pub use cache::{CachedFile, FileCache, FileSlot};
pub use file::{File, FileRange, MappedFile};
pub use lock::PathLock;
use reserve::Reserve;
pub use reserve::{WritePriority, is_disk_full};
use tokio::sync::SetOnce;

/// The owner may read and write a new file, the group may read it, and other users have no access.
const NEW_FILE_MODE: u32 = 0o640;
/// The permission bit that lets every user read a file.
const READABLE_BY_OTHERS: u32 = 0o004;
/// The unit in which `stat` counts a file's blocks, on every filesystem.
const STAT_BLOCK_BYTES: u64 = 512;
const MIN_OPEN_SEGMENTS: usize = 8;
const MAX_OPEN_SEGMENTS: usize = 100_000;

/// A handle to the filesystem. Its clones share the first sync failure and the reserved space.
#[derive(Clone, Debug, Default)]
pub struct Disk {
    shared: Arc<DiskState>,
}

#[derive(Debug, Default)]
struct DiskState {
    /// The message of the first error after which nothing can be promised to be durable.
    failure: SetOnce<String>,
    reserve: OnceLock<Reserve>,
    #[cfg(test)]
    recorder: Option<Arc<recorder::Recorder>>,
}

/// The part of a file's metadata that the broker uses.
pub struct FileStat {
    pub size: u64,
    pub modified: SystemTime,
    pub is_dir: bool,
}

/// Returns a function for `map_err` that adds the action and the path to an error's message.
fn error_context<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> io::Error + 'a {
    move |error| io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}

/// Turns a `NotFound` error into `None`, for files that may well be missing.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Turns the error for a path that is missing, or that this process may not look into, into `None`.
fn if_visible<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        result => if_found(result),
    }
}

// Files and directories.
impl Disk {
    /// Opens a file for reading and writing.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let file = OpenOptions::new().read(true).write(true).open(path).map_err(error_context("open", path))?;
        Ok(File::new(self.clone(), path, file))
    }

    /// Opens a file that may be on a read-only filesystem.
    pub fn open_read_only(&self, path: &Path) -> io::Result<File> {
        let file = fs::File::open(path).map_err(error_context("open", path))?;
        Ok(File::new(self.clone(), path, file))
    }

    /// Opens a file, and creates it if it is missing. A new file's name is durable only after `sync_dir`.
    pub fn open_or_create(&self, path: &Path) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false).mode(NEW_FILE_MODE);

        let open = || recorded!(self, path, Create { is_dir: false }, options.open(path));
        let file = self.retry_with_reserve(WritePriority::Critical, open).map_err(error_context("create", path))?;
        Ok(File::new(self.clone(), path, file))
    }

    /// Creates an empty file. An existing file is unlinked, not truncated, since it may be mapped or being sent.
    pub fn create(&self, path: &Path) -> io::Result<File> {
        self.remove_file(path)?;
        self.open_or_create(path)
    }

    /// Reads a whole file.
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        recorded!(self, path, Read, fs::read(path)).map_err(error_context("read", path))
    }

    /// Logs a warning if every user can read a file that holds a secret.
    pub fn warn_if_public(&self, path: &Path) {
        if fs::metadata(path).is_ok_and(|metadata| metadata.mode() & READABLE_BY_OTHERS != 0) {
            tracing::warn!("every user of this machine can read {0}; chmod o-r {0}", path.display());
        }
    }

    /// Replaces a file's content, so that a crash leaves the old content or the new. The change is durable on return.
    pub fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let temp_path = path.with_added_extension("tmp");
        let file = self.create(&temp_path)?;
        if let Err(error) = file.write_at([content], 0) {
            self.remove_file(&temp_path)?;
            return Err(error);
        }
        file.sync()?;

        self.rename(&temp_path, path)?;
        self.sync_dir(path.parent().unwrap_or(Path::new(".")))
    }

    /// Returns a file's size and the time of its last change.
    pub fn stat(&self, path: &Path) -> io::Result<FileStat> {
        let metadata = fs::metadata(path).map_err(error_context("inspect", path))?;
        let modified = metadata.modified().map_err(error_context("inspect", path))?;
        Ok(FileStat { size: metadata.len(), modified, is_dir: metadata.is_dir() })
    }

    /// Returns the bytes that a file, or a directory with its contents, takes. Each file counts with its size or its
    /// allocated blocks, whichever is more. A missing path takes none. Neither do the contents of a directory that
    /// this process may not read, such as `lost+found`, since the broker cannot have written them.
    pub fn usage(&self, path: &Path) -> io::Result<u64> {
        let Some(metadata) = if_visible(fs::symlink_metadata(path)).map_err(error_context("inspect", path))? else {
            return Ok(0);
        };
        let mut bytes = metadata.len().max(metadata.blocks() * STAT_BLOCK_BYTES);
        if metadata.is_dir() {
            for name in if_visible(self.list(path))?.unwrap_or_default() {
                bytes += self.usage(&path.join(name))?;
            }
        }
        Ok(bytes)
    }

    pub fn exists(&self, path: &Path) -> io::Result<bool> {
        fs::exists(path).map_err(error_context("inspect", path))
    }

    /// Returns the absolute path without symbolic links or `..`. Its last components need not exist.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let absolute = std::path::absolute(path).map_err(error_context("inspect", path))?;
        let mut resolved = PathBuf::new();
        for component in absolute.components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
            }
            if let Some(canonical) = if_found(fs::canonicalize(&resolved)).map_err(error_context("inspect", path))? {
                resolved = canonical;
            }
        }
        Ok(resolved)
    }

    /// Fails unless this process may write to the directory.
    pub fn check_writable(&self, dir: &Path) -> io::Result<()> {
        let access = rustix::fs::access(dir, rustix::fs::Access::WRITE_OK);
        access.map_err(io::Error::from).map_err(error_context("write to", dir))
    }

    /// Returns the names in a directory, in no order. Names that are not UTF-8 cannot be the broker's and are left out.
    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(dir).map_err(error_context("list", dir))? {
            let entry = entry.map_err(error_context("list", dir))?;
            if let Ok(name) = entry.file_name().into_string() {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Creates a directory and its parents, where they are missing.
    pub fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let create = || recorded!(self, dir, Create { is_dir: true }, fs::create_dir_all(dir));
        self.retry_with_reserve(WritePriority::Critical, create).map_err(error_context("create", dir))
    }

    /// Renames a file or a directory. The new name is durable only after `sync_dir`.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let rename = || recorded!(self, from, Rename { to }, fs::rename(from, to));
        self.retry_with_reserve(WritePriority::Critical, rename).map_err(error_context("rename", from))
    }

    /// Removes a file, if it exists.
    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        if_found(recorded!(self, path, Remove, fs::remove_file(path))).map_err(error_context("remove", path))?;
        Ok(())
    }

    /// Removes a directory with its contents, if it exists. On overlayfs, a removal from a lower layer takes space.
    pub fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        let remove = || recorded!(self, dir, Remove, fs::remove_dir_all(dir));
        if_found(self.retry_with_reserve(WritePriority::Critical, remove)).map_err(error_context("remove", dir))?;
        Ok(())
    }

    /// Removes a directory, and fails if anything is in it.
    pub fn remove_empty_dir(&self, dir: &Path) -> io::Result<()> {
        recorded!(self, dir, Remove, fs::remove_dir(dir)).map_err(error_context("remove", dir))
    }
}

#[derive(Default)]
pub struct DiskSpace {
    pub total_bytes: u64,
    /// The bytes that this process may still use.
    pub free_bytes: u64,
}

// These methods tell of space and of file descriptors.
impl Disk {
    /// Returns the size and the free space of the filesystem that holds `dir`.
    pub fn space(&self, dir: &Path) -> io::Result<DiskSpace> {
        #[cfg(test)]
        if self.shared.recorder.is_some() {
            let total_bytes = recorder::Recorder::DISK_BYTES;
            return Ok(DiskSpace { total_bytes, free_bytes: total_bytes });
        }
        let filesystem = rustix::fs::statvfs(dir).map_err(io::Error::from).map_err(error_context("inspect", dir))?;
        let total_bytes = filesystem.f_blocks.saturating_mul(filesystem.f_frsize);
        let free_bytes = filesystem.f_bavail.saturating_mul(filesystem.f_frsize);
        Ok(DiskSpace { total_bytes, free_bytes })
    }

    /// Returns how many segments may be open at once: two fifths of the process's descriptors.
    pub fn max_open_files(&self) -> usize {
        let limit = platform::descriptor_limit();
        #[cfg(test)]
        let limit = if self.shared.recorder.is_some() { recorder::Recorder::DESCRIPTORS } else { limit };
        (limit / 5 * 2).clamp(MIN_OPEN_SEGMENTS, MAX_OPEN_SEGMENTS)
    }

    /// Reserves space in the file at `path`, if the disk has room. From now on, a write that finds the disk full draws
    /// on the reserve.
    pub fn open_reserve(&self, path: &Path, bytes: u64) -> io::Result<()> {
        let opened = Reserve::open(path, bytes)?;
        let reserve = self.shared.reserve.get_or_init(|| opened);
        if let Err(error) = reserve.refill(WritePriority::Normal) {
            tracing::warn!("no records are accepted until there is room: {error}");
        }
        Ok(())
    }

    /// Returns whether a write of this priority may start. If it may not, `refill_reserve` has to succeed first.
    pub fn has_room_for(&self, priority: WritePriority) -> bool {
        self.shared.reserve.get().is_none_or(|reserve| reserve.allows(priority))
    }

    /// Returns whether the filesystem that holds `dir` has room for `bytes`, beyond what the reserve has to take back
    /// first. This changes nothing.
    pub fn has_free_space(&self, dir: &Path, bytes: u64) -> io::Result<bool> {
        let reserve = self.shared.reserve.get();
        if reserve.is_some_and(Reserve::is_over_quota) {
            return Ok(false);
        }
        let DiskSpace { total_bytes, free_bytes } = self.space(dir)?;
        // Some filesystems report a size of 0, and then their free space means nothing.
        Ok(total_bytes == 0 || free_bytes >= bytes + reserve.map_or(0, Reserve::missing_bytes))
    }

    /// Grows the reserve until writes of this priority may start. This blocks on the disk.
    pub fn refill_reserve(&self, priority: WritePriority) -> io::Result<()> {
        match self.shared.reserve.get() {
            Some(reserve) => reserve.refill(priority),
            None => Ok(()),
        }
    }

    /// Runs `write`. While it finds the disk full, this releases a step of the reserve and runs it again, as far as the
    /// priority allows.
    fn retry_with_reserve<T>(
        &self,
        priority: WritePriority,
        mut write: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            let result = write();
            if !result.as_ref().is_err_and(is_disk_full) {
                return result;
            }
            let Some(reserve) = self.shared.reserve.get() else { return result };
            if !reserve.release_step(priority) {
                return result;
            }
        }
    }
}

// Syncs and their failure.
impl Disk {
    /// Makes the creations, renames and removals in a directory durable.
    #[cfg_attr(test, track_caller)]
    pub fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let directory = fs::File::open(dir).map_err(error_context("open", dir))?;
        self.sync_unless_failed(dir, &directory, fs::File::sync_all)
    }

    /// Calls `sync` on the file, unless the disk has failed. An error marks the disk as failed.
    #[cfg_attr(test, track_caller)]
    fn sync_unless_failed(
        &self,
        path: &Path,
        file: &fs::File,
        sync: fn(&fs::File) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(failure) = self.failure() {
            return Err(io::Error::other(failure));
        }

        #[cfg(test)]
        let result = match &self.shared.recorder {
            Some(recorder) => recorder.sync(path, file, std::panic::Location::caller()),
            None => sync(file),
        };
        #[cfg(not(test))]
        let result = sync(file);

        if let Err(error) = result.map_err(error_context("sync", path)) {
            self.fail(&error);
            // The kernel now takes the unwritten pages for clean. Recovery has to read what the disk holds, and not
            // those pages, so that it writes the lost data again.
            platform::drop_cached_pages(file);
            return Err(error);
        }
        Ok(())
    }

    /// Lets a test omit a function's syncs for one of its callers. The function calls this first and keeps the result:
    /// until that is dropped, this thread's syncs count as made at the place that called the function.
    #[cfg(test)]
    #[track_caller]
    pub fn enter_sync_site(&self) -> Option<recorder::OmitSyncsGuard> {
        let recorder = self.shared.recorder.as_ref()?;
        recorder.enter_site(std::panic::Location::caller())
    }

    /// Marks the disk as failed: nothing more can be promised to be durable.
    pub fn fail(&self, cause: &io::Error) {
        // Only the first cause is kept.
        let _ = self.shared.failure.set(cause.to_string());
    }

    /// Returns the cause of the first failure, if there was one.
    pub fn failure(&self) -> Option<&str> {
        self.shared.failure.get().map(String::as_str)
    }

    /// Waits for the first failure.
    pub async fn wait_for_failure(&self) {
        self.shared.failure.wait().await;
    }
}
