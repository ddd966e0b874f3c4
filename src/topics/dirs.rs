//! Partitions' directories, as they follow the metadata. Only a record of its topic's deletion removes one.

use std::io;

use crate::disk::{File, if_found};
use crate::log::LogManager;
use crate::metadata::TopicValue;
use crate::protocol::Uuid;
use crate::record::now_ms;

/// Holds the directories of deleted topics until they are removed.
const DELETED: &str = "deleted";
/// Holds directories that no topic claimed and whose names were needed. Nothing removes them.
const UNCLAIMED: &str = "unclaimed";

pub(super) fn partition_dir(topic: &str, index: usize) -> String {
    format!("{topic}-{index}")
}

/// The topic and partition that a directory's name stands for.
pub fn parse(name: &str) -> Option<(&str, i32)> {
    name.rsplit_once('-').and_then(|(topic, index)| Some((topic, index.parse().ok()?)))
}

/// Sees to it that a new partition does not inherit what lies under its name.
pub(super) fn make_way(store: &LogManager, name: &str) -> io::Result<()> {
    let (disk, path) = (store.disk(), store.root().join(name));
    if !disk.exists(&path)? {
        return Ok(());
    }
    let shelf = store.root().join(UNCLAIMED).join(now_ms().to_string());
    disk.create_dir(&shelf)?;
    shelf.ancestors().skip(1).take(2).try_for_each(|dir| disk.sync_dir(dir))?;
    disk.rename(&path, &shelf.join(name))?;
    tracing::warn!("{} belonged to no topic; moved to {}", path.display(), shelf.display());
    disk.sync_dir(store.root())
}

/// Frees the topics' names, durably.
pub(super) fn discard(store: &LogManager, topics: &[(Uuid, TopicValue)]) -> io::Result<()> {
    let (disk, bin) = (store.disk(), store.root().join(DELETED));
    disk.create_dir(&bin)?;
    for (id, topic) in topics {
        for index in 0..topic.partitions as usize {
            let path = store.root().join(partition_dir(&topic.name, index));
            if_found(disk.rename(&path, &bin.join(partition_dir(&id.to_string(), index))))?;
        }
    }
    disk.sync_dir(store.root())
}

pub(super) fn purge(store: &LogManager) -> io::Result<()> {
    let (disk, bin) = (store.disk(), store.root().join(DELETED));
    for dir in if_found(disk.list(&bin))?.unwrap_or_default().iter().map(|name| bin.join(name)) {
        let segments = disk.list(&dir).unwrap_or_default().into_iter().filter(|name| name.ends_with(".log"));
        for path in segments.map(|name| dir.join(name)) {
            let last_handle = disk.open(&path);
            disk.remove_file(&path)?;
            last_handle.into_iter().for_each(File::free_gently);
        }
        disk.remove_dir(&dir)?;
    }
    Ok(())
}
