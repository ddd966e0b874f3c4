//! Keeps the groups within `max.groups` and `max.groups.bytes`, and keeps one client from using up either.
//!
//! A group is charged to the client that last made it grow. The groups that are loaded at the start are charged to
//! nobody until they grow.

use super::GroupError;
use crate::metrics::{Cap, Caps};
use crate::security::{Requester, SharedCap, Subject};
use crate::settings::GroupSettings;

/// A group's id is cut to this length in the log.
const MAX_LOGGED_ID_BYTES: usize = 256;

/// The memory at which a group is counted, and the client that is charged for the group.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct GroupCharge {
    pub bytes: usize,
    pub owner: Option<Requester>,
}

/// Counts and logs a refusal, and returns its error. `what` completes the words "refused … group".
fn refuse(cap: &Cap, what: &str, group_id: &str, requester: Option<&Requester>) -> GroupError {
    let group_id = &group_id[..group_id.floor_char_boundary(MAX_LOGGED_ID_BYTES)];
    if let Some(Requester { subject: Subject { principal, host }, .. }) = requester {
        cap.count_refusal(format_args!("{what} group {group_id:?} to {:?} from {host}", principal.name()));
    } else {
        cap.count_refusal(format_args!("{what} group {group_id:?}"));
    }
    GroupError::CapacityExceeded(cap.setting)
}

/// The number of groups, and about how much memory they take for their members, metadata, assignments and offsets.
pub(super) struct GroupUsage {
    groups: SharedCap,
    bytes: SharedCap,
}

impl GroupUsage {
    pub fn new(caps: &Caps, settings: &GroupSettings) -> Self {
        Self {
            groups: SharedCap::new(caps.register("max.groups", settings.max_groups)),
            bytes: SharedCap::new(caps.register("max.groups.bytes", settings.max_bytes)),
        }
    }

    /// Counts a group.
    pub fn add(&mut self, charge: &GroupCharge) {
        self.groups.add(charge.owner.as_ref(), 1);
        self.bytes.add(charge.owner.as_ref(), charge.bytes);
    }

    /// Undoes `add`.
    pub fn release(&mut self, charge: &GroupCharge) {
        self.groups.release(charge.owner.as_ref(), 1);
        self.bytes.release(charge.owner.as_ref(), charge.bytes);
    }

    /// Fails if there may be no further group.
    pub fn check_room_for_group(&self, group_id: &str, requester: Option<&Requester>) -> Result<(), GroupError> {
        if self.groups.has_room_for(requester, 1) {
            return Ok(());
        }
        Err(refuse(&self.groups.cap, "the new", group_id, requester))
    }

    /// Fails if a group may not take this much more memory.
    pub fn check_room_for_bytes(
        &self,
        group_id: &str,
        requester: Option<&Requester>,
        bytes: usize,
    ) -> Result<(), GroupError> {
        if self.bytes.has_room_for(requester, bytes) {
            return Ok(());
        }
        Err(refuse(&self.bytes.cap, "memory for", group_id, requester))
    }
}
