//! EndTxn commits or aborts a transaction. v5 belongs to transaction version 2: the producer goes on under a new epoch,
//! which the response gives it.

use super::common::{ApiError, Context};
use crate::protocol::ProducerIdAndEpoch;
use crate::protocol::messages::end_txn::*;
use crate::record::TxnResult;
use crate::transactions::EndTxn;

const PRODUCER_FENCED_SINCE: i16 = 2;
const TRANSACTION_V2_SINCE: i16 = 5;

pub(super) async fn handle(cx: &Context<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let end = EndTxn {
        producer: ProducerIdAndEpoch { id: request.producer_id, epoch: request.producer_epoch },
        decision: TxnResult::from_committed(request.committed),
        is_v2: cx.version() >= TRANSACTION_V2_SINCE,
        origin: cx.peer.request_origin(),
    };
    // The decision is durable when this returns, and the response need not wait for the markers.
    let (_markers_ticket, result) =
        cx.with_transaction(&request.transactional_id, async |guard| guard.end_transaction(&end).await).await;

    let Ok(next) = result else {
        let error_code = cx.transaction_error_code(&result, PRODUCER_FENCED_SINCE);
        return EndTxnResponse { error_code, ..Default::default() };
    };
    EndTxnResponse { producer_id: next.id, producer_epoch: next.epoch, ..Default::default() }
}

pub(super) fn error_response(_: EndTxnRequest, error: ApiError) -> EndTxnResponse {
    EndTxnResponse { error_code: error.code, ..Default::default() }
}
