//! The only door to files. Every error names its path, and every sync passes through here.
//!
//! A failed sync is final: the kernel may have dropped the pages, so a retry could report success for data that is
//! gone. The first failure is kept, all later syncs fail, and the broker stops.

#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

/// Does something to a path. In tests, the recorder sees the step and may make it fail.
macro_rules! recorded {
    ($disk:expr, $path:expr, $step:expr, $real:expr) => {{
        #[cfg(test)]
        let result = {
            use $crate::disk::recorder::Step::*;
            match &$disk.0.recorder {
                Some(recorder) => recorder.record($path, $step, || $real),
                None => $real,
            }
        };
        #[cfg(not(test))]
        let result = $real;
        result
    }};
}

mod cache;
mod file;
pub mod platform;
#[cfg(test)]
pub mod recorder;
mod reserve;

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

pub use cache::{CachedFile, FileCache, FileSlot};
pub use file::{File, FileRange, Map};
use reserve::Reserve;
pub use reserve::{WritePriority, is_full};
use tokio::sync::SetOnce;

#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    failure: SetOnce<String>,
    reserve: OnceLock<Reserve>,
    #[cfg(test)]
    recorder: Option<Arc<recorder::Recorder>>,
}

pub struct Stat {
    pub size: u64,
    pub modified: SystemTime,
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

    /// Opens a file, which is made if it is missing, and is not for others to read. Its name is durable only after `sync_dir`.
    pub fn open_or_create(&self, path: &Path) -> io::Result<File> {
        let open = || OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o640).open(path);
        let file = self.claiming(WritePriority::Critical, || recorded!(self, path, Create { is_dir: false }, open()));
        Ok(File::new(self.clone(), path, file.map_err(during("create", path))?))
    }

    /// Makes an empty file. One of that name is unlinked, not truncated, since it may be mapped or being sent.
    pub fn create(&self, path: &Path) -> io::Result<File> {
        self.remove_file(path)?;
        self.open_or_create(path)
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        recorded!(self, path, Read, fs::read(path)).map_err(during("read", path))
    }

    /// For a file with a secret in it.
    pub fn warn_if_public(&self, path: &Path) {
        if fs::metadata(path).is_ok_and(|found| found.mode() & 0o004 != 0) {
            tracing::warn!("every user of this machine can read {0}; chmod o-r {0}", path.display());
        }
    }

    /// Gives `path` this content, so that a crash leaves either the old or the new. Durable on return.
    pub fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let draft = path.with_added_extension("tmp");
        let file = self.create(&draft)?;
        file.write_at([content], 0).or_else(|error| self.remove_file(&draft).and(Err(error)))?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_dir(path.parent().unwrap_or(Path::new(".")))
    }

    pub fn stat(&self, path: &Path) -> io::Result<Stat> {
        let stat = |found: fs::Metadata| Ok(Stat { size: found.len(), modified: found.modified()? });
        fs::metadata(path).and_then(stat).map_err(during("inspect", path))
    }

    /// What a file or a directory with all in it takes, by its size or its blocks, whichever is more.
    pub fn usage(&self, path: &Path) -> io::Result<u64> {
        let Some(found) = if_found(fs::symlink_metadata(path)).map_err(during("inspect", path))? else { return Ok(0) };
        let names = if found.is_dir() { if_found(self.list(path))?.unwrap_or_default() } else { Vec::new() };
        let own = found.len().max(found.blocks() * 512);
        names.iter().try_fold(own, |sum, name| Ok(sum + self.usage(&path.join(name))?))
    }

    pub fn exists(&self, path: &Path) -> io::Result<bool> {
        fs::exists(path).map_err(during("inspect", path))
    }

    /// The absolute path without links or `..`. Its end need not exist.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let step = |mut so_far: PathBuf, part: Component<'_>| {
            match part {
                Component::ParentDir => _ = so_far.pop(),
                _ => so_far.push(part),
            }
            Ok(if_found(fs::canonicalize(&so_far))?.unwrap_or(so_far))
        };
        let resolved = std::path::absolute(path).and_then(|whole| whole.components().try_fold(PathBuf::new(), step));
        resolved.map_err(during("inspect", path))
    }

    /// The size of the filesystem that holds `dir`, and how much of it is free for this process.
    pub fn space(&self, dir: &Path) -> io::Result<(u64, u64)> {
        #[cfg(test)]
        if self.0.recorder.is_some() {
            return Ok((recorder::Recorder::DISK_BYTES, recorder::Recorder::DISK_BYTES));
        }
        let found = rustix::fs::statvfs(dir).map_err(|errno| during("inspect", dir)(errno.into()))?;
        Ok((found.f_blocks.saturating_mul(found.f_frsize), found.f_bavail.saturating_mul(found.f_frsize)))
    }

    /// Two fifths of the process's descriptors are for segments.
    pub fn max_open_files(&self) -> usize {
        let limit = platform::descriptor_limit();
        #[cfg(test)]
        let limit = self.0.recorder.as_ref().map_or(limit, |_| recorder::Recorder::DESCRIPTORS);
        (limit / 5 * 2).clamp(8, 100_000)
    }

    /// Sets space aside in this file, as far as there is any. From now on a full disk draws on it.
    pub fn keep_reserve(&self, path: &Path, bytes: u64) -> io::Result<()> {
        let reserve = Reserve::open(path, bytes)?;
        if let Err(error) = self.0.reserve.get_or_init(|| reserve).refill(WritePriority::Normal) {
            tracing::warn!("no records are accepted until there is room: {error}");
        }
        Ok(())
    }

    /// If not, `refill_reserve` has to succeed before such a write.
    pub fn has_room_for(&self, claim: WritePriority) -> bool {
        self.0.reserve.get().is_none_or(|reserve| reserve.admits(claim))
    }

    pub fn refill_reserve(&self, claim: WritePriority) -> io::Result<()> {
        self.0.reserve.get().map_or(Ok(()), |reserve| reserve.refill(claim))
    }

    fn claiming<T>(&self, claim: WritePriority, mut work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match work() {
                Err(error) if is_full(&error) && self.0.reserve.get().is_some_and(|it| it.give_back(claim)) => {}
                done => return done,
            }
        }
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
        self.claiming(WritePriority::Critical, || {
            recorded!(self, dir, Create { is_dir: true }, fs::create_dir_all(dir))
        })
        .map_err(during("create", dir))
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.claiming(WritePriority::Critical, || recorded!(self, from, Rename { to }, fs::rename(from, to)))
            .map_err(during("rename", from))
    }

    /// Removes a file, if it is there.
    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        if_found(recorded!(self, path, Remove, fs::remove_file(path))).map(drop).map_err(during("remove", path))
    }

    /// Removes a directory with all in it, if it is there.
    pub fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        if_found(recorded!(self, dir, Remove, fs::remove_dir_all(dir))).map(drop).map_err(during("remove", dir))
    }

    /// Makes the creations, renames and removals in a directory durable.
    #[cfg_attr(test, track_caller)]
    pub fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let directory = fs::File::open(dir).map_err(during("open", dir))?;
        self.guarded_sync(dir, &directory, fs::File::sync_all)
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

    #[cfg_attr(test, track_caller)]
    fn guarded_sync(&self, path: &Path, file: &fs::File, sync: fn(&fs::File) -> io::Result<()>) -> io::Result<()> {
        if let Some(failure) = self.failure() {
            return Err(io::Error::other(failure));
        }
        #[cfg(test)]
        let sync = {
            let site = std::panic::Location::caller();
            move |file| self.0.recorder.as_ref().map_or_else(|| sync(file), |recorder| recorder.sync(path, file, site))
        };
        sync(file).map_err(during("sync", path)).inspect_err(|error| {
            self.fail(error);
            // The pages look clean now. Recovery has to see what the disk has, so that it restores them.
            platform::forget_cached(file);
        })
    }

    /// Until it is dropped, this thread's syncs count as those of the caller's caller, which a test may take out.
    #[cfg(test)]
    #[track_caller]
    pub fn enter_sync_site(&self) -> Option<recorder::Muted> {
        let site = std::panic::Location::caller();
        self.0.recorder.as_ref().is_some_and(|recorder| recorder.omits(site)).then(recorder::Muted::new)
    }

    /// Declares that nothing more can be promised to be durable.
    pub fn fail(&self, cause: &io::Error) {
        // Only the first cause is kept.
        let _ = self.0.failure.set(cause.to_string());
    }

    pub fn failure(&self) -> Option<&str> {
        self.0.failure.get().map(String::as_str)
    }

    /// Waits for the first failure.
    pub async fn failed(&self) {
        self.0.failure.wait().await;
    }
}
