//! The group coordinator, as a state machine. Requests and the time come in. Records, responses and the next deadline
//! go out. The state machine touches no socket and reads no clock; `coordinator` runs it.
//!
//! There are two orders of writing:
//!
//! - Offsets and deletions are written first, and applied to memory afterwards.
//! - A change of membership is made in memory first. Until its records are written, no member hears of the change and
//!   the group is not changed further. To the members, a failed write then looks like a lost response, which both the
//!   classic protocol and the consumer protocol allow for.

mod assign;
mod change;
mod classic;
mod consumer;
mod consumer_protocol;
mod coordinator;
mod describe;
mod env;
mod error;
mod load;
mod membership;
mod memory;
mod migrate;
mod offsets;
mod overview;
mod partitions;
mod pattern;
mod removal;
mod share;
mod subscription;
#[cfg(test)]
mod tests;
mod topic_index;
mod usage;

use std::collections::{BTreeSet, HashMap};

use change::GroupChange;
use classic::ClassicGroup;
use consumer::ConsumerGroup;
pub use consumer::ConsumerHeartbeat;
pub use coordinator::GroupCoordinator;
pub use env::{Catalog, CatalogTopic, Env, Journal};
pub use error::GroupError;
use load::GroupLoader;
pub use membership::{JoinGroup, MemberClient, MemberIdentity, PendingResponse, SyncGroup};
use memory::{MembershipMemory, blank_group_bytes};
use offsets::{CappedOffsets, GroupOffsets};
pub use offsets::{CommitRequest, CopyOutcome, CopyProgress, PartitionCommit, SourceCommit};
pub use partitions::{group_by_topic, partitions_of_topic};
pub use pattern::match_names;
use pattern::{PatternError, TopicPattern};
pub use removal::{DeletedSharePartitions, is_of_deleted_topic};
use share::ShareGroup;
pub use share::{ShareHeartbeat, check_share_group_id};
use topic_index::GroupsByTopic;
use usage::{GroupCharge, GroupUsage};

use crate::metrics::Caps;
use crate::protocol::{ProducerId, Str, owned};
use crate::record::KeyValue;
use crate::security::Requester;
use crate::settings::GroupSettings;
use crate::topics::TopicRef;

/// A classic or consumer group may have this many members, unless the setting for its kind is lower.
const MAX_MEMBERS: usize = 20_000;
/// Every record repeats its group's id, and one batch can have a record for each offset or member of the group. This
/// limits the length of the id times the number of those records.
const MAX_GROUP_ID_BYTES_PER_BATCH: usize = 32 << 20;

/// Returns the number of members that a consumer group with this id may have before its batches grow too large.
fn max_members_for_id(group_id: &str) -> usize {
    MAX_GROUP_ID_BYTES_PER_BATCH / group_id.len().max(1)
}

/// The result for each member or partition of a request, in the order of the request.
type ItemResults = Vec<Result<(), GroupError>>;

/// The membership of a group, which depends on the protocol that the members speak.
enum GroupKind {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
    Share(ShareGroup),
}

/// All that the coordinator keeps under one group id.
struct Group {
    /// A group that only keeps offsets is a classic group that never had a member.
    kind: GroupKind,
    offsets: GroupOffsets,
    /// These records describe a change that has been made in memory, and whose write failed.
    unwritten_records: Vec<KeyValue>,
    /// The time of the group's entry in `Groups::timers`. It lies at or before the group's next deadline.
    timer_ms: Option<i64>,
    membership_memory: MembershipMemory,
    /// What `Groups::usage` counts for this group.
    charge: GroupCharge,
}

impl Group {
    fn new(kind: GroupKind, offsets: GroupOffsets) -> Self {
        Self {
            kind,
            offsets,
            unwritten_records: Vec::new(),
            timer_ms: None,
            membership_memory: MembershipMemory::uncounted(),
            charge: GroupCharge::default(),
        }
    }

    fn member_count(&self) -> usize {
        match &self.kind {
            GroupKind::Classic(classic) => classic.members().len(),
            GroupKind::Consumer(consumer) => consumer.members().len(),
            GroupKind::Share(share) => share.members().len(),
        }
    }

    fn has_members(&self) -> bool {
        self.member_count() > 0
    }

    fn is_share_group(&self) -> bool {
        matches!(self.kind, GroupKind::Share(_))
    }

    /// Returns whether the group holds nothing, in memory or in the journal, so that dropping it loses nothing.
    fn is_blank(&self) -> bool {
        let has_blank_membership = matches!(&self.kind, GroupKind::Classic(classic) if classic.is_blank());
        has_blank_membership && self.offsets.is_empty() && self.unwritten_records.is_empty()
    }

    /// Runs `work` and writes the records that it adds to `change`.
    fn apply<T>(
        &mut self,
        change: &mut GroupChange<'_>,
        work: impl FnOnce(&mut Self, &mut GroupChange<'_>) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        // The group must not change again while the records of an earlier change are unwritten.
        change.flush_records()?;

        // Work that fails may still have changed the group, so its records are written in either case.
        let result = work(self, change);
        migrate::maybe_downgrade(&mut self.kind, change);
        change.flush_records()?;
        result
    }
}

/// The settings of the groups that differ from the broker's settings, by group id.
type SettingsByGroup = HashMap<String, GroupSettings>;

/// The time at which a group has to check its deadlines. Timers sort by that time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct GroupTimer {
    due_ms: i64,
    group_id: Str,
}

/// All groups of the broker, with their members and offsets.
pub struct Groups {
    default_settings: GroupSettings,
    settings_by_group: SettingsByGroup,
    /// Groups are added and removed only by `insert_group` and `remove_group`, which keep `usage` up to date.
    groups: HashMap<Str, Group>,
    groups_by_topic: GroupsByTopic,
    /// These topics have been deleted, and a failed write has left offsets or share-partitions of them.
    deleted_topics: Vec<TopicRef>,
    /// For each producer, these are the groups in which it has pending transactional offsets.
    open_transactions: HashMap<ProducerId, BTreeSet<Str>>,
    /// On a mirror, these are the offsets that are lower than the source's, by group id.
    capped_offsets: HashMap<Str, CappedOffsets>,
    timers: BTreeSet<GroupTimer>,
    usage: GroupUsage,
    /// Member ids are drawn from this generator.
    random: fastrand::Rng,
}

impl Groups {
    fn new(default_settings: GroupSettings, settings_by_group: SettingsByGroup, caps: &Caps, random_seed: u64) -> Self {
        Self {
            usage: GroupUsage::new(caps, &default_settings),
            default_settings,
            settings_by_group,
            groups: HashMap::new(),
            groups_by_topic: GroupsByTopic::default(),
            deleted_topics: Vec::new(),
            open_transactions: HashMap::new(),
            capped_offsets: HashMap::new(),
            timers: BTreeSet::new(),
            random: fastrand::Rng::with_seed(random_seed),
        }
    }

    /// Gives one group settings of its own, or with `None` the broker's. The members get the new timeouts and
    /// intervals with their next heartbeat.
    fn configure(&mut self, group_id: &str, settings: Option<GroupSettings>) {
        if let Some(settings) = settings {
            self.settings_by_group.insert(group_id.into(), settings);
        } else {
            self.settings_by_group.remove(group_id);
        }
    }

    /// Replaces the settings of all groups.
    fn configure_all(&mut self, default_settings: GroupSettings, settings_by_group: SettingsByGroup) {
        self.default_settings = default_settings;
        self.settings_by_group = settings_by_group;
    }

    /// Returns the time, by `Time::steady_ms`, at which `handle_timeouts` has to be called next.
    fn next_deadline_ms(&self) -> Option<i64> {
        self.timers.first().map(|timer| timer.due_ms)
    }

    /// Lets each group whose timer is due act on the deadlines that have passed.
    fn handle_timeouts(&mut self, env: &Env<'_>) {
        let due_timers: Vec<GroupTimer> =
            self.timers.iter().take_while(|timer| timer.due_ms <= env.now.steady_ms).cloned().collect();

        for timer in due_timers {
            self.timers.remove(&timer);
            if let Some(group) = self.groups.get_mut(&timer.group_id) {
                group.timer_ms = None;
            }

            // The error can be ignored, because a failed write sets the timer again.
            let _ = self.change_group(env, &timer.group_id, |group, change| {
                match &mut group.kind {
                    GroupKind::Classic(classic) => classic.handle_timeouts(change),
                    GroupKind::Consumer(consumer) => consumer.handle_timeouts(change),
                    GroupKind::Share(share) => share.handle_timeouts(change),
                }
                Ok(())
            });
        }
    }

    fn group(&self, group_id: &str) -> Result<&Group, GroupError> {
        self.groups.get(group_id).ok_or_else(|| GroupError::group_not_found(group_id))
    }

    /// Adds a group, whatever the limits are. Its members and offsets are counted at its first change.
    fn insert_group(&mut self, group_id: Str, mut group: Group, owner: Option<&Requester>) {
        group.charge = GroupCharge { bytes: blank_group_bytes(&group_id), owner: owner.cloned() };
        self.usage.add(&group.charge);
        self.groups_by_topic.update(&group_id, &group, group.topics_with_state());
        self.groups.insert(group_id, group);
    }

    /// Drops a blank group.
    fn remove_group(&mut self, group_id: &str) {
        if let Some(group) = self.groups.remove(group_id) {
            self.usage.release(&group.charge);
        }
    }

    /// Does what `change_group` does, and first creates a blank group if the id is not known.
    fn create_or_change_group<T>(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        work: impl FnOnce(&mut Group, &mut GroupChange<'_>) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        if !self.groups.contains_key(group_id) {
            self.usage.check_room_for_group(group_id, env.requester)?;
            self.usage.check_room_for_bytes(group_id, env.requester, blank_group_bytes(group_id))?;
            let blank = Group::new(GroupKind::Classic(ClassicGroup::default()), GroupOffsets::default());
            self.insert_group(owned(group_id), blank, env.requester);
        }
        self.change_group(env, group_id, work)
    }

    /// Lets `work` change a group, writes the change's records, and only then sends its responses. Every change that
    /// needs a record or a timer passes through here. A group that is left blank is dropped.
    fn change_group<T>(
        &mut self,
        env: &Env<'_>,
        group_id: &Str,
        work: impl FnOnce(&mut Group, &mut GroupChange<'_>) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        let Some(group) = self.groups.get_mut(group_id) else {
            return Err(GroupError::group_not_found(group_id));
        };
        let settings = self.settings_by_group.get(&**group_id).unwrap_or(&self.default_settings);

        let unwritten = std::mem::take(&mut group.unwritten_records);
        let mut change = GroupChange::new(env, group_id, settings, &mut self.random, &self.usage, unwritten);
        let result = group.apply(&mut change, work);
        let effects = change.finish();
        group.count_membership(&effects, env.now.steady_ms);
        group.update_charge(group_id, env.requester, &mut self.usage);
        group.unwritten_records = effects.unwritten_records;
        self.groups_by_topic.update(group_id, group, effects.changed_topics);

        // A timer is never moved to a later time. If it fires early, the group sets it again.
        let is_blank = group.is_blank();
        let old_timer_ms = group.timer_ms;
        let new_timer_ms = if is_blank { None } else { earliest(old_timer_ms, effects.timer_ms) };
        if new_timer_ms != old_timer_ms {
            group.timer_ms = new_timer_ms;
            if let Some(due_ms) = old_timer_ms {
                self.timers.remove(&GroupTimer { due_ms, group_id: group_id.clone() });
            }
            if let Some(due_ms) = new_timer_ms {
                self.timers.insert(GroupTimer { due_ms, group_id: owned(group_id) });
            }
        }

        if is_blank {
            self.remove_group(group_id);
        }
        result
    }

    /// Runs `work` as a change of each group that `is_affected` selects. Errors are ignored, so this is only for
    /// maintenance, which is tried again another time if a write fails.
    fn change_each_group(
        &mut self,
        env: &Env<'_>,
        is_affected: impl Fn(&Group) -> bool,
        work: impl Fn(&mut Group, &mut GroupChange<'_>) -> Result<(), GroupError>,
    ) {
        let affected = self.groups.iter().filter(|(_, group)| is_affected(group));
        let group_ids: Vec<Str> = affected.map(|(group_id, _)| group_id.clone()).collect();
        for group_id in &group_ids {
            let _ = self.change_group(env, group_id, &work);
        }
    }
}

/// Returns the earlier of two times, either of which may be missing.
fn earliest(first_ms: Option<i64>, second_ms: Option<i64>) -> Option<i64> {
    [first_ms, second_ms].into_iter().flatten().min()
}
