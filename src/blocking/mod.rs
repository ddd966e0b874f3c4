//! Keeps slow work off the threads that serve connections.

mod pool;
mod pools;
mod sync_pool;

pub use pool::{Blocking, BlockingPool, WouldBlock, in_parallel};
pub use pools::{BlockingPools, attempt_in_place};
pub use sync_pool::SyncPool;
