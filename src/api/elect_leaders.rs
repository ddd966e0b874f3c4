//! ElectLeaders elects no leader, since every partition has its preferred leader already. No list of partitions means
//! all partitions.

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

    let replica_election_results = match request.topic_partitions {
        Some(topics) => requested_results(cx, topics),
        None => all_results(cx),
    };
    ElectLeadersResponse { replica_election_results, ..Default::default() }
}

fn requested_results(cx: &Context<'_>, topics: Vec<TopicPartitions>) -> Vec<ReplicaElectionResult> {
    let not_needed = ApiError::new(ErrorCode::ELECTION_NOT_NEEDED, "Leader election not needed for topic partition.");
    topic_results(topics, |topic, partition| match cx.check_partition_exists(topic, partition) {
        Ok(()) => not_needed.clone(),
        Err(error) => error,
    })
}

/// Lists every topic without partitions. When all are asked for, the partitions that need no election are left out.
fn all_results(cx: &Context<'_>) -> Vec<ReplicaElectionResult> {
    let topics = cx.broker.topics.all().into_iter();
    topics.map(|topic| ReplicaElectionResult { topic: topic.name.clone(), partition_result: Vec::new() }).collect()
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
