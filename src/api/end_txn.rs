//! EndTxn. v5 is of the second protocol: the producer goes on under a new epoch, which the response gives it.

use super::{Context, Refusal};
use crate::protocol::messages::end_txn::*;
use crate::record::Decision;
use crate::transactions::{End, Producer};

pub(super) async fn handle(cx: &Context<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let end = End {
        producer: Producer { id: request.producer_id, epoch: request.producer_epoch },
        decision: Decision::of(request.committed),
        bumps: cx.version() >= 5,
        origin: cx.peer.origin(),
    };
    // The decision is durable by now, and the response need not wait for the markers.
    match cx.with_transaction(&request.transactional_id, async |held| held.end(&end).await).await.1 {
        Ok(Producer { id, epoch }) => EndTxnResponse { producer_id: id, producer_epoch: epoch, ..Default::default() },
        failed => EndTxnResponse { error_code: cx.transaction_code(&failed, 2), ..Default::default() },
    }
}

pub(super) fn refuse(_: EndTxnRequest, refusal: Refusal) -> EndTxnResponse {
    EndTxnResponse { error_code: refusal.code, ..Default::default() }
}
