//! TxnOffsetCommit stores a group's offsets as a part of a transaction. v3 says which member commits. v6 names topics
//! by id, and has the errors of consumer groups.

use super::common::{
    ApiError, Context, HandlerOutcome, TopicErrors, code_of, member_identity, transactional_write_error,
};
use crate::groups::{CommitRequest, GroupCoordinator, PartitionCommit};
use crate::protocol::messages::txn_offset_commit::*;
use crate::protocol::{ErrorCode, ProducerIdAndEpoch, Str};
use crate::security::Access;
use crate::topics::TopicRef;
use crate::transactions::{TransactionError, TransactionGuard};

const TRANSACTION_ABORTABLE_SINCE: i16 = 4;
/// Under transaction version 2, the request itself adds the group's offsets partition to the transaction.
const TRANSACTION_V2_SINCE: i16 = 5;
const MEMBER_EPOCHS_SINCE: i16 = 6;
const TOPIC_IDS_SINCE: i16 = 6;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: TxnOffsetCommitRequest,
) -> HandlerOutcome<TxnOffsetCommitResponse> {
    let coordinator = match cx.group_coordinator() {
        Ok(coordinator) => coordinator,
        Err(error) => return error_response(request, error.into()).into(),
    };
    let topic_errors = TopicErrors::check(cx, access, &request.topics, |topic| topic_ref(cx, topic));
    if topic_errors.all_failed() {
        return response(request, topic_errors.merge([])).into();
    }

    let producer = ProducerIdAndEpoch { id: request.producer_id, epoch: request.producer_epoch };
    let commit = commit_request(cx, &request, producer, &topic_errors);
    // The transactional id stays locked during the commit, so that the transaction cannot end after it is verified.
    let (mut ticket, committed) = cx
        .with_transaction(&request.transactional_id, async |guard| {
            verify_offsets_partition(cx, coordinator, guard, producer, &request.group_id).await?;
            Ok(cx.with_groups(coordinator, |groups, env| groups.commit_offsets(env, &request.group_id, &commit)).await)
        })
        .await;

    let codes = match committed {
        Ok((commit_ticket, results)) => {
            ticket = ticket.max(commit_ticket);
            results.into_iter().map(code_of).collect()
        }
        Err(error) => {
            let code = transactional_write_error(cx, error, TRANSACTION_ABORTABLE_SINCE).code;
            vec![code; commit.commits.len()]
        }
    };
    HandlerOutcome::RespondAfter(ticket, response(request, topic_errors.merge(codes)))
}

fn topic_ref(cx: &Context<'_>, topic: &TxnOffsetCommitRequestTopic) -> TopicRef {
    cx.topic_ref(TOPIC_IDS_SINCE, &topic.name, topic.topic_id)
}

/// Returns what the coordinator is asked to commit: the partitions of the topics that have no error.
fn commit_request(
    cx: &Context<'_>,
    request: &TxnOffsetCommitRequest,
    producer: ProducerIdAndEpoch,
    topic_errors: &TopicErrors,
) -> CommitRequest {
    let mut commits = Vec::new();
    for topic in topic_errors.passed(&request.topics) {
        commits.extend(topic.partitions.iter().map(|partition| PartitionCommit {
            topic: topic_ref(cx, topic),
            partition: partition.partition_index,
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: partition.committed_metadata.clone().unwrap_or_default(),
        }));
    }

    let generation = request.generation_id_or_member_epoch;
    CommitRequest {
        identity: member_identity(&request.member_id, request.group_instance_id.as_ref(), generation),
        supports_member_epoch: cx.version() >= MEMBER_EPOCHS_SINCE,
        producer: Some(producer),
        retention_ms: None,
        commits,
    }
}

/// Checks that the partition which holds the group's offsets is in the producer's transaction, after adding the
/// partition if the request's version does that.
async fn verify_offsets_partition(
    cx: &Context<'_>,
    coordinator: &GroupCoordinator,
    guard: &mut TransactionGuard<'_>,
    producer: ProducerIdAndEpoch,
    group_id: &Str,
) -> Result<(), TransactionError> {
    let partition = coordinator.topic.locate(group_id).await.ok_or(TransactionError::Unavailable)?;
    if cx.version() >= TRANSACTION_V2_SINCE {
        guard.add_partitions(producer, std::slice::from_ref(&partition), None).await?;
    }
    guard.verify_partition(producer, &partition).await
}

/// Builds the response. `next_code` is called for each partition, with the position of its topic in the request.
fn response(request: TxnOffsetCommitRequest, mut next_code: impl FnMut(usize) -> ErrorCode) -> TxnOffsetCommitResponse {
    let mut topics = Vec::with_capacity(request.topics.len());
    for (position, topic) in request.topics.into_iter().enumerate() {
        let TxnOffsetCommitRequestTopic { name, topic_id, partitions } = topic;
        let partitions = partitions.iter().map(|partition| TxnOffsetCommitResponsePartition {
            partition_index: partition.partition_index,
            error_code: next_code(position),
        });
        topics.push(TxnOffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() });
    }
    TxnOffsetCommitResponse { topics, ..Default::default() }
}

pub(super) fn error_response(request: TxnOffsetCommitRequest, error: ApiError) -> TxnOffsetCommitResponse {
    response(request, |_| error.code)
}
