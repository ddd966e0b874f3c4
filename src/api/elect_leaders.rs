//! ElectLeaders elects no leader. The leader of a partition is always its preferred one, and a replica set without a leader
//! elects one by itself as soon as it may. No list of partitions means all partitions.

use super::common::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::protocol::messages::elect_leaders::*;

// These are the values of `election_type`.
const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub(super) async fn handle(cx: &Context<'_>, request: ElectLeadersRequest) -> ElectLeadersResponse {
    if !matches!(request.election_type, PREFERRED | UNCLEAN) {
        let error = ApiError::invalid_request(format!("Unknown election type {}", request.election_type));
        return error_response(request, error);
    }

    let outcome = election_outcome(cx, request.election_type).await;
    let replica_election_results = match request.topic_partitions {
        Some(topics) => requested_results(cx, topics, &outcome),
        None => all_results(cx, &outcome),
    };
    ElectLeadersResponse { replica_election_results, ..Default::default() }
}

/// Returns why no leader is elected. The reason is the same for all partitions.
async fn election_outcome(cx: &Context<'_>, election_type: i8) -> ApiError {
    if cx.cluster_with_leader().await.leader_id.is_some() {
        return ApiError::new(ErrorCode::ELECTION_NOT_NEEDED, "Leader election not needed for topic partition.");
    }
    if election_type == PREFERRED {
        let message = "This node knows no leader. An in-sync node takes over by itself as soon as one can.";
        return ApiError::new(ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE, message);
    }
    let message = "This node knows no leader. One node leads every partition, so an unclean election may lose records of \
                   all topics. To hold one, run `kbroker cluster force-leader` on the node that is to lead.";
    ApiError::new(ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE, message)
}

fn requested_results(cx: &Context<'_>, topics: Vec<TopicPartitions>, outcome: &ApiError) -> Vec<ReplicaElectionResult> {
    topic_results(topics, |topic, partition| match cx.check_partition_exists(topic, partition) {
        Err(error) if outcome.code == ErrorCode::ELECTION_NOT_NEEDED => error,
        // Without a leader, this node cannot tell that a partition does not exist.
        _ => outcome.clone(),
    })
}

/// Lists every topic. When all are asked for, the partitions that need no election are left out.
fn all_results(cx: &Context<'_>, outcome: &ApiError) -> Vec<ReplicaElectionResult> {
    let needs_election = outcome.code != ErrorCode::ELECTION_NOT_NEEDED;
    let topics = cx.broker.topics.all().into_iter().map(|topic| {
        let partition_count = if needs_election { topic.partitions.len() as i32 } else { 0 };
        TopicPartitions { topic: topic.name.clone(), partitions: (0..partition_count).collect() }
    });
    topic_results(topics.collect(), |_, _| outcome.clone())
}

/// Answers each partition with the error that `error_of` returns for its topic's name and its index.
fn topic_results(topics: Vec<TopicPartitions>, error_of: impl Fn(&str, i32) -> ApiError) -> Vec<ReplicaElectionResult> {
    let mut results = Vec::new();
    for TopicPartitions { topic, partitions } in topics {
        let partitions = partitions.into_iter().map(|partition_id| {
            let error = error_of(&topic, partition_id);
            PartitionResult { partition_id, error_code: error.code, error_message: Some(error.message) }
        });
        results.push(ReplicaElectionResult { partition_result: partitions.collect(), topic });
    }
    results
}

pub(super) fn error_response(request: ElectLeadersRequest, error: ApiError) -> ElectLeadersResponse {
    let replica_election_results = topic_results(request.topic_partitions.unwrap_or_default(), |_, _| error.clone());
    ElectLeadersResponse { error_code: error.code, replica_election_results, ..Default::default() }
}
