//! Reuses the buffers of downloads of about a block's size. The page faults of fresh ones cost more than the download.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// Downloads of these sizes get a buffer from the pool. The allocator reuses the memory of smaller ones by itself.
const MIN_POOLED_BYTES: usize = 768 << 10;
const MAX_POOLED_BYTES: usize = (1 << 20) + (64 << 10);
const MAX_FREE_BUFFERS: usize = 4;

#[derive(Clone, Default)]
pub struct BufferPool(Arc<Mutex<Vec<Vec<u8>>>>);

/// A buffer that goes back to its pool when the last of its `Bytes` is dropped.
struct PooledBuffer {
    content: Vec<u8>,
    pool: BufferPool,
}

impl BufferPool {
    /// Returns an empty buffer with room for `size` bytes.
    pub fn take(&self, size: usize) -> Vec<u8> {
        if !(MIN_POOLED_BYTES..=MAX_POOLED_BYTES).contains(&size) {
            return Vec::with_capacity(size);
        }
        let free_buffer = self.0.lock().pop();
        free_buffer.unwrap_or_else(|| Vec::with_capacity(MAX_POOLED_BYTES))
    }

    /// Turns a buffer from `take` into `Bytes`.
    pub fn freeze(&self, content: Vec<u8>) -> Bytes {
        if content.capacity() != MAX_POOLED_BYTES {
            return content.into();
        }
        Bytes::from_owner(PooledBuffer { content, pool: self.clone() })
    }
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let mut free_buffers = self.pool.0.lock();
        if free_buffers.len() < MAX_FREE_BUFFERS {
            self.content.clear();
            free_buffers.push(std::mem::take(&mut self.content));
        }
    }
}
