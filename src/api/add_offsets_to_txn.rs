//! AddOffsetsToTxn: adds the partition that holds a group's offsets.

use super::{ApiError, Context, Outcome};
use crate::log::Ticket;
use crate::protocol::ProducerIdAndEpoch;
use crate::protocol::messages::add_offsets_to_txn::*;
use crate::transactions::TransactionError;

pub(super) async fn handle(cx: &Context<'_>, request: AddOffsetsToTxnRequest) -> Outcome<AddOffsetsToTxnResponse> {
    let producer = ProducerIdAndEpoch { id: request.producer_id, epoch: request.producer_epoch };
    let (ticket, result) = match cx.broker.groups().topic.locate(&request.group_id).await {
        Some(partition) => cx.add_to_transaction(&request.transactional_id, producer, &[partition]).await,
        None => (Ticket::DONE, Err(TransactionError::Unavailable)),
    };
    Outcome::After(
        ticket,
        AddOffsetsToTxnResponse { error_code: cx.transaction_code(&result, 2), ..Default::default() },
    )
}

pub(super) fn refuse(_: AddOffsetsToTxnRequest, refusal: ApiError) -> AddOffsetsToTxnResponse {
    AddOffsetsToTxnResponse { error_code: refusal.code, ..Default::default() }
}
