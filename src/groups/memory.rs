//! Counts the memory of each group as the group changes, so that no count has to visit all groups or all offsets.

use super::change::ChangeEffects;
use super::usage::{GroupCharge, GroupUsage};
use super::{Group, GroupKind, Requester};

/// A group with up to this many members is counted after each change of its membership.
const MAX_MEMBERS_COUNTED_AT_ONCE: usize = 100;
/// A larger group is counted at most once in this time, because a count visits every member.
const RECOUNT_INTERVAL_MS: i64 = 1000;

/// What is known of the memory of one group's membership.
#[derive(Default)]
pub(super) struct MembershipMemory {
    /// The result of the last count, and all that has been reserved since.
    bytes: usize,
    /// The number of members at the last count, pending members included.
    member_count: usize,
    has_changed: bool,
    next_count_ms: i64,
}

impl GroupKind {
    fn memory_bytes(&self) -> usize {
        match self {
            Self::Classic(classic) => classic.memory_bytes(),
            Self::Consumer(consumer) => consumer.memory_bytes(),
            Self::Share(share) => share.memory_bytes(),
        }
    }
}

impl MembershipMemory {
    /// Returns the memory of a membership that has to be counted at its first change.
    pub fn uncounted() -> Self {
        Self { has_changed: true, next_count_ms: i64::MIN, ..Self::default() }
    }
}

/// Returns the memory of a group that has neither members nor offsets.
pub(super) fn blank_group_bytes(group_id: &str) -> usize {
    size_of::<Group>() + group_id.len()
}

impl Group {
    /// Brings the memory of the membership up to date after a change.
    pub(super) fn count_membership(&mut self, effects: &ChangeEffects, now_ms: i64) {
        let pending_count =
            if let GroupKind::Classic(classic) = &self.kind { classic.pending_member_count() } else { 0 };
        let member_count = self.member_count() + pending_count;

        let memory = &mut self.membership_memory;
        memory.bytes += effects.reserved_bytes;
        memory.has_changed |= effects.has_changed_membership || member_count != memory.member_count;

        let may_count = member_count <= MAX_MEMBERS_COUNTED_AT_ONCE || now_ms >= memory.next_count_ms;
        if memory.has_changed && may_count {
            let next_count_ms = now_ms + RECOUNT_INTERVAL_MS;
            *memory =
                MembershipMemory { bytes: self.kind.memory_bytes(), member_count, has_changed: false, next_count_ms };
        }
    }

    /// Charges the group's present memory. If the group has grown for a `requester`, that client becomes its owner.
    pub(super) fn update_charge(&mut self, group_id: &str, requester: Option<&Requester>, usage: &mut GroupUsage) {
        let bytes = blank_group_bytes(group_id) + self.membership_memory.bytes + self.offsets.memory_bytes();
        if bytes == self.charge.bytes {
            return;
        }

        let new_owner = requester.filter(|_| bytes > self.charge.bytes);
        usage.release(&self.charge);
        self.charge = GroupCharge { bytes, owner: new_owner.or(self.charge.owner.as_ref()).cloned() };
        usage.add(&self.charge);
    }
}
