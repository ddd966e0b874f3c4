//! ListPartitionReassignments. On one node no partition is ever on its way to another, but `kafka-topics.sh` asks.

use super::{Context, Refusal};
use crate::protocol::messages::list_partition_reassignments::*;

pub(super) async fn handle(
    _: &Context<'_>,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse { error_message: None, ..Default::default() }
}

pub(super) fn refuse(
    _: ListPartitionReassignmentsRequest,
    Refusal { code, message }: Refusal,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
