//! The group coordinator, as a state machine: requests and the time come in; records, replies and the next deadline
//! go out. It touches no socket and reads no clock.
//!
//! Offsets and deletions are written first and applied after. A change of membership is made in memory first, and no
//! member hears of it, nor is the group changed further, until its records are written. To the members, a failed write
//! then looks like a lost reply, which both protocols allow for.

mod assign;
mod classic;
mod consumer;
mod coordinator;
mod describe;
mod error;
mod load;
mod membership;
mod migrate;
mod offsets;
mod overview;
mod pattern;
mod removal;
mod share;
mod step;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

pub use assign::{by_topic, flatten};
use classic::Classic;
use consumer::Consumer;
pub use coordinator::GroupCoordinator;
pub use error::GroupError;
pub use load::Loader;
pub use membership::{Heartbeat, JoinGroup, MemberClient, MemberIdentity, Pending, SyncGroup};
pub use offsets::CommittedOffset;
use offsets::Offsets;
pub use offsets::commit::{Commit, CommitRequest};
pub use pattern::whole_match;
use share::Share;
pub use share::ShareHeartbeat;
pub use share::requests::check_share_id;
use step::Step;
pub use step::{Catalog, Env, Journal, TopicInfo};

use crate::protocol::{ProducerId, Str, owned};
use crate::record::KeyValue;
use crate::settings::GroupSettings;

const MAX_GROUPS: usize = 100_000;
/// In one group, unless the setting for its kind is lower.
const MAX_MEMBERS: usize = 20_000;
/// About what all groups may take together: members, their metadata and assignments, and offsets.
const MAX_BYTES: usize = 256 << 20;
/// Between two tries to write, and between two counts of the memory.
const RETRY_MS: i64 = 1000;

enum Kind {
    Classic(Classic),
    Consumer(Consumer),
    Share(Share),
}

struct Group {
    /// A group that only keeps offsets is a classic one that never had a member.
    kind: Kind,
    offsets: Offsets,
    /// The records of a change whose write failed.
    unsaved: Vec<KeyValue>,
    /// At or before its next deadline.
    wake_ms: Option<i64>,
}

impl Group {
    fn new(kind: Kind) -> Self {
        Self { kind, offsets: Offsets::default(), unsaved: Vec::new(), wake_ms: None }
    }

    fn has_members(&self) -> bool {
        match &self.kind {
            Kind::Classic(group) => group.has_members(),
            Kind::Consumer(group) => group.has_members(),
            Kind::Share(group) => !group.members.is_empty(),
        }
    }

    /// Whether nothing would be lost by forgetting it.
    fn is_blank(&self) -> bool {
        matches!(&self.kind, Kind::Classic(group) if group.is_blank())
            && self.offsets.is_empty()
            && self.unsaved.is_empty()
    }

    fn bytes(&self) -> usize {
        self.offsets.bytes()
            + match &self.kind {
                Kind::Classic(group) => group.bytes(),
                Kind::Consumer(group) => group.bytes(),
                Kind::Share(group) => group.bytes(),
            }
    }
}

/// By group id, for the groups that differ from the broker's settings.
pub type OwnSettings = HashMap<String, GroupSettings>;

pub struct Groups {
    settings: GroupSettings,
    own_settings: OwnSettings,
    groups: HashMap<Str, Group>,
    /// The groups in which each producer has offsets that wait for its transaction.
    pending: HashMap<ProducerId, BTreeSet<Str>>,
    timers: BTreeSet<(i64, Str)>,
    /// At least what the groups take: it grows with each addition, and is counted anew when it nears the limit.
    bytes: usize,
    counted_ms: i64,
    random: fastrand::Rng,
}

impl Groups {
    fn new(settings: GroupSettings, own_settings: OwnSettings, seed: u64) -> Self {
        let (groups, timers, random) = (HashMap::new(), BTreeSet::new(), fastrand::Rng::with_seed(seed));
        Self { settings, own_settings, groups, pending: HashMap::new(), timers, bytes: 0, counted_ms: i64::MIN, random }
    }

    /// Members get new timeouts and intervals with their next heartbeat.
    pub fn configure(&mut self, id: &str, own: Option<GroupSettings>) {
        match own {
            Some(own) => self.own_settings.insert(id.into(), own),
            None => self.own_settings.remove(id),
        };
    }

    pub fn configure_all(&mut self, settings: GroupSettings, own_settings: OwnSettings) {
        (self.settings, self.own_settings) = (settings, own_settings);
    }

    /// When `on_time` has something to do, by `Time::steady_ms`.
    pub fn next_deadline_ms(&self) -> Option<i64> {
        self.timers.first().map(|(time, _)| *time)
    }

    /// Acts on the deadlines that have passed.
    pub fn on_time(&mut self, env: &Env<'_>) {
        let due = self.timers.iter().take_while(|(time, _)| *time <= env.now.steady_ms);
        for (time, id) in due.cloned().collect::<Vec<_>>() {
            self.timers.remove(&(time, id.clone()));
            self.groups.entry(id.clone()).and_modify(|group| group.wake_ms = None);
            // A failed write sets the timer again.
            let _ = self.change(env, &id, |group, step| {
                match &mut group.kind {
                    Kind::Classic(classic) => classic.on_time(step),
                    Kind::Consumer(consumer) => consumer.on_time(step),
                    Kind::Share(share) => share.on_time(step),
                }
                Ok(())
            });
        }
    }

    fn get(&self, id: &str) -> Result<&Group, GroupError> {
        self.groups.get(id).ok_or_else(|| GroupError::NotFound(format!("Group {id} not found.")))
    }

    /// Like `change`, on a blank group if there is none.
    fn create_or_change<T>(
        &mut self,
        env: &Env<'_>,
        id: &Str,
        work: impl FnOnce(&mut Group, &mut Step<'_>) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        if !self.groups.contains_key(id) {
            if self.groups.len() >= MAX_GROUPS || self.room(env) < id.len() {
                return Err(GroupError::Full);
            }
            self.bytes += size_of::<Group>() + id.len();
            self.groups.insert(owned(id), Group::new(Kind::Classic(Classic::default())));
        }
        self.change(env, id, work)
    }

    /// Every change to a group passes through here, which writes its records and only then sends its replies.
    fn change<T>(
        &mut self,
        env: &Env<'_>,
        id: &Str,
        work: impl FnOnce(&mut Group, &mut Step<'_>) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        let room = self.room(env);
        let Some(group) = self.groups.get_mut(id) else {
            return Err(self.get(id).err().unwrap_or(GroupError::Unavailable));
        };
        let settings = self.own_settings.get(&**id).unwrap_or(&self.settings);
        let mut step = Step::new(env, id, settings, &mut self.random, room, std::mem::take(&mut group.unsaved));
        let result = step.save().and_then(|()| {
            let result = work(group, &mut step);
            migrate::downgrade_if_due(&mut group.kind, &mut step);
            step.save().and(result)
        });
        let outcome = step.finish();
        (group.unsaved, self.bytes) = (outcome.unsaved, self.bytes + room - outcome.room);

        let (scheduled, blank) = (group.wake_ms, group.is_blank());
        let wanted = outcome.wake_ms.into_iter().chain(scheduled).min().filter(|_| !blank);
        if wanted != scheduled {
            group.wake_ms = wanted;
            scheduled.map(|time| self.timers.remove(&(time, id.clone())));
            self.timers.extend(wanted.map(|time| (time, owned(id))));
        }
        if blank {
            self.groups.remove(id);
        }
        result
    }

    fn room(&mut self, env: &Env<'_>) -> usize {
        if self.bytes > MAX_BYTES / 2 && env.now.steady_ms.saturating_sub(self.counted_ms) >= RETRY_MS {
            (self.bytes, self.counted_ms) = (self.count_bytes(), env.now.steady_ms);
        }
        MAX_BYTES.saturating_sub(self.bytes)
    }

    fn count_bytes(&self) -> usize {
        self.groups.iter().map(|(id, group)| size_of::<Group>() + id.len() + group.bytes()).sum()
    }
}
