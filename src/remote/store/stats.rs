//! Counts the requests to the store, which is what a provider bills.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Put,
    Get,
    List,
    Delete,
}

impl RequestKind {
    pub const ALL: [Self; 4] = [Self::Put, Self::Get, Self::List, Self::Delete];

    pub fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::List => "list",
            Self::Delete => "delete",
        }
    }
}

/// The counters of a store since it was opened.
#[derive(Debug, Default)]
pub struct StoreStats {
    requests: [AtomicU64; RequestKind::ALL.len()],
    failures: [AtomicU64; RequestKind::ALL.len()],
    uploaded_bytes: AtomicU64,
    downloaded_bytes: AtomicU64,
}

impl StoreStats {
    /// Returns how many requests were begun. Each page of a listing and each retry is a request.
    pub fn requests(&self, kind: RequestKind) -> u64 {
        self.requests[kind as usize].load(Ordering::Relaxed)
    }

    /// Returns how many requests failed, even if a retry then succeeded.
    pub fn failures(&self, kind: RequestKind) -> u64 {
        self.failures[kind as usize].load(Ordering::Relaxed)
    }

    /// Returns the bytes of the writes that succeeded.
    pub fn uploaded_bytes(&self) -> u64 {
        self.uploaded_bytes.load(Ordering::Relaxed)
    }

    /// Returns the bytes of the reads that succeeded.
    pub fn downloaded_bytes(&self) -> u64 {
        self.downloaded_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn count_request(&self, kind: RequestKind) {
        self.requests[kind as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn count_failure(&self, kind: RequestKind) {
        self.failures[kind as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn count_upload(&self, bytes: u64) {
        self.uploaded_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn count_download(&self, bytes: u64) {
        self.downloaded_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}
