//! DescribeQuorum describes the controller quorum. The node is a quorum of one, whose log is the metadata log. v2 adds
//! where the node listens.

use super::common::{ApiError, Context};
use crate::protocol::messages::describe_quorum::*;
use crate::protocol::{ErrorCode, LeaderEpoch};
use crate::record::now_ms;

const METADATA_TOPIC: &str = "__cluster_metadata";

pub(super) async fn handle(cx: &Context<'_>, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    if !names_only_metadata_partition(&request) {
        let topics = request.topics.into_iter().map(unknown_topic).collect();
        return DescribeQuorumResponse { topics, ..Default::default() };
    }

    let topic = ResponseTopicData { topic_name: METADATA_TOPIC.into(), partitions: vec![describe_quorum(cx)] };
    let listener =
        Listener { name: cx.peer.info.listener.clone(), host: cx.peer.broker_host.clone(), port: cx.peer.broker_port };
    let node = Node { node_id: cx.node_id(), listeners: vec![listener] };
    DescribeQuorumResponse { topics: vec![topic], nodes: vec![node], ..Default::default() }
}

fn names_only_metadata_partition(request: &DescribeQuorumRequest) -> bool {
    let [topic] = &request.topics[..] else { return false };
    let [partition] = &topic.partitions[..] else { return false };
    topic.topic_name == METADATA_TOPIC && partition.partition_index == 0
}

fn unknown_topic(topic: TopicData) -> ResponseTopicData {
    let partitions = topic.partitions.iter().map(|partition| ResponsePartitionData {
        partition_index: partition.partition_index,
        error_code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        ..Default::default()
    });
    ResponseTopicData { topic_name: topic.topic_name, partitions: partitions.collect() }
}

fn describe_quorum(cx: &Context<'_>) -> ResponsePartitionData {
    let high_watermark = cx.broker.metadata.log().offset_snapshot().high_watermark;
    let now = now_ms();
    let voter = ReplicaState {
        replica_id: cx.node_id(),
        log_end_offset: high_watermark,
        last_fetch_timestamp: now,
        last_caught_up_timestamp: now,
        ..Default::default()
    };
    ResponsePartitionData {
        leader_id: cx.node_id(),
        // Kafka's first leader has this epoch, and here there is never another leader.
        leader_epoch: LeaderEpoch(1),
        high_watermark,
        current_voters: vec![voter],
        ..Default::default()
    }
}

pub(super) fn error_response(_: DescribeQuorumRequest, error: ApiError) -> DescribeQuorumResponse {
    DescribeQuorumResponse { error_code: error.code, error_message: Some(error.message), ..Default::default() }
}
