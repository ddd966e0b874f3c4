//! OffsetCommit stores a group's offsets. v1 adds the member, v2 to v4 can ask for a retention time, v6 adds the leader
//! epoch, v9 adds member epochs, and v10 names topics by id. The time of a commit is the broker's, though v1 can state
//! one.

use super::common::{ApiError, Context, HandlerOutcome, TopicErrors, code_of, member_identity};
use crate::groups::{CommitRequest, PartitionCommit};
use crate::protocol::ErrorCode;
use crate::protocol::messages::offset_commit::*;
use crate::security::Access;
use crate::topics::TopicRef;

const MEMBER_EPOCHS_SINCE: i16 = 9;
const TOPIC_IDS_SINCE: i16 = 10;

/// This retention time asks for the broker's.
const DEFAULT_RETENTION: i64 = -1;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: OffsetCommitRequest,
) -> HandlerOutcome<OffsetCommitResponse> {
    let coordinator = match cx.group_coordinator() {
        Ok(coordinator) => coordinator,
        Err(error) => return error_response(request, error.into()).into(),
    };
    let topic_errors = TopicErrors::check(cx, access, &request.topics, |topic| topic_ref(cx, topic));
    if topic_errors.all_failed() {
        return response(request, topic_errors.merge([])).into();
    }

    let commit = commit_request(cx, &request, &topic_errors);
    let (ticket, results) =
        cx.with_groups(coordinator, |groups, env| groups.commit_offsets(env, &request.group_id, &commit)).await;

    let codes = results.into_iter().map(code_of);
    HandlerOutcome::RespondAfter(ticket, response(request, topic_errors.merge(codes)))
}

fn topic_ref(cx: &Context<'_>, topic: &OffsetCommitRequestTopic) -> TopicRef {
    cx.topic_ref(TOPIC_IDS_SINCE, &topic.name, topic.topic_id)
}

/// Returns what the coordinator is asked to commit: the partitions of the topics that have no error.
fn commit_request(cx: &Context<'_>, request: &OffsetCommitRequest, topic_errors: &TopicErrors) -> CommitRequest {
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
    let has_own_retention = request.retention_time_ms != DEFAULT_RETENTION;
    CommitRequest {
        identity: member_identity(&request.member_id, request.group_instance_id.as_ref(), generation),
        supports_member_epoch: cx.version() >= MEMBER_EPOCHS_SINCE,
        producer: None,
        retention_ms: has_own_retention.then_some(request.retention_time_ms),
        commits,
    }
}

/// Builds the response. `next_code` is called for each partition, with the position of its topic in the request.
fn response(request: OffsetCommitRequest, mut next_code: impl FnMut(usize) -> ErrorCode) -> OffsetCommitResponse {
    let mut topics = Vec::with_capacity(request.topics.len());
    for (position, OffsetCommitRequestTopic { name, topic_id, partitions }) in request.topics.into_iter().enumerate() {
        let partitions = partitions.iter().map(|partition| OffsetCommitResponsePartition {
            partition_index: partition.partition_index,
            error_code: next_code(position),
        });
        topics.push(OffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() });
    }
    OffsetCommitResponse { topics, ..Default::default() }
}

pub(super) fn error_response(request: OffsetCommitRequest, error: ApiError) -> OffsetCommitResponse {
    response(request, |_| error.code)
}
