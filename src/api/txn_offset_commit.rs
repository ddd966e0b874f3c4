//! TxnOffsetCommit. v3 says which member commits; from v5 it adds the group to the transaction itself; v6 names topics
//! by id, and has the errors of consumer groups.

use super::group_member::{code, identity};
use super::transactional::refuse_write;
use super::{Context, Outcome};
use crate::groups::{Commit, CommitRequest};
use crate::protocol::ErrorCode;
use crate::protocol::messages::txn_offset_commit::*;
use crate::transactions::{Producer, TransactionError};

pub(super) async fn handle(cx: &Context<'_>, request: TxnOffsetCommitRequest) -> Outcome<TxnOffsetCommitResponse> {
    let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
    let commits = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| Commit {
            topic: cx.topic_ref(6, &topic.name, topic.topic_id),
            partition: partition.partition_index,
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: partition.committed_metadata.clone().unwrap_or_default(),
        })
    });
    let commit = CommitRequest {
        who: identity(&request.member_id, request.group_instance_id.as_ref(), request.generation_id_or_member_epoch),
        knows_epochs: cx.version() >= 6,
        producer: Some((producer.id, producer.epoch)),
        retention_ms: None,
        commits: commits.collect(),
    };
    let written = cx.with_transaction(&request.transactional_id, async |held| {
        let (topic, index) =
            cx.broker.offsets_partition(&request.group_id).await.ok_or(TransactionError::Unavailable)?;
        if cx.version() >= 5 {
            held.add(producer, &[(topic.clone(), index)], None).await?;
        }
        held.admit(producer, &topic, index).await?;
        Ok(cx.broker.with_groups(|groups, env| groups.commit(env, &request.group_id, &commit)).await)
    });
    let (ticket, codes): (_, Vec<ErrorCode>) = match written.await {
        (added, Ok((stored, outcomes))) => (added.max(stored), outcomes.into_iter().map(code).collect()),
        (added, Err(error)) => (added, vec![refuse_write(error, cx.version() >= 4).code; commit.commits.len()]),
    };
    let mut codes = codes.into_iter();
    let topics = request.topics.into_iter().map(|TxnOffsetCommitRequestTopic { name, topic_id, partitions }| {
        let partitions = partitions.iter().zip(&mut codes);
        let partitions = partitions.map(|(asked, error_code)| TxnOffsetCommitResponsePartition {
            partition_index: asked.partition_index,
            error_code,
        });
        TxnOffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() }
    });
    Outcome::After(ticket, TxnOffsetCommitResponse { topics: topics.collect(), ..Default::default() })
}
