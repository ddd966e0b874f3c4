//! AddPartitionsToTxn adds partitions to a transaction: all of them, or none. Clients send up to v3. From v4 on the
//! request is sent by brokers: it has many transactions, and can merely verify that their partitions were added.

use super::common::{Context, HandlerOutcome};
use crate::log::Ticket;
use crate::protocol::messages::add_partitions_to_txn::*;
use crate::protocol::{ErrorCode, ProducerIdAndEpoch, TopicPartition};
use crate::security::{Access, Operation, Resource};
use crate::topics::name;

const PRODUCER_FENCED_SINCE: i16 = 2;
const SENT_BY_BROKERS_SINCE: i16 = 4;

/// Who sent the request.
#[derive(Clone, Copy)]
enum RequestSender<'a> {
    /// A client needs rights on the transactional id and on each topic.
    Client(Access<'a>),
    /// A broker's right on the cluster has been checked, and it needs no other.
    Broker,
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: AddPartitionsToTxnRequest,
) -> HandlerOutcome<AddPartitionsToTxnResponse> {
    if cx.version() < SENT_BY_BROKERS_SINCE {
        return handle_for_client(cx, access, request).await;
    }
    if let Err(denied) = access.check(Operation::ClusterAction, Resource::Cluster) {
        return AddPartitionsToTxnResponse { error_code: denied.into(), ..Default::default() }.into();
    }

    let mut ticket = Ticket::DONE;
    let mut results_by_transaction = Vec::new();
    for transaction in request.transactions {
        let (written, codes) = add_or_verify(cx, RequestSender::Broker, &transaction).await;
        ticket = ticket.max(written);
        results_by_transaction.push(AddPartitionsToTxnResult {
            topic_results: topic_results(&transaction.topics, codes),
            transactional_id: transaction.transactional_id,
        });
    }
    HandlerOutcome::RespondAfter(ticket, AddPartitionsToTxnResponse { results_by_transaction, ..Default::default() })
}

async fn handle_for_client(
    cx: &Context<'_>,
    access: Access<'_>,
    request: AddPartitionsToTxnRequest,
) -> HandlerOutcome<AddPartitionsToTxnResponse> {
    let transaction = AddPartitionsToTxnTransaction {
        transactional_id: request.v3_and_below_transactional_id,
        producer_id: request.v3_and_below_producer_id,
        producer_epoch: request.v3_and_below_producer_epoch,
        verify_only: false,
        topics: request.v3_and_below_topics,
    };
    let (ticket, codes) = add_or_verify(cx, RequestSender::Client(access), &transaction).await;
    let results_by_topic_v3_and_below = topic_results(&transaction.topics, codes);
    HandlerOutcome::RespondAfter(
        ticket,
        AddPartitionsToTxnResponse { results_by_topic_v3_and_below, ..Default::default() },
    )
}

/// Serves one transaction. Returns the ticket for which the response must wait, and an error code for each partition,
/// in order.
async fn add_or_verify(
    cx: &Context<'_>,
    sender: RequestSender<'_>,
    transaction: &AddPartitionsToTxnTransaction,
) -> (Ticket, Vec<ErrorCode>) {
    let id = &transaction.transactional_id;
    let producer = ProducerIdAndEpoch { id: transaction.producer_id, epoch: transaction.producer_epoch };
    let partitions = partitions_of(transaction);
    let checks: Vec<_> = partitions.iter().map(|partition| check_partition(cx, sender, partition)).collect();

    if let RequestSender::Client(access) = sender
        && let Err(denied) = access.check(Operation::Write, Resource::TransactionalId(id))
    {
        return (Ticket::DONE, vec![denied.into(); partitions.len()]);
    }
    // A standby may not know a new topic yet, so it reports only the partitions that the client may not write to.
    let is_denied = checks.contains(&Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    if !is_denied && cx.check_leader().is_err() {
        return (Ticket::DONE, vec![ErrorCode::NOT_COORDINATOR; partitions.len()]);
    }
    if checks.iter().any(Result::is_err) {
        let codes = checks.iter().map(|check| check.err().unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED));
        return (Ticket::DONE, codes.collect());
    }

    if transaction.verify_only {
        let mut codes = Vec::with_capacity(partitions.len());
        for partition in &partitions {
            let (_, verified) =
                cx.with_transaction(id, async |guard| guard.verify_partition(producer, partition).await).await;
            codes.push(cx.transaction_error_code(&verified, PRODUCER_FENCED_SINCE));
        }
        return (Ticket::DONE, codes);
    }

    let (ticket, added) = cx.add_to_transaction(id, producer, &partitions).await;
    (ticket, vec![cx.transaction_error_code(&added, PRODUCER_FENCED_SINCE); partitions.len()])
}

fn partitions_of(transaction: &AddPartitionsToTxnTransaction) -> Vec<TopicPartition> {
    let mut partitions = Vec::new();
    for topic in &transaction.topics {
        partitions.extend(topic.partitions.iter().map(|index| TopicPartition::new(topic.name.clone(), *index)));
    }
    partitions
}

fn check_partition(cx: &Context<'_>, sender: RequestSender<'_>, partition: &TopicPartition) -> Result<(), ErrorCode> {
    if let RequestSender::Client(access) = sender {
        if name::is_internal(&partition.topic) {
            return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        }
        access.check(Operation::Write, Resource::Topic(&partition.topic))?;
    }
    cx.check_partition_exists(&partition.topic, partition.partition).map_err(|error| error.code)
}

/// Pairs each partition of the topics with the next of the codes.
fn topic_results(topics: &[AddPartitionsToTxnTopic], codes: Vec<ErrorCode>) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut codes = codes.into_iter();
    let mut results = Vec::new();
    for topic in topics {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(index, code)| {
            AddPartitionsToTxnPartitionResult { partition_index: *index, partition_error_code: code }
        });
        results.push(AddPartitionsToTxnTopicResult {
            name: topic.name.clone(),
            results_by_partition: partitions.collect(),
        });
    }
    results
}
