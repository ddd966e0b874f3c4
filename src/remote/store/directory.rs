//! A store in a directory, for `file://` URLs. Each object is a file, whose path is its key.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::ObjectInfo;
use super::backend::{Backend, Download, Listing, Page, Response};
use super::error::Cause;
use crate::disk::{Disk, if_found};

/// An object is written in this directory, and renamed to its key when it is durable.
const UPLOADS_DIR: &str = ".uploads";
/// An upload that has not changed for this long was left by a crash. A younger one may be another process's.
const ABANDONED_UPLOAD_AGE: Duration = Duration::from_secs(60 * 60);
/// A call to a dead network disk never returns, so it keeps its thread after its request has timed out.
const MAX_CONCURRENT_CALLS: usize = 16;

#[derive(Clone)]
pub struct DirectoryBackend {
    directory: Arc<Directory>,
    call_permits: Arc<Semaphore>,
}

impl DirectoryBackend {
    pub fn new(root: &Path) -> Self {
        let directory =
            Directory { root: root.into(), has_seen_root: AtomicBool::new(false), tree_lock: Mutex::new(()) };
        Self { directory: Arc::new(directory), call_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)) }
    }

    /// Runs `work` on a thread that may block.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Directory, &Disk) -> Result<T, Cause> + Send + 'static,
    ) -> Result<T, Cause> {
        let permit = self.call_permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        let directory = self.directory.clone();
        let call = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            // A `Disk` fails for good after one failed sync. Here that failure concerns only this call's file.
            work(&directory, &Disk::default())
        });
        call.await.map_err(io::Error::from)?
    }
}

impl Backend for DirectoryBackend {
    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Response<'a, ()> {
        let key = key.to_owned();
        Box::pin(self.call(move |directory, disk| directory.put(disk, &key, &content)))
    }

    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Response<'a, Download> {
        let path = self.directory.root.join(key);
        Box::pin(async move {
            let open = move |directory: &Directory, disk: &Disk| {
                directory.has_root(disk)?;
                let file = if_found(disk.open_read_only(&path))?.ok_or(Cause::NotFound)?;
                Ok((file.size()?, file))
            };
            let (file_size, file) = self.call(open).await?;
            let range = range.unwrap_or(0..file_size);
            let size = range.end.min(file_size).saturating_sub(range.start);

            let read = move |_: &Directory, _: &Disk| {
                let mut content = vec![0; size as usize];
                file.read_at(&mut content, range.start)?;
                Ok(Bytes::from(content))
            };
            let backend = self.clone();
            Ok(Download { size, chunks: stream::once(async move { backend.call(read).await }).boxed() })
        })
    }

    fn list<'a>(&'a self, listing: &'a Listing, _token: Option<String>) -> Response<'a, Page> {
        let listing = listing.clone();
        Box::pin(self.call(move |directory, disk| {
            let mut objects = Vec::new();
            if directory.has_root(disk)? {
                directory.collect_objects(disk, &listing, &listing.prefix, &mut objects)?;
            }
            Ok(Page { objects, next_token: None })
        }))
    }

    fn delete<'a>(&'a self, keys: &'a [String]) -> Response<'a, ()> {
        let keys = keys.to_vec();
        Box::pin(self.call(move |directory, disk| directory.delete(disk, &keys)))
    }
}

/// The blocking calls on the directory.
struct Directory {
    root: PathBuf,
    has_seen_root: AtomicBool,
    /// This lock keeps a deletion from removing the empty directory that a write is about to use.
    tree_lock: Mutex<()>,
}

impl Directory {
    /// Returns false if the root has yet to be created. Fails if its disk seems not to be mounted, since an empty store
    /// would then be a wrong answer, and a write would fill another disk.
    fn has_root(&self, disk: &Disk) -> Result<bool, Cause> {
        let was_seen = self.has_seen_root.load(Ordering::Acquire);
        if disk.exists(&self.root)? {
            self.has_seen_root.store(true, Ordering::Release);
            return Ok(true);
        }

        let parent = parent_of(&self.root);
        let missing = if was_seen { &self.root } else { parent };
        if was_seen || !disk.exists(parent)? {
            let missing = missing.display();
            return Err(Cause::Other(format!("the directory {missing} is missing; mount its disk, or create it")));
        }
        Ok(false)
    }

    fn put(&self, disk: &Disk, key: &str, content: &[u8]) -> Result<(), Cause> {
        self.has_root(disk)?;
        let uploads = self.root.join(UPLOADS_DIR);
        {
            let _guard = self.tree_lock.lock();
            create_dir_durably(disk, &uploads)?;
        }
        remove_abandoned_uploads(disk, &uploads)?;

        let upload = uploads.join(Uuid::new_v4().simple().to_string());
        let result = self.write_and_rename(disk, &upload, &self.root.join(key), content);
        if result.is_err() {
            // If this fails too, a later write removes the file.
            let _ = disk.remove_file(&upload);
        }
        Ok(result?)
    }

    fn write_and_rename(&self, disk: &Disk, upload: &Path, path: &Path, content: &[u8]) -> io::Result<()> {
        let file = disk.open_or_create(upload)?;
        file.write_at([content], 0)?;
        file.sync()?;

        let _guard = self.tree_lock.lock();
        create_dir_durably(disk, parent_of(path))?;
        disk.rename(upload, path)?;
        self.has_seen_root.store(true, Ordering::Release);
        disk.sync_dir(parent_of(path))
    }

    /// Adds the listing's objects that are under `prefix`, which is empty or ends with a slash. Files that a deletion
    /// removes meanwhile are left out.
    fn collect_objects(
        &self,
        disk: &Disk,
        listing: &Listing,
        prefix: &str,
        objects: &mut Vec<ObjectInfo>,
    ) -> io::Result<()> {
        for name in if_found(disk.list(&self.root.join(prefix)))?.unwrap_or_default() {
            let key = format!("{prefix}{name}");
            // No key has such a name. Those files are uploads, or belong to the filesystem.
            let is_foreign = name.starts_with('.') || name == "lost+found";
            if is_foreign || listing.ends_at_or_before(&key) {
                continue;
            }
            let Some(stat) = if_found(disk.stat(&self.root.join(&key)))? else { continue };
            if stat.is_dir {
                self.collect_objects(disk, listing, &format!("{key}/"), objects)?;
            } else if listing.includes(&key) {
                objects.push(ObjectInfo { key, size: stat.size });
            }
        }
        Ok(())
    }

    fn delete(&self, disk: &Disk, keys: &[String]) -> Result<(), Cause> {
        self.has_root(disk)?;
        let mut changed_dirs = BTreeSet::new();
        for key in keys {
            let path = self.root.join(key);
            disk.remove_file(&path)?;
            changed_dirs.insert(self.remove_empty_parents(disk, &path).to_owned());
        }

        // Callers delete a manifest before the objects that it needs, and a power cut must not reverse that order.
        for dir in changed_dirs {
            if_found(disk.sync_dir(&dir))?;
        }
        Ok(())
    }

    /// Removes the directories that held only the removed file at `path`, and returns the first one that stays.
    fn remove_empty_parents<'a>(&self, disk: &Disk, path: &'a Path) -> &'a Path {
        let _guard = self.tree_lock.lock();
        let mut dir = parent_of(path);
        while dir != self.root && if_found(disk.remove_empty_dir(dir)).is_ok() {
            dir = parent_of(dir);
        }
        dir
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Creates a directory and its parents where they are missing, and makes their names durable.
fn create_dir_durably(disk: &Disk, dir: &Path) -> io::Result<()> {
    if disk.exists(dir)? {
        return Ok(());
    }
    create_dir_durably(disk, parent_of(dir))?;
    disk.create_dir(dir)?;
    disk.sync_dir(parent_of(dir))
}

fn remove_abandoned_uploads(disk: &Disk, uploads: &Path) -> io::Result<()> {
    for name in disk.list(uploads)? {
        let path = uploads.join(name);
        let Some(stat) = if_found(disk.stat(&path))? else { continue };
        if stat.modified.elapsed().is_ok_and(|age| age > ABANDONED_UPLOAD_AGE) {
            disk.remove_file(&path)?;
        }
    }
    Ok(())
}
