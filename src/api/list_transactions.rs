//! ListTransactions. v1 filters by how long ago the last transaction began, and v2 by a pattern of the id.

use std::collections::HashSet;

use super::{Context, Outcome};
use crate::groups::whole_match;
use crate::log::Ticket;
use crate::protocol::messages::list_transactions::*;
use crate::protocol::{ErrorCode, Str};
use crate::record::now_ms;
use crate::security::{Access, Operation, Resource};
use crate::transactions::{self, TransactionMetadata};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ListTransactionsRequest,
) -> Outcome<ListTransactionsResponse> {
    let Ok(pattern) =
        request.transactional_id_pattern.as_deref().filter(|it| !it.is_empty()).map(whole_match).transpose()
    else {
        return ListTransactionsResponse { error_code: ErrorCode::INVALID_REGULAR_EXPRESSION, ..Default::default() }
            .into();
    };
    let states: HashSet<&str> = request.state_filters.iter().map(|state| &**state).collect();
    let producers: HashSet<i64> = request.producer_id_filters.into_iter().collect();
    let passes = |transaction: &&TransactionMetadata| {
        (states.is_empty() || states.contains(transaction.state.name()))
            && (producers.is_empty() || producers.contains(&transaction.producer.id.0))
            && (request.duration_filter < 0 || now_ms() - transaction.started_ms > request.duration_filter)
    };
    let (mut ticket, mut transaction_states) = (Ticket::DONE, Vec::new());
    let is_wanted = |id: &Str| {
        access.allows(Operation::Describe, Resource::TransactionalId(id))
            && pattern.as_ref().is_none_or(|it| it.is_match(id))
    };
    for id in cx.broker.transactions().ids().into_iter().filter(is_wanted) {
        let listed = |transaction: &TransactionMetadata| TransactionState {
            transactional_id: id.clone(),
            producer_id: transaction.producer.id,
            transaction_state: Str::from_static(transaction.state.name()),
        };
        let (durable, found) =
            cx.with_transaction(&id, async |held| Ok(held.transaction().filter(passes).map(listed))).await;
        transaction_states.extend(found.ok().flatten());
        ticket = ticket.max(durable);
    }
    let unknown_state_filters = request
        .state_filters
        .iter()
        .filter(|state| !transactions::TransactionState::NAMES.contains(&&***state))
        .cloned()
        .collect();
    Outcome::After(ticket, ListTransactionsResponse { unknown_state_filters, transaction_states, ..Default::default() })
}
