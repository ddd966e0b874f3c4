//! One change to one group. It collects the change's records, responses, deadlines and memory, so that
//! `Groups::change_group` can hold the responses back until the records are written.

use tokio::sync::oneshot;

use super::usage::GroupUsage;
use super::{Catalog, Env, GroupError, Journal, Requester, earliest};
use crate::coordinator::Time;
use crate::protocol::{ProducerIdAndEpoch, Str, Uuid};
use crate::record::KeyValue;
use crate::settings::GroupSettings;
use crate::topics::TopicRef;

/// After a failed write, the group tries again after this time.
const WRITE_RETRY_MS: i64 = 1000;
/// At most this much of a client id or an instance id is used as the prefix of a member id.
const MAX_MEMBER_ID_PREFIX_BYTES: usize = 1000;

/// Answers a request that waits for its group. Dropping it without an answer tells the member to try again.
pub(super) type Responder<T> = oneshot::Sender<Result<T, GroupError>>;

/// The context in which a group handles one request or timeout.
pub(super) struct GroupChange<'a> {
    pub group_id: &'a Str,
    pub now: Time,
    pub catalog: &'a dyn Catalog,
    /// The settings that apply to this group.
    pub settings: &'a GroupSettings,
    journal: &'a dyn Journal,
    random: &'a mut fastrand::Rng,
    usage: &'a GroupUsage,
    requester: Option<&'a Requester>,
    /// Each of these sends one response.
    deferred_responses: Vec<Box<dyn FnOnce()>>,
    effects: ChangeEffects,
}

/// What a change leaves for `Groups` to keep.
#[derive(Default)]
pub(super) struct ChangeEffects {
    /// These records describe what has changed in memory, and are not in the journal yet.
    pub unwritten_records: Vec<KeyValue>,
    /// The earliest time at which the group has asked to check its deadlines.
    pub timer_ms: Option<i64>,
    /// The memory by which the membership has grown at most.
    pub reserved_bytes: usize,
    /// Whether the change has reserved memory for the membership, or added a record of it.
    pub has_changed_membership: bool,
    /// The topics for which the group may have got its first offset or share-partition, or lost its last.
    pub changed_topics: Vec<TopicRef>,
}

impl<'a> GroupChange<'a> {
    /// Begins a change. `unwritten_records` are those that an earlier change of the group failed to write.
    pub fn new(
        env: &Env<'a>,
        group_id: &'a Str,
        settings: &'a GroupSettings,
        random: &'a mut fastrand::Rng,
        usage: &'a GroupUsage,
        unwritten_records: Vec<KeyValue>,
    ) -> Self {
        Self {
            group_id,
            now: env.now,
            catalog: env.catalog,
            settings,
            journal: env.journal,
            random,
            usage,
            requester: env.requester,
            deferred_responses: Vec::new(),
            effects: ChangeEffects { unwritten_records, ..ChangeEffects::default() },
        }
    }

    /// Queues the record of something that has already been changed in memory.
    pub fn add_record(&mut self, record: KeyValue) {
        self.add_records([record]);
    }

    /// Queues several records, as `add_record` does.
    pub fn add_records(&mut self, records: impl IntoIterator<Item = KeyValue>) {
        self.effects.unwritten_records.extend(records);
        self.effects.has_changed_membership = true;
    }

    /// Reports topics for which the group may have got its first offset or share-partition, or lost its last.
    pub fn add_changed_topics(&mut self, topics: impl IntoIterator<Item = TopicRef>) {
        self.effects.changed_topics.extend(topics);
    }

    /// Writes the queued records. If the write fails, they stay queued.
    pub fn flush_records(&mut self) -> Result<(), GroupError> {
        self.write_now(&self.effects.unwritten_records)?;
        self.effects.unwritten_records.clear();
        Ok(())
    }

    /// Writes the records of something that the caller changes in memory only if the write succeeds.
    pub fn write_now(&self, records: &[KeyValue]) -> Result<(), GroupError> {
        self.write_now_as(None, records)
    }

    /// Does what `write_now` does. With a `producer`, the records are part of that producer's transaction.
    pub fn write_now_as(&self, producer: Option<ProducerIdAndEpoch>, records: &[KeyValue]) -> Result<(), GroupError> {
        if records.is_empty() {
            return Ok(());
        }
        let is_written = self.journal.append(self.group_id, producer, records);
        if is_written { Ok(()) } else { Err(GroupError::Unavailable) }
    }

    /// Queues a response, which is sent once the change's records are written.
    pub fn respond<T: 'static>(&mut self, responder: Responder<T>, response: Result<T, GroupError>) {
        self.deferred_responses.push(Box::new(move || {
            // Sending fails if the member has gone, and then nobody needs the response.
            let _ = responder.send(response);
        }));
    }

    /// Queues an error for the request that waits in `waiting`, if there is one, and leaves `waiting` empty.
    pub fn fail_waiting<T: 'static>(&mut self, waiting: &mut Option<Responder<T>>, error: GroupError) {
        if let Some(responder) = waiting.take() {
            self.respond(responder, Err(error));
        }
    }

    /// Returns the deadline that lies `timeout_ms` ahead, and sets the group's timer for it.
    pub fn schedule_timeout(&mut self, timeout_ms: i32) -> i64 {
        let deadline_ms = self.now.steady_ms + i64::from(timeout_ms.max(0));
        self.set_timer(deadline_ms);
        deadline_ms
    }

    /// Returns whether the deadline has passed. If it has not, this sets the group's timer for it.
    pub fn is_due_or_reschedule(&mut self, deadline_ms: i64) -> bool {
        let is_due = deadline_ms <= self.now.steady_ms;
        if !is_due {
            self.set_timer(deadline_ms);
        }
        is_due
    }

    fn set_timer(&mut self, due_ms: i64) {
        self.effects.timer_ms = earliest(self.effects.timer_ms, Some(due_ms));
    }

    /// Reserves memory for a part of the membership that grows from `old_bytes` to `new_bytes`.
    pub fn reserve_memory(&mut self, old_bytes: usize, new_bytes: usize) -> Result<(), GroupError> {
        let growth = new_bytes.saturating_sub(old_bytes);
        self.check_room_for_bytes(growth)?;
        self.effects.reserved_bytes += growth;
        self.effects.has_changed_membership = true;
        Ok(())
    }

    /// Fails if the group may not take this much more memory.
    pub fn check_room_for_bytes(&self, growth: usize) -> Result<(), GroupError> {
        if growth == 0 {
            return Ok(());
        }
        self.usage.check_room_for_bytes(self.group_id, self.requester, self.effects.reserved_bytes + growth)
    }

    /// Returns a random UUID from the state machine's own generator, so that tests are repeatable.
    pub fn new_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_le_bytes()).into_uuid()
    }

    /// Returns an id for a member that joins by the classic protocol.
    pub fn new_classic_member_id(&mut self, prefix: &str) -> Str {
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_MEMBER_ID_PREFIX_BYTES)];
        format!("{prefix}-{}", self.new_uuid()).into()
    }

    /// Sends the responses if all records are written. Otherwise, this drops the responses and schedules another write.
    pub fn finish(mut self) -> ChangeEffects {
        if self.effects.unwritten_records.is_empty() {
            for send_response in self.deferred_responses {
                send_response();
            }
        } else {
            self.set_timer(self.now.steady_ms + WRITE_RETRY_MS);
        }
        self.effects
    }
}
