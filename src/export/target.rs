//! The directory that an export writes. Until everything is durable, the directory holds only `incomplete/` and no
//! `server.properties`, so Kafka cannot be started on half an export.

use std::io;
use std::path::{Path, PathBuf};

use super::ExportError;
use crate::broker::DataDir;
use crate::disk::{Disk, File, if_found};

/// The name of Kafka's log directory while it is being written.
const STAGING_DIR: &str = "incomplete";
/// The name of Kafka's log directory once it is complete.
const LOG_DIR: &str = "data";
const PROPERTIES_FILE: &str = "server.properties";

/// The target of an export. The names that its methods take are relative to Kafka's log directory.
pub(super) struct TargetDir {
    disk: Disk,
    root: PathBuf,
}

impl TargetDir {
    /// Checks that `path` can take an export of `source`. This writes nothing.
    pub fn validate(source: &DataDir, path: &Path) -> Result<Self, ExportError> {
        let disk = source.disk().clone();
        let root = disk.resolve(path)?;
        if root.starts_with(disk.resolve(source.path())?) {
            return Err(ExportError::InsideDataDir(path.into()));
        }
        // Kafka's `log.dirs` is a text in which commas separate the directories.
        if root.to_str().is_none_or(|text| text.contains(',')) {
            return Err(ExportError::InvalidLogDir(root));
        }
        // The root of a new filesystem has `lost+found`, and still counts as empty.
        let entries = if_found(disk.list(&root))?.unwrap_or_default();
        if entries.iter().any(|name| name != "lost+found") {
            return Err(ExportError::NotEmpty(path.into()));
        }
        Ok(Self { disk, root })
    }

    /// Returns the path that the log directory has once it is complete.
    pub fn log_dir(&self) -> PathBuf {
        self.root.join(LOG_DIR)
    }

    fn staging_dir(&self) -> PathBuf {
        self.root.join(STAGING_DIR)
    }

    /// Creates the staging directory, into which the other methods write.
    pub fn begin(&self) -> io::Result<()> {
        self.disk.create_dir(&self.staging_dir())
    }

    pub fn create_dir(&self, name: &str) -> io::Result<()> {
        self.disk.create_dir(&self.staging_dir().join(name))
    }

    pub fn sync_dir(&self, name: &str) -> io::Result<()> {
        self.disk.sync_dir(&self.staging_dir().join(name))
    }

    pub fn create_file(&self, name: &str) -> io::Result<File> {
        self.disk.open_or_create(&self.staging_dir().join(name))
    }

    /// Creates a file with this content, and syncs the file.
    pub fn write_file(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let file = self.create_file(name)?;
        file.write_at([content], 0)?;
        file.sync()
    }

    /// Gives the log directory its final name, and then writes `server.properties`. Returns the path of that file.
    pub fn commit(&self, properties: &str) -> io::Result<PathBuf> {
        let staging_dir = self.staging_dir();
        self.disk.sync_dir(&staging_dir)?;
        self.disk.rename(&staging_dir, &self.log_dir())?;

        // The export may have created any ancestor of the target, but it created nothing in a read-only directory.
        for dir in self.root.ancestors() {
            if self.disk.check_writable(dir).is_err() {
                break;
            }
            self.disk.sync_dir(dir)?;
        }

        let properties_path = self.root.join(PROPERTIES_FILE);
        self.disk.replace(&properties_path, properties.as_bytes())?;
        Ok(properties_path)
    }

    /// Removes what was written, so that the export can be tried again. Errors are ignored: data that cannot be
    /// removed still has no `server.properties`.
    pub fn abort(&self) {
        let _ = self.disk.remove_file(&self.root.join(PROPERTIES_FILE));
        let _ = self.disk.remove_dir(&self.staging_dir());
        let _ = self.disk.remove_dir(&self.log_dir());
    }
}
