//! DescribeTransactions.

use super::{ApiError, Context, Outcome, dedup_by};
use crate::log::Ticket;
use crate::protocol::messages::describe_transactions::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};
use crate::transactions::TransactionMetadata;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DescribeTransactionsRequest,
) -> Outcome<DescribeTransactionsResponse> {
    dedup_by(&mut request.transactional_ids, Str::clone);
    let (mut ticket, mut transaction_states) = (Ticket::DONE, Vec::new());
    for transactional_id in request.transactional_ids {
        let failed = |error_code| TransactionState { error_code, ..Default::default() };
        if let Err(denied) = access.check(Operation::Describe, Resource::TransactionalId(&transactional_id)) {
            transaction_states.push(TransactionState { transactional_id, ..failed(denied.into()) });
            continue;
        }
        let (durable, found) =
            cx.with_transaction(&transactional_id, async |held| Ok(held.transaction().map(described))).await;
        let mut state = found.map_or_else(
            |error| failed(ApiError::from(error).code),
            |found| found.unwrap_or(failed(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)),
        );
        state.topics.retain(|it| access.allows(Operation::Describe, Resource::Topic(&it.topic)));
        transaction_states.push(TransactionState { transactional_id, ..state });
        ticket = ticket.max(durable);
    }
    Outcome::After(ticket, DescribeTransactionsResponse { transaction_states, ..Default::default() })
}

fn described(transaction: &TransactionMetadata) -> TransactionState {
    TransactionState {
        transaction_state: Str::from_static(transaction.state.name()),
        transaction_timeout_ms: transaction.timeout_ms,
        transaction_start_time_ms: transaction.started_ms,
        producer_id: transaction.producer.id,
        producer_epoch: transaction.producer.epoch,
        topics: transaction
            .partitions_by_topic()
            .into_iter()
            .map(|entry| TopicData { topic: entry.topic, partitions: entry.partition_ids })
            .collect(),
        ..Default::default()
    }
}
