//! Maps each key to its last offset, in a hash table of a fixed size with linear probing.
//!
//! The table stores a 96-bit digest in place of the key. The digest is SipHash under a secret that is new for each
//! table, so a client cannot construct two keys that collide.

use std::hash::{BuildHasher, RandomState};

use crate::protocol::Offset;
use crate::settings::CleanerSettings;

/// The low 32 bits of a slot hold the offset, counted from `OffsetMap::origin`. The other 96 bits hold the digest.
const OFFSET_MASK: u128 = u32::MAX as u128;
/// No used slot has this value, because a stored offset is at least 1.
const EMPTY_SLOT: u128 = 0;

/// The last offset of each key that a compaction pass has seen.
pub struct OffsetMap {
    slots: Vec<u128>,
    /// How many more keys fit. At least one slot always stays empty, so that every probe ends.
    remaining_keys: usize,
    /// The offset before the first one that was put into the map.
    origin: Option<Offset>,
    high_hasher: RandomState,
    low_hasher: RandomState,
}

impl OffsetMap {
    /// Creates a map for at most `max_records` records, within the configured memory. The kernel backs the table with
    /// pages only as keys land on them.
    pub fn new(max_records: usize, settings: &CleanerSettings) -> Self {
        let max_slots = settings.offset_map_bytes / size_of::<u128>();
        let slot_count = max_slots.min(max_records.saturating_mul(2)).max(2);
        let max_keys = (slot_count as f64 * settings.offset_map_load_factor) as usize;
        Self {
            slots: vec![EMPTY_SLOT; slot_count],
            remaining_keys: max_keys.clamp(1, slot_count - 1),
            origin: None,
            high_hasher: RandomState::new(),
            low_hasher: RandomState::new(),
        }
    }

    /// Sets the key's last offset. Offsets must arrive in rising order. Returns false if the map has no room for the
    /// key or for the offset. The first call always succeeds.
    pub fn put(&mut self, key: &[u8], offset: Offset) -> bool {
        let origin = *self.origin.get_or_insert(offset.previous());
        let Ok(relative_offset) = u32::try_from(offset - origin) else { return false };

        let digest = self.digest(key);
        let index = self.find_slot(digest);
        if self.slots[index] == EMPTY_SLOT {
            if self.remaining_keys == 0 {
                return false;
            }
            self.remaining_keys -= 1;
        }
        self.slots[index] = digest | u128::from(relative_offset);
        true
    }

    /// Returns the key's last offset.
    pub fn get(&self, key: &[u8]) -> Option<Offset> {
        let origin = self.origin?;
        let slot = self.slots[self.find_slot(self.digest(key))];
        (slot != EMPTY_SLOT).then(|| origin + (slot & OFFSET_MASK) as i64)
    }

    fn digest(&self, key: &[u8]) -> u128 {
        let high = u128::from(self.high_hasher.hash_one(key));
        let low = u128::from(self.low_hasher.hash_one(key));
        (high << 64 | low) & !OFFSET_MASK
    }

    /// Returns the index of the slot that holds this digest, or else of the empty slot where it belongs.
    fn find_slot(&self, digest: u128) -> usize {
        // Multiplying and shifting maps the digest's high 64 bits onto the slots without a division.
        let mut index = (((digest >> 64) * self.slots.len() as u128) >> 64) as usize;
        while self.slots[index] != EMPTY_SLOT && self.slots[index] & !OFFSET_MASK != digest {
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cleaner_settings;

    #[test]
    fn a_full_map_takes_no_new_key_and_still_updates_the_keys_it_has() {
        // The map has ten slots, and nine of them can be used.
        let mut map = OffsetMap::new(1000, &cleaner_settings(160));
        for key in 0..20 {
            assert_eq!(map.put(&[key], Offset(key.into())), key < 9, "key {key}");
        }
        assert!(map.put(&[3], Offset(50)));
        assert!(!map.put(&[4], Offset(1 << 32)), "the offset does not fit into a slot");

        assert_eq!(map.get(&[0]), Some(Offset(0)));
        assert_eq!(map.get(&[3]), Some(Offset(50)));
        assert_eq!(map.get(&[4]), Some(Offset(4)));
        assert_eq!(map.get(&[9]), None);
    }
}
