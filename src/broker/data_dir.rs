//! The data directory as a whole: its lock, its format version, its cluster id, and whether the last stop was clean.

use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{Disk, PathLock, if_found};
use crate::metadata::{self, FIRST_FORMAT_VERSION, LATEST_FORMAT_VERSION, META_FILE_NAME, MetaFile};
use crate::protocol::{new_id, uuid_text};

/// This file exists from the start until a clean stop.
const RUNNING: &str = "running";
/// This file is empty, and exists only to be locked.
const LOCK: &str = ".lock";
/// This file exists from the first write of a restore until its end.
pub(super) const RESTORE: &str = "restore.toml";
/// This file exists from the first write of an import until its end.
pub(super) const IMPORTING: &str = "importing";
/// A directory that has only these counts as empty. The last one is what a kill leaves of a restore's first write.
pub(super) const NAMES_IN_EMPTY_DIR: [&str; 3] = [LOCK, "lost+found", "restore.toml.tmp"];

#[derive(Debug, thiserror::Error)]
#[error("the data directory {} {fault}", path.display())]
pub struct DataDirError {
    path: PathBuf,
    fault: DataDirFault,
}

#[derive(Debug, thiserror::Error)]
enum DataDirFault {
    #[error("is locked by another kbroker; stop that one, or set another log.dirs")]
    Locked,
    #[error("has format version {0}, and this kbroker reads up to {LATEST_FORMAT_VERSION}; run a newer release")]
    Newer(i64),
    #[error("belongs to Apache Kafka; set another log.dirs, which `kbroker import --from` can fill with Kafka's data")]
    Kafka,
    #[error("has data, but its {META_FILE_NAME} is missing or unreadable; restore that file")]
    NoMeta,
    #[error("has no {META_FILE_NAME}, so it is not kbroker's; name the directory that log.dirs names")]
    Unused,
    #[error("belongs to the cluster {stored}, not {wanted}; unset CLUSTER_ID (cluster.id), or set another log.dirs")]
    OtherCluster { stored: String, wanted: String },
    #[error("has an unfinished restore; run `kbroker restore` again to resume it")]
    UnfinishedRestore,
    #[error("has an unfinished import; run `kbroker import` again")]
    UnfinishedImport,
    #[error("is not empty, since it has {name:?}; move it aside, or {command} into another directory")]
    NotEmpty { name: String, command: &'static str },
    #[error("cannot be used: {0}")]
    Io(#[from] io::Error),
}

/// A command that fills an empty data directory.
#[derive(Clone, Copy)]
struct FillingCommand {
    name: &'static str,
    /// The file that the directory has while the command is unfinished.
    marker: &'static str,
}

pub struct DataDir {
    disk: Disk,
    path: PathBuf,
    cluster_id: String,
    is_new: bool,
    /// Earlier releases take only the lock on the directory.
    _dir_lock: PathLock,
    /// Only the lock on a file reaches the other machines that share the filesystem.
    _file_lock: PathLock,
}

impl DataDir {
    /// Locks the directory, and creates it if it is missing. A directory that is refused is left untouched.
    ///
    /// A new directory gets `wanted_id` as its cluster id, and an existing one must have that id.
    pub fn open(disk: Disk, path: &Path, wanted_id: Option<&str>) -> Result<Self, DataDirError> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Self::try_open(disk, path.clone(), wanted_id).map_err(|fault| DataDirError { path, fault })
    }

    /// Opens a directory that a broker has used before, and refuses any other.
    pub fn open_used(disk: Disk, path: &Path) -> Result<Self, DataDirError> {
        match disk.exists(&path.join(META_FILE_NAME)) {
            Ok(false) if !disk.exists(&path.join(RESTORE)).unwrap_or(false) => {
                Err(DataDirError { path: path.into(), fault: DataDirFault::Unused })
            }
            _ => Self::open(disk, path, None),
        }
    }

    /// Locks a directory that is missing, is empty, or has an unfinished restore, and refuses any other. It has no
    /// cluster id until `write_restored_meta` is called.
    pub(super) fn open_for_restore(disk: Disk, path: &Path) -> Result<Self, DataDirError> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let command = FillingCommand { name: "restore", marker: RESTORE };
        Self::try_open_for(command, disk, path.clone()).map_err(|fault| DataDirError { path, fault })
    }

    /// Locks a directory that is missing, is empty, or has an unfinished import, and refuses any other. It has no
    /// cluster id until `write_imported_meta` is called.
    pub(super) fn open_for_import(disk: Disk, path: &Path) -> Result<Self, DataDirError> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let command = FillingCommand { name: "import", marker: IMPORTING };
        Self::try_open_for(command, disk, path.clone()).map_err(|fault| DataDirError { path, fault })
    }

    fn try_open_for(command: FillingCommand, disk: Disk, path: PathBuf) -> Result<Self, DataDirFault> {
        disk.create_dir(&path)?;
        let dir_lock = disk.lock_dir(&path)?.ok_or(DataDirFault::Locked)?;

        // As in `try_open`, the check comes both before the lock file is created and after it is locked.
        check_may_fill(command, &disk, &path)?;
        disk.check_writable(&path)?;
        let file_lock = disk.lock_file(&path, LOCK)?.ok_or(DataDirFault::Locked)?;
        check_may_fill(command, &disk, &path)?;

        sync_ancestors(&disk, &path)?;
        Ok(Self { disk, path, cluster_id: String::new(), is_new: true, _dir_lock: dir_lock, _file_lock: file_lock })
    }

    /// Writes the `meta.toml` of a directory that is being restored. Its format keeps out the releases that do not know
    /// `restore.toml`.
    pub(super) fn write_restored_meta(&mut self, cluster_id: &str) -> io::Result<()> {
        self.write_meta(LATEST_FORMAT_VERSION, cluster_id)
    }

    /// Writes the `meta.toml` of a directory that is being imported.
    pub(super) fn write_imported_meta(&mut self, cluster_id: &str) -> io::Result<()> {
        self.write_meta(FIRST_FORMAT_VERSION, cluster_id)
    }

    fn write_meta(&mut self, format_version: i64, cluster_id: &str) -> io::Result<()> {
        MetaFile::write(&self.disk, &self.path, format_version, cluster_id)?;
        self.cluster_id = cluster_id.to_owned();
        self.is_new = false;
        Ok(())
    }

    fn try_open(disk: Disk, path: PathBuf, wanted_id: Option<&str>) -> Result<Self, DataDirFault> {
        disk.create_dir(&path)?;
        let dir_lock = disk.lock_dir(&path)?.ok_or(DataDirFault::Locked)?;

        // The lock file is created only in a directory that is not refused.
        check_cluster_id(&disk, &path, wanted_id)?;
        disk.check_writable(&path)?;
        let file_lock = disk.lock_file(&path, LOCK)?.ok_or(DataDirFault::Locked)?;

        // Until now, a broker on another machine could have changed the directory.
        let stored_id = check_cluster_id(&disk, &path, wanted_id)?;
        let is_new = stored_id.is_none();
        let cluster_id = stored_id.or(wanted_id.map(str::to_owned)).unwrap_or_else(|| uuid_text(new_id()));
        if is_new {
            sync_ancestors(&disk, &path)?;
        }
        Ok(Self { disk, path, cluster_id, is_new, _dir_lock: dir_lock, _file_lock: file_lock })
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// Gives a new directory the cluster id of the replica set that it joins.
    pub fn adopt_cluster_id(&mut self, cluster_id: String) {
        debug_assert!(self.is_new || self.cluster_id == cluster_id, "the cluster id of a used directory changes");
        self.cluster_id = cluster_id;
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn stopped_cleanly(&self) -> io::Result<bool> {
        Ok(!self.disk.exists(&self.path.join(RUNNING))?)
    }

    /// Durably marks the directory as in use, and writes `meta.toml` to a new one. It returns true if the last run did
    /// not stop cleanly.
    pub fn mark_running(&self) -> io::Result<bool> {
        let unclean = !self.stopped_cleanly()?;
        self.disk.open_or_create(&self.path.join(RUNNING))?;
        if self.is_new {
            MetaFile::write(&self.disk, &self.path, FIRST_FORMAT_VERSION, &self.cluster_id)?;
        } else {
            self.disk.sync_dir(&self.path)?;
        }
        Ok(unclean)
    }

    /// Marks the stop as clean. This needs no sync: if the mark is lost, the next start only checks more than it
    /// has to.
    pub fn mark_stopped(&self) -> io::Result<()> {
        self.disk.remove_file(&self.path.join(RUNNING))
    }

    /// Returns whether the filesystem takes names that differ only in case for the same name.
    pub fn ignores_case(&self) -> io::Result<bool> {
        self.disk.exists(&self.path.join(META_FILE_NAME.to_ascii_uppercase()))
    }
}

fn check_may_fill(command: FillingCommand, disk: &Disk, path: &Path) -> Result<(), DataDirFault> {
    let names = disk.list(path)?;
    if names.iter().any(|name| name == command.marker) {
        return Ok(());
    }
    match names.into_iter().find(|name| !NAMES_IN_EMPTY_DIR.contains(&name.as_str())) {
        Some(name) => Err(DataDirFault::NotEmpty { name, command: command.name }),
        None => Ok(()),
    }
}

/// Returns what `read_cluster_id` does, but refuses the directory of any cluster other than the wanted one.
fn check_cluster_id(disk: &Disk, path: &Path, wanted_id: Option<&str>) -> Result<Option<String>, DataDirFault> {
    match (read_cluster_id(disk, path)?, wanted_id) {
        (Some(stored), Some(wanted)) if stored != wanted => {
            Err(DataDirFault::OtherCluster { stored, wanted: wanted.to_owned() })
        }
        (stored_id, _) => Ok(stored_id),
    }
}

/// Returns the cluster id of a directory that this release can use, or `None` if the directory is new.
fn read_cluster_id(disk: &Disk, path: &Path) -> Result<Option<String>, DataDirFault> {
    if disk.exists(&path.join(RESTORE))? {
        return Err(DataDirFault::UnfinishedRestore);
    }
    if disk.exists(&path.join(IMPORTING))? {
        return Err(DataDirFault::UnfinishedImport);
    }
    let Some(bytes) = if_found(disk.read(&path.join(META_FILE_NAME)))? else {
        if disk.exists(&path.join("meta.properties"))? {
            return Err(DataDirFault::Kafka);
        }
        if disk.exists(&path.join(metadata::DIR_NAME))? {
            return Err(DataDirFault::NoMeta);
        }
        return Ok(None);
    };

    let meta: MetaFile = toml::from_slice(&bytes).map_err(|_| DataDirFault::NoMeta)?;
    if meta.format_version > LATEST_FORMAT_VERSION {
        return Err(DataDirFault::Newer(meta.format_version));
    }
    meta.cluster_id.map(Some).ok_or(DataDirFault::NoMeta)
}

/// Makes the path to a new data directory durable. Any of its directories may have been created just now, or by a
/// start that was killed. None can have been created in a read-only directory, so the walk ends at the first such.
fn sync_ancestors(disk: &Disk, path: &Path) -> io::Result<()> {
    for parent in path.ancestors().skip(1) {
        if disk.check_writable(parent).is_err() {
            break;
        }
        disk.sync_dir(parent)?;
    }
    Ok(())
}
