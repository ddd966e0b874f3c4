//! ShareAcknowledge tells a share group what became of the records that a member acquired. v2 adds renewing locks.

use super::common::{
    AcknowledgedRange, AcknowledgementsByPartition, ApiError, Context, Endpoint, HandlerOutcome, code_and_message,
    share_session_key,
};
use crate::protocol::messages::share_acknowledge::*;
use crate::protocol::{ErrorCode, TopicIdPartition};
use crate::security::Access;
use crate::shares::{FINAL_EPOCH, INITIAL_EPOCH, ShareError, ShareSessionKey};
use crate::topics::TopicRef;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ShareAcknowledgeRequest,
) -> HandlerOutcome<ShareAcknowledgeResponse> {
    let member = match advance_session(cx, access, &request) {
        Ok(member) => member,
        Err(error) => return failure(error).into(),
    };

    let (ticket, results) = cx.acknowledge(access, &member, acknowledgements(&request), request.is_renew_ack).await;
    if request.share_session_epoch == FINAL_EPOCH
        && let Ok(coordinators) = cx.leader_coordinators()
    {
        coordinators.shares.close_session(&member).await;
    }

    let mut response = ShareAcknowledgeResponse {
        acquisition_lock_timeout_ms: cx.broker.config.share_settings(&member.group_id).record_lock_duration_ms,
        responses: topic_responses(results),
        ..Default::default()
    };
    if cx.check_leader().is_err() {
        add_leader_hints(cx, &mut response);
    }
    HandlerOutcome::RespondAfter(ticket, response)
}

/// Moves the member's share session to its next epoch. Only ShareFetch can open a session.
fn advance_session(
    cx: &Context<'_>,
    access: Access<'_>,
    request: &ShareAcknowledgeRequest,
) -> Result<ShareSessionKey, ApiError> {
    let member = share_session_key(access, request.group_id.as_ref(), request.member_id.as_ref())?;
    if request.share_session_epoch == INITIAL_EPOCH {
        return Err(ShareError::WrongEpoch.into());
    }
    // A node that does not lead has no sessions, and refuses each partition.
    if let Ok(coordinators) = cx.leader_coordinators() {
        coordinators.shares.sessions.advance(&member, request.share_session_epoch, &[], &[])?;
    }
    Ok(member)
}

fn acknowledgements(request: &ShareAcknowledgeRequest) -> AcknowledgementsByPartition<'_> {
    let mut acknowledgements = AcknowledgementsByPartition::new();
    for topic in &request.topics {
        for partition in &topic.partitions {
            let ranges = partition.acknowledgement_batches.iter().map(|batch| AcknowledgedRange {
                first_offset: batch.first_offset,
                last_offset: batch.last_offset,
                types: &batch.acknowledge_types,
            });
            let partition = TopicIdPartition::new(topic.topic_id, partition.partition_index);
            acknowledgements.entry(partition).or_default().extend(ranges);
        }
    }
    acknowledgements
}

/// Groups the results, which are sorted by partition, by topic.
fn topic_responses(results: Vec<(TopicIdPartition, Result<(), ApiError>)>) -> Vec<ShareAcknowledgeTopicResponse> {
    let mut responses: Vec<ShareAcknowledgeTopicResponse> = Vec::new();
    for (TopicIdPartition { topic_id, partition }, result) in results {
        let (error_code, error_message) = code_and_message(&result);
        let data = PartitionData { partition_index: partition, error_code, error_message, ..Default::default() };
        match responses.last_mut() {
            Some(last) if last.topic_id == topic_id => last.partitions.push(data),
            _ => responses.push(ShareAcknowledgeTopicResponse { topic_id, partitions: vec![data] }),
        }
    }
    responses
}

/// Names the leader in each partition that was refused because this node does not lead.
fn add_leader_hints(cx: &Context<'_>, response: &mut ShareAcknowledgeResponse) {
    let Some(hint) = cx.leader_hint() else { return };
    let mut names_leader = false;
    for topic in &mut response.responses {
        let Some(leader_epoch) = hint.leader_epoch(&TopicRef::Id(topic.topic_id)) else { continue };
        for partition in &mut topic.partitions {
            if partition.error_code == ErrorCode::NOT_LEADER_OR_FOLLOWER {
                partition.current_leader = LeaderIdAndEpoch { leader_id: hint.endpoint.node_id, leader_epoch };
                names_leader = true;
            }
        }
    }
    if names_leader {
        let Endpoint { node_id, host, port, rack } = hint.endpoint;
        response.node_endpoints.push(NodeEndpoint { node_id, host, port: port.into(), rack });
    }
}

fn failure(error: ApiError) -> ShareAcknowledgeResponse {
    ShareAcknowledgeResponse { error_code: error.code, error_message: Some(error.message), ..Default::default() }
}
