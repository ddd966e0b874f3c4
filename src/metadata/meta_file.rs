//! The file `meta.toml`, which holds a data directory's format version and its cluster id.

use std::io;
use std::path::Path;

use serde::Deserialize;

use crate::disk::Disk;

pub const META_FILE_NAME: &str = "meta.toml";
/// A new directory has this version, and keeps it for as long as every release can read the directory.
pub const FIRST_FORMAT_VERSION: i64 = 1;
/// This version adds the metadata records of object storage. A release that misreads a directory has a lower version.
pub const LATEST_FORMAT_VERSION: i64 = 2;

/// The contents of `meta.toml`.
#[derive(Deserialize)]
pub struct MetaFile {
    pub format_version: i64,
    /// This is optional so that a later format without it is still recognised by its version.
    pub cluster_id: Option<String>,
}

impl MetaFile {
    /// Replaces the file in a data directory, durably. This may use the reserve of a full disk.
    pub fn write(disk: &Disk, root: &Path, format_version: i64, cluster_id: &str) -> io::Result<()> {
        let text = format!("format_version = {format_version}\ncluster_id = \"{cluster_id}\"\n");
        disk.replace(&root.join(META_FILE_NAME), text.as_bytes())
    }

    /// Makes it durable that a data directory has the latest format version.
    pub(super) fn raise_format_version(disk: &Disk, root: &Path) -> io::Result<()> {
        let path = root.join(META_FILE_NAME);
        let Ok(Self { format_version, cluster_id: Some(cluster_id) }) = toml::from_slice(&disk.read(&path)?) else {
            return Err(io::Error::other(format!("{} is unreadable; restore that file", path.display())));
        };
        if format_version >= LATEST_FORMAT_VERSION {
            // Each start syncs the data directory, so the file is durable even if a killed process has written it.
            return Ok(());
        }

        Self::write(disk, root, LATEST_FORMAT_VERSION, &cluster_id)?;
        tracing::info!(
            "the data directory now has format version {LATEST_FORMAT_VERSION}, which releases without object storage \
             refuse to open"
        );
        Ok(())
    }
}
