//! Pools of read buffers, one pool for each thread.
//!
//! A connection borrows a buffer only while it has bytes to hold. An idle connection therefore costs no buffer, and a
//! busy one gets memory that is already mapped and probably in the CPU cache. When the traffic ends, the pooled buffers
//! go back to the operating system.

use std::collections::TryReserveError;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::disk::platform;

const MIN_BUFFER_BYTES: usize = 64 << 10;
/// A buffer that is larger than this is allocated for one use and never pooled.
pub(super) const MAX_POOLED_BUFFER_BYTES: usize = 2 << 20;
const MAX_BYTES_PER_POOL: usize = 3 << 20;
/// A pool is emptied if no buffer was returned to it for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// Threads share a pool only if there are more threads than this.
const POOL_COUNT: usize = 64;

static POOLS: [Mutex<BufferPool>; POOL_COUNT] = [const { Mutex::new(BufferPool::new()) }; POOL_COUNT];
/// Wakes `free_idle_buffers` when a pool may hold buffers.
static POOL_IN_USE: Notify = Notify::const_new();

/// The free buffers of one thread. The alignment keeps two pools from sharing a cache line.
#[repr(align(128))]
struct BufferPool {
    /// The most recently returned buffer is last.
    buffers: Vec<BytesMut>,
    /// Whether a buffer was returned since `free_idle_buffers` last checked this pool.
    recently_used: bool,
}

impl BufferPool {
    const fn new() -> Self {
        Self { buffers: Vec::new(), recently_used: false }
    }

    fn of_current_thread() -> &'static Mutex<Self> {
        static NEXT_INDEX: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = NEXT_INDEX.fetch_add(1, Ordering::Relaxed) % POOL_COUNT);
        &POOLS[INDEX.with(|index| *index)]
    }

    fn total_bytes(&self) -> usize {
        self.buffers.iter().map(BytesMut::capacity).sum()
    }
}

/// An empty buffer to read into.
#[derive(Default)]
pub(super) struct ReadBuffer {
    pub bytes: BytesMut,
    /// Whether the buffer was used before, so that its pages already take up memory.
    pub is_resident: bool,
}

/// Returns the capacity of a buffer for `min_capacity` bytes. Buffers that can be pooled have few different sizes.
fn rounded_capacity(min_capacity: usize) -> usize {
    if min_capacity > MAX_POOLED_BUFFER_BYTES {
        return min_capacity;
    }
    min_capacity.next_power_of_two().max(MIN_BUFFER_BYTES)
}

/// Returns an empty buffer with room for at least `min_capacity` bytes, if the thread's pool has one.
pub(super) fn take_pooled(min_capacity: usize) -> Option<ReadBuffer> {
    let capacity = rounded_capacity(min_capacity);
    let mut pool = BufferPool::of_current_thread().lock();
    let index = pool.buffers.iter().rposition(|buffer| buffer.capacity() == capacity)?;
    Some(ReadBuffer { bytes: pool.buffers.remove(index), is_resident: true })
}

/// Returns an empty buffer with room for at least `min_capacity` bytes, from the thread's pool if possible.
pub(super) fn take(min_capacity: usize) -> Result<ReadBuffer, TryReserveError> {
    if let Some(pooled) = take_pooled(min_capacity) {
        return Ok(pooled);
    }
    Ok(ReadBuffer { bytes: grow(BytesMut::new(), rounded_capacity(min_capacity))?, is_resident: false })
}

/// Returns `buffer` with room for `capacity` bytes in all. The allocator moves a large buffer without copying it.
pub(super) fn grow(buffer: BytesMut, capacity: usize) -> Result<BytesMut, TryReserveError> {
    // `BytesMut` aborts the process if it cannot allocate. These conversions keep the allocation.
    let mut bytes = Vec::from(buffer);
    bytes.try_reserve_exact(capacity - bytes.len())?;
    Ok(Bytes::from(bytes).into())
}

/// Puts `buffer` in the thread's pool, unless a frame still refers to its memory.
///
/// `capacity` is the capacity that the buffer had when `take` returned it.
pub(super) fn give_back(mut buffer: BytesMut, capacity: usize) {
    buffer.clear();
    let has_pooled_size = (MIN_BUFFER_BYTES..=MAX_POOLED_BUFFER_BYTES).contains(&capacity);
    if !has_pooled_size || !buffer.try_reclaim(capacity) {
        return;
    }

    let mut pool = BufferPool::of_current_thread().lock();
    pool.buffers.push(buffer);
    while pool.total_bytes() > MAX_BYTES_PER_POOL {
        pool.buffers.remove(0);
    }
    if !pool.recently_used {
        pool.recently_used = true;
        POOL_IN_USE.notify_one();
    }
}

/// Gives the buffers of idle pools back to the operating system. This task never ends, and it does not wake while
/// nothing is received.
pub(super) async fn free_idle_buffers() {
    loop {
        POOL_IN_USE.notified().await;
        tokio::time::sleep(IDLE_TIMEOUT).await;

        let mut freed_any = false;
        for pool in &POOLS {
            let mut pool = pool.lock();
            if pool.recently_used {
                // The pool keeps its buffers for now, and is checked again in the next round.
                pool.recently_used = false;
                POOL_IN_USE.notify_one();
                continue;
            }
            if !pool.buffers.is_empty() {
                freed_any = true;
            }
            pool.buffers = Vec::new();
        }

        if freed_any {
            tokio::task::spawn_blocking(platform::trim_heap);
        }
    }
}
