//! What a kind of store has to provide. [`Store`](super::Store) adds the deadlines, the limits and the counters.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::ObjectInfo;
use super::error::Cause;

/// S3 deletes at most this many objects in one request.
pub const MAX_KEYS_PER_DELETE: usize = 1000;

pub type Response<'a, T> = BoxFuture<'a, Result<T, Cause>>;

/// Each call is one request. Its future is polled on the remote runtime, and may be dropped at any time.
pub trait Backend: Send + Sync {
    /// Stores the whole object durably, or nothing of it.
    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Response<'a, ()>;

    /// Begins to read an object, or the part of a range that the object has. The range is not empty.
    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Response<'a, Download>;

    /// Returns the first page of a listing, or the page that `token` names. Keys outside the bounds may be included.
    fn list<'a>(&'a self, listing: &'a Listing, token: Option<String>) -> Response<'a, Page>;

    /// Deletes up to [`MAX_KEYS_PER_DELETE`] objects. A missing object is no error.
    fn delete<'a>(&'a self, keys: &'a [String]) -> Response<'a, ()>;
}

/// An answer to a read whose content has yet to arrive.
pub struct Download {
    pub size: u64,
    pub chunks: BoxStream<'static, Result<Bytes, Cause>>,
}

/// The keys that a listing asks for.
#[derive(Clone)]
pub struct Listing {
    /// The prefix is empty or ends with a slash.
    pub prefix: String,
    pub after: Option<String>,
    pub before: Option<String>,
    pub filter: Option<KeyFilter>,
}

/// Says whether a key is wanted.
pub type KeyFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

impl Listing {
    pub fn includes(&self, key: &str) -> bool {
        let is_after_start = self.after.as_deref().is_none_or(|after| key > after);
        let is_wanted = self.filter.as_ref().is_none_or(|filter| filter(key));
        key.starts_with(&self.prefix) && is_after_start && !self.ends_at_or_before(key) && is_wanted
    }

    /// Returns whether neither this key nor any later one is asked for.
    pub fn ends_at_or_before(&self, key: &str) -> bool {
        self.before.as_deref().is_some_and(|before| key >= before)
    }
}

/// A part of a listing. The keys of a later page are greater.
pub struct Page {
    pub objects: Vec<ObjectInfo>,
    /// `None` means that this page is the last.
    pub next_token: Option<String>,
}
