//! The directory that an export writes. Until all is durable it holds only `incomplete/`, and no `server.properties`.

use std::io;
use std::path::{Path, PathBuf};

use super::ExportError;
use crate::broker::DataDir;
use crate::disk::{Disk, File, if_found};

const DRAFT: &str = "incomplete";
const LOG_DIR: &str = "data";
const PROPERTIES: &str = "server.properties";

pub(super) struct Target {
    disk: Disk,
    root: PathBuf,
}

impl Target {
    pub fn check(source: &DataDir, path: &Path) -> Result<Self, ExportError> {
        let (disk, root) = (source.disk().clone(), source.disk().resolve(path)?);
        if root.starts_with(disk.resolve(source.path())?) {
            return Err(ExportError::Inside(path.into()));
        }
        if root.to_str().is_none_or(|text| text.contains(',')) {
            return Err(ExportError::Unnameable(root));
        }
        // A filesystem of its own has that one from the start.
        if if_found(disk.list(&root))?.unwrap_or_default().iter().any(|name| name != "lost+found") {
            return Err(ExportError::NotEmpty(path.into()));
        }
        Ok(Self { disk, root })
    }

    /// Where the log directory is once it is complete.
    pub fn log_dir(&self) -> PathBuf {
        self.root.join(LOG_DIR)
    }

    /// The names that the other methods take count from the log directory.
    fn draft(&self, name: &str) -> PathBuf {
        self.root.join(DRAFT).join(name)
    }

    pub fn begin(&self) -> io::Result<()> {
        self.disk.create_dir(&self.root.join(DRAFT))
    }

    pub fn create_dir(&self, name: &str) -> io::Result<()> {
        self.disk.create_dir(&self.draft(name))
    }

    pub fn seal_dir(&self, name: &str) -> io::Result<()> {
        self.disk.sync_dir(&self.draft(name))
    }

    pub fn create(&self, name: &str) -> io::Result<File> {
        self.disk.open_or_create(&self.draft(name))
    }

    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let file = self.create(name)?;
        file.write_at([content], 0)?;
        file.sync()
    }

    /// Gives the path of the properties.
    pub fn finish(&self, properties: &str) -> io::Result<PathBuf> {
        let (draft, path) = (self.root.join(DRAFT), self.root.join(PROPERTIES));
        self.disk.sync_dir(&draft)?;
        self.disk.rename(&draft, &self.log_dir())?;
        // Any of them may have been made just now. None was made in a read-only one.
        let mut dirs = self.root.ancestors().take_while(|dir| self.disk.check_writable(dir).is_ok());
        dirs.try_for_each(|dir| self.disk.sync_dir(dir))?;
        self.disk.replace(&path, properties.as_bytes()).map(|()| path)
    }

    /// Makes room for another try. What cannot be removed still lacks the properties.
    pub fn abandon(&self) {
        let _ = self.disk.remove_file(&self.root.join(PROPERTIES));
        let _ = [DRAFT, LOG_DIR].map(|name| self.disk.remove_dir(&self.root.join(name)));
    }
}
