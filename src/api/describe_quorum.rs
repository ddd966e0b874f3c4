//! DescribeQuorum describes the controller quorum. v2 adds where the nodes listen.
//!
//! A single node is a quorum of one, whose log is the metadata log. In a replica set every node is a voter, and since the
//! nodes copy all logs together, an offset counts the records of all logs.

use super::common::{ApiError, Context, Endpoint, NO_NODE};
use crate::protocol::messages::describe_quorum::*;
use crate::protocol::{ErrorCode, LeaderEpoch, Offset};
use crate::record::now_ms;
use crate::replication::{self, NodeView};

const UNKNOWN_TIMESTAMP: i64 = -1;
const METADATA_TOPIC: &str = "__cluster_metadata";

pub(super) async fn handle(cx: &Context<'_>, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    if !names_only_metadata_partition(&request) {
        let topics = request.topics.into_iter().map(unknown_topic).collect();
        return DescribeQuorumResponse { topics, ..Default::default() };
    }

    let quorum = match &cx.broker.replica {
        Some(node) => cx.broker.pools.read.run(|| describe_replica_set(cx, node)).await,
        None => describe_single_node(cx),
    };
    let topic = ResponseTopicData { topic_name: METADATA_TOPIC.into(), partitions: vec![quorum] };
    let endpoints = cx.cluster().nodes.into_iter().filter_map(|node| node.endpoint);
    let nodes = endpoints.map(|endpoint| describe_endpoint(cx, endpoint)).collect();
    DescribeQuorumResponse { topics: vec![topic], nodes, ..Default::default() }
}

fn describe_endpoint(cx: &Context<'_>, endpoint: Endpoint) -> Node {
    let listener = Listener { name: cx.peer.info.listener.clone(), host: endpoint.host, port: endpoint.port };
    Node { node_id: endpoint.node_id, listeners: vec![listener] }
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

fn describe_single_node(cx: &Context<'_>) -> ResponsePartitionData {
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

/// Describes the set as its leader sees it. No other node knows the lag. This visits every partition.
fn describe_replica_set(cx: &Context<'_>, node: &replication::Node) -> ResponsePartitionData {
    let view = node.view();
    let high_watermarks = cx.broker.topics.logs().into_iter().map(|log| log.offset_snapshot().high_watermark.0);
    let high_watermark = high_watermarks.fold(0, i64::saturating_add);
    let now = now_ms();

    let describe_voter = |voter: &NodeView| {
        // The logs go on growing while they are counted.
        let log_end_offset = node.lag_offsets(voter.id()).map(|lag| Offset((high_watermark - lag).max(0)));
        let caught_up_at = voter.lag_time.map_or(UNKNOWN_TIMESTAMP, |lag| now - lag.as_millis() as i64);
        ReplicaState {
            replica_id: voter.id(),
            replica_directory_id: voter.registration.replica.directory_id,
            log_end_offset: log_end_offset.unwrap_or(Offset::NONE),
            // The leader keeps only one time for each node, and the node has fetched at that time at least.
            last_fetch_timestamp: caught_up_at,
            last_caught_up_timestamp: caught_up_at,
        }
    };
    let leads = view.leader_id == Some(cx.node_id());
    ResponsePartitionData {
        error_code: if leads { ErrorCode::NONE } else { ErrorCode::NOT_LEADER_OR_FOLLOWER },
        leader_id: view.leader_id.unwrap_or(NO_NODE),
        leader_epoch: view.epoch,
        high_watermark: Offset(high_watermark),
        current_voters: view.nodes.iter().map(describe_voter).collect(),
        ..Default::default()
    }
}

pub(super) fn error_response(_: DescribeQuorumRequest, error: ApiError) -> DescribeQuorumResponse {
    DescribeQuorumResponse { error_code: error.code, error_message: Some(error.message), ..Default::default() }
}
