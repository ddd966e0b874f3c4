//! Counts the delivery state against `group.share.max.state.entries`, for all groups together and for each.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::partition::InFlightRecords;
use super::{ShareError, SharePartitionKey};
use crate::metrics::{Cap, Caps};
use crate::protocol::{Str, owned};
use crate::settings::ShareSettings;

/// Memory is counted in entries of about this many bytes. Each in-flight batch is one entry.
const ENTRY_BYTES: usize = 128;
/// A share-partition counts as this many entries even if it has no batch in flight.
const BASE_ENTRIES: usize = 4;
/// This many batches of each share-partition are not counted. So an existing share-partition can always go on, and
/// what it needs for that takes no room from other groups.
const GUARANTEED_BATCHES: usize = 60;

/// Returns how much a share-partition counts against the cap. Each has a copy of its group's id.
pub(super) fn entry_count(key: &SharePartitionKey, in_flight: Option<&InFlightRecords>) -> usize {
    let Some(in_flight) = in_flight else { return 0 };
    BASE_ENTRIES + key.group_id.len() / ENTRY_BYTES + in_flight.batch_count().saturating_sub(GUARANTEED_BATCHES)
}

pub(super) struct StateUsage {
    cap: Arc<Cap>,
    /// A group without state is not in the map.
    entries_by_group: Mutex<HashMap<Str, usize>>,
}

impl StateUsage {
    pub fn new(caps: &Caps, settings: &ShareSettings) -> Self {
        let cap = caps.register("group.share.max.state.entries", settings.max_state_entries);
        Self { cap, entries_by_group: Mutex::default() }
    }

    /// Checks that the group may have this many more entries.
    pub fn check_room(&self, group_id: &str, growth: usize) -> Result<(), ShareError> {
        let held = self.entries_by_group.lock().get(group_id).copied().unwrap_or(0);
        if !self.cap.has_fair_room_for(growth, held) {
            self.cap.count_refusal(format_args!("more delivery state to share group {group_id:?}, which has {held}"));
            return Err(ShareError::Full);
        }
        Ok(())
    }

    /// Records that one share-partition of the group has gone from `old_entries` to `new_entries`.
    pub fn resize(&self, group_id: &str, old_entries: usize, new_entries: usize) {
        if new_entries == old_entries {
            return;
        }
        self.cap.add(new_entries);
        self.cap.release(old_entries);

        let mut entries_by_group = self.entries_by_group.lock();
        let held = entries_by_group.remove(group_id).unwrap_or(0) + new_entries - old_entries;
        if held > 0 {
            entries_by_group.insert(owned(group_id), held);
        }
    }
}
