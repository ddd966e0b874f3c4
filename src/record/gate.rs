//! Bounds the memory and the threads that decompression takes.
//!
//! A batch's header does not tell its decompressed size. The work on a batch is therefore tried in the cheapest
//! `WorkClass`, and is repeated in the next one if the batch outgrows that class. The process works on one large batch
//! at a time, so large batches wait only for each other.

use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};

use super::{BatchError, ExceededLimit};
use crate::blocking::{BlockingPool, WouldBlock};
use crate::memory::DecompressionMemory;
use crate::settings::TopicSettings;

/// A worker thread decompresses this many bytes of a batch, which takes it a few milliseconds at most.
pub(super) const MAX_INLINE_BYTES: usize = 2 << 20;
/// A batch that decompresses to more than this is large.
const MAX_ORDINARY_BYTES: usize = 16 << 20;
/// A batch is large too if its decoder holds more than this.
const MAX_ORDINARY_HELD_BYTES: usize = 4 << 20;
/// A produced batch may fill this much of a zstd window. The window of level 21 fits, with the decoder's own state.
const MAX_WINDOW_BYTES: usize = 65 << 20;
/// It may fill this many times `max.message.bytes`, if that is more.
const WINDOW_TO_MESSAGE_RATIO: usize = 16;

/// Whoever decompresses a large batch holds this lock.
static LARGE_BATCH_LOCK: Mutex<()> = Mutex::new(());
/// Requests queue here for the lock, so that they take neither a thread nor a place in another pool while they wait.
static LARGE_BATCH_POOL: LazyLock<BlockingPool> = LazyLock::new(|| BlockingPool::new(1));

/// How much a call may decompress. A call whose batch outgrows its class fails with `WouldBlock`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkClass {
    /// The call runs on a worker thread.
    Inline,
    /// The call runs on a blocking pool that other clients need too.
    Ordinary,
    /// The call takes a batch of any size, and waits for its turn if the batch is large.
    Large,
}

/// Runs `work` on `pool` as ordinary work. If it meets a large batch, this runs it again behind the other large ones.
/// Both runs are charged to `memory`.
pub async fn run_within_budget<T, E: WouldBlock>(
    pool: &BlockingPool,
    memory: DecompressionMemory<'_>,
    mut work: impl FnMut(WorkClass) -> Result<T, E>,
) -> Result<T, E> {
    let ordinary_work = || {
        let _charge = memory.charge_ordinary(MAX_ORDINARY_HELD_BYTES);
        work(WorkClass::Ordinary)
    };
    match pool.run(ordinary_work).await {
        Err(error) if error.would_block() => {}
        result => return result,
    }

    let _charge = memory.charge_large(MAX_WINDOW_BYTES).await;
    LARGE_BATCH_POOL.run(|| work(WorkClass::Large)).await
}

/// Counts what the decompression of one batch takes.
pub(super) struct DecompressionBudget {
    class: WorkClass,
    max_total_bytes: usize,
    max_window_bytes: usize,
    total_bytes: usize,
    large_batch_guard: Option<MutexGuard<'static, ()>>,
}

impl DecompressionBudget {
    /// Returns the budget for a batch that a client has sent.
    pub fn for_produced_batch(class: WorkClass, topic: &TopicSettings) -> Self {
        let max_window_bytes = MAX_WINDOW_BYTES.max(topic.max_message_bytes.saturating_mul(WINDOW_TO_MESSAGE_RATIO));
        Self { max_total_bytes: topic.max_decompressed_batch_bytes, max_window_bytes, ..Self::for_stored_batch(class) }
    }

    /// Returns the budget for a batch in a log, which stays readable whatever the settings have become.
    pub fn for_stored_batch(class: WorkClass) -> Self {
        Self {
            class,
            max_total_bytes: usize::MAX,
            max_window_bytes: usize::MAX,
            total_bytes: 0,
            large_batch_guard: None,
        }
    }

    /// Returns the number of bytes decompressed so far.
    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// Counts bytes that a decoder has written.
    pub fn add_output(&mut self, size: usize) -> Result<(), BatchError> {
        self.total_bytes = self.total_bytes.saturating_add(size);
        if self.total_bytes > self.max_total_bytes {
            return Err(ExceededLimit::Records(self.max_total_bytes).into());
        }
        self.admit(self.total_bytes, MAX_ORDINARY_BYTES)
    }

    /// Allows a decoder to hold a block of this size.
    pub fn hold_block(&mut self, size: usize) -> Result<(), BatchError> {
        self.admit(size, MAX_ORDINARY_HELD_BYTES)
    }

    /// Allows a decoder to go on with a window of this size. Only the part that the output has filled takes memory.
    pub fn hold_window(&mut self, size: usize) -> Result<(), BatchError> {
        let filled_bytes = size.min(self.total_bytes);
        if filled_bytes > self.max_window_bytes {
            return Err(ExceededLimit::Window(self.max_window_bytes).into());
        }
        self.admit(filled_bytes, MAX_ORDINARY_HELD_BYTES)
    }

    fn admit(&mut self, bytes: usize, max_ordinary_bytes: usize) -> Result<(), BatchError> {
        let is_large = bytes > max_ordinary_bytes;
        match self.class {
            WorkClass::Inline if bytes > MAX_INLINE_BYTES => Err(BatchError::WouldBlock),
            WorkClass::Ordinary if is_large => Err(BatchError::WouldBlock),
            WorkClass::Large if is_large && self.large_batch_guard.is_none() => {
                self.large_batch_guard = Some(LARGE_BATCH_LOCK.lock());
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
