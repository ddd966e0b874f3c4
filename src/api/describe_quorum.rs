//! DescribeQuorum. The node is a quorum of one, whose log is the metadata log. v2 adds where the node listens.

use super::{ApiError, Context};
use crate::protocol::messages::describe_quorum::*;
use crate::protocol::{ErrorCode, LeaderEpoch};
use crate::record::now_ms;

const METADATA_TOPIC: &str = "__cluster_metadata";

pub(super) async fn handle(cx: &Context<'_>, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let asks_for_the_quorum = match &request.topics[..] {
        [TopicData { topic_name, partitions }] => {
            *topic_name == METADATA_TOPIC && matches!(partitions[..], [PartitionData { partition_index: 0 }])
        }
        _ => false,
    };
    let partition = |PartitionData { partition_index }| match asks_for_the_quorum {
        true => quorum(cx),
        false => ResponsePartitionData {
            partition_index,
            error_code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            ..Default::default()
        },
    };
    let topics = request.topics.into_iter().map(|TopicData { topic_name, partitions }| ResponseTopicData {
        topic_name,
        partitions: partitions.into_iter().map(partition).collect(),
    });
    let listener =
        Listener { name: cx.peer.info.listener.clone(), host: cx.peer.broker_host.clone(), port: cx.peer.broker_port };
    let node = asks_for_the_quorum.then(|| Node { node_id: cx.node_id(), listeners: vec![listener] });
    DescribeQuorumResponse { topics: topics.collect(), nodes: node.into_iter().collect(), ..Default::default() }
}

fn quorum(cx: &Context<'_>) -> ResponsePartitionData {
    let (high_watermark, now) = (cx.broker.metadata.log().offset_snapshot().high_watermark, now_ms());
    let voter = ReplicaState {
        replica_id: cx.node_id(),
        log_end_offset: high_watermark,
        last_fetch_timestamp: now,
        last_caught_up_timestamp: now,
        ..Default::default()
    };
    ResponsePartitionData {
        leader_id: cx.node_id(),
        // Kafka's first leader has this epoch, and here there is never another.
        leader_epoch: LeaderEpoch(1),
        high_watermark,
        current_voters: vec![voter],
        ..Default::default()
    }
}

pub(super) fn refuse(_: DescribeQuorumRequest, ApiError { code, message }: ApiError) -> DescribeQuorumResponse {
    DescribeQuorumResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
