//! ListTransactions lists the transactional ids that the client may describe. v1 filters by how long ago the last
//! transaction began, and v2 by a pattern of the id.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::timeout;

use super::common::{Context, HandlerOutcome};
use crate::blocking::PatternPools;
use crate::groups::match_names;
use crate::log::Ticket;
use crate::memory::MemoryUse;
use crate::protocol::messages::list_transactions::*;
use crate::protocol::{ErrorCode, Str};
use crate::record::now_ms;
use crate::security::{Access, Operation, Resource};
use crate::transactions::{self, TransactionCoordinator, TransactionError, TransactionMetadata};

/// A request with a pattern waits at most this long for other searches to end.
const MAX_SEARCH_WAIT: Duration = Duration::from_secs(3);
/// A search ends after this time, which is how long Kafka's clients wait for a response by default.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(30);
/// A search keeps a reference to each id, and whether the id matches.
const SEARCH_BYTES_PER_ID: usize = size_of::<Str>() + size_of::<bool>();

/// The request's filters on the state of a transaction. An empty set matches every transaction.
struct TransactionFilter<'a> {
    states: HashSet<&'a str>,
    producer_ids: HashSet<i64>,
    /// The transaction must have begun longer ago than this. A negative age matches every transaction.
    min_age_ms: i64,
}

impl<'a> TransactionFilter<'a> {
    fn new(request: &'a ListTransactionsRequest) -> Self {
        Self {
            states: request.state_filters.iter().map(|state| &**state).collect(),
            producer_ids: request.producer_id_filters.iter().copied().collect(),
            min_age_ms: request.duration_filter,
        }
    }

    fn matches(&self, transaction: &TransactionMetadata) -> bool {
        let state_matches = self.states.is_empty() || self.states.contains(transaction.state.name());
        let producer_matches = self.producer_ids.is_empty() || self.producer_ids.contains(&transaction.producer.id.0);
        let age_matches = self.min_age_ms < 0 || now_ms() - transaction.started_ms > self.min_age_ms;
        state_matches && producer_matches && age_matches
    }
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ListTransactionsRequest,
) -> HandlerOutcome<ListTransactionsResponse> {
    let Ok(coordinator) = cx.transaction_coordinator() else {
        return ListTransactionsResponse { error_code: cx.empty_list_code(), ..Default::default() }.into();
    };
    let found = match request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty()) {
        None => Ok(describable_ids(coordinator, access)),
        Some(pattern) => tokio::select! {
            biased;
            matching = matching_ids(cx, coordinator, access, pattern) => matching,
            () = cx.peer.closing.cancelled() => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        },
    };
    let ids = match found {
        Ok(ids) => ids,
        Err(error_code) => return ListTransactionsResponse { error_code, ..Default::default() }.into(),
    };
    let filter = TransactionFilter::new(&request);

    let mut ticket = Ticket::DONE;
    let mut transaction_states = Vec::new();
    for id in ids {
        let (written, found) = cx
            .with_transaction(&id, async |guard| match guard.transaction() {
                Some(transaction) if filter.matches(transaction) => Ok(Some(listed_transaction(&id, transaction))),
                _ => Ok(None),
            })
            .await;
        ticket = ticket.max(written);
        match found {
            Ok(listed) => transaction_states.extend(listed),
            // A list without this id would be false.
            Err(TransactionError::Unavailable) => {
                let error_code = ErrorCode::COORDINATOR_NOT_AVAILABLE;
                return ListTransactionsResponse { error_code, ..Default::default() }.into();
            }
            Err(_) => {}
        }
    }

    let unknown_state_filters = request.state_filters.iter().filter(|state| !is_known_state(state)).cloned().collect();
    let response = ListTransactionsResponse { unknown_state_filters, transaction_states, ..Default::default() };
    HandlerOutcome::RespondAfter(ticket, response)
}

fn describable_ids(coordinator: &TransactionCoordinator, access: Access<'_>) -> Vec<Str> {
    let mut ids = coordinator.ids();
    ids.retain(|id| access.allows(Operation::Describe, Resource::TransactionalId(id)));
    ids
}

/// Returns the ids that the client may describe and that match the pattern. With a costly pattern, this takes long.
async fn matching_ids(
    cx: &Context<'_>,
    coordinator: &TransactionCoordinator,
    access: Access<'_>,
    pattern: &str,
) -> Result<Vec<Str>, ErrorCode> {
    let pools = &cx.broker.pools;
    if !cx.peer.request_memory.try_park_whole_request() {
        return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    }
    let wait_for_turn = async {
        let permit = pools.transactional_id_searches.acquire().await;
        let list_bytes = coordinator.id_count() * SEARCH_BYTES_PER_ID;
        let charge = cx.broker.clients.memory.charge(MemoryUse::TransactionSearches, list_bytes).await;
        (permit, charge)
    };
    let _turn = timeout(MAX_SEARCH_WAIT, wait_for_turn).await.map_err(|_| ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)?;

    search(&pools.transactional_id_patterns, pattern, describable_ids(coordinator, access), MAX_SEARCH_TIME).await
}

/// Returns those of `ids` that match the pattern, unless that takes longer than `max_time`.
async fn search(
    pools: &PatternPools,
    pattern: &str,
    mut ids: Vec<Str>,
    max_time: Duration,
) -> Result<Vec<Str>, ErrorCode> {
    ids.shrink_to_fit();
    // A client would repeat the search after COORDINATOR_LOAD_IN_PROGRESS, and would run out of time again.
    let results =
        timeout(max_time, match_names(pools, pattern, &ids)).await.map_err(|_| ErrorCode::REQUEST_TIMED_OUT)?;
    let results = results.map_err(|_| ErrorCode::INVALID_REGULAR_EXPRESSION)?;
    Ok(ids.into_iter().zip(results).filter(|(_, is_match)| *is_match).map(|(id, _)| id).collect())
}

fn listed_transaction(transactional_id: &Str, transaction: &TransactionMetadata) -> TransactionState {
    TransactionState {
        transactional_id: transactional_id.clone(),
        producer_id: transaction.producer.id,
        transaction_state: Str::from_static(transaction.state.name()),
    }
}

fn is_known_state(name: &str) -> bool {
    transactions::TransactionState::NAMES.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_search_that_outlasts_its_time_ends_with_an_error_and_no_partial_list() {
        // Matching all of these ids would take many minutes.
        let ids = vec![Str::from_static("a-transactional-id-of-an-ordinary-length"); 100_000];
        let result = search(&PatternPools::default(), "(?:(?:.*.*){999}){10}", ids, Duration::from_millis(1)).await;
        assert_eq!(result, Err(ErrorCode::REQUEST_TIMED_OUT));
    }
}
