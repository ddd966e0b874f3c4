//! What all replies hold between being read and being sent: memory, and files that cannot be closed meanwhile.
//!
//! While that is *tight*, fetches give little at a time, and clients that take nothing are closed. That is enough for
//! any crowd of consumers. Should other replies make it *full*, one that has to wait for its client is dropped.

use std::sync::atomic::{AtomicUsize, Ordering};

const TIGHT_BYTES: usize = 16 << 20;
const FULL_BYTES: usize = 32 << 20;

struct Gauge {
    used: AtomicUsize,
    tight: usize,
    full: usize,
}

impl Gauge {
    fn change(&self, from: usize, to: usize) {
        if from != to {
            self.used.fetch_add(to.wrapping_sub(from), Ordering::Relaxed);
        }
    }

    fn is_tight(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.tight
    }

    /// One reply of any size fits while the others hold little.
    fn refuses(&self, own: usize) -> bool {
        own > 0 && self.used.load(Ordering::Relaxed) > self.full.max(own + self.tight)
    }
}

pub struct ResponseMemory {
    bytes: Gauge,
    files: Gauge,
}

impl ResponseMemory {
    /// Replies never hold all of the open files, so that writers can always open theirs.
    pub fn new(max_open_files: usize) -> Self {
        Self {
            bytes: Gauge { used: 0.into(), tight: TIGHT_BYTES, full: FULL_BYTES },
            files: Gauge { used: 0.into(), tight: max_open_files / 4, full: max_open_files / 4 * 3 },
        }
    }

    pub fn share(&self) -> Reservation<'_> {
        Reservation { backlog: self, bytes: 0, files: 0 }
    }
}

/// What one fetch or one connection holds.
pub struct Reservation<'a> {
    backlog: &'a ResponseMemory,
    bytes: usize,
    files: usize,
}

impl Reservation<'_> {
    pub fn set(&mut self, bytes: usize, files: usize) {
        self.backlog.bytes.change(std::mem::replace(&mut self.bytes, bytes), bytes);
        self.backlog.files.change(std::mem::replace(&mut self.files, files), files);
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && self.files == 0
    }

    /// Whether it holds some of what is short.
    pub fn is_tight(&self) -> bool {
        (self.bytes > 0 && self.backlog.bytes.is_tight()) || (self.files > 0 && self.backlog.files.is_tight())
    }

    /// Whether a fetch should stop here. Its own bytes do not count: clients that take nothing are closed only while
    /// they alone make it tight, and those that remain must not keep every fetch short.
    pub fn has_enough(&self) -> bool {
        let ResponseMemory { bytes, files } = self.backlog;
        (self.bytes > 0 && bytes.used.load(Ordering::Relaxed) > bytes.tight + self.bytes)
            || (self.files > 0 && files.is_tight())
    }

    pub fn is_too_much(&self) -> bool {
        self.backlog.bytes.refuses(self.bytes) || self.backlog.files.refuses(self.files)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.set(0, 0);
    }
}
