//! What the coordinator is given of the world, and what one change to one group collects for it.

use tokio::sync::oneshot;

use super::{GroupError, RETRY_MS};
use crate::coordinator::Time;
use crate::protocol::{ProducerIdAndEpoch, Str, Uuid};
use crate::record::KeyValue;
use crate::security::Subject;
use crate::settings::GroupSettings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    pub id: Uuid,
    pub name: Str,
    pub partitions: i32,
}

pub trait Catalog {
    /// Changes whenever a topic appears, grows or goes, and whenever `shows` may have.
    fn version(&self) -> u64;
    fn by_name(&self, name: &str) -> Option<TopicInfo>;
    fn by_id(&self, id: Uuid) -> Option<TopicInfo>;
    fn list(&self) -> Vec<TopicInfo>;
    /// Whether the client may know of the topic.
    fn may_describe(&self, topic: &str, client: &Subject) -> bool;
}

pub trait Journal {
    /// Writes a group's records, all or none. False if it was none. A producer's are part of its transaction.
    fn append(&self, group: &str, producer: Option<ProducerIdAndEpoch>, entries: &[KeyValue]) -> bool;
}

#[derive(Clone, Copy)]
pub struct Env<'a> {
    pub now: Time,
    pub catalog: &'a dyn Catalog,
    pub journal: &'a dyn Journal,
}

/// A request that is answered when its group is ready. Dropped unanswered, it tells the member to try again.
pub(super) type Waiter<T> = oneshot::Sender<Result<T, GroupError>>;

pub(super) struct Step<'a> {
    pub id: &'a Str,
    pub now: Time,
    pub catalog: &'a dyn Catalog,
    pub settings: &'a GroupSettings,
    journal: &'a dyn Journal,
    random: &'a mut fastrand::Rng,
    replies: Vec<Box<dyn FnOnce()>>,
    outcome: Outcome,
}

pub(super) struct Outcome {
    pub unsaved: Vec<KeyValue>,
    pub wake_ms: Option<i64>,
    /// How many more bytes the groups may take.
    pub room: usize,
}

impl<'a> Step<'a> {
    pub fn new(
        env: &Env<'a>,
        id: &'a Str,
        settings: &'a GroupSettings,
        random: &'a mut fastrand::Rng,
        room: usize,
        unsaved: Vec<KeyValue>,
    ) -> Self {
        let (Env { now, catalog, journal }, outcome) = (*env, Outcome { unsaved, wake_ms: None, room });
        Self { id, now, catalog, settings, journal, random, replies: Vec::new(), outcome }
    }

    /// Records a change that has been made in memory.
    pub fn put(&mut self, entry: KeyValue) {
        self.outcome.unsaved.push(entry);
    }

    pub fn save(&mut self) -> Result<(), GroupError> {
        self.write(&self.outcome.unsaved).map(|()| self.outcome.unsaved.clear())
    }

    /// Writes the records of a change that is yet to be made.
    pub fn write(&self, entries: &[KeyValue]) -> Result<(), GroupError> {
        self.write_as(None, entries)
    }

    pub fn write_as(&self, producer: Option<ProducerIdAndEpoch>, entries: &[KeyValue]) -> Result<(), GroupError> {
        if entries.is_empty() || self.journal.append(self.id, producer, entries) {
            Ok(())
        } else {
            Err(GroupError::Unavailable)
        }
    }

    pub fn reply<T: 'static>(&mut self, waiter: Option<Waiter<T>>, answer: Result<T, GroupError>) {
        if let Some(waiter) = waiter {
            // The member may have gone.
            self.replies.push(Box::new(move || drop(waiter.send(answer))));
        }
    }

    /// The time that lies this far ahead, at which the group is then looked at.
    pub fn deadline_in(&mut self, ms: i32) -> i64 {
        let deadline = self.now.steady_ms + i64::from(ms.max(0));
        self.wake_at(deadline);
        deadline
    }

    /// Whether the deadline has passed. If not, the group is looked at again when it has.
    pub fn has_passed(&mut self, deadline_ms: i64) -> bool {
        let passed = deadline_ms <= self.now.steady_ms;
        if !passed {
            self.wake_at(deadline_ms);
        }
        passed
    }

    fn wake_at(&mut self, time_ms: i64) {
        self.outcome.wake_ms = Some(self.outcome.wake_ms.map_or(time_ms, |wake| wake.min(time_ms)));
    }

    /// Claims memory for something that grows from one size to another.
    pub fn reserve(&mut self, from_bytes: usize, to_bytes: usize) -> Result<(), GroupError> {
        self.outcome.room =
            self.outcome.room.checked_sub(to_bytes.saturating_sub(from_bytes)).ok_or(GroupError::Full)?;
        Ok(())
    }

    pub fn new_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_le_bytes()).into_uuid()
    }

    /// The id of a member that comes by the classic protocol.
    pub fn new_member_id(&mut self, prefix: &str) -> Str {
        format!("{}-{}", &prefix[..prefix.floor_char_boundary(1000)], self.new_uuid()).into()
    }

    pub fn finish(mut self) -> Outcome {
        if self.outcome.unsaved.is_empty() {
            self.replies.drain(..).for_each(|send| send());
        } else {
            self.wake_at(self.now.steady_ms + RETRY_MS);
        }
        self.outcome
    }
}
