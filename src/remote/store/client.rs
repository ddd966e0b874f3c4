//! Turns each call of the store into requests to the backend, each with a deadline.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;

use super::backend::{Backend, Download, Listing, MAX_KEYS_PER_DELETE};
use super::error::Cause;
use super::{MAX_READ_BYTES, ObjectInfo, RequestKind, StoreStats};

/// A transfer gets the time that it takes at this rate, on top of the request timeout. Four uploads that share a link
/// of 1 MB/s are twice as fast.
const SLOWEST_BYTES_PER_SECOND: u64 = 128 << 10;
/// A page of S3 has up to 1,000 keys, so this allows ten million objects, or 80 TiB of full ones.
const MAX_PAGES_PER_LISTING: usize = 10_000;

pub struct Client {
    backend: Box<dyn Backend>,
    request_timeout: Duration,
    pub stats: StoreStats,
}

impl Client {
    pub fn new(backend: Box<dyn Backend>, request_timeout: Duration) -> Self {
        Self { backend, request_timeout, stats: StoreStats::default() }
    }

    pub async fn put(&self, key: &str, content: Bytes) -> Result<(), Cause> {
        let size = content.len() as u64;
        if size > MAX_READ_BYTES {
            return Err(Cause::TooLarge(size));
        }
        let request = within(self.transfer_timeout(size), self.backend.put(key, content));
        self.count(RequestKind::Put, request).await?;
        self.stats.count_upload(size);
        Ok(())
    }

    pub async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, Cause> {
        let wanted_size = range.as_ref().map(|range| range.end - range.start);
        let request = async {
            let download = within(self.request_timeout, self.backend.get(key, range)).await?;
            if wanted_size.is_some_and(|size| size != download.size) {
                return Err(Cause::Truncated);
            }
            if download.size > MAX_READ_BYTES {
                return Err(Cause::TooLarge(download.size));
            }
            within(self.transfer_timeout(download.size), self.receive(download)).await
        };
        let content = self.count(RequestKind::Get, request).await?;
        self.stats.count_download(content.len() as u64);
        Ok(content)
    }

    /// Gathers the content in one allocation. It gives up on a transfer that stands still for the request timeout.
    async fn receive(&self, mut download: Download) -> Result<Bytes, Cause> {
        let size = download.size as usize;
        let wrong_size = || Cause::Other(format!("the store announced {size} bytes and sent another number"));

        let mut content = Vec::new();
        while let Some(chunk) = within(self.request_timeout, download.chunks.try_next()).await? {
            if content.is_empty() && chunk.len() == size {
                return Ok(chunk);
            }
            if content.len() + chunk.len() > size {
                return Err(wrong_size());
            }
            content.reserve_exact(size - content.len());
            content.extend_from_slice(&chunk);
        }
        if content.len() < size {
            return Err(wrong_size());
        }
        Ok(content.into())
    }

    pub async fn list(&self, listing: &Listing) -> Result<Vec<ObjectInfo>, Cause> {
        let mut objects = Vec::new();
        let mut token = None;
        for _ in 0..MAX_PAGES_PER_LISTING {
            let request = within(self.request_timeout, self.backend.list(listing, token));
            let page = self.count(RequestKind::List, request).await?;
            let has_reached_end = page.objects.iter().any(|object| listing.ends_at_or_before(&object.key));
            objects.extend(page.objects.into_iter().filter(|object| listing.includes(&object.key)));

            token = page.next_token;
            if token.is_none() || has_reached_end {
                objects.sort_unstable_by(|a, b| a.key.cmp(&b.key));
                return Ok(objects);
            }
        }
        Err(Cause::Other(format!("the listing has more than {MAX_PAGES_PER_LISTING} pages")))
    }

    pub async fn delete(&self, keys: &[String]) -> Result<(), Cause> {
        for keys in keys.chunks(MAX_KEYS_PER_DELETE) {
            self.count(RequestKind::Delete, within(self.request_timeout, self.backend.delete(keys))).await?;
        }
        Ok(())
    }

    fn transfer_timeout(&self, bytes: u64) -> Duration {
        self.request_timeout + Duration::from_millis(bytes * 1000 / SLOWEST_BYTES_PER_SECOND)
    }

    /// Awaits a request, and counts it.
    async fn count<T>(&self, kind: RequestKind, request: impl Future<Output = Result<T, Cause>>) -> Result<T, Cause> {
        self.stats.count_request(kind);
        request.await.inspect_err(|_| self.stats.count_failure(kind))
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T, Cause>>) -> Result<T, Cause> {
    tokio::time::timeout(timeout, work).await.unwrap_or(Err(Cause::TimedOut(timeout)))
}
