//! WriteTxnMarkers ends a transaction in single partitions, past its coordinator. `kafka-transactions.sh` uses it to
//! abort a hanging transaction. v2 adds the transaction version.

use super::common::{ApiError, Context, HandlerOutcome, code_of};
use crate::log::Ticket;
use crate::protocol::messages::write_txn_markers::*;
use crate::protocol::{ErrorCode, ProducerId};
use crate::record::{TxnMarker, TxnResult};
use crate::security::{Access, Denied, Operation, Resource};

/// From this transaction version on, the marker that ends a transaction has a new producer epoch.
const TRANSACTION_V2: i8 = 2;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: WriteTxnMarkersRequest,
) -> HandlerOutcome<WriteTxnMarkersResponse> {
    let authorized = check_rights(access);

    let mut ticket = Ticket::DONE;
    let mut markers = Vec::new();
    for marker in &request.markers {
        let mut topics = Vec::new();
        for topic in &marker.topics {
            let mut partitions = Vec::new();
            for &partition_index in &topic.partition_indexes {
                let result = match authorized {
                    Ok(()) => write_marker(cx, marker, &topic.name, partition_index).await,
                    Err(denied) => Err(denied.into()),
                };
                if let Ok(written) = result {
                    ticket = ticket.max(written);
                }
                partitions.push(WritableTxnMarkerPartitionResult { partition_index, error_code: code_of(result) });
                tokio::task::coop::consume_budget().await;
            }
            topics.push(WritableTxnMarkerTopicResult { name: topic.name.clone(), partitions });
        }
        markers.push(WritableTxnMarkerResult { producer_id: marker.producer_id, topics });
    }
    HandlerOutcome::RespondAfter(ticket, WriteTxnMarkersResponse { markers })
}

/// Checks that the client is a broker or an administrator.
fn check_rights(access: Access<'_>) -> Result<(), Denied> {
    if access.allows(Operation::ClusterAction, Resource::Cluster) {
        return Ok(());
    }
    access.check(Operation::Alter, Resource::Cluster)
}

async fn write_marker(
    cx: &Context<'_>,
    requested: &WritableTxnMarker,
    topic: &str,
    partition: i32,
) -> Result<Ticket, ApiError> {
    let coordinator = &cx.leader_coordinators()?.transactions;
    cx.broker.check_not_mirror()?;
    let topic = cx.broker.topics.get_by_name(topic)?;
    if requested.producer_id <= ProducerId::NONE || requested.producer_epoch < 0 {
        return Err(ApiError::invalid_request("a marker needs a producer id and an epoch"));
    }
    if let Some(producer) = topic.partition(partition)?.producer(requested.producer_id) {
        let needs_new_epoch =
            requested.transaction_version >= TRANSACTION_V2 && producer.current_txn_first_offset.is_some();
        if needs_new_epoch && requested.producer_epoch == producer.epoch {
            return Err(ApiError::new(ErrorCode::INVALID_PRODUCER_EPOCH, "the marker needs a new epoch"));
        }
        if requested.coordinator_epoch < producer.coordinator_epoch {
            let message = "a later coordinator has written a marker";
            return Err(ApiError::new(ErrorCode::TRANSACTION_COORDINATOR_FENCED, message));
        }
    }

    topic.partition(partition)?.check_min_in_sync()?;

    let marker = TxnMarker {
        producer_id: requested.producer_id,
        producer_epoch: requested.producer_epoch,
        result: TxnResult::from_committed(requested.transaction_result),
        coordinator_epoch: requested.coordinator_epoch,
    };
    Ok(coordinator.write_marker(&topic, partition, marker).await?)
}
