//! Read buffers, kept by each thread for its next connection. An idle connection has none, and a busy one finds memory
//! that is mapped already and likely in the cache.

use std::cell::RefCell;

use bytes::BytesMut;

const SMALLEST_BYTES: usize = 64 << 10;
const LARGEST_KEPT_BYTES: usize = 2 << 20;
const KEPT_BYTES_PER_THREAD: usize = 3 << 20;

thread_local! {
    static KEPT: RefCell<Vec<BytesMut>> = const { RefCell::new(Vec::new()) };
}

/// An empty buffer with room for `bytes`, and whether it was used before, so that its memory is resident.
pub(super) fn take(bytes: usize) -> (BytesMut, bool) {
    if bytes > LARGEST_KEPT_BYTES {
        return (BytesMut::with_capacity(bytes), false);
    }
    let size = bytes.next_power_of_two().max(SMALLEST_BYTES);
    let kept =
        KEPT.with_borrow_mut(|kept| Some(kept.remove(kept.iter().rposition(|buffer| buffer.capacity() == size)?)));
    kept.map_or_else(|| (BytesMut::with_capacity(size), false), |buffer| (buffer, true))
}

/// Keeps a buffer that came from `take` with this capacity, unless a frame still refers to it.
pub(super) fn give_back(mut buffer: BytesMut, capacity: usize) {
    buffer.clear();
    if (SMALLEST_BYTES..=LARGEST_KEPT_BYTES).contains(&capacity) && buffer.try_reclaim(capacity) {
        KEPT.with_borrow_mut(|kept| {
            kept.push(buffer);
            while kept.iter().map(BytesMut::capacity).sum::<usize>() > KEPT_BYTES_PER_THREAD {
                kept.remove(0);
            }
        });
    }
}
