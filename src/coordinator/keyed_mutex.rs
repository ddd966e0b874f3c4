//! A map in which each value has an asynchronous lock of its own.
//!
//! Locking a key that is not in the map adds a vacant value for it. A value that is vacant leaves the map when nobody
//! holds or awaits its lock, so keys that clients merely ask about take no memory afterwards.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// A value that can be empty. Its default must be vacant.
pub trait Vacancy: Default {
    /// Returns whether the value holds nothing that has to be kept.
    fn is_vacant(&self) -> bool;
}

pub struct KeyedMutex<K, V> {
    entries: DashMap<K, Arc<Mutex<V>>>,
}

impl<K: Eq + Hash + Clone, V: Vacancy> KeyedMutex<K, V> {
    pub fn new(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key, Arc::new(Mutex::new(value))));
        Self { entries: entries.collect() }
    }

    pub fn key_count(&self) -> usize {
        self.entries.len()
    }

    /// Returns the keys that are in the map now and that `is_wanted` accepts.
    pub fn keys_where(&self, is_wanted: impl Fn(&K) -> bool) -> Vec<K> {
        self.entries.iter().filter(|entry| is_wanted(entry.key())).map(|entry| entry.key().clone()).collect()
    }

    /// Waits for the key's lock. A key may be a slice of a request, which the map must not keep alive, so a new key is
    /// stored as `detach` copies it.
    pub async fn lock(&self, key: K, detach: impl FnOnce(&K) -> K) -> KeyedGuard<'_, K, V> {
        let existing = self.entries.get(&key).map(|entry| entry.clone());
        let mutex = existing.unwrap_or_else(|| self.entries.entry(detach(&key)).or_default().clone());

        // The cleanup exists before the wait, so that it also runs if this future is dropped while it waits.
        let cleanup = Cleanup { map: self, key, is_needed: true };
        let value = mutex.lock_owned().await;
        KeyedGuard { value, cleanup }
    }

    /// Takes the lock of a key that is in the map, for a caller that may block.
    pub fn blocking_lock_existing(&self, key: K) -> Option<KeyedGuard<'_, K, V>> {
        let mutex = self.entries.get(&key)?.clone();
        let value = mutex.blocking_lock_owned();
        Some(KeyedGuard { value, cleanup: Cleanup { map: self, key, is_needed: true } })
    }
}

/// The lock of one key.
pub struct KeyedGuard<'a, K: Eq + Hash, V: Vacancy> {
    // Fields are dropped in order, so the lock is released before the cleanup looks at the entry.
    value: OwnedMutexGuard<V>,
    cleanup: Cleanup<'a, K, V>,
}

impl<K: Eq + Hash, V: Vacancy> KeyedGuard<'_, K, V> {
    pub fn key(&self) -> &K {
        &self.cleanup.key
    }
}

impl<K: Eq + Hash, V: Vacancy> Deref for KeyedGuard<'_, K, V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

impl<K: Eq + Hash, V: Vacancy> DerefMut for KeyedGuard<'_, K, V> {
    fn deref_mut(&mut self) -> &mut V {
        &mut self.value
    }
}

impl<K: Eq + Hash, V: Vacancy> Drop for KeyedGuard<'_, K, V> {
    fn drop(&mut self) {
        // A value in use stays, which spares the usual case a second look into the map.
        self.cleanup.is_needed = self.value.is_vacant();
    }
}

/// Removes the key's entry when it is dropped, if the entry is vacant and nobody else has a reference to it.
struct Cleanup<'a, K: Eq + Hash, V: Vacancy> {
    map: &'a KeyedMutex<K, V>,
    key: K,
    is_needed: bool,
}

impl<K: Eq + Hash, V: Vacancy> Drop for Cleanup<'_, K, V> {
    fn drop(&mut self) {
        if !self.is_needed {
            return;
        }
        // References are handed out only under the lock of the map's shard, which `remove_if` holds.
        self.map.entries.remove_if(&self.key, |_, mutex| {
            Arc::strong_count(mutex) == 1 && mutex.try_lock().is_ok_and(|value| value.is_vacant())
        });
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    impl Vacancy for Option<u8> {
        fn is_vacant(&self) -> bool {
            self.is_none()
        }
    }

    type Map = KeyedMutex<&'static str, Option<u8>>;

    fn poll_once<T>(future: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
        future.poll(&mut Context::from_waker(Waker::noop()))
    }

    #[tokio::test]
    async fn only_values_that_are_not_vacant_stay() {
        let map = Map::new([]);
        drop(map.lock("asked about", Clone::clone).await);
        *map.lock("used", Clone::clone).await = Some(1);
        assert_eq!(map.keys_where(|_| true), ["used"]);

        *map.lock("used", Clone::clone).await = None;
        assert!(map.keys_where(|_| true).is_empty());
    }

    #[tokio::test]
    async fn a_waiter_gets_the_entry_that_its_holder_left_vacant() {
        let map = Map::new([]);
        let holder = map.lock("key", Clone::clone).await;
        let mut waiter = Box::pin(map.lock("key", Clone::clone));
        assert!(poll_once(waiter.as_mut()).is_pending());

        drop(holder);
        *waiter.await = Some(2);
        assert_eq!(*map.lock("key", Clone::clone).await, Some(2));
    }

    #[tokio::test]
    async fn a_waiter_that_gives_up_leaves_no_entry() {
        let map = Map::new([]);
        let holder = map.lock("key", Clone::clone).await;
        let mut waiter = Box::pin(map.lock("key", Clone::clone));
        assert!(poll_once(waiter.as_mut()).is_pending());

        drop(holder);
        drop(waiter);
        assert!(map.keys_where(|_| true).is_empty());
    }
}
