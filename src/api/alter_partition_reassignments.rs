//! AlterPartitionReassignments moves partitions between brokers. On one node the only valid assignment is the present
//! one, so nothing ever moves, and there is never a reassignment to cancel.

use super::common::topic_creation::{check_replica_count, check_replicas};
use super::common::{ApiError, Context, code_and_message};
use crate::protocol::ErrorCode;
use crate::protocol::messages::alter_partition_reassignments::*;

pub(super) async fn handle(
    cx: &Context<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    // All partitions share this message, so that a large request does not allocate one for each.
    let nothing_to_cancel =
        ApiError::new(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS, "No partition reassignment is in progress.");
    let responses = topic_responses(request.topics, |topic, partition| {
        cx.check_partition_exists(topic, partition.partition_index)?;
        match &partition.replicas {
            Some(replicas) => {
                check_replicas(cx, replicas)?;
                check_replica_count(replicas, cx.broker.replica_count(&*cx.broker.topics.get_by_name(topic)?))
            }
            // No list of replicas asks to cancel a reassignment.
            None => Err(nothing_to_cancel.clone()),
        }
    });
    AlterPartitionReassignmentsResponse {
        allow_replication_factor_change: request.allow_replication_factor_change,
        error_message: None,
        responses,
        ..Default::default()
    }
}

pub(super) fn error_response(
    request: AlterPartitionReassignmentsRequest,
    error: ApiError,
) -> AlterPartitionReassignmentsResponse {
    let responses = topic_responses(request.topics, |_, _| Err(error.clone()));
    AlterPartitionReassignmentsResponse {
        error_code: error.code,
        error_message: Some(error.message),
        responses,
        ..Default::default()
    }
}

/// Answers each partition with what `result_of` returns for its topic's name and for the partition.
fn topic_responses(
    topics: Vec<ReassignableTopic>,
    result_of: impl Fn(&str, &ReassignablePartition) -> Result<(), ApiError>,
) -> Vec<ReassignableTopicResponse> {
    let mut responses = Vec::new();
    for topic in topics {
        let partitions = topic.partitions.iter().map(|partition| {
            let (error_code, error_message) = code_and_message(&result_of(&topic.name, partition));
            ReassignablePartitionResponse { partition_index: partition.partition_index, error_code, error_message }
        });
        responses.push(ReassignableTopicResponse { partitions: partitions.collect(), name: topic.name });
    }
    responses
}
