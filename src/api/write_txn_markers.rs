//! WriteTxnMarkers, by which `kafka-transactions.sh` aborts a transaction in one partition, past its coordinator.
//! v2 says of which protocol the transaction is.

use super::{ApiError, Context, Outcome};
use crate::log::Ticket;
use crate::protocol::messages::write_txn_markers::*;
use crate::protocol::{ErrorCode, ProducerId};
use crate::record::{TxnMarker, TxnResult};
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: WriteTxnMarkersRequest,
) -> Outcome<WriteTxnMarkersResponse> {
    let allowed = match access.allows(Operation::ClusterAction, Resource::Cluster) {
        true => Ok(()),
        false => access.check(Operation::Alter, Resource::Cluster),
    };
    let (mut ticket, mut markers) = (Ticket::DONE, Vec::new());
    for asked in request.markers {
        let WritableTxnMarker { producer_id, producer_epoch, coordinator_epoch, transaction_version, .. } = asked;
        let marker = TxnMarker {
            producer_id,
            producer_epoch,
            decision: TxnResult::of(asked.transaction_result),
            coordinator_epoch,
        };
        let mut topics = Vec::new();
        for WritableTxnMarkerTopic { name, partition_indexes } in asked.topics {
            let mut partitions = Vec::new();
            for partition_index in partition_indexes {
                let written = match allowed {
                    Ok(()) => write(cx, &name, partition_index, marker, transaction_version >= 2).await,
                    Err(denied) => Err(denied.into()),
                };
                let written = written.inspect(|written| ticket = ticket.max(*written));
                partitions.push(WritableTxnMarkerPartitionResult {
                    partition_index,
                    error_code: ApiError::fields(&written).0,
                });
                tokio::task::coop::consume_budget().await;
            }
            topics.push(WritableTxnMarkerTopicResult { name, partitions });
        }
        markers.push(WritableTxnMarkerResult { producer_id, topics });
    }
    Outcome::After(ticket, WriteTxnMarkersResponse { markers })
}

async fn write(
    cx: &Context<'_>,
    topic: &str,
    partition: i32,
    marker: TxnMarker,
    bumps: bool,
) -> Result<Ticket, ApiError> {
    cx.broker.check_not_mirror()?;
    let topic = cx.broker.topics.named(topic)?;
    if marker.producer_id <= ProducerId::NONE || marker.producer_epoch < 0 {
        return Err(ApiError::invalid_request("a marker needs a producer id and an epoch"));
    }
    if let Some(known) = topic.partition(partition)?.producer(marker.producer_id) {
        if bumps && known.open_since.is_some() && known.epoch == marker.producer_epoch {
            return Err(ApiError::new(ErrorCode::INVALID_PRODUCER_EPOCH, "the marker needs a new epoch"));
        }
        if marker.coordinator_epoch < known.coordinator_epoch {
            return Err(ApiError::new(
                ErrorCode::TRANSACTION_COORDINATOR_FENCED,
                "a later coordinator has written a marker",
            ));
        }
    }
    Ok(cx.broker.transactions().write_marker(&topic, partition, marker).await?)
}
