//! The object store: a bucket of S3 or a directory, behind one handle.
//!
//! Keys are relative to the URL's prefix, and have slashes between their parts. An object goes up in one request and is
//! never overwritten, so nothing here needs a multipart upload or a conditional write.
//!
//! A write or a deletion that fails, times out or is dropped may still take effect, and may do so later.

mod backend;
mod client;
mod directory;
mod error;
#[cfg(test)]
pub mod memory;
#[cfg(feature = "object-storage")]
mod s3;
mod stats;
#[cfg(all(test, feature = "object-storage"))]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

pub use error::StoreError;
pub use stats::{RequestKind, StoreStats};

use super::runtime::RemoteRuntime;
use crate::settings::{RemoteStorageSettings, StoreUrl};
use backend::{Backend, KeyFilter, Listing};
use client::Client;
use directory::DirectoryBackend;
use error::Cause;

/// Writers fill an object up to this size. Only a manifest or a single larger batch makes a larger one.
pub const MAX_OBJECT_BYTES: usize = 8 << 20;
/// A read is held in memory, so a larger one is refused. So is a write that could not be read back.
const MAX_READ_BYTES: u64 = 512 << 20;

/// An object in a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectInfo {
    pub key: String,
    pub size: u64,
}

/// A handle to the store, which is cheap to clone.
///
/// Each call does its work on the remote runtime, whichever runtime awaits it, and dropping its future stops that work.
/// The runtime's threads end when the last handle is dropped, so a task that holds a handle has to be ended first.
#[derive(Clone)]
pub struct Store {
    client: Arc<Client>,
    runtime: Arc<RemoteRuntime>,
    url: Arc<str>,
}

impl Store {
    /// Starts the remote runtime. This sends no request.
    pub fn open(settings: &RemoteStorageSettings) -> Result<Self, StoreError> {
        let url = settings.url.to_string();
        let opened = open_backend(settings).and_then(|backend| Self::new(backend, &url, settings.request_timeout));
        opened.map_err(|cause| StoreError { action: "open", url, cause })
    }

    /// Returns a store over the backend's objects. Several stores may share a backend.
    #[cfg(test)]
    pub fn in_memory(backend: &memory::MemoryBackend) -> Self {
        Self::in_memory_with_timeout(backend, Duration::from_secs(30))
    }

    /// Like `in_memory`, for a test in which requests hang.
    #[cfg(test)]
    pub fn in_memory_with_timeout(backend: &memory::MemoryBackend, request_timeout: Duration) -> Self {
        Self::new(Box::new(backend.clone()), "memory://store", request_timeout).unwrap()
    }

    fn new(backend: Box<dyn Backend>, url: &str, request_timeout: Duration) -> Result<Self, Cause> {
        Ok(Self {
            client: Arc::new(Client::new(backend, request_timeout)),
            runtime: Arc::new(RemoteRuntime::start()?),
            url: url.into(),
        })
    }

    /// Returns the store's URL for messages. It contains no secret.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns the runtime for the tasks that work with the store. They may call `block_in_place`.
    pub fn runtime(&self) -> &Handle {
        self.runtime.handle()
    }

    pub fn stats(&self) -> &StoreStats {
        &self.client.stats
    }

    /// Writes an object. It is durable on return, and no reader ever sees a part of it.
    pub async fn put(&self, key: &str, content: Bytes) -> Result<(), StoreError> {
        let client = self.client.clone();
        let owned_key = key.to_owned();
        self.run("write", key, async move { client.put(&owned_key, content).await }).await
    }

    /// Reads a whole object.
    pub async fn get(&self, key: &str) -> Result<Bytes, StoreError> {
        self.read(key, None).await
    }

    /// Reads exactly this range of an object. See [`StoreError::is_truncated`] for an object that is too short.
    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes, StoreError> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.read(key, Some(range)).await
    }

    async fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, StoreError> {
        let client = self.client.clone();
        let owned_key = key.to_owned();
        self.run("read", key, async move { client.get(&owned_key, range).await }).await
    }

    /// Returns the objects at any depth under `dir/`, sorted by key. An empty `dir` stands for the whole store. The
    /// bounds and the results are full keys, and both bounds are exclusive.
    pub async fn list(
        &self,
        dir: &str,
        after: Option<&str>,
        before: Option<&str>,
    ) -> Result<Vec<ObjectInfo>, StoreError> {
        self.list_with(dir, after, before, None).await
    }

    /// Returns those objects of `list` whose keys `filter` accepts. The others take no memory, however many they are.
    pub async fn list_matching(
        &self,
        dir: &str,
        before: &str,
        filter: KeyFilter,
    ) -> Result<Vec<ObjectInfo>, StoreError> {
        self.list_with(dir, None, Some(before), Some(filter)).await
    }

    async fn list_with(
        &self,
        dir: &str,
        after: Option<&str>,
        before: Option<&str>,
        filter: Option<KeyFilter>,
    ) -> Result<Vec<ObjectInfo>, StoreError> {
        let dir = dir.trim_end_matches('/');
        let prefix = if dir.is_empty() { String::new() } else { format!("{dir}/") };
        let listing = Listing {
            prefix: prefix.clone(),
            after: after.map(str::to_owned),
            before: before.map(str::to_owned),
            filter,
        };

        let client = self.client.clone();
        self.run("list", &prefix, async move { client.list(&listing).await }).await
    }

    /// Deletes objects, in no fixed order. A missing object is no error. After a failure, any of them may be gone.
    pub async fn delete(&self, keys: Vec<String>) -> Result<(), StoreError> {
        let client = self.client.clone();
        self.run("delete from", "", async move { client.delete(&keys).await }).await
    }

    /// Runs `work` on the remote runtime, and adds the action and the object to its error.
    async fn run<T: Send + 'static>(
        &self,
        action: &'static str,
        key: &str,
        work: impl Future<Output = Result<T, Cause>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let result = match AbortOnDropHandle::new(self.runtime().spawn(work)).await {
            Ok(result) => result,
            // This handle keeps the runtime alive, so nothing but a panic ends the task early.
            Err(_) => Err(Cause::Other("the request panicked, which is a bug".into())),
        };
        result.map_err(|cause| StoreError { action, url: format!("{}/{key}", self.url), cause })
    }
}

fn open_backend(settings: &RemoteStorageSettings) -> Result<Box<dyn Backend>, Cause> {
    match &settings.url {
        StoreUrl::Directory(root) => Ok(Box::new(DirectoryBackend::new(root))),
        #[cfg(feature = "object-storage")]
        StoreUrl::S3 { bucket, prefix } => Ok(Box::new(s3::S3Backend::new(bucket, prefix, &settings.s3)?)),
        #[cfg(not(feature = "object-storage"))]
        StoreUrl::S3 { .. } => unreachable!("the settings of such a build have no store"),
    }
}
