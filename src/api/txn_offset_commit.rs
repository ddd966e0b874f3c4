//! TxnOffsetCommit. v3 says which member commits; from v5 it adds the group to the transaction itself; v6 names topics
//! by id, and has the errors of consumer groups.

use super::common::group_member::{code, identity};
use super::common::readable::Readable;
use super::common::transactional::refuse_write;
use super::{ApiError, Context, Outcome};
use crate::groups::{Commit, CommitRequest};
use crate::protocol::messages::txn_offset_commit::*;
use crate::protocol::{ErrorCode, ProducerIdAndEpoch};
use crate::security::Access;
use crate::transactions::TransactionError;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: TxnOffsetCommitRequest,
) -> Outcome<TxnOffsetCommitResponse> {
    let producer = ProducerIdAndEpoch { id: request.producer_id, epoch: request.producer_epoch };
    let named = |topic: &TxnOffsetCommitRequestTopic| cx.topic_ref(6, &topic.name, topic.topic_id);
    let readable = Readable::sift(cx, access, &request.topics, named);
    if readable.is_all_refused {
        return respond(request, readable.codes([])).into();
    }
    let commits = readable.of(&request.topics).flat_map(|topic| {
        topic.partitions.iter().map(|partition| Commit {
            topic: named(topic),
            partition: partition.partition_index,
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: partition.committed_metadata.clone().unwrap_or_default(),
        })
    });
    let commit = CommitRequest {
        who: identity(&request.member_id, request.group_instance_id.as_ref(), request.generation_id_or_member_epoch),
        knows_epochs: cx.version() >= 6,
        producer: Some(producer),
        retention_ms: None,
        commits: commits.collect(),
    };
    let written = cx.with_transaction(&request.transactional_id, async |held| {
        let partition =
            cx.broker.groups().topic.locate(&request.group_id).await.ok_or(TransactionError::Unavailable)?;
        if cx.version() >= 5 {
            held.add_partitions(producer, std::slice::from_ref(&partition), None).await?;
        }
        held.verify_partition(producer, &partition).await?;
        Ok(cx.broker.groups().with_groups(|groups, env| groups.commit(env, &request.group_id, &commit)).await)
    });
    let (ticket, codes): (_, Vec<ErrorCode>) = match written.await {
        (added, Ok((stored, outcomes))) => (added.max(stored), outcomes.into_iter().map(code).collect()),
        (added, Err(error)) => (added, vec![refuse_write(error, cx.version() >= 4).code; commit.commits.len()]),
    };
    Outcome::After(ticket, respond(request, readable.codes(codes)))
}

pub(super) fn refuse(request: TxnOffsetCommitRequest, refusal: ApiError) -> TxnOffsetCommitResponse {
    respond(request, |_| refusal.code)
}

fn respond(request: TxnOffsetCommitRequest, mut code: impl FnMut(usize) -> ErrorCode) -> TxnOffsetCommitResponse {
    let topic = |(place, TxnOffsetCommitRequestTopic { name, topic_id, partitions })| {
        let partitions = partitions.iter().map(|asked| TxnOffsetCommitResponsePartition {
            partition_index: asked.partition_index,
            error_code: code(place),
        });
        TxnOffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() }
    };
    TxnOffsetCommitResponse {
        topics: request.topics.into_iter().enumerate().map(topic).collect(),
        ..Default::default()
    }
}
