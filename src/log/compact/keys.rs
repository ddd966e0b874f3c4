//! The last offset of each key, in a table of a fixed size.
//!
//! A key is known by 96 bits of SipHash under a secret that is new for each table, so a client cannot make one key
//! pass for another.

use std::hash::{BuildHasher, RandomState};

use crate::protocol::Offset;
use crate::settings::CleanerSettings;

/// The part of a slot that holds the offset, counted from `KeyMap::origin`. The rest is the digest. An empty slot is 0.
const OFFSET_BITS: u128 = u32::MAX as u128;

pub(super) struct KeyMap {
    slots: Vec<u128>,
    /// How many more keys it takes. One slot always stays empty, which ends every probe.
    room: usize,
    /// The offset before the first one that was noted.
    origin: Option<Offset>,
    secrets: [RandomState; 2],
}

impl KeyMap {
    /// For at most this many records. The kernel gives the table its pages only as keys land on them.
    pub fn new(records: usize, settings: &CleanerSettings) -> Self {
        let slots = (settings.map_bytes / size_of::<u128>()).min(records.saturating_mul(2)).max(2);
        let room = ((slots as f64 * settings.map_load_factor) as usize).clamp(1, slots - 1);
        Self { slots: vec![0; slots], room, origin: None, secrets: Default::default() }
    }

    /// The key's digest, and the slot that has it or would take it.
    fn find(&self, key: &[u8]) -> (u128, usize) {
        let [high, low] = self.secrets.each_ref().map(|secret| u128::from(secret.hash_one(key)));
        let digest = (high << 64 | low) & !OFFSET_BITS;
        let mut at = ((high * self.slots.len() as u128) >> 64) as usize;
        while self.slots[at] != 0 && self.slots[at] & !OFFSET_BITS != digest {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        (digest, at)
    }

    /// Offsets have to come in rising order. Gives false if there is no room, which the first always finds.
    pub fn note(&mut self, key: &[u8], offset: Offset) -> bool {
        let origin = *self.origin.get_or_insert(offset + -1);
        let (digest, at) = self.find(key);
        let room = self.room.checked_sub(usize::from(self.slots[at] == 0));
        let (Ok(relative), Some(room)) = (u32::try_from(offset - origin), room) else { return false };
        (self.slots[at], self.room) = (digest | u128::from(relative), room);
        true
    }

    pub fn last_offset(&self, key: &[u8]) -> Option<Offset> {
        let (origin, slot) = (self.origin?, self.slots[self.find(key).1]);
        (slot != 0).then(|| origin + (slot & OFFSET_BITS) as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cleaner_settings;

    #[test]
    fn a_full_map_takes_no_new_key_and_still_follows_those_it_has() {
        let mut map = KeyMap::new(1000, &cleaner_settings(160));
        assert_eq!((0..20).filter(|key| map.note(&[*key], Offset((*key).into()))).count(), 9);
        assert!(map.note(&[3], Offset(50)) && !map.note(&[4], Offset(1 << 32)));
        let found = [0, 3, 4, 9].map(|key| map.last_offset(&[key]).map(|offset| offset.0));
        assert_eq!(found, [Some(0), Some(50), Some(4), None]);
    }
}
