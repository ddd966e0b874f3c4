//! Keeps slow work off the threads that serve connections.

mod pool;
mod sync_pool;

pub use pool::{Blocking, BlockingPool, WouldBlock, in_parallel};
pub use sync_pool::SyncPool;
