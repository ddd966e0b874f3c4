//! ListOffsets finds the first offset at or after a timestamp. Negative timestamps stand for special offsets, each
//! known from some version on. v0 answers with a list of offsets, which has one entry here.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::common::{ApiError, Context, duplicates, isolation_level};
use crate::log::{IsolationLevel, Log, TimestampAndOffset};
use crate::protocol::messages::list_offsets::*;
use crate::protocol::{ErrorCode, Offset};
use crate::remote::{TimeQuery, search_log};
use crate::security::{Access, Operation, Resource};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

const MAX_TIMESTAMP_SINCE: i16 = 7;
const EARLIEST_LOCAL_SINCE: i16 = 8;
const LATEST_TIERED_SINCE: i16 = 9;
const EARLIEST_PENDING_UPLOAD_SINCE: i16 = 11;

const NO_TIMESTAMP: i64 = -1;

/// With object storage, this many partitions of a topic are looked up at once, so that their downloads overlap.
const CONCURRENT_REMOTE_LOOKUPS: usize = 8;
/// No client can have its request wait longer for the object store.
const MAX_REQUESTED_WAIT: Duration = Duration::from_secs(600);

/// The offset that was found, or `None` if the partition has no such offset.
type OffsetLookup = Result<Option<TimestampAndOffset>, ApiError>;

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let isolation = isolation_level(request.isolation_level);
    let duplicate_partitions = duplicates(
        request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|partition| (&topic.name, partition.partition_index))),
    );

    let deadline = Instant::now() + max_remote_wait(cx, &request);
    let concurrent_lookups = if cx.broker.remote.is_some() { CONCURRENT_REMOTE_LOOKUPS } else { 1 };

    let mut topics = Vec::new();
    for topic in &request.topics {
        let authorized = access.check(Operation::Describe, Resource::Topic(&topic.name));
        let mut partitions = Vec::new();
        for chunk in topic.partitions.chunks(concurrent_lookups) {
            let mut answers = Vec::new();
            for requested in chunk {
                let is_duplicate = duplicate_partitions.contains(&(&topic.name, requested.partition_index));
                answers.push(async move {
                    let lookup = if let Err(denied) = authorized {
                        Err(denied.into())
                    } else if is_duplicate {
                        Err(ApiError::invalid_request("the partition is named twice"))
                    } else {
                        find_offset(cx, &topic.name, requested, isolation, deadline).await
                    };
                    partition_response(requested, lookup)
                });
            }
            partitions.extend(join_all(answers).await);
        }
        topics.push(ListOffsetsTopicResponse { name: topic.name.clone(), partitions });
    }
    ListOffsetsResponse { topics, ..Default::default() }
}

/// Returns how long the request may wait for the object store. A request that may have to wait first moves to the part
/// of the memory budget that is for waiting, and does not wait if there is no room.
fn max_remote_wait(cx: &Context<'_>, request: &ListOffsetsRequest) -> Duration {
    if cx.broker.remote.is_none() {
        return Duration::ZERO;
    }
    let mut partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
    let searches_by_time = partitions.any(|partition| matches!(partition.timestamp, 0.. | MAX_TIMESTAMP));
    if !searches_by_time || !cx.peer.request_memory.try_park_whole_request() {
        return Duration::ZERO;
    }

    if request.timeout_ms > 0 {
        return MAX_REQUESTED_WAIT.min(Duration::from_millis(request.timeout_ms as u64));
    }
    cx.broker.config.current().remote.as_ref().map_or(Duration::ZERO, |remote| remote.list_offsets_timeout)
}

async fn find_offset(
    cx: &Context<'_>,
    topic: &str,
    requested: &ListOffsetsPartition,
    isolation: IsolationLevel,
    deadline: Instant,
) -> OffsetLookup {
    cx.check_leader()?;
    let topic = cx.broker.topics.get_by_name(topic)?;
    let log = topic.partition(requested.partition_index)?;
    cx.check_leader_epoch(&topic, requested.current_leader_epoch)?;

    let version = cx.version();
    let earliest = || without_timestamp(log, log.offset_snapshot().log_start_offset);
    let latest = || without_timestamp(log, log.offset_snapshot().end(isolation));
    match requested.timestamp {
        timestamp @ 0.. => {
            let found = search(cx, log, TimeQuery::AtOrAfter(timestamp), deadline).await?;
            match only_readable(found, log, isolation) {
                // v0 answers with the end of the log if no record is that late.
                None if version == 0 => Ok(Some(latest())),
                found => Ok(found),
            }
        }
        LATEST => Ok(Some(latest())),
        EARLIEST => Ok(Some(earliest())),
        MAX_TIMESTAMP if version >= MAX_TIMESTAMP_SINCE => find_max_timestamp(cx, log, isolation, deadline).await,
        EARLIEST_LOCAL if version >= EARLIEST_LOCAL_SINCE => {
            Ok(Some(without_timestamp(log, log.local_log_start_offset())))
        }
        LATEST_TIERED if version >= LATEST_TIERED_SINCE => {
            let found = log.remote_end_offset().map(|end| without_timestamp(log, end.previous()));
            Ok(only_readable(found, log, isolation))
        }
        EARLIEST_PENDING_UPLOAD if version >= EARLIEST_PENDING_UPLOAD_SINCE => {
            let offset = log.remote_end_offset().unwrap_or_default().max(log.offset_snapshot().log_start_offset);
            let found = topic.settings.remote.is_enabled.then(|| without_timestamp(log, offset));
            Ok(only_readable(found, log, isolation))
        }
        _ => Err(ApiError::new(ErrorCode::UNSUPPORTED_VERSION, "this version has no such special timestamp")),
    }
}

fn without_timestamp(log: &Log, offset: Offset) -> TimestampAndOffset {
    TimestampAndOffset { offset, timestamp: NO_TIMESTAMP, leader_epoch: log.epoch_at(offset) }
}

/// Returns the record that was found, if a consumer of this isolation level can read it.
fn only_readable(
    found: Option<TimestampAndOffset>,
    log: &Log,
    isolation: IsolationLevel,
) -> Option<TimestampAndOffset> {
    found.filter(|found| found.offset < log.offset_snapshot().end(isolation))
}

async fn search(cx: &Context<'_>, log: &Log, query: TimeQuery, deadline: Instant) -> OffsetLookup {
    // The future is boxed, so that it does not enlarge the lookups that search nothing.
    Ok(Box::pin(search_log(cx.broker.remote_reader(), log, query, cx.decompression_memory(), deadline)).await?)
}

async fn find_max_timestamp(cx: &Context<'_>, log: &Log, isolation: IsolationLevel, deadline: Instant) -> OffsetLookup {
    let Some(timestamp) = log.max_timestamp() else { return Ok(None) };
    // The record that has this timestamp may still be waiting for its sync.
    cx.broker.log_manager.wait_durable(log.last_ticket().without_min_in_sync()).await;
    let found = match search(cx, log, TimeQuery::AtOrAfter(timestamp), deadline).await? {
        // The record is deleted or compacted away.
        None => search(cx, log, TimeQuery::MaxTimestamp, deadline).await?,
        found => found,
    };
    Ok(only_readable(found, log, isolation))
}

fn partition_response(requested: &ListOffsetsPartition, lookup: OffsetLookup) -> ListOffsetsPartitionResponse {
    let no_offset = ListOffsetsPartitionResponse { partition_index: requested.partition_index, ..Default::default() };
    match lookup {
        Ok(Some(TimestampAndOffset { offset, timestamp, leader_epoch })) => {
            let old_style_offsets = if requested.max_num_offsets > 0 { vec![offset.0] } else { Vec::new() };
            ListOffsetsPartitionResponse { old_style_offsets, offset, timestamp, leader_epoch, ..no_offset }
        }
        Ok(None) => no_offset,
        Err(error) => ListOffsetsPartitionResponse { error_code: error.code, ..no_offset },
    }
}
