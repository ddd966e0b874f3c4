//! The only door to files. Every error names its path, and every sync passes through here.
//!
//! A failed sync is final: the kernel may have dropped the pages, so a retry could report success for data that is
//! gone. The first failure is kept, all later syncs fail, and the broker stops.

#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod cache;
mod file;
mod lane;
pub mod platform;

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

pub use cache::{Cache, Cached, Slot};
pub use file::{File, FileRange, Map};
pub use lane::{Deferrable, Lane, On, in_parallel};
use tokio::sync::SetOnce;

#[derive(Clone, Debug, Default)]
pub struct Disk {
    failure: Arc<SetOnce<String>>,
}

/// Keeps other processes out of a directory until it is dropped.
pub struct DirLock {
    _directory: fs::File,
}

/// Adds to an error what was being done to which path.
fn during<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> io::Error + 'a {
    move |error| io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}

/// For files that may well be missing.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Disk {
    /// Opens a file for reading and writing.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let file = OpenOptions::new().read(true).write(true).open(path).map_err(during("open", path))?;
        Ok(File::new(self.clone(), path, file))
    }

    /// Opens a file, which is made if it is missing. Its name is durable only after `sync_dir`.
    pub fn open_or_create(&self, path: &Path) -> io::Result<File> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path);
        Ok(File::new(self.clone(), path, file.map_err(during("create", path))?))
    }

    /// Makes an empty file. One of that name is unlinked, not truncated, since it may be mapped or being sent.
    pub fn create(&self, path: &Path) -> io::Result<File> {
        self.remove_file(path)?;
        self.open_or_create(path)
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path).map_err(during("read", path))
    }

    /// Gives `path` this content, so that a crash leaves either the old or the new. Durable on return.
    pub fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let draft = path.with_added_extension("tmp");
        let file = self.create(&draft)?;
        file.write_at([content], 0)?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_dir(path.parent().unwrap_or(Path::new(".")))
    }

    pub fn size(&self, path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path).map_err(during("inspect", path))?.len())
    }

    pub fn modified(&self, path: &Path) -> io::Result<std::time::SystemTime> {
        fs::metadata(path).and_then(|found| found.modified()).map_err(during("inspect", path))
    }

    pub fn exists(&self, path: &Path) -> io::Result<bool> {
        fs::exists(path).map_err(during("inspect", path))
    }

    /// The size of the filesystem that holds `dir`, and how much of it is free for this process.
    pub fn space(&self, dir: &Path) -> io::Result<(u64, u64)> {
        let found = rustix::fs::statvfs(dir).map_err(|errno| during("inspect", dir)(errno.into()))?;
        Ok((found.f_blocks.saturating_mul(found.f_frsize), found.f_bavail.saturating_mul(found.f_frsize)))
    }

    pub fn check_writable(&self, dir: &Path) -> io::Result<()> {
        rustix::fs::access(dir, rustix::fs::Access::WRITE_OK).map_err(|errno| during("write to", dir)(errno.into()))
    }

    /// The names in a directory, in no order. Those that are not UTF-8 cannot be ours and are left out.
    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = |entries: fs::ReadDir| {
            entries.filter_map(|entry| entry.map(|entry| entry.file_name().into_string().ok()).transpose()).collect()
        };
        fs::read_dir(dir).and_then(names).map_err(during("list", dir))
    }

    /// Makes a directory and those above it, where they are missing.
    pub fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir).map_err(during("create", dir))
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map_err(during("rename", from))
    }

    /// Removes a file, if it is there.
    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        if_found(fs::remove_file(path)).map(drop).map_err(during("remove", path))
    }

    /// Removes a directory with all in it, if it is there.
    pub fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        if_found(fs::remove_dir_all(dir)).map(drop).map_err(during("remove", dir))
    }

    /// Makes the creations, renames and removals in a directory durable.
    pub fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let directory = fs::File::open(dir).map_err(during("open", dir))?;
        self.guarded_sync(dir, || directory.sync_all())
    }

    /// `None` if another process holds the directory. Locking changes nothing in it.
    pub fn lock_dir(&self, dir: &Path) -> io::Result<Option<DirLock>> {
        let directory = fs::File::open(dir).map_err(during("open", dir))?;
        match directory.try_lock() {
            Ok(()) => Ok(Some(DirLock { _directory: directory })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(during("lock", dir)(error)),
        }
    }

    fn guarded_sync(&self, path: &Path, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if let Some(failure) = self.failure() {
            return Err(io::Error::other(failure));
        }
        sync().map_err(during("sync", path)).inspect_err(|error| self.fail(error))
    }

    /// Declares that nothing more can be promised to be durable.
    pub fn fail(&self, cause: &io::Error) {
        // Only the first cause is kept.
        let _ = self.failure.set(cause.to_string());
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// Waits for the first failure.
    pub async fn failed(&self) {
        self.failure.wait().await;
    }
}
