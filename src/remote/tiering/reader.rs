//! Downloads what readers of tiered segments ask for. One task runs all downloads, and readers only look into the cache.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::SegmentError;
use super::cache::{Cache, Content, Item};
use super::download::{download_block, download_index_of};
use crate::metadata::DynamicConfig;
use crate::rate_limit::LogRateLimiter;
use crate::remote::Store;

/// While the cache has entries, the passing of time is looked at this often.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);
const MAX_LOG_LINES: usize = 5;
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// What all reads of tiered segments share. A request reads through a `RemoteReads`.
pub struct RemoteReader {
    store: Store,
    config: Arc<DynamicConfig>,
    pub(super) cache: Mutex<Cache>,
    /// Tells `run` that something was queued, or that there may be room.
    changed: Notify,
    log_limiter: LogRateLimiter,
}

impl RemoteReader {
    pub fn new(store: Store, config: Arc<DynamicConfig>) -> Arc<Self> {
        Arc::new(Self {
            store,
            config,
            cache: Mutex::default(),
            changed: Notify::new(),
            log_limiter: LogRateLimiter::new(MAX_LOG_LINES, LOG_PERIOD),
        })
    }

    /// Returns `remote.fetch.max.wait.ms`.
    pub fn fetch_max_wait_ms(&self) -> i32 {
        let max_wait = self.config.current().remote.as_ref().map_or(Duration::ZERO, |remote| remote.fetch_max_wait);
        i32::try_from(max_wait.as_millis()).unwrap_or(i32::MAX)
    }

    /// Has `run` look at the queue again, if there is one.
    pub(super) fn notify_if_queued(&self) {
        if self.cache.lock().has_queue() {
            self.changed.notify_one();
        }
    }

    /// Runs the downloads. This belongs on the store's runtime, and never ends.
    pub async fn run(self: Arc<Self>) {
        let mut downloads = JoinSet::new();
        let mut next_expiry = Instant::now();
        loop {
            let now = Instant::now();
            let is_idle = {
                let mut cache = self.cache.lock();
                if now >= next_expiry {
                    cache.remove_idle(now);
                    next_expiry = now + EXPIRY_INTERVAL;
                }
                while let Some(item) = cache.begin_download(now) {
                    downloads.spawn(self.clone().download(item));
                }
                cache.is_empty()
            };

            tokio::select! {
                () = self.changed.notified() => {}
                () = sleep(next_expiry - now), if !is_idle => {}
                Some(ended) = downloads.join_next() => {
                    if let Err(error) = ended && error.is_panic() {
                        std::panic::resume_unwind(error.into_panic());
                    }
                }
            }
        }
    }

    async fn download(self: Arc<Self>, item: Item) {
        let outcome = self.download_content(item).await;
        if let Err(error) = &outcome {
            self.log_failure(error);
        }
        self.cache.lock().end_download(&item, outcome, Instant::now());
    }

    pub(super) fn log_failure(&self, error: &SegmentError) {
        if self.log_limiter.count_line(Instant::now()).may_log {
            tracing::error!("tiered records cannot be read from {}: {error}", self.store.url());
        }
    }

    async fn download_content(&self, item: Item) -> Result<Content, SegmentError> {
        match item {
            Item::Index(segment) => Ok(Content::Index(download_index_of(&self.store, &segment).await?.into())),
            Item::Block(id, entry) => Ok(Content::Block(download_block(&self.store, id, entry).await?.into())),
        }
    }
}
