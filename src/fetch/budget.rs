//! Decides how many more bytes of records one response may take.

use super::{Reservation, ResponseMemory};
use crate::protocol::Records;

/// A response stops growing when it holds this much in memory. The rest comes with the next response.
const MAX_COPIED_BYTES: usize = 4 << 20;
/// A response also stops growing when it holds this many file ranges, each of which keeps a file open.
const MAX_FILE_RANGES: usize = 256;

/// Counts the records of one response against the client's limit and the broker's.
pub struct FetchBudget<'a> {
    max_bytes: usize,
    /// The size of all records so far, whether in memory or in files.
    record_bytes: usize,
    /// The part of `record_bytes` that is in memory.
    copied_bytes: usize,
    file_ranges: usize,
    reservation: Reservation<'a>,
}

impl<'a> FetchBudget<'a> {
    pub fn new(response_memory: &'a ResponseMemory, max_bytes: usize) -> Self {
        Self {
            max_bytes,
            record_bytes: 0,
            copied_bytes: 0,
            file_ranges: 0,
            reservation: response_memory.new_reservation(),
        }
    }

    /// Returns the size of the records that the response has so far.
    pub fn used_bytes(&self) -> usize {
        self.record_bytes
    }

    /// Returns how many more bytes of records the response may take.
    pub fn remaining_bytes(&self) -> usize {
        let is_full = self.copied_bytes >= MAX_COPIED_BYTES
            || self.file_ranges >= MAX_FILE_RANGES
            || self.reservation.should_stop_fetch();
        if is_full { 0 } else { self.max_bytes.saturating_sub(self.record_bytes) }
    }

    /// Counts records that go into the response.
    pub fn add_records(&mut self, records: &Records) {
        self.record_bytes += records.len();
        match records {
            Records::Bytes(bytes) => self.copied_bytes += bytes.len(),
            Records::File(_) => self.file_ranges += 1,
        }
        self.reservation.set(self.copied_bytes, self.file_ranges);
    }
}
