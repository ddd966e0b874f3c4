//! A store in memory for tests, whose requests can be made to fail.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use parking_lot::Mutex;

use super::backend::{Backend, Download, Listing, Page, Response};
use super::error::Cause;
use super::{ObjectInfo, RequestKind};

/// A page is as long as one of S3.
const KEYS_PER_PAGE: usize = 1000;

type Objects = BTreeMap<String, Bytes>;
type FaultHook = dyn Fn(RequestKind) -> Option<Fault> + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The request fails and changes nothing.
    Fail,
    /// The request takes effect, and its caller is told that it failed.
    ApplyThenFail,
    /// The request changes nothing and is never answered.
    Hang,
    /// The request takes effect and is never answered.
    ApplyThenHang,
    /// The request takes effect after this time, unless its caller has given up by then.
    Delay(Duration),
}

/// Clones share their objects and their fault hook.
#[derive(Clone, Default)]
pub struct MemoryBackend {
    /// A snapshot shares the inner map until either side changes it.
    objects: Arc<Mutex<Arc<Objects>>>,
    fault_hook: Arc<Mutex<Option<Arc<FaultHook>>>>,
}

impl MemoryBackend {
    /// Calls `hook` before each request from now on. The hook may use the backend, such as to take a snapshot.
    /// A deletion calls it for each of its keys, and so can fail half way.
    pub fn set_faults(&self, hook: impl Fn(RequestKind) -> Option<Fault> + Send + Sync + 'static) {
        *self.fault_hook.lock() = Some(Arc::new(hook));
    }

    pub fn clear_faults(&self) {
        *self.fault_hook.lock() = None;
    }

    /// Returns an independent backend with the objects of this moment, and without faults.
    pub fn snapshot(&self) -> Self {
        Self { objects: Arc::new(Mutex::new(self.objects())), fault_hook: Arc::default() }
    }

    /// Returns the objects of this moment, by key.
    pub fn objects(&self) -> Arc<Objects> {
        self.objects.lock().clone()
    }

    /// Adds or replaces an object without a request.
    pub fn insert(&self, key: &str, content: Bytes) {
        Arc::make_mut(&mut self.objects.lock()).insert(key.to_owned(), content);
    }

    /// Removes an object without a request.
    pub fn remove(&self, key: &str) {
        Arc::make_mut(&mut self.objects.lock()).remove(key);
    }

    /// Calls `apply` and answers, as far as the fault hook allows.
    async fn serve<T>(&self, kind: RequestKind, apply: impl FnOnce() -> Result<T, Cause>) -> Result<T, Cause> {
        let hook = self.fault_hook.lock().clone();
        let Some(fault) = hook.and_then(|hook| hook(kind)) else {
            return apply();
        };
        if let Fault::Delay(delay) = fault {
            tokio::time::sleep(delay).await;
            return apply();
        }

        if matches!(fault, Fault::ApplyThenFail | Fault::ApplyThenHang) {
            drop(apply());
        }
        if matches!(fault, Fault::Hang | Fault::ApplyThenHang) {
            future::pending::<()>().await;
        }
        Err(Cause::Other("the test made this request fail".into()))
    }

    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Download, Cause> {
        let mut content = self.objects.lock().get(key).cloned().ok_or(Cause::NotFound)?;
        if let Some(range) = range {
            let end = content.len().min(range.end as usize);
            let start = end.min(range.start as usize);
            content = content.slice(start..end);
        }
        Ok(Download { size: content.len() as u64, chunks: stream::iter([Ok(content)]).boxed() })
    }

    /// The token is the last key of the previous page.
    fn page(&self, listing: &Listing, token: Option<String>) -> Page {
        let after = token.or_else(|| listing.after.clone()).unwrap_or_default();
        let objects: Vec<_> = self
            .objects
            .lock()
            .iter()
            .filter(|(key, _)| key.starts_with(&listing.prefix) && **key > after)
            .take(KEYS_PER_PAGE)
            .map(|(key, content)| ObjectInfo { key: key.clone(), size: content.len() as u64 })
            .collect();
        let next_token = objects.get(KEYS_PER_PAGE - 1).map(|last| last.key.clone());
        Page { objects, next_token }
    }
}

impl Backend for MemoryBackend {
    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Response<'a, ()> {
        Box::pin(self.serve(RequestKind::Put, move || {
            self.insert(key, content);
            Ok(())
        }))
    }

    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Response<'a, Download> {
        Box::pin(self.serve(RequestKind::Get, move || self.read(key, range)))
    }

    fn list<'a>(&'a self, listing: &'a Listing, token: Option<String>) -> Response<'a, Page> {
        Box::pin(self.serve(RequestKind::List, move || Ok(self.page(listing, token))))
    }

    fn delete<'a>(&'a self, keys: &'a [String]) -> Response<'a, ()> {
        Box::pin(async move {
            for key in keys {
                let remove = || {
                    self.remove(key);
                    Ok(())
                };
                self.serve(RequestKind::Delete, remove).await?;
            }
            Ok(())
        })
    }
}
