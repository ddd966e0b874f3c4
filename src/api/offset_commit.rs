//! OffsetCommit. v1 adds the member, v2 to v4 can ask for a retention time, v6 adds the leader epoch, v9 member
//! epochs, and v10 names topics by id. The time of a commit is the broker's, though v1 can state one.

use super::common::group_member::{code, identity};
use super::common::readable::Readable;
use super::{ApiError, Context, Outcome};
use crate::groups::{Commit, CommitRequest};
use crate::protocol::ErrorCode;
use crate::protocol::messages::offset_commit::*;
use crate::security::Access;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: OffsetCommitRequest,
) -> Outcome<OffsetCommitResponse> {
    let named = |topic: &OffsetCommitRequestTopic| cx.topic_ref(10, &topic.name, topic.topic_id);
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
        knows_epochs: cx.version() >= 9,
        producer: None,
        retention_ms: Some(request.retention_time_ms).filter(|ms| *ms != -1),
        commits: commits.collect(),
    };
    let (ticket, outcomes) =
        cx.broker.groups().with_groups(|groups, env| groups.commit(env, &request.group_id, &commit)).await;
    Outcome::After(ticket, respond(request, readable.codes(outcomes.into_iter().map(code))))
}

pub(super) fn refuse(request: OffsetCommitRequest, refusal: ApiError) -> OffsetCommitResponse {
    respond(request, |_| refusal.code)
}

fn respond(request: OffsetCommitRequest, mut code: impl FnMut(usize) -> ErrorCode) -> OffsetCommitResponse {
    let topic = |(place, OffsetCommitRequestTopic { name, topic_id, partitions })| {
        let partitions = partitions.iter().map(|asked| OffsetCommitResponsePartition {
            partition_index: asked.partition_index,
            error_code: code(place),
        });
        OffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() }
    };
    OffsetCommitResponse { topics: request.topics.into_iter().enumerate().map(topic).collect(), ..Default::default() }
}
