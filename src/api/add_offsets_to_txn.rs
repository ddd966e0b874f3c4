//! AddOffsetsToTxn adds the partition that holds a group's offsets to a transaction.

use super::common::{ApiError, Context, HandlerOutcome};
use crate::protocol::ProducerIdAndEpoch;
use crate::protocol::messages::add_offsets_to_txn::*;
use crate::transactions::TransactionError;

const PRODUCER_FENCED_SINCE: i16 = 2;

pub(super) async fn handle(
    cx: &Context<'_>,
    request: AddOffsetsToTxnRequest,
) -> HandlerOutcome<AddOffsetsToTxnResponse> {
    let coordinator = match cx.group_coordinator() {
        Ok(coordinator) => coordinator,
        Err(error) => return error_response(request, error.into()).into(),
    };
    let Some(offsets_partition) = coordinator.topic.locate(&request.group_id).await else {
        return error_response(request, TransactionError::Unavailable.into()).into();
    };

    let producer = ProducerIdAndEpoch { id: request.producer_id, epoch: request.producer_epoch };
    let (ticket, result) = cx.add_to_transaction(&request.transactional_id, producer, &[offsets_partition]).await;
    let error_code = cx.transaction_error_code(&result, PRODUCER_FENCED_SINCE);
    HandlerOutcome::RespondAfter(ticket, AddOffsetsToTxnResponse { error_code, ..Default::default() })
}

pub(super) fn error_response(_: AddOffsetsToTxnRequest, error: ApiError) -> AddOffsetsToTxnResponse {
    AddOffsetsToTxnResponse { error_code: error.code, ..Default::default() }
}
