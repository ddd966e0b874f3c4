//! EndTxn. v5 is of the second protocol: the producer goes on under a new epoch, which the response gives it.

use super::{ApiError, Context};
use crate::protocol::ProducerIdAndEpoch;
use crate::protocol::messages::end_txn::*;
use crate::record::TxnResult;
use crate::transactions::EndTxn;

pub(super) async fn handle(cx: &Context<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let end = EndTxn {
        producer: ProducerIdAndEpoch { id: request.producer_id, epoch: request.producer_epoch },
        decision: TxnResult::of(request.committed),
        is_v2: cx.version() >= 5,
        origin: cx.peer.origin(),
    };
    // The decision is durable by now, and the response need not wait for the markers.
    match cx.with_transaction(&request.transactional_id, async |held| held.end_transaction(&end).await).await.1 {
        Ok(ProducerIdAndEpoch { id, epoch }) => {
            EndTxnResponse { producer_id: id, producer_epoch: epoch, ..Default::default() }
        }
        failed => EndTxnResponse { error_code: cx.transaction_code(&failed, 2), ..Default::default() },
    }
}

pub(super) fn refuse(_: EndTxnRequest, refusal: ApiError) -> EndTxnResponse {
    EndTxnResponse { error_code: refusal.code, ..Default::default() }
}
