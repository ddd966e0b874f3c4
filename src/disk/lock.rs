//! The locks that keep two processes from using one data directory.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use super::{Disk, NEW_FILE_MODE, error_context};

/// Keeps other processes from locking the same file or directory, until it is dropped.
pub struct PathLock {
    _file: File,
}

impl Disk {
    /// Locks a directory without changing anything in it. Returns `None` if another process holds the lock.
    ///
    /// NFS and FUSE keep a directory's lock to the machine that took it.
    pub fn lock_dir(&self, dir: &Path) -> io::Result<Option<PathLock>> {
        let directory = File::open(dir).map_err(error_context("open", dir))?;
        match directory.try_lock() {
            Ok(()) => Ok(Some(PathLock { _file: directory })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error_context("lock", dir)(error)),
        }
    }

    /// Locks the file `name` in `dir`, and creates the file if it is missing. Returns `None` if another process holds
    /// the lock. A shared filesystem passes this lock on to the other machines.
    ///
    /// The file must never be removed, or two processes could each lock a file of that name.
    pub fn lock_file(&self, dir: &Path, name: &str) -> io::Result<Option<PathLock>> {
        let path = dir.join(name);
        let file = open_lock_file(dir, &path).map_err(error_context("open", &path))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) if has_no_locks(&error) => tracing::warn!(
                "cannot lock {}: {error}; nothing keeps a broker on another machine out of this directory, so turn on \
                 locking for the filesystem if it is shared",
                path.display()
            ),
            Err(TryLockError::Error(error)) => return Err(error_context("lock", &path)(error)),
        }
        Ok(Some(PathLock { _file: file }))
    }

    /// Takes a shared `fcntl` lock on an existing file, which is the kind of lock that Java takes. Returns `None` if
    /// another process holds an exclusive one.
    pub fn lock_file_for_reading(&self, path: &Path) -> io::Result<Option<PathLock>> {
        let file = File::open(path).map_err(error_context("open", path))?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
            Ok(()) => Ok(Some(PathLock { _file: file })),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error_context("lock", path)(error.into())),
        }
    }
}

/// Opens the file for writing, which NFS requires for an exclusive lock.
fn open_lock_file(dir: &Path, path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    let file = match options.clone().create_new(true).mode(NEW_FILE_MODE).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return options.open(path),
        result => result?,
    };

    // Root may run `verify` or `export` on another user's directory, whose broker has to open the file later.
    let directory = dir.metadata()?;
    let belongs_to_root = directory.uid() == 0;
    if rustix::process::geteuid().is_root() && !belongs_to_root {
        // A filesystem that refuses this does not treat root as the owner either.
        let _ = fchown(&file, Some(directory.uid()), Some(directory.gid()));
    }
    Ok(file)
}

/// Returns whether the error says that the filesystem does not lock files, as NFS without its lock service does not.
fn has_no_locks(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOLCK | Errno::NOSYS | Errno::OPNOTSUPP))
}
