//! Bounds how many files are open, or mapped, at once.
//!
//! Each user of a file owns a `FileSlot` and reads it without touching anything shared. The `FileCache` is involved
//! only when a slot is filled. It then empties slots that were not used lately (the clock algorithm), but never one
//! whose file is in use or dirty.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Eviction gives up after this many turns of the clock, since every file must be in use then.
const MAX_CLOCK_TURNS: usize = 3;

/// An open file or a memory map that a `FileCache` may close.
pub trait CachedFile {
    /// Returns whether closing the file now could lose data, or the error that reports a loss.
    fn is_dirty(&self) -> bool {
        false
    }

    /// Syncs a dirty file, so that it can be closed.
    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

struct SlotState<T> {
    file: Mutex<Option<Arc<T>>>,
    /// The clock algorithm's reference bit: every read sets it, and eviction clears it in passing.
    recently_used: AtomicBool,
}

/// Holds one file while the cache keeps that file open. Clones share the file.
pub struct FileSlot<T> {
    state: Arc<SlotState<T>>,
}

impl<T> FileSlot<T> {
    /// Returns the file if it is open. The cache does not close a file while the returned handle exists.
    pub fn get(&self) -> Option<Arc<T>> {
        self.state.recently_used.store(true, Ordering::Relaxed);
        self.state.file.lock().clone()
    }
}

impl<T> Default for FileSlot<T> {
    fn default() -> Self {
        Self { state: Arc::new(SlotState { file: Mutex::new(None), recently_used: AtomicBool::new(false) }) }
    }
}

impl<T> Clone for FileSlot<T> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone() }
    }
}

/// Fills slots, and empties others to stay within its capacity.
pub struct FileCache<T> {
    capacity: usize,
    /// The slots that hold a file, in the order in which eviction visits them.
    filled: Mutex<VecDeque<Weak<SlotState<T>>>>,
}

impl<T: CachedFile> FileCache<T> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, filled: Mutex::default() }
    }

    /// Returns the slot's file, and calls `load` for it if the slot is empty. This may block on the disk.
    pub fn get_or_load(&self, slot: &FileSlot<T>, load: impl FnOnce() -> io::Result<T>) -> io::Result<Arc<T>> {
        if let Some(file) = slot.get() {
            return Ok(file);
        }
        self.make_room()?;

        // Another thread may fill the slot meanwhile. Its file is then the one that counts.
        let loaded = Arc::new(load()?);
        let file = slot.state.file.lock().get_or_insert_with(|| loaded.clone()).clone();
        let filled_here = Arc::ptr_eq(&file, &loaded);
        if filled_here {
            self.filled.lock().push_back(Arc::downgrade(&slot.state));
        }
        Ok(file)
    }

    /// Empties slots until there is room for one more file. If every file is in use, the cache exceeds its capacity
    /// until some are released.
    fn make_room(&self) -> io::Result<()> {
        for _ in 0..MAX_CLOCK_TURNS * self.capacity {
            let oldest = {
                let mut filled = self.filled.lock();
                if filled.len() < self.capacity {
                    break;
                }
                filled.pop_front()
            };
            // A slot that its owner has dropped holds no file any more.
            let Some(slot) = oldest.and_then(|slot| slot.upgrade()) else { continue };

            let evicted = slot.try_evict();
            let is_still_filled = !matches!(evicted, Ok(true));
            if is_still_filled {
                self.filled.lock().push_back(Arc::downgrade(&slot));
            }
            evicted?;
        }
        Ok(())
    }
}

impl<T: CachedFile> SlotState<T> {
    /// Closes the file, unless it is in use or was used since the last call. Returns whether the file was closed.
    fn try_evict(&self) -> io::Result<bool> {
        if self.recently_used.swap(false, Ordering::Relaxed) {
            return Ok(false);
        }

        // The sync runs without the lock, so that readers of the slot do not wait for it.
        let dirty_file = self.file.lock().clone().filter(|file| file.is_dirty());
        if let Some(file) = dirty_file {
            file.flush()?;
        }

        // Writers get the file under this lock, so if nobody else holds the file now, nobody can make it dirty.
        let evicted = self.file.lock().take_if(|file| Arc::strong_count(file) == 1 && !file.is_dirty());
        Ok(evicted.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct FakeFile {
        dirty: AtomicBool,
    }

    impl CachedFile for FakeFile {
        fn is_dirty(&self) -> bool {
            self.dirty.load(Ordering::Relaxed)
        }

        fn flush(&self) -> io::Result<()> {
            self.dirty.store(false, Ordering::Relaxed);
            Ok(())
        }
    }

    impl Drop for FakeFile {
        fn drop(&mut self) {
            assert!(!self.is_dirty(), "dropped while dirty");
        }
    }

    #[test]
    fn stays_within_capacity_and_keeps_what_is_in_use_or_flushes_it_first() {
        let cache = FileCache::new(4);
        let slots: [FileSlot<FakeFile>; 50] = std::array::from_fn(|_| FileSlot::default());
        let load = || Ok(FakeFile { dirty: AtomicBool::new(true) });

        let in_use = cache.get_or_load(&slots[0], load).unwrap();
        for slot in &slots[1..] {
            cache.get_or_load(slot, load).unwrap();
        }

        let still_open: Vec<_> = slots.iter().filter_map(FileSlot::get).collect();
        assert_eq!(still_open.len(), 4);
        assert!(Arc::ptr_eq(&still_open[0], &in_use));
        for file in still_open {
            file.flush().unwrap();
        }
    }
}
