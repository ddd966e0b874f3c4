//! Turns each call of the store into requests to the backend, with their retries and their deadlines.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::time::Instant;

use super::backend::{Backend, Download, Listing, MAX_KEYS_PER_DELETE};
use super::error::Cause;
use super::{MAX_READ_BYTES, ObjectInfo, RequestKind, StoreStats};

/// A transfer gets the time that it takes at this rate, on top of the request timeout. Four uploads that share a link
/// of 1 MB/s are twice as fast.
const SLOWEST_BYTES_PER_SECOND: u64 = 128 << 10;
/// A page of S3 has up to 1,000 keys, so this allows ten million objects, or 80 TiB of full ones.
const MAX_PAGES_PER_LISTING: usize = 10_000;
const MAX_ATTEMPTS: u32 = 6;
/// The pause before a retry is at most this long at first, and doubles. All pauses together are at most 3.1 seconds.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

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
        let attempt = |deadline: Deadline| deadline.with_transfer(size).run(self.backend.put(key, content.clone()));
        self.request(RequestKind::Put, attempt).await?;
        self.stats.count_upload(size);
        Ok(())
    }

    pub async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, Cause> {
        let content = self.request(RequestKind::Get, |deadline| self.try_get(key, range.clone(), deadline)).await?;
        self.stats.count_download(content.len() as u64);
        Ok(content)
    }

    async fn try_get(&self, key: &str, range: Option<Range<u64>>, deadline: Deadline) -> Result<Bytes, Cause> {
        let wanted_size = range.as_ref().map(|range| range.end - range.start);
        let download = deadline.run(self.backend.get(key, range)).await?;
        if wanted_size.is_some_and(|size| size != download.size) {
            return Err(Cause::Truncated);
        }
        if download.size > MAX_READ_BYTES {
            return Err(Cause::TooLarge(download.size));
        }
        deadline.with_transfer(download.size).run(self.receive(download)).await
    }

    /// Gathers the content in one allocation. It gives up on a transfer that stands still for the request timeout.
    async fn receive(&self, mut download: Download) -> Result<Bytes, Cause> {
        let size = download.size as usize;
        let wrong_size = || Cause::Other(format!("the store announced {size} bytes and sent another number"));

        let mut content = Vec::new();
        while let Some(chunk) = Deadline::after(self.request_timeout).run(download.chunks.try_next()).await? {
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
            let attempt = |deadline: Deadline| deadline.run(self.backend.list(listing, token.clone()));
            let page = self.request(RequestKind::List, attempt).await?;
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
            self.request(RequestKind::Delete, |deadline| deadline.run(self.backend.delete(keys))).await?;
        }
        Ok(())
    }

    /// Repeats `attempt` while its failures are transient. All attempts share one deadline. Repeating is safe, since an
    /// object never changes.
    async fn request<T, F>(&self, kind: RequestKind, attempt: impl Fn(Deadline) -> F) -> Result<T, Cause>
    where
        F: Future<Output = Result<T, Cause>>,
    {
        let deadline = Deadline::after(self.request_timeout);
        let mut attempts = 0;
        loop {
            self.stats.count_request(kind);
            let cause = match attempt(deadline).await {
                Ok(value) => return Ok(value),
                Err(cause) => cause,
            };
            self.stats.count_failure(kind);

            // The random part keeps requests that failed together from returning together.
            let backoff = (FIRST_BACKOFF * 2u32.pow(attempts)).mul_f64(0.5 + fastrand::f64() / 2.0);
            attempts += 1;
            let is_transient = matches!(cause, Cause::Transient(_));
            if !is_transient || attempts == MAX_ATTEMPTS || backoff >= deadline.remaining() {
                return Err(cause);
            }
            tracing::debug!("a {} request to the store is tried again: {cause}", kind.name());
            tokio::time::sleep(backoff).await;
        }
    }
}

#[derive(Clone, Copy)]
struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    fn after(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    /// Adds the time that this many bytes may take.
    fn with_transfer(self, bytes: u64) -> Self {
        Self { timeout: self.timeout + Duration::from_millis(bytes * 1000 / SLOWEST_BYTES_PER_SECOND), ..self }
    }

    fn remaining(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    async fn run<T>(self, work: impl Future<Output = Result<T, Cause>>) -> Result<T, Cause> {
        tokio::time::timeout_at(self.start + self.timeout, work).await.unwrap_or(Err(Cause::TimedOut(self.timeout)))
    }
}
