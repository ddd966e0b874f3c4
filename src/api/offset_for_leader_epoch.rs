//! OffsetForLeaderEpoch: where an epoch ended, from which a consumer can tell whether what it read is still there.

use super::{ApiError, Context};
use crate::protocol::messages::offset_for_leader_epoch::*;
use crate::protocol::{LeaderEpoch, Offset};
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let is_broker = access.allows(Operation::ClusterAction, Resource::Cluster);
    let answer = |topic: &str, asked: &OffsetForLeaderPartition| {
        let allowed = if is_broker { Ok(()) } else { access.check(Operation::Describe, Resource::Topic(topic)) };
        let result = allowed.map_err(ApiError::from).and_then(|()| look_up(cx, topic, asked));
        let error_code = ApiError::fields(&result).0;
        let (leader_epoch, end_offset) = result.ok().flatten().unwrap_or((LeaderEpoch::NONE, Offset::NONE));
        EpochEndOffset { error_code, partition: asked.partition, leader_epoch, end_offset }
    };
    let topics = request.topics.into_iter().map(|OffsetForLeaderTopic { topic, partitions }| {
        OffsetForLeaderTopicResult { partitions: partitions.iter().map(|asked| answer(&topic, asked)).collect(), topic }
    });
    OffsetForLeaderEpochResponse { topics: topics.collect(), ..Default::default() }
}

fn look_up(
    cx: &Context<'_>,
    topic: &str,
    asked: &OffsetForLeaderPartition,
) -> Result<Option<(LeaderEpoch, Offset)>, ApiError> {
    let topic = cx.broker.topics.named(topic)?;
    let log = topic.partition(asked.partition)?;
    topic.check_epoch(asked.current_leader_epoch)?;
    Ok(log.end_of_epoch(asked.leader_epoch))
}
