//! Keeps slow work off the threads that serve connections, and stops the broker if any work panics.

mod pool;
mod pools;
mod supervisor;
mod sync_pool;

pub use pool::{Blocking, BlockingPool, WouldBlock, in_parallel};
pub use pools::{BlockingPools, PatternPools, attempt_in_place};
pub use supervisor::{FailOnPanic, PANIC_CAUSE, Supervisor, fail_after_panic};
pub use sync_pool::SyncPool;
