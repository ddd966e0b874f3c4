//! ListPartitionReassignments. On one node no partition is ever on its way to another, but `kafka-topics.sh` asks.

use super::Context;
use crate::protocol::messages::list_partition_reassignments::*;

pub(super) async fn handle(
    _: &Context<'_>,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse { error_message: None, ..Default::default() }
}
