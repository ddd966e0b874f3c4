//! InitProducerId. An idempotent producer gets a new id each time, whichever it had before (v3 lets it say).

use super::{Context, Refusal};
use crate::protocol::messages::init_producer_id::*;
use crate::protocol::{ErrorCode, ProducerId};

pub(super) async fn handle(cx: &Context<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let half_an_identity = (request.producer_id == ProducerId::NONE) != (request.producer_epoch == -1);
    let result = match request.transactional_id.as_deref() {
        _ if half_an_identity => Err(ErrorCode::INVALID_REQUEST),
        None => {
            let id = cx.broker.lanes.metadata.attempt(|on| cx.broker.producer_ids.next(on)).await;
            id.map_err(|error| Refusal::from(error).code)
        }
        Some("") => Err(ErrorCode::INVALID_REQUEST),
        // There is no transaction coordinator, and clients give up at once on this error.
        Some(_) => Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
    };
    match result {
        Ok(producer_id) => InitProducerIdResponse { producer_id, producer_epoch: 0, ..Default::default() },
        Err(error_code) => InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() },
    }
}
