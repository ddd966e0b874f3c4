//! ListPartitionReassignments. On one node no partition is ever on its way to another, but `kafka-topics.sh` asks.

use super::{ApiError, Context};
use crate::protocol::messages::list_partition_reassignments::*;

pub(super) async fn handle(
    _: &Context<'_>,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse { error_message: None, ..Default::default() }
}

pub(super) fn refuse(
    _: ListPartitionReassignmentsRequest,
    ApiError { code, message }: ApiError,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
