//! The data directory as a whole: its lock, its format version, its cluster id, and whether the last stop was clean.

use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::disk::{DirLock, Disk, if_found};
use crate::metadata;
use crate::protocol::{new_id, uuid_text};

/// Rises with any change that an older release could misread.
const FORMAT_VERSION: i64 = 1;
const META: &str = "meta.toml";
/// There from the start until a clean stop.
const RUNNING: &str = "running";

#[derive(Debug, thiserror::Error)]
#[error("the data directory {} {fault}", path.display())]
pub struct DataDirError {
    path: PathBuf,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("is locked by another kbroker; stop that one, or set another log.dirs")]
    Locked,
    #[error("has format version {0}, and this kbroker reads up to {FORMAT_VERSION}; run a newer release")]
    Newer(i64),
    #[error("belongs to Apache Kafka; set another log.dirs")]
    Kafka,
    #[error("has data, but its {META} is missing or unreadable; restore that file")]
    NoMeta,
    #[error("has no {META}, so it is not kbroker's; name the directory that log.dirs names")]
    Unused,
    #[error("belongs to the cluster {stored}, not {wanted}; unset CLUSTER_ID (cluster.id), or set another log.dirs")]
    OtherCluster { stored: String, wanted: String },
    #[error("cannot be used: {0}")]
    Io(#[from] io::Error),
}

#[derive(Deserialize)]
struct Meta {
    format_version: i64,
    /// Optional here, so that any later format is still told by its version.
    cluster_id: Option<String>,
}

pub struct DataDir {
    disk: Disk,
    path: PathBuf,
    cluster_id: String,
    is_new: bool,
    _lock: DirLock,
}

impl DataDir {
    /// Locks the directory, which is made if it is missing. One that is refused is left untouched.
    /// A new one gets `wanted_id` as its cluster id, and any other must have it.
    pub fn open(disk: Disk, path: &Path, wanted_id: Option<&str>) -> Result<Self, DataDirError> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Self::try_open(disk, path.clone(), wanted_id).map_err(|fault| DataDirError { path, fault })
    }

    /// Like `open`, for one that a broker has used before.
    pub fn open_used(disk: Disk, path: &Path) -> Result<Self, DataDirError> {
        match disk.exists(&path.join(META)) {
            Ok(false) => Err(DataDirError { path: path.into(), fault: Fault::Unused }),
            _ => Self::open(disk, path, None),
        }
    }

    fn try_open(disk: Disk, path: PathBuf, wanted_id: Option<&str>) -> Result<Self, Fault> {
        disk.create_dir(&path)?;
        let lock = disk.lock_dir(&path)?.ok_or(Fault::Locked)?;
        let text = if_found(disk.read(&path.join(META)))?;
        let cluster_id = match text.as_deref().map(toml::from_slice::<Meta>) {
            Some(Ok(meta)) if meta.format_version > FORMAT_VERSION => return Err(Fault::Newer(meta.format_version)),
            Some(meta) => meta.ok().and_then(|meta| meta.cluster_id).ok_or(Fault::NoMeta)?,
            None if disk.exists(&path.join("meta.properties"))? => return Err(Fault::Kafka),
            None if disk.exists(&path.join(metadata::DIR_NAME))? => return Err(Fault::NoMeta),
            None => wanted_id.map_or_else(|| uuid_text(new_id()), str::to_owned),
        };
        if let Some(wanted) = wanted_id.filter(|wanted| *wanted != cluster_id) {
            return Err(Fault::OtherCluster { stored: cluster_id, wanted: wanted.to_owned() });
        }
        disk.check_writable(&path)?;
        // Any of them may have been made just now, or by a start that was killed. None was made in a read-only one.
        for parent in
            path.ancestors().skip(1).take_while(|parent| text.is_none() && disk.check_writable(parent).is_ok())
        {
            disk.sync_dir(parent)?;
        }
        Ok(Self { disk, path, cluster_id, is_new: text.is_none(), _lock: lock })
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

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn stopped_cleanly(&self) -> io::Result<bool> {
        Ok(!self.disk.exists(&self.path.join(RUNNING))?)
    }

    /// Also gives a new directory its identity. True if the last run did not stop cleanly.
    pub fn mark_running(&self) -> io::Result<bool> {
        let unclean = !self.stopped_cleanly()?;
        self.disk.open_or_create(&self.path.join(RUNNING))?;
        if self.is_new {
            let meta = format!("format_version = {FORMAT_VERSION}\ncluster_id = \"{}\"\n", self.cluster_id);
            self.disk.replace(&self.path.join(META), meta.as_bytes())?;
        } else {
            self.disk.sync_dir(&self.path)?;
        }
        Ok(unclean)
    }

    /// This needs no sync: if it is lost, the next start only checks more than it has to.
    pub fn mark_stopped(&self) -> io::Result<()> {
        self.disk.remove_file(&self.path.join(RUNNING))
    }

    pub fn ignores_case(&self) -> io::Result<bool> {
        self.disk.exists(&self.path.join(META.to_ascii_uppercase()))
    }
}
