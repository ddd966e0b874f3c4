//! The directories of partitions. They follow the metadata log: a directory is removed only if a record there says that
//! its topic was deleted.

use std::io;
use std::path::Path;

use super::mutation::DeletedTopic;
use crate::disk::if_found;
use crate::log::LogManager;
use crate::record::now_ms;

/// This directory holds the directories of deleted topics until they are removed.
const DELETED_DIR: &str = "deleted";
/// This directory holds directories that belonged to no topic and whose names were needed. Nothing removes them.
const UNCLAIMED_DIR: &str = "unclaimed";

pub(super) fn partition_dir_name(topic: &str, index: usize) -> String {
    format!("{topic}-{index}")
}

/// Returns the topic name and the partition index that a directory's name stands for.
pub fn parse_dir_name(name: &str) -> Option<(&str, i32)> {
    let (topic, index) = name.rsplit_once('-')?;
    Some((topic, index.parse().ok()?))
}

/// Moves whatever has the name of a new partition's directory out of the way, so that the partition starts empty.
pub(super) fn move_unclaimed_aside(log_manager: &LogManager, dir_name: &str) -> io::Result<()> {
    let disk = log_manager.disk();
    let root = log_manager.root();
    let path = root.join(dir_name);
    if !disk.exists(&path)? {
        return Ok(());
    }

    let target_dir = root.join(UNCLAIMED_DIR).join(now_ms().to_string());
    create_target_dir(log_manager, &target_dir)?;
    move_tree(log_manager, &path, &target_dir.join(dir_name))?;
    tracing::warn!("{} belonged to no topic; moved to {}", path.display(), target_dir.display());
    disk.sync_dir(root)
}

/// Creates a directory durably. A power cut could otherwise lose the directory, and the files that were moved into it.
fn create_target_dir(log_manager: &LogManager, dir: &Path) -> io::Result<()> {
    let disk = log_manager.disk();
    disk.create_dir(dir)?;
    for parent in dir.ancestors().skip(1).take_while(|parent| parent.starts_with(log_manager.root())) {
        disk.sync_dir(parent)?;
    }
    Ok(())
}

/// Moves a file, or a directory with its contents. A directory that cannot be renamed is moved entry by entry.
fn move_tree(log_manager: &LogManager, from: &Path, to: &Path) -> io::Result<()> {
    let disk = log_manager.disk();
    let renamed = disk.rename(from, to);
    if !renamed.as_ref().is_err_and(is_unmovable) {
        return renamed;
    }

    let names = disk.list(from)?;
    create_target_dir(log_manager, to)?;
    for name in names {
        move_tree(log_manager, &from.join(&name), &to.join(&name))?;
    }
    disk.remove_empty_dir(from)
}

/// Returns whether a rename has failed as it does on overlayfs for a directory that a lower layer has too.
fn is_unmovable(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::CrossesDevices
}

/// Moves the directories of deleted topics away, which frees their names durably. A directory that cannot be renamed
/// is removed where it is.
pub(super) fn move_to_deleted(log_manager: &LogManager, topics: &[DeletedTopic]) -> io::Result<()> {
    let disk = log_manager.disk();
    let root = log_manager.root();
    let deleted_dir = root.join(DELETED_DIR);
    disk.create_dir(&deleted_dir)?;

    for topic in topics {
        for index in 0..topic.value.partitions as usize {
            let from = root.join(partition_dir_name(&topic.value.name, index));
            let to = deleted_dir.join(partition_dir_name(&topic.id.to_string(), index));
            match if_found(disk.rename(&from, &to)) {
                Ok(_) => {}
                Err(error) if is_unmovable(&error) => disk.remove_dir(&from)?,
                // A standby can delete one topic id twice, and the files of the first time may not be removed yet.
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => disk.remove_dir(&from)?,
                Err(error) => return Err(error),
            }
        }
    }
    disk.sync_dir(root)
}

/// Removes the directories that `move_to_deleted` has moved away.
pub(super) fn purge_deleted(log_manager: &LogManager) -> io::Result<()> {
    let disk = log_manager.disk();
    let deleted_dir = log_manager.root().join(DELETED_DIR);

    for dir_name in if_found(disk.list(&deleted_dir))?.unwrap_or_default() {
        let dir = deleted_dir.join(dir_name);
        let file_names = disk.list(&dir).unwrap_or_default();
        for segment_name in file_names.iter().filter(|name| name.ends_with(".log")) {
            // A segment can be large. An open handle keeps its blocks allocated, so that they can be freed gradually.
            let path = dir.join(segment_name);
            let last_handle = disk.open(&path);
            disk.remove_file(&path)?;
            if let Ok(file) = last_handle {
                file.free_gradually();
            }
        }
        disk.remove_dir(&dir)?;
    }
    Ok(())
}
