//! InitProducerId. From v3 a producer can say which id and epoch it has, and from v4 be told that it is fenced.
//!
//! Without a transactional id, it gets a new producer id each time.

use super::{ApiError, Context, Outcome};
use crate::log::Ticket;
use crate::protocol::messages::init_producer_id::*;
use crate::protocol::{ErrorCode, ProducerId, ProducerIdAndEpoch};
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: InitProducerIdRequest,
) -> Outcome<InitProducerIdResponse> {
    let claimed = Some(ProducerIdAndEpoch { id: request.producer_id, epoch: request.producer_epoch })
        .filter(|it| it.id != ProducerId::NONE);
    let allowed = match &request.transactional_id {
        Some(id) => access.check(Operation::Write, Resource::TransactionalId(id)),
        None if access.allows_on_some_topic(Operation::Write) => Ok(()),
        None => access.check(Operation::IdempotentWrite, Resource::Cluster),
    };
    if let Err(denied) = allowed {
        return failed(denied.into()).into();
    }
    let (ticket, result) = match &request.transactional_id {
        _ if claimed.is_none() != (request.producer_epoch == -1) => (Ticket::DONE, Err(ErrorCode::INVALID_REQUEST)),
        None => {
            let id = cx.broker.new_producer_id().await.map_err(|error| ApiError::from(error).code);
            (Ticket::DONE, id.map(|id| ProducerIdAndEpoch { id, epoch: 0 }))
        }
        Some(id) => {
            let (ticket, result) = cx
                .with_transaction(id, async |held| held.init_producer_id(claimed, request.transaction_timeout_ms).await)
                .await;
            (ticket, result.or(Err(cx.transaction_code(&result, 4))))
        }
    };
    Outcome::After(
        ticket,
        match result {
            Ok(ProducerIdAndEpoch { id, epoch }) => {
                InitProducerIdResponse { producer_id: id, producer_epoch: epoch, ..Default::default() }
            }
            Err(code) => failed(code),
        },
    )
}

fn failed(error_code: ErrorCode) -> InitProducerIdResponse {
    InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() }
}
