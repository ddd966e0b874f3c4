//! Decides how many more bytes of records one response may take.

use std::sync::Arc;

use crate::memory::{MemoryBudget, MemoryCharge, MemoryUse};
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
    memory: &'a MemoryBudget,
    /// The part of `record_bytes` that is in memory.
    copied_bytes: MemoryCharge,
    file_ranges: MemoryCharge,
}

impl<'a> FetchBudget<'a> {
    pub fn new(memory: &'a Arc<MemoryBudget>, max_bytes: usize) -> Self {
        Self {
            max_bytes,
            record_bytes: 0,
            memory,
            copied_bytes: memory.empty_charge(MemoryUse::Responses),
            file_ranges: memory.empty_charge(MemoryUse::ResponseFiles),
        }
    }

    /// Waits until unsent responses leave room for the records of at least one more partition.
    pub async fn wait_for_room(memory: &Arc<MemoryBudget>) {
        memory.wait_for_room(MemoryUse::Responses).await;
        memory.wait_for_room(MemoryUse::ResponseFiles).await;
    }

    /// Returns the size of the records that the response has so far.
    pub fn used_bytes(&self) -> usize {
        self.record_bytes
    }

    /// Returns how many more bytes of records the response may take.
    pub fn remaining_bytes(&self) -> usize {
        let is_full = self.copied_bytes.amount() >= MAX_COPIED_BYTES
            || self.file_ranges.amount() >= MAX_FILE_RANGES
            || self.copied_bytes.is_over_soft_limit()
            || self.file_ranges.is_over_soft_limit();
        if is_full { 0 } else { self.max_bytes.saturating_sub(self.record_bytes) }
    }

    /// Counts records that go into the response.
    pub fn add_records(&mut self, records: &Records) {
        if records.is_empty() {
            return;
        }
        self.record_bytes += records.len();
        let (charge, amount) = match records {
            Records::Bytes(bytes) => (&mut self.copied_bytes, bytes.len()),
            Records::File(_) => (&mut self.file_ranges, 1),
        };
        charge.set(charge.amount() + amount);
        if charge.is_over_soft_limit() {
            self.memory.record_shortage(charge.memory_use());
        }
    }
}
