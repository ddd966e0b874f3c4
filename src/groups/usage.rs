//! Keeps the groups within `max.groups` and `max.groups.bytes`, and keeps one client from using up either.
//!
//! A group is charged to the client that last made it grow. The groups that are loaded at the start are charged to
//! nobody until they grow.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::GroupError;
use crate::metrics::{Cap, Caps};
use crate::security::Subject;
use crate::settings::GroupSettings;

/// All connections of one user from one host may together hold as much as this many times a connection's share. A new
/// connection therefore finds room beside one that took all it could, and reconnecting does not get the rest.
const CONNECTION_SHARES_PER_HOST: usize = 4;
/// A group's id is cut to this length in the log.
const MAX_LOGGED_ID_BYTES: usize = 256;

/// The client that sent a request.
#[derive(Clone, PartialEq, Eq)]
pub struct Requester {
    /// The number of the client's connection.
    pub connection: u64,
    pub subject: Subject,
}

/// The memory at which a group is counted, and the client that is charged for the group.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct GroupCharge {
    pub bytes: usize,
    pub owner: Option<Requester>,
}

/// A cap, and how much of it each client holds.
struct SharedCap {
    cap: Arc<Cap>,
    by_connection: BTreeMap<u64, usize>,
    by_host: BTreeMap<Subject, usize>,
}

impl SharedCap {
    fn new(cap: Arc<Cap>) -> Self {
        Self { cap, by_connection: BTreeMap::new(), by_host: BTreeMap::new() }
    }

    fn add(&mut self, owner: Option<&Requester>, amount: usize) {
        self.cap.add(amount);
        if let Some(owner) = owner {
            *self.by_connection.entry(owner.connection).or_default() += amount;
            *self.by_host.entry(owner.subject.clone()).or_default() += amount;
        }
    }

    fn release(&mut self, owner: Option<&Requester>, amount: usize) {
        self.cap.release(amount);
        if let Some(owner) = owner {
            subtract(&mut self.by_connection, &owner.connection, amount);
            subtract(&mut self.by_host, &owner.subject, amount);
        }
    }

    /// Returns whether `amount` more may be used for a client, or with `None` for the broker itself.
    fn has_room_for(&self, requester: Option<&Requester>, amount: usize) -> bool {
        let Some(requester) = requester else {
            return self.cap.has_room_for(amount);
        };
        let held_by_connection = self.by_connection.get(&requester.connection).copied().unwrap_or(0);
        let held_by_host = self.by_host.get(&requester.subject).copied().unwrap_or(0);
        let held = held_by_connection.max(held_by_host / CONNECTION_SHARES_PER_HOST);
        // The amount counts as held, or one large request could take all that is left.
        self.cap.has_fair_room_for(amount, held + amount.saturating_sub(1))
    }

    /// Counts and logs a refusal, and returns its error. `what` completes the words "refused … group".
    fn refuse(&self, what: &str, group_id: &str, requester: Option<&Requester>) -> GroupError {
        let group_id = &group_id[..group_id.floor_char_boundary(MAX_LOGGED_ID_BYTES)];
        if let Some(Requester { subject: Subject { principal, host }, .. }) = requester {
            self.cap.count_refusal(format_args!("{what} group {group_id:?} to {:?} from {host}", principal.name()));
        } else {
            self.cap.count_refusal(format_args!("{what} group {group_id:?}"));
        }
        GroupError::CapacityExceeded(self.cap.setting)
    }
}

/// Lowers what one holder has, and forgets a holder that has nothing left.
fn subtract<K: Ord>(amounts: &mut BTreeMap<K, usize>, holder: &K, amount: usize) {
    let Some(held) = amounts.get_mut(holder) else {
        return;
    };
    *held -= amount;
    if *held == 0 {
        amounts.remove(holder);
    }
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
        Err(self.groups.refuse("the new", group_id, requester))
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
        Err(self.bytes.refuse("memory for", group_id, requester))
    }
}
