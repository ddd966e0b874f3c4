//! Object storage: the store that holds backups and tiered segments, and the threads that talk to it.
//!
//! Nothing here exists unless `remote.storage.url` is set.

mod lease;
mod runtime;
mod store;
mod tiering;

pub use lease::{PendingSegment, WriteLeases};
#[cfg(test)]
pub use store::memory::{Fault, MemoryBackend};
pub use store::{MAX_OBJECT_BYTES, RequestKind, Store, StoreError, StoreStats};
pub use tiering::{
    Copier, CopierStats, RemoteFetch, RemoteReadError, RemoteReader, RemoteReads, SEGMENTS_DIR, SegmentError,
    TimeQuery, search_log, search_without_store, verify_segment, visit_segment,
};
