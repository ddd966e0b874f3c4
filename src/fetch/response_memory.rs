//! Counts what all responses hold between being read and being sent: memory, and files that cannot be closed meanwhile.
//!
//! Each of the two has a soft and a hard limit. Over the soft limit, fetches return little at a time, and connections
//! whose clients read nothing are closed. That is enough for any number of consumers. If other responses push the total
//! over the hard limit, a response that has to wait for its client is dropped.

use std::sync::atomic::{AtomicUsize, Ordering};

const SOFT_LIMIT_BYTES: usize = 16 << 20;
const HARD_LIMIT_BYTES: usize = 32 << 20;

/// How much of one resource all responses hold.
struct ResourceUsage {
    used: AtomicUsize,
    soft_limit: usize,
    hard_limit: usize,
}

impl ResourceUsage {
    fn new(soft_limit: usize, hard_limit: usize) -> Self {
        Self { used: AtomicUsize::new(0), soft_limit, hard_limit }
    }

    fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// Changes one holder's part of the total from `old` to `new`.
    fn update(&self, old: usize, new: usize) {
        if old != new {
            // The wrapping difference also subtracts.
            self.used.fetch_add(new.wrapping_sub(old), Ordering::Relaxed);
        }
    }

    fn is_over_soft_limit(&self) -> bool {
        self.used() > self.soft_limit
    }

    /// Returns whether the others are over the soft limit even without the holder of `own`.
    fn is_over_soft_limit_without(&self, own: usize) -> bool {
        self.used() > self.soft_limit + own
    }

    /// Returns whether the holder of `own` has to give it up. One response of any size fits while the others stay
    /// within the soft limit.
    fn is_over_hard_limit_for(&self, own: usize) -> bool {
        own > 0 && self.used() > self.hard_limit.max(own + self.soft_limit)
    }
}

/// The memory and the open files that all unsent responses hold.
pub struct ResponseMemory {
    bytes: ResourceUsage,
    files: ResourceUsage,
}

impl ResponseMemory {
    /// Sets the limits so that responses never hold all of `max_open_files`, and writers can always open their files.
    pub fn new(max_open_files: usize) -> Self {
        let quarter_of_files = max_open_files / 4;
        Self {
            bytes: ResourceUsage::new(SOFT_LIMIT_BYTES, HARD_LIMIT_BYTES),
            files: ResourceUsage::new(quarter_of_files, 3 * quarter_of_files),
        }
    }

    /// Returns a reservation that holds nothing yet.
    pub fn new_reservation(&self) -> Reservation<'_> {
        Reservation { totals: self, bytes: 0, files: 0 }
    }
}

/// What one fetch or one connection holds. Dropping the reservation takes its part out of the totals.
pub struct Reservation<'a> {
    totals: &'a ResponseMemory,
    bytes: usize,
    files: usize,
}

impl Reservation<'_> {
    /// Replaces the amounts that this reservation holds.
    pub fn set(&mut self, bytes: usize, files: usize) {
        self.totals.bytes.update(self.bytes, bytes);
        self.totals.files.update(self.files, files);
        self.bytes = bytes;
        self.files = files;
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && self.files == 0
    }

    /// Returns whether this reservation holds some of a resource that is over its soft limit.
    pub fn is_over_soft_limit(&self) -> bool {
        self.holds_scarce_files() || (self.bytes > 0 && self.totals.bytes.is_over_soft_limit())
    }

    /// Returns whether the fetch that has this reservation should read no more.
    ///
    /// The fetch's own bytes do not count. Clients that read nothing are closed only while they alone exceed the soft
    /// limit, and those that remain must not keep every fetch short.
    pub(super) fn should_stop_fetch(&self) -> bool {
        self.holds_scarce_files() || (self.bytes > 0 && self.totals.bytes.is_over_soft_limit_without(self.bytes))
    }

    /// Returns whether this reservation holds some of a resource that is over its hard limit.
    pub fn is_over_hard_limit(&self) -> bool {
        self.totals.bytes.is_over_hard_limit_for(self.bytes) || self.totals.files.is_over_hard_limit_for(self.files)
    }

    fn holds_scarce_files(&self) -> bool {
        self.files > 0 && self.totals.files.is_over_soft_limit()
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.set(0, 0);
    }
}
