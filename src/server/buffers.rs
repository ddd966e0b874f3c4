//! Read buffers, kept by each thread for its next connection. An idle connection has none, and a busy one finds memory
//! that is mapped already and likely in the cache. When the traffic has ended, they go back to the system.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::disk::platform;

const SMALLEST_BYTES: usize = 64 << 10;
const LARGEST_KEPT_BYTES: usize = 2 << 20;
const KEPT_BYTES_PER_SHELF: usize = 3 << 20;
/// A shelf is emptied if no buffer was put on it for this long.
const KEPT_TIME: Duration = Duration::from_secs(1);

/// Threads share one only if there are more of them than this.
static SHELVES: [Mutex<Shelf>; 64] = [const { Mutex::new(Shelf { buffers: Vec::new(), busy: false }) }; 64];
static IN_USE: Notify = Notify::const_new();

/// Aligned so that no two share a cache line.
#[repr(align(128))]
struct Shelf {
    buffers: Vec<BytesMut>,
    busy: bool,
}

fn own_shelf() -> &'static Mutex<Shelf> {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static INDEX: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHELVES.len());
    &SHELVES[INDEX.with(|index| *index)]
}

/// An empty buffer with room for `bytes`, and whether it was used before, so that its memory is resident.
pub(super) fn take(bytes: usize) -> (BytesMut, bool) {
    if bytes > LARGEST_KEPT_BYTES {
        return (BytesMut::with_capacity(bytes), false);
    }
    let (size, buffers) = (bytes.next_power_of_two().max(SMALLEST_BYTES), &mut own_shelf().lock().buffers);
    let kept = buffers.iter().rposition(|buffer| buffer.capacity() == size);
    kept.map_or_else(|| (BytesMut::with_capacity(size), false), |at| (buffers.remove(at), true))
}

/// Keeps a buffer that came from `take` with this capacity, unless a frame still refers to it.
pub(super) fn give_back(mut buffer: BytesMut, capacity: usize) {
    buffer.clear();
    if (SMALLEST_BYTES..=LARGEST_KEPT_BYTES).contains(&capacity) && buffer.try_reclaim(capacity) {
        let Shelf { buffers, busy } = &mut *own_shelf().lock();
        buffers.push(buffer);
        while buffers.iter().map(BytesMut::capacity).sum::<usize>() > KEPT_BYTES_PER_SHELF {
            buffers.remove(0);
        }
        if !std::mem::replace(busy, true) {
            IN_USE.notify_one();
        }
    }
}

/// Gives memory back to the system after a burst. It never ends, and does not wake while nothing is received.
pub(super) async fn tidy() {
    loop {
        IN_USE.notified().await;
        tokio::time::sleep(KEPT_TIME).await;
        let mut freed = false;
        for shelf in &SHELVES {
            let Shelf { buffers, busy } = &mut *shelf.lock();
            if std::mem::take(busy) {
                IN_USE.notify_one();
            } else {
                freed |= !std::mem::take(buffers).is_empty();
            }
        }
        if freed {
            tokio::task::spawn_blocking(platform::trim_heap);
        }
    }
}
