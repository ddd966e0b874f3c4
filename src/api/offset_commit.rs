//! OffsetCommit. v1 adds the member, v2 to v4 can ask for a retention time, v6 adds the leader epoch, v9 member
//! epochs, and v10 names topics by id. The time of a commit is the broker's, though v1 can state one.

use super::group_member::{code, identity};
use super::{Context, Outcome};
use crate::groups::{Commit, CommitRequest};
use crate::protocol::messages::offset_commit::*;

pub(super) async fn handle(cx: &Context<'_>, request: OffsetCommitRequest) -> Outcome<OffsetCommitResponse> {
    let commits = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| Commit {
            topic: cx.topic_ref(10, &topic.name, topic.topic_id),
            partition: partition.partition_index,
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: partition.committed_metadata.clone().unwrap_or_default(),
        })
    });
    let commit = CommitRequest {
        who: identity(&request.member_id, request.group_instance_id.as_ref(), request.generation_id_or_member_epoch),
        knows_epochs: cx.version() >= 9,
        producer: None,
        retention_ms: Some(request.retention_time_ms).filter(|ms| *ms != -1),
        commits: commits.collect(),
    };
    let (ticket, outcomes) = cx.broker.with_groups(|groups, env| groups.commit(env, &request.group_id, &commit)).await;
    let mut outcomes = outcomes.into_iter();
    let topics = request.topics.into_iter().map(|OffsetCommitRequestTopic { name, topic_id, partitions }| {
        let partitions = partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| OffsetCommitResponsePartition {
            partition_index: asked.partition_index,
            error_code: code(outcome),
        });
        OffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() }
    });
    Outcome::After(ticket, OffsetCommitResponse { topics: topics.collect(), ..Default::default() })
}
