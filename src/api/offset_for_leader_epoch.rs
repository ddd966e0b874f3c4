//! OffsetForLeaderEpoch reports where a leader epoch ended. From that offset a consumer can tell whether the records
//! that it read are still there.

use super::common::{ApiError, Context};
use crate::protocol::messages::offset_for_leader_epoch::*;
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, OffsetAndEpoch};
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut topics = Vec::new();
    for OffsetForLeaderTopic { topic, partitions } in request.topics {
        let partitions = partitions.iter().map(|requested| {
            find_end_offset(cx, access, &topic, requested)
                .unwrap_or_else(|error| without_offset(requested.partition, error.code))
        });
        topics.push(OffsetForLeaderTopicResult { partitions: partitions.collect(), topic });
    }
    OffsetForLeaderEpochResponse { topics, ..Default::default() }
}

fn find_end_offset(
    cx: &Context<'_>,
    access: Access<'_>,
    topic: &str,
    requested: &OffsetForLeaderPartition,
) -> Result<EpochEndOffset, ApiError> {
    let is_broker = access.allows(Operation::ClusterAction, Resource::Cluster);
    if !is_broker {
        access.check(Operation::Describe, Resource::Topic(topic))?;
    }
    cx.check_leader()?;
    let partition = requested.partition;
    let topic = cx.broker.topics.get_by_name(topic)?;
    let log = topic.partition(partition)?;
    cx.check_leader_epoch(&topic, requested.current_leader_epoch)?;

    let Some(OffsetAndEpoch { offset: end_offset, epoch: leader_epoch }) = log.end_of_epoch(requested.leader_epoch)
    else {
        return Ok(without_offset(partition, ErrorCode::NONE));
    };
    Ok(EpochEndOffset { error_code: ErrorCode::NONE, partition, leader_epoch, end_offset })
}

fn without_offset(partition: i32, error_code: ErrorCode) -> EpochEndOffset {
    EpochEndOffset { error_code, partition, leader_epoch: LeaderEpoch::NONE, end_offset: Offset::NONE }
}
