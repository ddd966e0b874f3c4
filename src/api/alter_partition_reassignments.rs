//! AlterPartitionReassignments. The only assignment that can be met is the present one, so there is none to cancel.

use super::create_topics::check_replicas;
use super::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::protocol::messages::alter_partition_reassignments::*;

pub(super) async fn handle(
    cx: &Context<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let nothing_to_cancel =
        ApiError::new(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS, "No partition reassignment is in progress.");
    let topic = |ReassignableTopic { name, partitions }| {
        let partition = |ReassignablePartition { partition_index, replicas }| {
            let outcome = cx.check_partition(&name, partition_index).and_then(|()| match replicas {
                Some(replicas) => check_replicas(cx, &replicas),
                None => Err(nothing_to_cancel.clone()),
            });
            let (error_code, error_message) = ApiError::fields(&outcome);
            ReassignablePartitionResponse { partition_index, error_code, error_message }
        };
        ReassignableTopicResponse { partitions: partitions.into_iter().map(partition).collect(), name }
    };
    AlterPartitionReassignmentsResponse {
        allow_replication_factor_change: request.allow_replication_factor_change,
        error_message: None,
        responses: request.topics.into_iter().map(topic).collect(),
        ..Default::default()
    }
}

pub(super) fn refuse(
    request: AlterPartitionReassignmentsRequest,
    ApiError { code, message }: ApiError,
) -> AlterPartitionReassignmentsResponse {
    let partition = |asked: ReassignablePartition| ReassignablePartitionResponse {
        partition_index: asked.partition_index,
        error_code: code,
        error_message: Some(message.clone()),
    };
    let topic = |ReassignableTopic { name, partitions }| ReassignableTopicResponse {
        name,
        partitions: partitions.into_iter().map(partition).collect(),
    };
    let responses = request.topics.into_iter().map(topic).collect();
    AlterPartitionReassignmentsResponse {
        error_code: code,
        error_message: Some(message),
        responses,
        ..Default::default()
    }
}
