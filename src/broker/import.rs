//! The data directory while `kbroker import` fills it.
//!
//! The file `importing` exists from the first write to the last. It keeps brokers out, and tells a later import that it
//! may remove what an interrupted one has left.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::data_dir::{DataDirError, IMPORTING, NAMES_IN_EMPTY_DIR};
use super::open::OpenAs;
use super::{Broker, DataDir, Loggers, OpenError};
use crate::disk::Disk;
use crate::protocol::TopicIdPartition;
use crate::settings::Settings;

#[derive(Debug, thiserror::Error)]
pub enum ImportTargetError {
    #[error(transparent)]
    Dir(#[from] DataDirError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the copied data cannot be opened: {0}")]
    Open(#[from] OpenError),
    #[error("the copy of {0} has batches that kbroker takes for damage; copy this Kafka with a mirror")]
    Damaged(String),
}

/// A directory that is locked for an import. All of its methods block on the disk.
pub struct ImportTarget {
    dir: DataDir,
}

impl ImportTarget {
    /// Locks and marks a directory that is missing, is empty, or has an unfinished import, which is removed.
    pub fn begin(disk: Disk, path: &Path) -> Result<Self, ImportTargetError> {
        let target = Self { dir: DataDir::open_for_import(disk, path)? };
        target.remove_data()?;
        target.dir.disk().open_or_create(&target.path().join(IMPORTING))?;
        target.dir.disk().sync_dir(target.path())?;
        Ok(target)
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Removes what was written. Errors are ignored: data that cannot be removed is still marked as unfinished.
    pub fn abort(self) {
        if self.remove_data().is_ok() {
            let _ = self.dir.disk().remove_file(&self.path().join(IMPORTING));
        }
    }

    fn remove_data(&self) -> io::Result<()> {
        let disk = self.dir.disk();
        for name in disk.list(self.path())? {
            if name == IMPORTING || NAMES_IN_EMPTY_DIR.contains(&name.as_str()) {
                continue;
            }
            let path = self.path().join(name);
            if disk.stat(&path)?.is_dir {
                disk.remove_dir(&path)?;
            } else {
                disk.remove_file(&path)?;
            }
        }
        disk.sync_dir(self.path())
    }

    /// Recovers the copied logs, loads the coordinators as a start would, and leaves a cleanly stopped data directory.
    pub fn finish(
        mut self,
        settings: Arc<Settings>,
        cluster_id: &str,
        logs_with_gaps: HashSet<TopicIdPartition>,
    ) -> Result<(), ImportTargetError> {
        self.dir.write_imported_meta(cluster_id)?;
        let broker = Broker::open_as(OpenAs::Restored { logs_with_gaps }, settings, Loggers::default(), self.dir)?;
        broker.close()?;
        for log in broker.topics.logs() {
            if log.remember_losses()? {
                return Err(ImportTargetError::Damaged(log.name().into()));
            }
        }

        let disk = broker.dir.disk();
        disk.remove_file(&broker.dir.path().join(IMPORTING))?;
        Ok(disk.sync_dir(broker.dir.path())?)
    }
}
