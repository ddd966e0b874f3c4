//! ListPartitionReassignments lists nothing, since no partition ever moves. The request is served because
//! `kafka-topics.sh` sends it.

use super::common::{ApiError, Context};
use crate::protocol::messages::list_partition_reassignments::*;

pub(super) async fn handle(
    _: &Context<'_>,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse { error_message: None, ..Default::default() }
}

pub(super) fn error_response(
    _: ListPartitionReassignmentsRequest,
    error: ApiError,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse {
        error_code: error.code,
        error_message: Some(error.message),
        ..Default::default()
    }
}
