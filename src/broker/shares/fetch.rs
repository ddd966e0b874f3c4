//! One share fetch: take what is free in its partitions, and if that is nothing, wait until something may be.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::SharePartitionGuard;
use crate::broker::Broker;
use crate::broker::clock::now;
use crate::fetch::{FetchBudget, FetchError, ResponseMemory};
use crate::groups::Partition;
use crate::log::{IsolationLevel, Log, LogReadInfo, ReadLimit, Ticket, Watch};
use crate::protocol::{Offset, Records, Str};
use crate::record::BatchHeader;
use crate::security::{Access, Operation};
use crate::settings::{OffsetReset, ShareSettings};
use crate::shares::{AcquireLimits, AcquiredRecords, InFlightRecords, ShareError};
use crate::topics::{TopicError, TopicRef};

pub struct ShareFetch<'a> {
    pub broker: &'a Broker,
    pub access: Access<'a>,
    pub backlog: &'a ResponseMemory,
    pub group: &'a Str,
    /// It is kept, so it must not be a slice of the request.
    pub member: &'a Str,
    pub settings: ShareSettings,
    pub appetite: AcquireLimits,
    pub max_bytes: usize,
    /// Rises with what is written. The reply has to wait for it.
    pub ticket: Ticket,
}

pub struct Delivery {
    pub records: Records,
    pub grants: Vec<AcquiredRecords>,
}

enum Take {
    Got(Delivery),
    /// It has passed over offsets with nothing to deliver, and there may be more.
    Again,
    /// The watch is told of any change. Also gives when a lock expires.
    Wait(Option<i64>),
}

impl ShareFetch<'_> {
    /// Chooses the start of those that have none. A fetch that gets its fill elsewhere may not reach them for long, and
    /// `latest` would pass over what came meanwhile. Errors are told when a fetch does reach them.
    pub async fn begin(&mut self, partitions: &[Partition]) {
        for &(id, index) in partitions {
            if let Ok(topic) = self.broker.topics.with_id(id)
                && let Ok(log) = topic.partition(index)
            {
                let _ = self.start(&mut self.broker.hold(self.group, (id, index)).await, log).await;
            }
        }
    }

    /// Gives the partitions that have records or errors. Waits until `give_up` at the longest.
    pub async fn run(
        &mut self,
        mut partitions: Vec<Partition>,
        give_up: impl Future,
    ) -> Vec<(Partition, Result<Delivery, FetchError>)> {
        // So that the first cannot starve the others.
        let first = fastrand::usize(..partitions.len().max(1));
        partitions.rotate_left(first);
        let (watch, mut give_up) = (Arc::new(Watch::default()), pin!(give_up));
        let (mut due, mut expiries) = (BTreeSet::from_iter(0..partitions.len() as u64), BTreeSet::new());
        loop {
            let (mut answers, mut room, mut appetite) =
                (Vec::new(), FetchBudget::new(self.backlog, self.max_bytes), self.appetite);
            for token in std::mem::take(&mut due) {
                if appetite.max_records <= 0 || (room.bytes() > 0 && room.left() == 0) {
                    break;
                }
                let partition = partitions[token as usize];
                match self.take(partition, appetite, &room, (&watch, token)).await {
                    Ok(Take::Got(delivery)) => {
                        appetite.max_records -=
                            delivery.grants.iter().map(|it| it.offsets.end - it.offsets.start).sum::<i64>();
                        room.fill(&delivery.records);
                        answers.push((partition, Ok(delivery)));
                    }
                    Ok(Take::Again) => _ = due.insert(token),
                    Ok(Take::Wait(expiry_ms)) => expiries.extend(expiry_ms.map(|ms| (ms, token))),
                    Err(error) => answers.push((partition, Err(error))),
                }
                tokio::task::coop::consume_budget().await;
            }
            if !answers.is_empty() {
                return answers;
            }
            let left_ms = expiries.first().map(|(ms, _)| (ms - now().steady_ms).max(0) as u64);
            tokio::select! {
                biased;
                _ = &mut give_up => return answers,
                () = std::future::ready(()), if !due.is_empty() => {}
                () = watch.wait() => {}
                () = tokio::time::sleep(Duration::from_millis(left_ms.unwrap_or(0))), if left_ms.is_some() => {}
            }
            due.extend(watch.take_changed());
            due.extend(expiries.extract_if(.., |(ms, _)| *ms <= now().steady_ms).map(|(_, token)| token));
        }
    }

    async fn take(
        &mut self,
        partition: Partition,
        appetite: AcquireLimits,
        room: &FetchBudget<'_>,
        watch: (&Arc<Watch>, u64),
    ) -> Result<Take, FetchError> {
        let (broker, settings) = (self.broker, self.settings);
        let topic = self.access.find_topic(Operation::Read, &broker.topics, &TopicRef::Id(partition.0))?;
        // It was there when it entered the session.
        let topic = topic.or(Err(TopicError::Unknown))?;
        let (log, mut held) = (topic.partition(partition.1)?, broker.hold(self.group, partition).await);
        self.start(&mut held, log).await?;
        let mut window = held.current(&settings).ok_or(ShareError::NotAssigned)?;
        let isolation = if settings.reads_committed { IsolationLevel::Committed } else { IsolationLevel::Uncommitted };
        let mut outcome = Take::Wait(window.next_expiry_ms());
        if let Some(plan) =
            window.plan(appetite, &settings).filter(|plan| log.has_or_watch(plan.offsets().start, isolation, watch))
        {
            let (offsets, limit) =
                (plan.offsets(), ReadLimit { isolation, max_bytes: room.left(), at_least_one: room.bytes() == 0 });
            let found = match broker.pools.read.attempt(|on| log.read_batches(offsets.clone(), limit, on)).await {
                // Retention has overtaken it.
                Err(crate::log::LogError::OutOfRange { .. }) => return Ok(Take::Again),
                found => found?,
            };
            let batches = Vec::from_iter(found.batches.iter().map(|batch| batch.base_offset..batch.next_offset()));
            let (void, expires_ms) = (void_in(&found, offsets.start), now().steady_ms + i64::from(settings.lock_ms));
            let grants = window.acquire(plan, (&batches, &void), self.member, expires_ms);
            outcome = match grants.is_empty() {
                false => Take::Got(Delivery { records: found.records, grants }),
                true if void.is_empty() => outcome,
                true => Take::Again,
            };
        }
        held.replace(Some(window)).await?;
        if let Take::Wait(_) = outcome {
            held.queue.watchers.add(watch.0, watch.1);
        }
        Ok(outcome)
    }

    /// Gives the queue a window if it has none.
    async fn start(&mut self, held: &mut SharePartitionGuard<'_>, log: &Log) -> Result<(), FetchError> {
        if held.queue.window.is_some() {
            return Ok(());
        } else if !held.is_known_to_group().await {
            return Err(ShareError::NotAssigned.into());
        }
        let bounds = log.offset_snapshot();
        let first = match self.settings.reset {
            OffsetReset::Earliest => bounds.log_start_offset,
            OffsetReset::Latest => bounds.high_watermark,
            OffsetReset::Ago(ms) => {
                let found =
                    self.broker.pools.read.run(|| log.find_by_time(now().wall_ms.saturating_sub(ms).max(0))).await?;
                found.map_or(bounds.high_watermark, |found| found.offset)
            }
        };
        held.replace(Some(InFlightRecords::at(first))).await?;
        // Or a start after a crash could choose a later one, and the records in between would be lost.
        self.ticket = self.ticket.max(held.queue.ticket);
        Ok(())
    }
}

/// The offsets from `from` on that have nothing to deliver: before the first batch, in empty batches, and in aborted
/// transactions. As with Kafka, markers and the gaps between batches are handed out, and clients acknowledge them.
fn void_in(found: &LogReadInfo, from: Offset) -> Vec<Range<Offset>> {
    let first = found.batches.first().map_or(found.next, |batch| batch.base_offset);
    let (mut void, mut aborting) = (Vec::from_iter((from < first).then_some(from..first)), HashSet::new());
    let mut aborted = found.aborted.iter().peekable();
    for batch in &found.batches {
        while let Some(begun) = aborted.next_if(|it| it.first_offset <= batch.last_offset()) {
            aborting.insert(begun.producer_id);
        }
        if batch.has(BatchHeader::CONTROL) {
            aborting.remove(&batch.producer_id);
        }
        if batch.count == 0 || (batch.has(BatchHeader::TRANSACTIONAL) && aborting.contains(&batch.producer_id)) {
            void.push(batch.base_offset..batch.next_offset());
        }
    }
    void
}
