//! InitProducerId gives a producer its id and epoch. Without a transactional id, a producer gets a new id each time.
//! From v3 on a producer can say which id and epoch it has, and from v4 on it can be told that it is fenced.

use super::common::{ApiError, Context, HandlerOutcome};
use crate::protocol::messages::init_producer_id::*;
use crate::protocol::{ErrorCode, ProducerId, ProducerIdAndEpoch, Str};
use crate::security::{Access, Denied, Operation, Resource};

const PRODUCER_FENCED_SINCE: i16 = 4;
const NO_PRODUCER_EPOCH: i16 = -1;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: InitProducerIdRequest,
) -> HandlerOutcome<InitProducerIdResponse> {
    // A producer without a transactional id looks for no coordinator, and asks any node.
    if request.transactional_id.is_none()
        && let Some(response) = cx.forward::<_, InitProducerIdResponse>(&request).await
    {
        return response.into();
    }

    if let Err(denied) = check_rights(access, request.transactional_id.as_ref()) {
        return failure(denied.into()).into();
    }
    let has_id = request.producer_id != ProducerId::NONE;
    let has_epoch = request.producer_epoch != NO_PRODUCER_EPOCH;
    if has_id != has_epoch {
        return failure(ErrorCode::INVALID_REQUEST).into();
    }
    let Some(transactional_id) = &request.transactional_id else {
        return init_idempotent_producer(cx).await.into();
    };

    let claimed = has_id.then_some(ProducerIdAndEpoch { id: request.producer_id, epoch: request.producer_epoch });
    let timeout_ms = request.transaction_timeout_ms;
    let (ticket, result) =
        cx.with_transaction(transactional_id, async |guard| guard.init_producer_id(claimed, timeout_ms).await).await;
    let response = match result {
        Ok(producer) => success(producer),
        Err(_) => failure(cx.transaction_error_code(&result, PRODUCER_FENCED_SINCE)),
    };
    HandlerOutcome::RespondAfter(ticket, response)
}

fn check_rights(access: Access<'_>, transactional_id: Option<&Str>) -> Result<(), Denied> {
    if let Some(id) = transactional_id {
        return access.check(Operation::Write, Resource::TransactionalId(id));
    }
    if access.allows_on_some_topic(Operation::Write) {
        return Ok(());
    }
    access.check(Operation::IdempotentWrite, Resource::Cluster)
}

async fn init_idempotent_producer(cx: &Context<'_>) -> InitProducerIdResponse {
    // This is Kafka's error for a broker that has no ids to give out yet. Producers ask any node again.
    let try_again = failure(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    if cx.check_leader().is_err() {
        return try_again;
    }
    match cx.broker.new_producer_id().await {
        Ok(id) => success(ProducerIdAndEpoch { id, epoch: 0 }),
        Err(error) if error.is_refusal_of_set() => try_again,
        Err(error) => failure(ApiError::from(error).code),
    }
}

fn success(producer: ProducerIdAndEpoch) -> InitProducerIdResponse {
    InitProducerIdResponse { producer_id: producer.id, producer_epoch: producer.epoch, ..Default::default() }
}

fn failure(error_code: ErrorCode) -> InitProducerIdResponse {
    InitProducerIdResponse { error_code, producer_epoch: NO_PRODUCER_EPOCH, ..Default::default() }
}
