//! Charges the memory budget for the batches that a request decompresses.

use std::sync::Arc;

use super::{MemoryBudget, MemoryCharge, MemoryUse};

/// The way in which one request is charged for decompression.
#[derive(Clone, Copy)]
pub struct DecompressionMemory<'a> {
    pub budget: &'a Arc<MemoryBudget>,
    /// This is false for a request that holds something which other requests may be waiting for.
    pub may_wait: bool,
}

impl DecompressionMemory<'_> {
    /// Charges `bytes` for a batch that has its place in a blocking pool.
    pub fn charge_ordinary(self, bytes: usize) -> MemoryCharge {
        self.charge_now(MemoryUse::Decompression, bytes)
    }

    /// Waits for room for a large batch that may take `bytes`.
    pub async fn charge_large(self, bytes: usize) -> MemoryCharge {
        if self.may_wait {
            return self.budget.charge(MemoryUse::LargeDecompression, bytes).await;
        }
        self.charge_now(MemoryUse::LargeDecompression, bytes)
    }

    fn charge_now(self, memory_use: MemoryUse, bytes: usize) -> MemoryCharge {
        let mut charge = self.budget.empty_charge(memory_use);
        charge.set(bytes);
        charge
    }
}
