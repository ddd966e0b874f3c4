//! The one budget for the memory that clients can make the broker hold for their requests.
//!
//! The budget is divided by use, so that clients which fill one part hold up nobody who needs another. Whoever finds no
//! room waits. Nothing here takes memory back: `server` closes a connection that makes no progress while others wait
//! for what it holds.

mod budget;
mod decompression;
mod limits;

pub use budget::{MemoryBudget, MemoryCharge, MemoryWaiter};
pub use decompression::DecompressionMemory;
pub use limits::{MemoryLimits, MemoryUse};
