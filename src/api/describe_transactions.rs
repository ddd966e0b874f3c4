//! DescribeTransactions reports the state of transactional ids.

use super::common::{ApiError, Context, HandlerOutcome, dedup_by_key};
use crate::log::Ticket;
use crate::protocol::messages::describe_transactions::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};
use crate::transactions::TransactionMetadata;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DescribeTransactionsRequest,
) -> HandlerOutcome<DescribeTransactionsResponse> {
    dedup_by_key(&mut request.transactional_ids, Str::clone);

    let mut ticket = Ticket::DONE;
    let mut transaction_states = Vec::new();
    for id in request.transactional_ids {
        if let Err(denied) = access.check(Operation::Describe, Resource::TransactionalId(&id)) {
            transaction_states.push(transaction_error(id, denied.into()));
            continue;
        }

        let (written, found) = cx.with_transaction(&id, async |guard| Ok(guard.transaction().map(describe))).await;
        ticket = ticket.max(written);
        let mut state = match found {
            Ok(Some(state)) => TransactionState { transactional_id: id, ..state },
            Ok(None) => transaction_error(id, ErrorCode::TRANSACTIONAL_ID_NOT_FOUND),
            Err(error) => transaction_error(id, ApiError::from(error).code),
        };
        state.topics.retain(|entry| access.allows(Operation::Describe, Resource::Topic(&entry.topic)));
        transaction_states.push(state);
    }
    HandlerOutcome::RespondAfter(ticket, DescribeTransactionsResponse { transaction_states, ..Default::default() })
}

/// Describes a transaction, and leaves its transactional id to the caller.
fn describe(transaction: &TransactionMetadata) -> TransactionState {
    let topics = transaction.partitions_by_topic().into_iter();
    TransactionState {
        transaction_state: Str::from_static(transaction.state.name()),
        transaction_timeout_ms: transaction.timeout_ms,
        transaction_start_time_ms: transaction.started_ms,
        producer_id: transaction.producer.id,
        producer_epoch: transaction.producer.epoch,
        topics: topics.map(|entry| TopicData { topic: entry.topic, partitions: entry.partition_ids }).collect(),
        ..Default::default()
    }
}

fn transaction_error(transactional_id: Str, error_code: ErrorCode) -> TransactionState {
    TransactionState { transactional_id, error_code, ..Default::default() }
}
