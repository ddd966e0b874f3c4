//! One fetch: read what is due, and if that is too little, wait for more and read again.

use std::pin::pin;
use std::sync::Arc;

use super::session::Slot;
use super::{FetchBudget, FetchError, FetchSession, ResponseMemory};
use crate::blocking::BlockingPool;
use crate::log::{IsolationLevel, LogError, LogOffsetSnapshot, LogReadInfo, ReadLimit};
use crate::protocol::{LeaderEpoch, Offset};
use crate::security::{Access, Operation};
use crate::topics::{Topic, TopicRef, Topics};

pub struct FetchLimits {
    pub isolation: IsolationLevel,
    pub min_bytes: usize,
    pub max_bytes: usize,
}

pub enum Fetched {
    Records(LogReadInfo),
    /// The client has read records that the log has lost. They begin where this epoch ended.
    Diverged {
        bounds: LogOffsetSnapshot,
        epoch: LeaderEpoch,
        end: Offset,
    },
}

pub struct PartitionResult {
    pub topic: TopicRef,
    pub partition: i32,
    pub result: Result<Fetched, FetchError>,
}

struct Reading {
    results: Vec<(u64, Result<Fetched, FetchError>)>,
    /// Whether waiting could add nothing.
    complete: bool,
}

pub struct LongPoll<'a> {
    pub topics: &'a Topics,
    /// Asked at every read.
    pub access: Access<'a>,
    pub lane: &'a BlockingPool,
    pub backlog: &'a ResponseMemory,
    pub limits: FetchLimits,
    /// Whether the session is used again.
    pub lasting: bool,
}

impl LongPoll<'_> {
    /// Gives the partitions of which the client has something to learn. Waits until `give_up` at the longest.
    pub async fn run(&self, session: &mut FetchSession, give_up: Option<impl Future>) -> Vec<PartitionResult> {
        let mut reading = self.read(session).await;
        if let Some(give_up) = give_up.filter(|_| !reading.complete && !session.slots.is_empty()) {
            drop(reading);
            self.wait(session, give_up).await;
            reading = self.read(session).await;
        }
        self.report(session, reading)
    }

    async fn read(&self, session: &mut FetchSession) -> Reading {
        session.take_changed();
        session.follow_rights(self.access.version());
        let mut reading = Reading { results: Vec::with_capacity(session.due.len()), complete: false };
        let (mut room, mut last_topic) = (FetchBudget::new(self.backlog, self.limits.max_bytes), None);
        for &token in &session.due {
            let Some(slot) = session.slots.get_mut(&token) else { continue };
            let left = room.left();
            let limit = ReadLimit {
                isolation: self.limits.isolation,
                max_bytes: left.min(slot.wanted.max_bytes),
                at_least_one: room.bytes() == 0,
            };
            let result = self.read_slot(slot, limit, &mut last_topic).await;
            match &result {
                Ok(Fetched::Records(found)) => {
                    room.fill(&found.records);
                    reading.complete |= found.more && left < slot.wanted.max_bytes;
                }
                _ => reading.complete = true,
            }
            reading.results.push((token, result));
            tokio::task::coop::consume_budget().await;
        }
        reading.complete |= room.bytes() >= self.limits.min_bytes;
        reading
    }

    async fn read_slot(
        &self,
        slot: &mut Slot,
        limit: ReadLimit,
        last_topic: &mut Option<(TopicRef, Arc<Topic>)>,
    ) -> Result<Fetched, FetchError> {
        (slot.source, slot.available) = (None, 0);
        let (_, topic) = match last_topic.take_if(|(named, _)| *named == slot.topic) {
            Some(same) => last_topic.insert(same),
            None => last_topic
                .insert((slot.topic.clone(), self.access.find_topic(Operation::Read, self.topics, &slot.topic)??)),
        };
        let (log, wanted) = (topic.partition(slot.partition)?, slot.wanted);
        topic.check_epoch(wanted.current_leader_epoch)?;
        if wanted.last_fetched_epoch > LeaderEpoch::NONE {
            let bounds = log.offset_snapshot();
            let out_of_range = LogError::OutOfRange {
                offset: wanted.offset,
                start: bounds.log_start_offset,
                end: bounds.high_watermark,
            };
            let (epoch, end) = log.end_of_epoch(wanted.last_fetched_epoch).ok_or(out_of_range)?;
            if wanted.offset >= bounds.log_start_offset && (epoch < wanted.last_fetched_epoch || end < wanted.offset) {
                return Ok(Fetched::Diverged { bounds, epoch, end });
            }
        }
        let found = self.lane.attempt(|on| log.read(wanted.offset, limit, on)).await?;
        slot.source = Some((log.clone(), found.place));
        Ok(Fetched::Records(found))
    }

    /// Counts bytes as they arrive, without reading them.
    async fn wait(&self, session: &mut FetchSession, give_up: impl Future) {
        let (mut give_up, mut changed, mut available) = (pin!(give_up), session.due.clone(), 0);
        loop {
            for token in changed {
                let Some(slot) = session.slots.get_mut(&token) else { continue };
                available -= slot.available;
                if !slot.watch(&session.watch, token).is_ok_and(|bounds| bounds.log_start_offset <= slot.wanted.offset)
                {
                    return;
                }
                available += slot.available;
            }
            if available >= self.limits.min_bytes {
                return;
            }
            tokio::select! {
                biased;
                _ = &mut give_up => return,
                () = session.watch.wait() => changed = session.take_changed(),
            }
        }
    }

    /// Partitions that gave records go to the back of the line, so that a limit starves none.
    fn report(&self, session: &mut FetchSession, reading: Reading) -> Vec<PartitionResult> {
        let (mut answers, mut served) = (Vec::new(), Vec::new());
        session.due.clear();
        for (token, result) in reading.results {
            let Some(slot) = session.slots.get_mut(&token) else { continue };
            let (bounds, has_records, caught_up) = match &result {
                Ok(Fetched::Records(found)) => (Some(found.bounds), !found.records.is_empty(), !found.more),
                _ => (None, false, false),
            };
            if has_records {
                served.push(token);
            } else if self.lasting && caught_up && slot.watch(&session.watch, token).ok() == bounds {
                (slot.due, slot.available) = (false, 0);
            } else {
                session.due.push(token);
            }
            if std::mem::replace(&mut slot.reported, bounds) != bounds || has_records || bounds.is_none() {
                answers.push(PartitionResult { topic: slot.topic.clone(), partition: slot.partition, result });
            }
        }
        session.due.append(&mut served);
        answers
    }
}
