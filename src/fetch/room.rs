//! How much more a reply may take.

use super::{Reservation, ResponseMemory};
use crate::protocol::Records;

/// A reply stops growing when it holds this much in memory, or this many open files. The rest comes with the next.
const MAX_COPIED_BYTES: usize = 4 << 20;
const MAX_FILE_RANGES: usize = 256;

pub struct FetchBudget<'a> {
    max_bytes: usize,
    bytes: usize,
    copied_bytes: usize,
    ranges: usize,
    share: Reservation<'a>,
}

impl<'a> FetchBudget<'a> {
    pub fn new(backlog: &'a ResponseMemory, max_bytes: usize) -> Self {
        Self { max_bytes, bytes: 0, copied_bytes: 0, ranges: 0, share: backlog.share() }
    }

    /// Of the records so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn left(&self) -> usize {
        let is_full =
            self.copied_bytes >= MAX_COPIED_BYTES || self.ranges >= MAX_FILE_RANGES || self.share.has_enough();
        if is_full { 0 } else { self.max_bytes.saturating_sub(self.bytes) }
    }

    pub fn fill(&mut self, records: &Records) {
        self.bytes += records.len();
        match records {
            Records::Bytes(bytes) => self.copied_bytes += bytes.len(),
            Records::File(_) => self.ranges += 1,
        }
        self.share.set(self.copied_bytes, self.ranges);
    }
}
