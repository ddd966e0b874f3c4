//! Runs the share groups' windows: keeps each under a lock of its own, and writes every change before it counts.
//!
//! The group coordinator says in which partitions a group has state, and is asked only while the window's lock is held.
//! There is no timer: a lock expires when its window is next looked at, and a waiting fetch looks when one is due.

mod fetch;
mod sessions;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dashmap::DashMap;
pub use fetch::{Delivery, ShareFetch};
pub use sessions::{CLOSING, OPENING, ShareSessions};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::clock::now;
use super::internal_topic::StateTopic;
use super::{Broker, OpenError};
use crate::groups::{Groups, Partition};
use crate::log::{Log, Ticket, Watchers};
use crate::protocol::{Offset, Str, owned, uuid_text};
use crate::record::BatchHeader;
use crate::settings::{InternalTopicSettings, ShareSettings};
use crate::shares::{AcknowledgeType, InFlightRecords, ShareError, SharePartitionKey, tombstone};
use crate::topics::{Topics, name};

/// In all windows, each of which counts as a few besides its own. That comes to about 128 MiB.
const MAX_RUNS: usize = 1_000_000;
const RUNS_PER_WINDOW: usize = 4;
const RUN_BYTES: usize = 128;

#[derive(Default)]
struct SharePartition {
    /// `None` until its start is chosen.
    window: Option<InFlightRecords>,
    /// Whether it has been taken out of `ShareCoordinator::queues`.
    is_gone: bool,
    /// The fetches that wait for records to become free.
    watchers: Watchers,
    /// Of its last record.
    ticket: Ticket,
}

pub struct ShareCoordinator {
    queues: DashMap<(Str, Partition), Arc<Mutex<SharePartition>>>,
    runs: AtomicUsize,
    pub sessions: ShareSessions,
    pub topic: StateTopic,
}

/// Each window has a copy of its group's id.
fn weight(group: &str, window: Option<&InFlightRecords>) -> usize {
    window.map_or(0, |window| RUNS_PER_WINDOW + group.len() / RUN_BYTES + window.run_count())
}

/// A copy of the window as it is by now: within its log, and without the locks that have expired.
fn as_of_now(window: &InFlightRecords, log: Option<&Log>, settings: &ShareSettings) -> InFlightRecords {
    let mut window = window.clone();
    if let Some(bounds) = log.map(Log::offset_snapshot) {
        window.fit(bounds.log_start_offset..bounds.high_watermark);
    }
    window.expire(now().steady_ms, settings);
    window
}

/// The start of the window and the lag, by now. An offset that was set past the end is told as it was set.
fn position(window: &InFlightRecords, log: &Log, settings: &ShareSettings) -> (Offset, i64) {
    let (current, end) = (as_of_now(window, Some(log), settings), log.offset_snapshot().high_watermark);
    (current.start().max(window.start()), current.lag(end))
}

impl ShareCoordinator {
    /// Blocks.
    pub(super) fn load(topics: &Topics, settings: &InternalTopicSettings) -> Result<Self, OpenError> {
        let (topic, mut found) = (StateTopic::new(name::SHARE_GROUP_STATE, settings.clone()), HashMap::new());
        topic.replay(topics, |_, batch, key, value| match batch.has(BatchHeader::CONTROL) {
            // A client can have a marker written to any partition, these too.
            true => Some(()),
            false => InFlightRecords::from_record(key, value)
                .map(|(key, it)| _ = found.insert((key.group_id, (key.topic_id, key.partition)), it)),
        })?;
        found.retain(|_, window| window.is_some());
        let runs = found.iter().map(|((group, _), window)| weight(group, window.as_ref())).sum::<usize>().into();
        let queues = found
            .into_iter()
            .map(|(key, window)| (key, Arc::new(SharePartition { window, ..SharePartition::default() }.into())))
            .collect();
        Ok(Self { queues, runs, sessions: ShareSessions::default(), topic })
    }
}

/// A queue while its lock is held. One without a window is forgotten when this is dropped.
struct SharePartitionGuard<'a> {
    broker: &'a Broker,
    group: &'a Str,
    partition: Partition,
    queue: OwnedMutexGuard<SharePartition>,
}

impl Drop for SharePartitionGuard<'_> {
    fn drop(&mut self) {
        if self.queue.window.is_none() {
            self.queue.is_gone = true;
            self.broker.shares.queues.remove(&(self.group.clone(), self.partition));
        }
    }
}

impl SharePartitionGuard<'_> {
    fn current(&self, settings: &ShareSettings) -> Option<InFlightRecords> {
        let topic = self.broker.topics.with_id(self.partition.0).ok();
        let log = topic.as_ref().and_then(|topic| topic.partition(self.partition.1).ok());
        Some(as_of_now(self.queue.window.as_ref()?, log.map(|log| &**log), settings))
    }

    /// Makes this the window, once what has to be stored of it is written.
    async fn replace(&mut self, new: Option<InFlightRecords>) -> Result<(), ShareError> {
        let (shares, old) = (&self.broker.shares, self.queue.window.as_ref());
        let (before, after) = (weight(self.group, old), weight(self.group, new.as_ref()));
        // A window that holds little may always go on, whatever the others hold.
        if after > before && (before == 0 || after > 16 * RUNS_PER_WINDOW) && shares.runs.load(Relaxed) > MAX_RUNS {
            return Err(ShareError::Full);
        }
        if !old.zip(new.as_ref()).map_or(before == after, |(old, new)| old.is_stored_as(new)) {
            let key = SharePartitionKey {
                group_id: self.group.clone(),
                topic_id: self.partition.0,
                partition: self.partition.1,
            };
            let entry = new.as_ref().map_or_else(|| tombstone(&key), |window| window.to_record(&key, now().wall_ms));
            let place = format!("{}:{}:{}", key.group_id, uuid_text(key.topic_id), key.partition);
            self.queue.ticket =
                self.broker.append_internal(&shares.topic, &place, entry).await.ok_or(ShareError::Unavailable)?;
            // Records have become free, or there is room for more.
            self.queue.watchers.wake();
        }
        shares.runs.fetch_add(after.wrapping_sub(before), Relaxed);
        self.queue.window = new;
        Ok(())
    }

    /// The answer is durable when it is given.
    async fn is_known_to_group(&self) -> bool {
        let is_known =
            |groups: &Groups| groups.shared_partitions(self.group).is_ok_and(|it| it.contains(&self.partition));
        let (ticket, is_known) = self.broker.with_groups(|groups, _| is_known(groups)).await;
        self.broker.log_manager.wait_durable(ticket).await;
        is_known
    }
}

impl Broker {
    async fn hold<'a>(&'a self, group: &'a Str, partition: Partition) -> SharePartitionGuard<'a> {
        loop {
            let (queues, key) = (&self.shares.queues, (group.clone(), partition));
            let found = queues.get(&key).map(|queue| queue.clone());
            let queue = found
                .unwrap_or_else(|| queues.entry((owned(group), partition)).or_default().clone())
                .lock_owned()
                .await;
            if !queue.is_gone {
                return SharePartitionGuard { broker: self, group, partition, queue };
            }
        }
    }

    /// All or nothing. It may be answered once the ticket is complete.
    pub async fn acknowledge(
        &self,
        group: &Str,
        member: &str,
        partition: Partition,
        verdicts: &[(Range<Offset>, AcknowledgeType)],
    ) -> Result<Ticket, ShareError> {
        let (mut held, settings) = (self.hold(group, partition).await, self.live.of_share_group(group));
        let mut window = held.current(&settings).ok_or(ShareError::NotAssigned)?;
        window.acknowledge(member, verdicts, now().steady_ms, &settings)?;
        held.replace(Some(window)).await.map(|()| held.queue.ticket)
    }

    /// What cannot be written is left to the locks' expiry.
    pub async fn release_records(&self, group: &Str, member: &str, partitions: Vec<Partition>) {
        let settings = self.live.of_share_group(group);
        for partition in partitions {
            let mut held = self.hold(group, partition).await;
            if let Some(mut window) = held.current(&settings) {
                window.release_all(member, &settings);
                let _ = held.replace(Some(window)).await;
            }
        }
    }

    /// The start of the window, and the lag. They may be told once the ticket is complete.
    pub async fn share_position(&self, group: &Str, partition: Partition, log: &Log) -> Option<(Ticket, Offset, i64)> {
        let held = self.hold(group, partition).await;
        let (start, lag) = position(held.queue.window.as_ref()?, log, &self.live.of_share_group(group));
        Some((held.queue.ticket, start, lag))
    }

    /// The same for all windows of a share group, by topic and partition. Blocks.
    pub fn peek_at_shares(&self, group: &Str) -> Vec<(Str, i32, Offset, i64)> {
        let partitions = self.peek_at_groups(|groups, _| groups.shared_partitions(group).cloned().unwrap_or_default());
        let settings = self.live.of_share_group(group);
        let peek = |(id, index): Partition| {
            let (queue, topic) =
                (self.shares.queues.get(&(group.clone(), (id, index)))?.clone(), self.topics.with_id(id).ok()?);
            let (start, lag) =
                position(queue.blocking_lock().window.as_ref()?, topic.partition(index).ok()?, &settings);
            Some((topic.name.clone(), index, start, lag))
        };
        let mut all = Vec::from_iter(partitions.into_iter().filter_map(peek));
        all.sort();
        all
    }

    /// Forgets all that the group has done in the partition, and has it begin at this offset, or else as a new one would.
    pub async fn restart_share(
        &self,
        group: &Str,
        partition: Partition,
        start: Option<Offset>,
    ) -> Result<Ticket, ShareError> {
        let mut held = self.hold(group, partition).await;
        if !held.is_known_to_group().await {
            return Err(ShareError::NotAssigned);
        }
        held.replace(start.map(InFlightRecords::at)).await.map(|()| held.queue.ticket)
    }

    /// Drops the windows that their groups no longer have, and fits the others to their logs, which may have lost their
    /// tails. What cannot be written is left for the next time.
    pub async fn tidy_shares(&self, is_affected: impl Fn(&Str, Partition) -> bool) {
        let keys =
            self.shares.queues.iter().map(|queue| queue.key().clone()).filter(|(group, it)| is_affected(group, *it));
        let mut ticket = Ticket::DONE;
        for (group, partition) in Vec::from_iter(keys) {
            let mut held = self.hold(&group, partition).await;
            let kept =
                if held.is_known_to_group().await { held.current(&self.live.of_share_group(&group)) } else { None };
            let _ = held.replace(kept).await;
            ticket = ticket.max(held.queue.ticket);
        }
        self.log_manager.wait_durable(ticket).await;
    }
}
