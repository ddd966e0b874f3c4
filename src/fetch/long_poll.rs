//! One fetch: it reads the due partitions, and if that gives too little, it waits for more and reads again.
//!
//! A partition whose records are in the object store never holds up the others. Its read only starts a download, and
//! the fetch waits for that as it waits for new records.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use super::replica::{keep_consumer_position, standbys_have};
use super::session::{CachedPartition, ReadStart};
use super::{FetchBudget, FetchError, FetchReplicas, FetchRole, FetchSession, RequestedPartition};
use crate::blocking::BlockingPool;
use crate::log::{IsolationLevel, Log, LogError, LogOffsetSnapshot, LogReadInfo, NotLeader, ReadLimit};
use crate::memory::{DecompressionMemory, MemoryBudget, MemoryUse};
use crate::protocol::{LeaderEpoch, Offset, OffsetAndEpoch};
use crate::remote::{RemoteFetch, RemoteReadError, RemoteReader, RemoteReads};
use crate::security::{Access, Operation};
use crate::topics::{Topic, TopicRef, Topics};

/// The limits that apply to a fetch as a whole.
pub struct FetchLimits {
    pub isolation: IsolationLevel,
    /// The fetch waits until it can return this many bytes of records.
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_wait_ms: i32,
}

/// What a fetch found in one partition.
pub enum Fetched {
    Records(LogReadInfo),
    /// The records have not arrived from the object store yet.
    Downloading {
        offsets: LogOffsetSnapshot,
    },
    /// The client has read records that the log has lost. They begin at `end`, where the log's `epoch` ended.
    Diverged {
        offsets: LogOffsetSnapshot,
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// The client should read from this standby, which is nearer to it.
    Redirected {
        offsets: LogOffsetSnapshot,
        node_id: i32,
    },
}

/// What the response says about one partition.
pub struct FetchPartitionResult {
    pub topic: TopicRef,
    pub partition: i32,
    pub result: Result<Fetched, FetchError>,
}

/// The outcome of reading every due partition once.
#[derive(Default)]
struct ReadPass {
    reads: Vec<PartitionRead>,
    /// Whether the response should be sent now, because waiting could not improve it.
    is_complete: bool,
    has_records: bool,
    is_downloading: bool,
    has_failed_download: bool,
}

/// A fetch's reads of tiered segments. Most fetches have none, so this is allocated at the first.
type LazyRemoteReads<'a> = Option<Box<RemoteReads<'a>>>;

struct PartitionRead {
    token: u64,
    result: Result<Fetched, FetchError>,
}

/// The topic that was last looked up and authorized. The partitions of a topic mostly follow each other, and so share
/// one lookup.
struct LastTopic {
    reference: TopicRef,
    topic: Arc<Topic>,
}

/// Everything that one fetch needs besides its session.
pub struct LongPoll<'a> {
    pub topics: &'a Topics,
    /// The client's rights, which are checked again at every read.
    pub access: Access<'a>,
    /// The pool for reads that have to wait for the disk.
    pub read_pool: &'a BlockingPool,
    pub memory: &'a Arc<MemoryBudget>,
    pub limits: FetchLimits,
    /// Whether the session is kept for another request.
    pub keeps_session: bool,
    /// This is `None` on a single node.
    pub replicas: Option<&'a dyn FetchReplicas>,
    /// This is `None` without object storage.
    pub remote: Option<&'a RemoteReader>,
}

impl<'a> LongPoll<'a> {
    /// Returns the partitions about which the client has something to learn. If there are too few records, it waits for
    /// more. `timeout` returns a future that completes after so many milliseconds, or when the wait has to end sooner.
    pub async fn run<F: Future>(
        &self,
        session: &mut FetchSession,
        timeout: impl Fn(i32) -> F,
    ) -> Vec<FetchPartitionResult> {
        let mut remote_reads = None;
        let mut pass = self.read_due_partitions(session, &mut remote_reads).await;

        let should_wait = !pass.is_complete && !session.partitions.is_empty();
        if should_wait && (pass.is_downloading || pass.has_failed_download) {
            // The future is boxed, so that it does not enlarge the future of every fetch.
            pass = Box::pin(self.wait_for_downloads(session, pass, &mut remote_reads, &timeout)).await;
        } else if should_wait && self.limits.max_wait_ms > 0 {
            // The records that were read must not hold memory and files during the wait.
            drop(pass);
            self.wait_for_min_bytes(session, self.limits.min_bytes, timeout(self.limits.max_wait_ms)).await;
            FetchBudget::wait_for_room(self.memory).await;
            pass = self.read_due_partitions(session, &mut remote_reads).await;
        }
        self.finish(session, pass)
    }

    /// Reads again whenever a download has ended, until there is enough to answer with or the client's wait is over. A
    /// fetch that has no records at all by then goes on waiting until `remote.fetch.max.wait.ms` has passed too.
    ///
    /// A download that had failed before the fetch began is reported only after one wait, which ends soon. Some clients
    /// fetch again at once after an error.
    async fn wait_for_downloads<F: Future>(
        &self,
        session: &mut FetchSession,
        mut pass: ReadPass,
        remote_reads: &mut LazyRemoteReads<'a>,
        timeout: &impl Fn(i32) -> F,
    ) -> ReadPass {
        let Some(reader) = self.remote else { return pass };
        let mut client_timeout = pin!(timeout(self.limits.max_wait_ms));
        let mut remote_timeout = pin!(timeout(reader.fetch_max_wait_ms()));
        let mut is_client_wait_over = self.limits.max_wait_ms <= 0 || self.limits.min_bytes == 0;
        let mut is_remote_wait_over = false;

        loop {
            let may_outlast_client_wait = pass.is_downloading && !pass.has_records && !is_remote_wait_over;
            if is_client_wait_over && !may_outlast_client_wait {
                return pass;
            }
            let Some(reads) = remote_reads else { return pass };
            let min_bytes = if is_client_wait_over { 1 } else { self.limits.min_bytes };
            let awaits_store = pass.is_downloading || pass.has_failed_download;
            drop(pass);

            let mut has_min_bytes = false;
            tokio::select! {
                biased;
                _ = &mut client_timeout, if !is_client_wait_over => is_client_wait_over = true,
                _ = &mut remote_timeout, if !is_remote_wait_over => is_remote_wait_over = true,
                () = self.wait_for_min_bytes(session, min_bytes, pending::<()>()) => has_min_bytes = true,
                () = reads.wait(), if awaits_store => {}
            }

            FetchBudget::wait_for_room(self.memory).await;
            pass = self.read_due_partitions(session, remote_reads).await;
            if pass.is_complete || pass.has_failed_download || has_min_bytes {
                return pass;
            }
        }
    }

    async fn read_due_partitions(
        &self,
        session: &mut FetchSession,
        remote_reads: &mut LazyRemoteReads<'a>,
    ) -> ReadPass {
        session.mark_changed_due();
        session.mark_all_due_if_acls_changed(self.access.version());
        let role = self.replicas.map_or(Ok(FetchRole::Leader), FetchReplicas::role);
        if role.is_err() {
            session.mark_all_due();
        }

        let mut pass = ReadPass { reads: Vec::with_capacity(session.due.len()), ..ReadPass::default() };
        let mut budget = FetchBudget::new(self.memory, self.limits.max_bytes);
        let mut last_topic = None;
        for &token in &session.due {
            let Some(partition) = session.partitions.get_mut(&token) else { continue };
            let remaining_bytes = budget.remaining_bytes();
            let mut limit = ReadLimit {
                isolation: self.limits.isolation,
                max_bytes: remaining_bytes.min(partition.requested.max_bytes),
                // Until the response has a record to give, it takes a batch of any size.
                at_least_one: !pass.has_records,
            };

            let mut result = self.read_partition(partition, role, limit, &budget, &mut last_topic, remote_reads).await;
            // Only the response's first batch may exceed the limit without giving a record. Otherwise every partition
            // could add such a batch.
            if budget.used_bytes() > 0 && exceeds_limit_without_record(&result, limit) {
                limit.at_least_one = false;
                result = self.read_partition(partition, role, limit, &budget, &mut last_topic, remote_reads).await;
            }
            if role == Ok(FetchRole::Standby) {
                result = keep_consumer_position(result);
            }

            match &result {
                Ok(Fetched::Records(read)) => {
                    budget.add_records(&read.records);
                    if !read.records.is_empty() && !read.has_only_empty_batches {
                        pass.has_records = true;
                    }
                    let was_limited_by_budget = read.has_more && remaining_bytes < partition.requested.max_bytes;
                    // A read returns one block of a tiered segment at most, however long the fetch waits.
                    let was_limited_by_block = partition.is_remote && read.has_more;
                    if was_limited_by_budget || was_limited_by_block {
                        pass.is_complete = true;
                    }
                }
                Ok(Fetched::Downloading { .. }) => pass.is_downloading = true,
                Err(FetchError::Remote(_)) => pass.has_failed_download = true,
                // The client hears of anything else at once.
                Ok(Fetched::Diverged { .. } | Fetched::Redirected { .. }) | Err(_) => pass.is_complete = true,
            }
            pass.reads.push(PartitionRead { token, result });

            // A fetch of many partitions must let the worker's other tasks run.
            tokio::task::coop::consume_budget().await;
        }

        if let Some(reads) = remote_reads {
            reads.start_downloads();
        }
        let has_only_downloads = pass.is_downloading && !pass.has_records;
        if budget.used_bytes() >= self.limits.min_bytes && !has_only_downloads {
            pass.is_complete = true;
        }
        pass
    }

    async fn read_partition(
        &self,
        partition: &mut CachedPartition,
        role: Result<FetchRole, NotLeader>,
        limit: ReadLimit,
        budget: &FetchBudget<'_>,
        last_topic: &mut Option<LastTopic>,
        remote_reads: &mut LazyRemoteReads<'a>,
    ) -> Result<Fetched, FetchError> {
        partition.last_read = None;
        partition.is_remote = false;
        partition.available_bytes = 0;
        let requested = partition.requested;

        let topic = match self.find_authorized_topic(&partition.topic, last_topic) {
            // A node that may not serve does not know which topics exist either.
            Ok(_) | Err(FetchError::Topic(_)) if role.is_err() => return Err(NotLeader.into()),
            found => found?,
        };
        let log = topic.partition(partition.index)?;
        topic.check_leader_epoch(requested.current_leader_epoch)?;
        if let Some(diverged) = find_divergence(log, &requested)? {
            return Ok(diverged);
        }
        if role == Ok(FetchRole::Leader)
            && let Some(node_id) = self.replicas.and_then(|replicas| replicas.nearer_standby(topic, partition.index))
            && standbys_have(log, requested.offset)
        {
            return Ok(Fetched::Redirected { offsets: log.offset_snapshot(), node_id });
        }

        let mut offset = requested.offset;
        loop {
            let result = log.read_on_pool(offset, limit, self.read_pool, self.decompression_memory(budget)).await;
            let (Err(LogError::Remote(segment)), Some(reader)) = (&result, self.remote) else {
                let read = result?;
                partition.last_read = Some(ReadStart { log: log.clone(), position: read.read_position });
                return Ok(Fetched::Records(read));
            };

            let reads = remote_reads.get_or_insert_with(|| Box::new(RemoteReads::new(reader)));
            let fetched = match reads.read(log, segment, offset, limit) {
                Ok(RemoteFetch::ContinueAt(next_offset)) => {
                    offset = next_offset;
                    continue;
                }
                Ok(RemoteFetch::Records(read)) => Ok(Fetched::Records(read)),
                Err(RemoteReadError::NotDownloaded) => Ok(Fetched::Downloading { offsets: log.offset_snapshot() }),
                Err(error) => Err(error.into()),
            };
            partition.is_remote = true;
            return fetched;
        }
    }

    /// Returns how a read is charged if it has to look into a compressed batch. A fetch waits for that memory only if
    /// it holds nothing that others may be waiting for: room for records, or the place of the one large request.
    fn decompression_memory(&self, budget: &FetchBudget<'_>) -> DecompressionMemory<'_> {
        let may_be_large_request = self.memory.used(MemoryUse::LargeDecodedRequest) > 0;
        DecompressionMemory { budget: self.memory, may_wait: budget.used_bytes() == 0 && !may_be_large_request }
    }

    /// Returns the topic if the client may read it, and leaves it in `last_topic` for the next partition.
    fn find_authorized_topic<'t>(
        &self,
        reference: &TopicRef,
        last_topic: &'t mut Option<LastTopic>,
    ) -> Result<&'t Topic, FetchError> {
        let found = match last_topic.take_if(|last| last.reference == *reference) {
            Some(same) => same,
            None => {
                let topic = self.access.find_topic(Operation::Read, self.topics, reference)??;
                LastTopic { reference: reference.clone(), topic }
            }
        };
        Ok(&last_topic.insert(found).topic)
    }

    /// Waits until the partitions have `min_bytes` to read, until a read of one would fail, or until `deadline`
    /// completes. It counts the bytes as they arrive, without reading them.
    async fn wait_for_min_bytes(&self, session: &mut FetchSession, min_bytes: usize, deadline: impl Future) {
        let mut deadline = pin!(deadline);
        let mut tokens_to_count = session.due.clone();
        let mut available_bytes = 0;
        loop {
            for token in tokens_to_count {
                let Some(partition) = session.partitions.get_mut(&token) else { continue };
                if partition.is_remote {
                    continue;
                }
                available_bytes -= partition.available_bytes;
                let Ok(offsets) = partition.count_and_watch(&session.watch, token) else { return };
                let is_out_of_range = partition.requested.offset < offsets.log_start_offset;
                if is_out_of_range {
                    return;
                }
                available_bytes += partition.available_bytes;
            }
            if available_bytes >= min_bytes {
                return;
            }

            tokio::select! {
                biased;
                _ = &mut deadline => return,
                () = session.watch.wait() => tokens_to_count = session.mark_changed_due(),
            }
        }
    }

    /// Decides which partitions are due at the session's next request, and returns those that go into this response.
    fn finish(&self, session: &mut FetchSession, pass: ReadPass) -> Vec<FetchPartitionResult> {
        let mut results = Vec::new();
        let mut tokens_with_records = Vec::new();
        session.due.clear();

        for PartitionRead { token, result } in pass.reads {
            let Some(partition) = session.partitions.get_mut(&token) else { continue };
            let (read, offsets) = match &result {
                Ok(Fetched::Records(read)) => (Some(read), Some(read.offset_snapshot)),
                Ok(Fetched::Downloading { offsets }) => (None, Some(*offsets)),
                Ok(Fetched::Diverged { .. } | Fetched::Redirected { .. }) | Err(_) => (None, None),
            };
            let has_records = read.is_some_and(|read| !read.records.is_empty());
            let is_caught_up = read.is_some_and(|read| !read.has_more);

            if has_records {
                tokens_with_records.push(token);
            } else if self.keeps_session
                && is_caught_up
                && partition.count_and_watch(&session.watch, token).ok() == offsets
            {
                // The log has not changed since the read, and its next change will make the partition due again.
                partition.is_due = false;
                partition.available_bytes = 0;
            } else {
                session.due.push(token);
            }

            let must_respond = has_records || offsets.is_none() || offsets != partition.reported_offsets;
            partition.reported_offsets = offsets;
            if must_respond {
                results.push(FetchPartitionResult {
                    topic: partition.topic.clone(),
                    partition: partition.index,
                    result,
                });
            }
        }

        // Partitions that gave records are read last next time, so that a size limit starves no partition.
        session.due.append(&mut tokens_with_records);
        results
    }
}

fn exceeds_limit_without_record(result: &Result<Fetched, FetchError>, limit: ReadLimit) -> bool {
    matches!(result, Ok(Fetched::Records(read)) if read.has_only_empty_batches && read.records.len() > limit.max_bytes)
}

/// Returns `Fetched::Diverged` if the epoch of the client's last record shows that the log has lost records that the
/// client has read.
fn find_divergence(log: &Log, requested: &RequestedPartition) -> Result<Option<Fetched>, LogError> {
    let names_last_epoch = requested.last_fetched_epoch > LeaderEpoch::NONE;
    if !names_last_epoch {
        return Ok(None);
    }

    let offsets = log.offset_snapshot();
    let Some(OffsetAndEpoch { offset: end, epoch }) = log.end_of_epoch(requested.last_fetched_epoch) else {
        return Err(LogError::OutOfRange {
            offset: requested.offset,
            start: offsets.log_start_offset,
            end: offsets.high_watermark,
        });
    };

    // An offset before the log's start is left to the read, which reports it as out of range.
    let is_in_range = requested.offset >= offsets.log_start_offset;
    let has_diverged = epoch < requested.last_fetched_epoch || end < requested.offset;
    if is_in_range && has_diverged {
        return Ok(Some(Fetched::Diverged { offsets, epoch, end }));
    }
    Ok(None)
}
