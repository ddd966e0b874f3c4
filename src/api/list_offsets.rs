//! ListOffsets. Negative timestamps stand for special offsets, each known from some version on.
//! v0 answers with a list of offsets, which has one here.

use super::fetch::isolation;
use super::{ApiError, Context, repeated};
use crate::log::{IsolationLevel, Log, TimestampAndOffset};
use crate::protocol::messages::list_offsets::*;
use crate::protocol::{ErrorCode, Offset};
use crate::security::{Access, Operation, Resource};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
/// These three are about tiered storage. Here everything is local.
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let asked =
        request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|one| (&topic.name, one.partition_index)));
    let twice = repeated(asked);
    let mut topics = Vec::new();
    for topic in &request.topics {
        let (allowed, mut partitions) = (access.check(Operation::Describe, Resource::Topic(&topic.name)), Vec::new());
        for asked in &topic.partitions {
            let answer = ListOffsetsPartitionResponse { partition_index: asked.partition_index, ..Default::default() };
            let result = match allowed {
                Err(denied) => Err(denied.into()),
                Ok(()) if twice.contains(&(&topic.name, asked.partition_index)) => {
                    Err(ApiError::invalid_request("the partition is named twice"))
                }
                Ok(()) => look_up(cx, &topic.name, asked, isolation(request.isolation_level)).await,
            };
            partitions.push(match result {
                Ok(Some(TimestampAndOffset { offset, timestamp, leader_epoch })) => {
                    let old_style_offsets = Vec::from_iter((asked.max_num_offsets > 0).then_some(offset.0));
                    ListOffsetsPartitionResponse { old_style_offsets, offset, timestamp, leader_epoch, ..answer }
                }
                Ok(None) => answer,
                Err(refusal) => ListOffsetsPartitionResponse { error_code: refusal.code, ..answer },
            });
        }
        topics.push(ListOffsetsTopicResponse { name: topic.name.clone(), partitions });
    }
    ListOffsetsResponse { topics, ..Default::default() }
}

async fn look_up(
    cx: &Context<'_>,
    topic: &str,
    asked: &ListOffsetsPartition,
    isolation: IsolationLevel,
) -> Result<Option<TimestampAndOffset>, ApiError> {
    let topic = cx.broker.topics.named(topic)?;
    let log = topic.partition(asked.partition_index)?;
    topic.check_epoch(asked.current_leader_epoch)?;
    let untimed =
        |offset: Offset| Some(TimestampAndOffset { offset, timestamp: -1, leader_epoch: log.epoch_at(offset) });
    match (asked.timestamp, cx.version()) {
        (0.., 0) => {
            Ok(by_time(cx, log, asked.timestamp, isolation).await?.or(untimed(log.offset_snapshot().end(isolation))))
        }
        (0.., _) => by_time(cx, log, asked.timestamp, isolation).await,
        (LATEST, _) => Ok(untimed(log.offset_snapshot().end(isolation))),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => Ok(untimed(log.offset_snapshot().log_start_offset)),
        (MAX_TIMESTAMP, 7..) => {
            let Some(timestamp) = log.max_timestamp() else { return Ok(None) };
            // The record that has it may still be waiting for its sync.
            cx.broker.log_manager.wait_durable(log.last_ticket()).await;
            by_time(cx, log, timestamp, isolation).await
        }
        (LATEST_TIERED, 9..) | (EARLIEST_PENDING_UPLOAD, 11..) => Ok(None),
        _ => Err(ApiError::new(ErrorCode::UNSUPPORTED_VERSION, "this version has no such special timestamp")),
    }
}

async fn by_time(
    cx: &Context<'_>,
    log: &Log,
    timestamp: i64,
    isolation: IsolationLevel,
) -> Result<Option<TimestampAndOffset>, ApiError> {
    let found = cx.broker.pools.read.run(|| log.find_by_time(timestamp)).await?;
    Ok(found.filter(|found| found.offset < log.offset_snapshot().end(isolation)))
}
