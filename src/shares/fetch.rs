//! One share fetch. It acquires what is available in its partitions, and if that is nothing, waits until something
//! may be.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::acquire::AcquirePlan;
use super::guard::SharePartitionGuard;
use super::partition::InFlightRecords;
use super::{AcquireLimits, AcquiredRecords, ShareCoordinator, ShareError, ShareSessionKey};
use crate::coordinator::Time;
use crate::fetch::FetchBudget;
use crate::log::{IsolationLevel, Log, LogError, LogReadInfo, ReadLimit, Ticket, Watch};
use crate::memory::{DecompressionMemory, MemoryBudget};
use crate::protocol::{Offset, Records, TopicIdPartition};
use crate::record::BatchHeader;
use crate::remote::{RemoteReadError, RemoteReads, TimeQuery, search_without_store};
use crate::security::{Access, Denied, Operation};
use crate::settings::{OffsetReset, ShareSettings};
use crate::topics::{TopicError, TopicRef};

/// Why one partition of a share fetch failed.
#[derive(Debug, thiserror::Error)]
pub enum ShareFetchError {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Remote(#[from] RemoteReadError),
    #[error(transparent)]
    Share(#[from] ShareError),
}

pub struct ShareFetch<'a> {
    pub coordinator: &'a ShareCoordinator,
    pub access: Access<'a>,
    pub memory: &'a Arc<MemoryBudget>,
    pub member: &'a ShareSessionKey,
    pub settings: ShareSettings,
    pub limits: AcquireLimits,
    pub max_bytes: usize,
    /// The response has to wait for this ticket. It rises with what the fetch writes.
    pub ticket: Ticket,
    /// This is `None` without object storage. No read waits for the store while it holds a share-partition's lock.
    pub remote_reads: Option<RemoteReads<'a>>,
}

/// What one partition delivers: whole batches, and which of their records the member has acquired.
pub struct Delivery {
    pub records: Records,
    pub acquired: Vec<AcquiredRecords>,
}

type PartitionOutcome = (TopicIdPartition, Result<Delivery, ShareFetchError>);

/// The result of one try to acquire records from one partition.
enum Attempt {
    Delivered(Delivery),
    /// The try passed over offsets with nothing to deliver, and there may be records after them.
    Retry,
    /// Nothing is available. The watch will be told of any change but the expiry of a lock.
    Wait {
        next_expiry_ms: Option<i64>,
    },
}

/// Tracks which partitions of a fetch are worth another try. A partition's token is its index in the fetch's list.
struct PartitionsToTry {
    due: BTreeSet<u64>,
    /// When a lock expires in a partition that had nothing available, and the token of that partition.
    lock_expiries: BTreeSet<(i64, u64)>,
    /// The partitions whose records have not arrived from the object store yet.
    downloading: BTreeSet<u64>,
    watch: Arc<Watch>,
}

impl PartitionsToTry {
    fn with_all_due(partition_count: usize) -> Self {
        Self {
            due: (0..partition_count as u64).collect(),
            lock_expiries: BTreeSet::new(),
            downloading: BTreeSet::new(),
            watch: Arc::default(),
        }
    }

    /// Waits until a partition may be worth another try, and marks those that are as due.
    async fn wait(&mut self) {
        if self.due.is_empty() {
            match self.lock_expiries.first() {
                Some((expiry_ms, _)) => {
                    let left_ms = (expiry_ms - Time::now().steady_ms).max(0) as u64;
                    let _ = tokio::time::timeout(Duration::from_millis(left_ms), self.watch.wait()).await;
                }
                None => self.watch.wait().await,
            }
        }

        self.due.extend(self.watch.take_changed());
        let now_ms = Time::now().steady_ms;
        let expired = self.lock_expiries.extract_if(.., |(expiry_ms, _)| *expiry_ms <= now_ms);
        self.due.extend(expired.map(|(_, token)| token));
    }
}

impl ShareFetch<'_> {
    /// Chooses a start offset for each of the partitions that has none. This cannot wait until a partition is first
    /// read: a fetch that fills up elsewhere may not reach it for long, and `latest` would skip what came meanwhile.
    pub async fn initialize_partitions(&mut self, partitions: &[TopicIdPartition]) {
        let coordinator = self.coordinator;
        for &partition in partitions {
            let Ok(topic) = coordinator.services.topics.get_by_id(partition.topic_id) else { continue };
            let Ok(log) = topic.partition(partition.partition) else { continue };
            let mut guard = coordinator.lock(&self.member.group_id, partition).await;
            // The client is told of an error when a fetch reaches the partition and meets the error again.
            let _ = self.ensure_start_offset(&mut guard, log).await;
        }
        self.start_downloads();
    }

    /// Returns the partitions that have records or errors. If there are none, it waits for one until `give_up`.
    pub async fn run(&mut self, mut partitions: Vec<TopicIdPartition>, give_up: impl Future) -> Vec<PartitionOutcome> {
        // The fetch begins at a random partition, so that the first one cannot starve the others.
        let first = fastrand::usize(..partitions.len().max(1));
        partitions.rotate_left(first);

        let mut to_try = PartitionsToTry::with_all_due(partitions.len());
        let mut give_up = pin!(give_up);
        loop {
            let outcomes = self.try_due_partitions(&partitions, &mut to_try).await;
            self.start_downloads();
            // Failed downloads alone are reported only after one wait, since clients fetch again at once.
            let is_failed_download = |(_, result): &PartitionOutcome| matches!(result, Err(ShareFetchError::Remote(_)));
            if !outcomes.iter().all(is_failed_download) {
                return outcomes;
            }

            let awaits_store = !outcomes.is_empty() || !to_try.downloading.is_empty();
            tokio::select! {
                biased;
                _ = &mut give_up => return outcomes,
                () = to_try.wait() => {}
                () = self.wait_for_downloads(), if awaits_store => {}
            }
            if !outcomes.is_empty() {
                return outcomes;
            }
            to_try.due.append(&mut to_try.downloading);
        }
    }

    fn start_downloads(&mut self) {
        if let Some(reads) = &mut self.remote_reads {
            reads.start_downloads();
        }
    }

    async fn wait_for_downloads(&mut self) {
        if let Some(reads) = &mut self.remote_reads {
            reads.wait().await;
        }
    }

    /// Tries each partition that is due once, until the fetch has as many records or bytes as it asked for.
    async fn try_due_partitions(
        &mut self,
        partitions: &[TopicIdPartition],
        to_try: &mut PartitionsToTry,
    ) -> Vec<PartitionOutcome> {
        let mut outcomes = Vec::new();
        let mut budget = FetchBudget::new(self.memory, self.max_bytes);
        let mut limits = self.limits;

        for token in std::mem::take(&mut to_try.due) {
            let has_all_bytes = budget.used_bytes() > 0 && budget.remaining_bytes() == 0;
            if limits.max_records <= 0 || has_all_bytes {
                if let Some(reads) = &mut self.remote_reads {
                    reads.stop_pass_early();
                }
                break;
            }

            let partition = partitions[token as usize];
            match self.try_partition(partition, limits, &budget, &to_try.watch, token).await {
                Ok(Attempt::Delivered(delivery)) => {
                    limits.max_records -= delivery.acquired.iter().map(AcquiredRecords::count).sum::<i64>();
                    budget.add_records(&delivery.records);
                    outcomes.push((partition, Ok(delivery)));
                }
                Ok(Attempt::Retry) => {
                    to_try.due.insert(token);
                }
                Ok(Attempt::Wait { next_expiry_ms: Some(expiry_ms) }) => {
                    to_try.lock_expiries.insert((expiry_ms, token));
                }
                Ok(Attempt::Wait { next_expiry_ms: None }) => {}
                Err(ShareFetchError::Remote(RemoteReadError::NotDownloaded)) => {
                    to_try.downloading.insert(token);
                }
                Err(error) => outcomes.push((partition, Err(error))),
            }
            tokio::task::coop::consume_budget().await;
        }
        outcomes
    }

    async fn try_partition(
        &mut self,
        partition: TopicIdPartition,
        limits: AcquireLimits,
        budget: &FetchBudget<'_>,
        watch: &Arc<Watch>,
        token: u64,
    ) -> Result<Attempt, ShareFetchError> {
        let coordinator = self.coordinator;
        let topic_ref = TopicRef::Id(partition.topic_id);
        let topic = self.access.find_topic(Operation::Read, &coordinator.services.topics, &topic_ref)?;
        // The topic existed when it entered the session, so the error is that of a deleted topic, not of a wrong id.
        let topic = topic.map_err(|_| TopicError::Unknown)?;
        let log = topic.partition(partition.partition)?;

        let mut guard = coordinator.lock(&self.member.group_id, partition).await;
        self.ensure_start_offset(&mut guard, log).await?;
        let mut in_flight = guard.up_to_date_copy(&self.settings).ok_or(ShareError::NotAssigned)?;

        let mut attempt = Attempt::Wait { next_expiry_ms: in_flight.next_expiry_ms() };
        if let Some(plan) = in_flight.plan_acquire(limits, &self.settings)
            && log.has_records_or_watch(plan.offsets().start, self.isolation(), (watch, token))
        {
            let read = match self.read(log, plan.offsets(), budget).await {
                // Retention has overtaken the plan.
                Err(ShareFetchError::Log(LogError::OutOfRange { .. })) => return Ok(Attempt::Retry),
                result => result?,
            };
            attempt = self.acquire(&mut in_flight, plan, read).unwrap_or(attempt);
        }

        guard.replace(Some(in_flight)).await?;
        if let Attempt::Wait { .. } = attempt {
            guard.add_watcher(watch, token);
        }
        Ok(attempt)
    }

    fn isolation(&self) -> IsolationLevel {
        if self.settings.read_committed { IsolationLevel::Committed } else { IsolationLevel::Uncommitted }
    }

    async fn read(
        &mut self,
        log: &Arc<Log>,
        offsets: Range<Offset>,
        budget: &FetchBudget<'_>,
    ) -> Result<LogReadInfo, ShareFetchError> {
        let limit = ReadLimit {
            isolation: self.isolation(),
            max_bytes: budget.remaining_bytes(),
            at_least_one: budget.used_bytes() == 0,
        };
        let pool = &self.coordinator.services.pools.read;
        let result = pool.try_inline_then_run(|blocking| log.read_batches(offsets.clone(), limit, blocking)).await;
        match (result, &mut self.remote_reads) {
            (Err(LogError::Remote(segment)), Some(reads)) => Ok(reads.read_batches(log, &segment, offsets, limit)?),
            (result, _) => Ok(result?),
        }
    }

    /// Acquires the planned records that the read has found. The result is `None` if that changed nothing.
    fn acquire(&self, in_flight: &mut InFlightRecords, plan: AcquirePlan, read: LogReadInfo) -> Option<Attempt> {
        let batches: Vec<_> = read.batches.iter().map(|batch| batch.base_offset..batch.next_offset()).collect();
        let undeliverable = undeliverable_offsets(&read, plan.offsets().start);
        let expires_ms = Time::now().steady_ms + i64::from(self.settings.record_lock_duration_ms);

        let acquired = in_flight.acquire(plan, &batches, &undeliverable, &self.member.member_id, expires_ms);
        if !acquired.is_empty() {
            Some(Attempt::Delivered(Delivery { records: read.records, acquired }))
        } else if !undeliverable.is_empty() {
            Some(Attempt::Retry)
        } else {
            None
        }
    }

    /// Chooses the share-partition's start offset by `share.auto.offset.reset`, unless it has one.
    async fn ensure_start_offset(
        &mut self,
        guard: &mut SharePartitionGuard<'_>,
        log: &Log,
    ) -> Result<(), ShareFetchError> {
        if guard.has_start_offset() {
            return Ok(());
        }
        if !guard.is_known_to_group().await {
            return Err(ShareError::NotAssigned.into());
        }

        let offsets = log.offset_snapshot();
        let start_offset = match self.settings.auto_offset_reset {
            OffsetReset::Earliest => offsets.log_start_offset,
            OffsetReset::Latest => offsets.high_watermark,
            OffsetReset::ByDuration(duration_ms) => {
                let timestamp = Time::now().wall_ms.saturating_sub(duration_ms).max(0);
                // The search must not wait for memory, because it holds the share-partition's lock.
                let memory = DecompressionMemory { budget: self.memory, may_wait: false };
                let query = TimeQuery::AtOrAfter(timestamp);
                let found = match &mut self.remote_reads {
                    Some(reads) => Box::pin(reads.search(log, query, memory)).await?,
                    None => search_without_store(log, query, memory).await?,
                };
                found.map_or(offsets.high_watermark, |found| found.offset)
            }
        };
        guard.replace(Some(InFlightRecords::starting_at(start_offset))).await?;

        // The response waits until the choice is durable. Otherwise the broker could choose a later offset after a
        // crash, and the records in between would never be delivered.
        self.ticket = self.ticket.max(guard.ticket());
        Ok(())
    }
}

/// Returns the offsets from `from` on that have nothing to deliver: those before the first batch, in empty batches,
/// and in aborted transactions. As in Kafka, markers and the gaps between batches are handed out, and clients
/// acknowledge them.
fn undeliverable_offsets(read: &LogReadInfo, from: Offset) -> Vec<Range<Offset>> {
    let mut undeliverable = Vec::new();
    let first_batch_offset = read.batches.first().map_or(read.next_offset, |batch| batch.base_offset);
    if from < first_batch_offset {
        undeliverable.push(from..first_batch_offset);
    }

    let mut aborted_txns = read.aborted_txns.iter().peekable();
    let mut aborting_producers = HashSet::new();
    for batch in &read.batches {
        while let Some(begun) = aborted_txns.next_if(|txn| txn.first_offset <= batch.last_offset()) {
            aborting_producers.insert(begun.producer_id);
        }
        if batch.has_flag(BatchHeader::CONTROL) {
            aborting_producers.remove(&batch.producer_id);
        }

        let is_aborted = batch.has_flag(BatchHeader::TRANSACTIONAL) && aborting_producers.contains(&batch.producer_id);
        if batch.record_count == 0 || is_aborted {
            undeliverable.push(batch.base_offset..batch.next_offset());
        }
    }
    undeliverable
}
