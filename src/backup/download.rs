//! Writes the logs of a restore point into a data directory, as segment files without indexes.
//!
//! The manifests fix the place of every extent in its file. So objects are downloaded in any order, each of them once,
//! and a download that was interrupted goes on by checking which extents are already there.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::{JoinSet, block_in_place};

use super::image::BackupImage;
use super::keys::data_key;
use super::manifest::{Extent, LogManifest};
use super::{BackupError, Catalog, RestorePoint};
use crate::blocking::in_parallel;
use crate::disk::Disk;
use crate::log::{MAX_SEGMENT_BYTES, MAX_SEGMENT_OFFSETS, ObjectId, log_path};
use crate::metadata::{self, BackupWriter};
use crate::protocol::{Offset, TopicIdPartition, new_id};
use crate::remote::{Store, StoreError};
use crate::topics::{name, parse_dir_name};

/// Objects are read at the same time until they add up to this size. A small one counts as `MIN_OBJECT_COST`.
const MAX_BYTES_IN_FLIGHT: u64 = 32 << 20;
const MIN_OBJECT_COST: u64 = 1 << 20;
const SYNC_THREADS: usize = 8;

/// What a restore to one point writes.
pub struct RestorePlan {
    pub cluster_id: String,
    image: BackupImage,
    point: RestorePoint,
    newest_point: RestorePoint,
}

/// An extent, and where it goes.
struct Placement {
    extent: Extent,
    file: Arc<Path>,
    position: u64,
}

/// The files of all logs, and what goes into them from each object.
#[derive(Default)]
struct Layout {
    dirs: Vec<PathBuf>,
    files: Vec<Arc<Path>>,
    placements: BTreeMap<ObjectId, Vec<Placement>>,
}

impl RestorePlan {
    pub async fn load(store: &Store, catalog: &Catalog, point: RestorePoint) -> Result<Self, BackupError> {
        let image = catalog.load_image(store, point).await?;
        if !image.logs.values().all(|log| is_name_of_log(&log.name)) {
            return Err(BackupError::Damaged { key: point.key() });
        }
        Ok(Self {
            cluster_id: image.cluster_id.clone(),
            image,
            point,
            newest_point: catalog.find(None).unwrap_or(point),
        })
    }

    pub fn total_bytes(&self) -> u64 {
        self.image.stored_extents().map(|extent| u64::from(extent.size)).sum()
    }

    /// Returns the logs from which compaction has dropped records.
    pub fn logs_with_gaps(&self) -> Vec<TopicIdPartition> {
        self.image.logs.values().filter(|log| log.has_gaps).map(LogManifest::id).collect()
    }

    /// Returns the record with which the restored broker carries the backup on, unless another broker adds to it first.
    pub fn successor(&self) -> BackupWriter {
        BackupWriter {
            lineage: new_id(),
            number: 0,
            newest_at_restore: Some(self.newest_point.key().into()),
            restored_point: Some(self.point.key().into()),
        }
    }

    /// Writes the logs into `root` and syncs them. `on_progress` gets the number of bytes that each step has completed.
    /// This blocks on the disk at times, so it needs a runtime with worker threads.
    pub async fn download(
        &self,
        store: &Store,
        disk: &Disk,
        root: &Path,
        on_progress: impl FnMut(u64),
    ) -> Result<(), BackupError> {
        let mut layout = Layout::default();
        for log in self.image.logs.values() {
            layout.add_log(root, log);
        }
        let is_resumed = block_in_place(|| disk.exists(&root.join(metadata::DIR_NAME)))?;
        block_in_place(|| layout.create_files(disk))?;

        let downloads = std::mem::take(&mut layout.placements).into_iter().map(|(id, placements)| {
            let bytes = placements.iter().map(|placement| u64::from(placement.extent.size)).sum();
            let span = span_of(placements.iter().map(|placement| &placement.extent));
            let download = download_object(store.clone(), disk.clone(), id, placements, is_resumed);
            (span, async move { download.await.map(|()| bytes) })
        });
        read_objects(downloads, on_progress).await?;

        Ok(block_in_place(|| layout.sync(disk, root))?)
    }
}

/// Returns whether a name from a manifest is that of a log's directory, and so cannot lead out of the data directory.
fn is_name_of_log(dir_name: &str) -> bool {
    dir_name == metadata::DIR_NAME || parse_dir_name(dir_name).is_some_and(|(topic, _)| name::validate(topic).is_ok())
}

impl Layout {
    fn add_log(&mut self, root: &Path, log: &LogManifest) {
        let dir = root.join(&*log.name);
        let mut base_offset = Offset(0);
        let mut file = None;
        let mut position = 0;
        for extent in log.stored_extents() {
            // The extents may come from nodes whose segments began at other offsets.
            let is_full = position + u64::from(extent.size) > u64::from(MAX_SEGMENT_BYTES)
                || extent.next_offset - base_offset > MAX_SEGMENT_OFFSETS;
            let current = match file.filter(|_| !extent.starts_segment && !is_full) {
                Some(current) => current,
                None => {
                    base_offset = extent.base_offset;
                    position = 0;
                    self.add_file(&dir, base_offset)
                }
            };

            let placement = Placement { extent: extent.clone(), file: Arc::clone(&current), position };
            self.placements.entry(extent.object).or_default().push(placement);
            position += u64::from(extent.size);
            file = Some(current);
        }

        // The name of an empty segment tells recovery where the log ends. Otherwise only a last batch could, and recovery
        // does not trust the offset of one that follows a gap.
        if log.extents.is_empty() || log.has_gaps {
            self.add_file(&dir, log.end_offset);
        }
        self.dirs.push(dir);
    }

    fn add_file(&mut self, dir: &Path, base_offset: Offset) -> Arc<Path> {
        let path: Arc<Path> = log_path(dir, base_offset).into();
        self.files.push(path.clone());
        path
    }

    fn create_files(&self, disk: &Disk) -> io::Result<()> {
        for dir in &self.dirs {
            disk.create_dir(dir)?;
        }
        for file in &self.files {
            disk.open_or_create(file)?;
        }
        Ok(())
    }

    fn sync(&self, disk: &Disk, root: &Path) -> io::Result<()> {
        let sync_file = |path: &Arc<Path>| {
            let file = disk.open(path)?;
            file.mark_dirty();
            file.sync()
        };
        in_parallel(&self.files, SYNC_THREADS, sync_file).into_iter().collect::<io::Result<()>>()?;
        in_parallel(&self.dirs, SYNC_THREADS, |dir| disk.sync_dir(dir)).into_iter().collect::<io::Result<()>>()?;
        disk.sync_dir(root)
    }
}

async fn download_object(
    store: Store,
    disk: Disk,
    id: ObjectId,
    mut placements: Vec<Placement>,
    is_resumed: bool,
) -> Result<(), BackupError> {
    if is_resumed {
        block_in_place(|| placements.retain(|placement| !is_in_place(&disk, placement)));
    }
    if placements.is_empty() {
        return Ok(());
    }

    let part = ObjectPart::get(&store, id, placements.iter().map(|placement| &placement.extent)).await?;
    block_in_place(|| {
        for Placement { extent, file, position } in &placements {
            let batches = part.batches_of(extent).ok_or_else(|| BackupError::Damaged { key: data_key(id) })?;
            disk.open(file)?.write_at([batches], *position)?;
        }
        Ok(())
    })
}

/// Returns whether an earlier download has written the extent.
fn is_in_place(disk: &Disk, placement: &Placement) -> bool {
    let mut bytes = vec![0; placement.extent.size as usize];
    let read = disk.open(&placement.file).and_then(|file| file.read_at(&mut bytes, placement.position));
    read.is_ok() && crc32c::crc32c(&bytes) == placement.extent.crc
}

/// The bytes of a data object that some of its extents span.
pub struct ObjectPart {
    start: u64,
    bytes: Bytes,
}

impl ObjectPart {
    pub async fn get(store: &Store, id: ObjectId, extents: impl Iterator<Item = &Extent>) -> Result<Self, BackupError> {
        let key = data_key(id);
        let span = span_of(extents);
        let start = span.start;
        let mut result = store.get_range(&key, span).await.map(|bytes| Self { start, bytes });
        // An object that has been cut short may still have some of the extents.
        if result.as_ref().is_err_and(StoreError::is_truncated) {
            result = store.get(&key).await.map(|bytes| Self { start: 0, bytes });
        }
        result.map_err(|error| BackupError::of_object(&key, error))
    }

    /// Returns the batches of one of the extents, unless they are damaged.
    pub fn batches_of(&self, extent: &Extent) -> Option<&[u8]> {
        extent.find_in(&self.bytes, self.start)
    }
}

/// Returns the smallest range of an object that has all these extents.
pub fn span_of<'a>(extents: impl Iterator<Item = &'a Extent>) -> Range<u64> {
    extents.map(Extent::bytes).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

/// Runs reads of objects, each given with the span that it holds in memory, and passes their results to `on_result`.
pub async fn read_objects<T: Send + 'static>(
    reads: impl Iterator<Item = (Range<u64>, impl Future<Output = Result<T, BackupError>> + Send + 'static)>,
    mut on_result: impl FnMut(T),
) -> Result<(), BackupError> {
    let mut reads = reads.peekable();
    let mut running = JoinSet::new();
    let mut bytes_in_flight = 0;
    loop {
        if let Some((span, read)) = reads.next_if(|_| bytes_in_flight < MAX_BYTES_IN_FLIGHT) {
            let cost = (span.end - span.start).max(MIN_OBJECT_COST);
            bytes_in_flight += cost;
            running.spawn(async move { (cost, read.await) });
            continue;
        }

        let Some(finished) = running.join_next().await else { return Ok(()) };
        let (cost, result) = finished.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        bytes_in_flight -= cost;
        match result {
            Ok(value) => on_result(value),
            Err(error) => {
                // No write may still be under way when the caller unlocks the directory.
                running.shutdown().await;
                return Err(error);
            }
        }
    }
}
