//! The broker's blocking pools.

use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use super::{Blocking, BlockingPool, WouldBlock};

/// This many calls of one kind may wait for the disk at once.
const DISK_CONCURRENCY: usize = 16;
/// This many requests may match transactional ids at once.
const MAX_TRANSACTIONAL_ID_SEARCHES: usize = 8;

/// One pool for each kind of slow work, so that no kind can crowd out another.
pub struct BlockingPools {
    /// Opens files and rolls segments for writers.
    pub write: BlockingPool,
    /// Reads what is not in the page cache.
    pub read: BlockingPool,
    /// Validates the produced batches that decompress to too much for a worker thread. The largest batches then move
    /// on to a pool that the `record` module keeps for them.
    pub compute: BlockingPool,
    /// Derives keys from passwords.
    pub login: BlockingPool,
    /// Changes the metadata. Such changes exclude each other anyway.
    pub metadata: BlockingPool,
    /// Asks the disk whether it has room.
    pub health: BlockingPool,
    /// Matches the patterns of subscriptions against the names of topics.
    pub topic_patterns: PatternPools,
    /// Matches patterns against transactional ids, which can be far longer than the names of topics.
    pub transactional_id_patterns: PatternPools,
    /// A request holds a permit while it uses `transactional_id_patterns`, because it keeps a list of all ids meanwhile.
    pub transactional_id_searches: Semaphore,
}

impl Default for BlockingPools {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            write: BlockingPool::new(DISK_CONCURRENCY),
            read: BlockingPool::new(DISK_CONCURRENCY),
            compute: BlockingPool::new(cores.div_ceil(2)),
            login: BlockingPool::new(1),
            metadata: BlockingPool::new(1),
            health: BlockingPool::new(1),
            topic_patterns: PatternPools::default(),
            transactional_id_patterns: PatternPools::default(),
            transactional_id_searches: Semaphore::new(MAX_TRANSACTIONAL_ID_SEARCHES),
        }
    }
}

/// The pools that match clients' regular expressions. A small pattern never waits behind a large one.
pub struct PatternPools {
    pub small: BlockingPool,
    pub large: BlockingPool,
}

impl Default for PatternPools {
    fn default() -> Self {
        Self { small: BlockingPool::new(1), large: BlockingPool::new(1) }
    }
}

/// Does what `BlockingPool::attempt` does, without a pool. It is for a caller that cannot await, and that holds a lock
/// which already keeps all other callers out, so that at most one thread blocks.
pub fn attempt_in_place<T, E: WouldBlock>(mut work: impl FnMut(Blocking) -> Result<T, E>) -> Result<T, E> {
    match work(Blocking::Forbidden) {
        Err(error) if error.would_block() => block_in_place(|| work(Blocking::Allowed)),
        result => result,
    }
}
