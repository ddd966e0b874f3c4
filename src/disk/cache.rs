//! Bounds how many files are open, or mapped, at once.
//!
//! Each user owns a `FileSlot` and reads it without touching anything shared. The `FileCache` is involved only when a slot is
//! filled: it then empties slots that were not used lately (the clock algorithm), but none that is in use or dirty.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub trait CachedFile {
    /// Whether dropping this now could lose data, or the news of its loss.
    fn is_dirty(&self) -> bool {
        false
    }

    fn clean(&self) -> io::Result<()> {
        Ok(())
    }
}

struct Content<T> {
    value: Mutex<Option<Arc<T>>>,
    used: AtomicBool,
}

pub struct FileSlot<T>(Arc<Content<T>>);

impl<T> FileSlot<T> {
    pub fn get(&self) -> Option<Arc<T>> {
        self.0.used.store(true, Ordering::Relaxed);
        self.0.value.lock().clone()
    }
}

impl<T> Default for FileSlot<T> {
    fn default() -> Self {
        Self(Arc::new(Content { value: Mutex::new(None), used: AtomicBool::new(false) }))
    }
}

impl<T> Clone for FileSlot<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub struct FileCache<T> {
    capacity: usize,
    filled: Mutex<VecDeque<Weak<Content<T>>>>,
}

impl<T: CachedFile> FileCache<T> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, filled: Mutex::default() }
    }

    /// The slot's value, which `load` gives if it has none. May wait for the disk.
    pub fn fill(&self, slot: &FileSlot<T>, load: impl FnOnce() -> io::Result<T>) -> io::Result<Arc<T>> {
        if let Some(value) = slot.get() {
            return Ok(value);
        }
        self.make_room()?;
        let loaded = Arc::new(load()?);
        let value = slot.0.value.lock().get_or_insert_with(|| loaded.clone()).clone();
        if Arc::ptr_eq(&value, &loaded) {
            self.filled.lock().push_back(Arc::downgrade(&slot.0));
        }
        Ok(value)
    }

    /// Gives up after three turns of the clock: then all is in use, and the bound yields until some is let go.
    fn make_room(&self) -> io::Result<()> {
        for _ in 0..3 * self.capacity {
            let oldest = {
                let mut filled = self.filled.lock();
                if filled.len() < self.capacity {
                    break;
                }
                filled.pop_front()
            };
            let Some(content) = oldest.and_then(|weak| weak.upgrade()) else { continue };
            let emptied = if content.used.swap(false, Ordering::Relaxed) { Ok(false) } else { Self::empty(&content) };
            if !matches!(emptied, Ok(true)) {
                self.filled.lock().push_back(Arc::downgrade(&content));
            }
            emptied?;
        }
        Ok(())
    }

    fn empty(content: &Content<T>) -> io::Result<bool> {
        let dirty = content.value.lock().clone().filter(|value| value.is_dirty());
        if let Some(value) = dirty {
            value.clean()?;
        }
        // Writers get the value under this lock, so if nobody holds it now, nobody can make it dirty.
        let taken = content.value.lock().take_if(|value| Arc::strong_count(value) == 1 && !value.is_dirty());
        Ok(taken.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Page {
        dirty: AtomicBool,
    }

    impl CachedFile for Page {
        fn is_dirty(&self) -> bool {
            self.dirty.load(Ordering::Relaxed)
        }

        fn clean(&self) -> io::Result<()> {
            self.dirty.store(false, Ordering::Relaxed);
            Ok(())
        }
    }

    impl Drop for Page {
        fn drop(&mut self) {
            assert!(!self.is_dirty(), "dropped while dirty");
        }
    }

    #[test]
    fn stays_within_capacity_and_keeps_what_is_in_use_or_cleans_it_first() {
        let (cache, slots) = (FileCache::new(4), [(); 50].map(|()| FileSlot::default()));
        let load = || Ok(Page { dirty: true.into() });
        let held = cache.fill(&slots[0], load).unwrap();
        for slot in &slots[1..] {
            cache.fill(slot, load).unwrap();
        }
        let left: Vec<_> = slots.iter().filter_map(FileSlot::get).collect();
        assert_eq!(left.len(), 4);
        assert!(Arc::ptr_eq(&left[0], &held));
        left.iter().for_each(|page| page.clean().unwrap());
    }
}
