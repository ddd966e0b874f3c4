//! ShareAcknowledge. v2 adds renewing locks.

use super::common::share_session::{Acknowledgements, who};
use super::{ApiError, Context, Outcome};
use crate::protocol::TopicIdPartition;
use crate::protocol::messages::share_acknowledge::*;
use crate::security::Access;
use crate::shares::{FINAL_EPOCH, INITIAL_EPOCH, ShareError};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ShareAcknowledgeRequest,
) -> Outcome<ShareAcknowledgeResponse> {
    let entered = who(access, request.group_id.as_ref(), request.member_id.as_ref()).and_then(|who| {
        match request.share_session_epoch {
            INITIAL_EPOCH => Err(ShareError::WrongEpoch.into()),
            epoch => Ok(cx.broker.shares().sessions.advance(&who, epoch, &[], &[]).map(|_| who)?),
        }
    });
    let (error_code, error_message) = ApiError::fields(&entered);
    let Ok(who) = entered else {
        return ShareAcknowledgeResponse { error_code, error_message, ..Default::default() }.into();
    };
    let mut all = Acknowledgements::new();
    for (id, asked) in request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it))) {
        let batches = asked.acknowledgement_batches.iter();
        let batches = batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
        all.entry(TopicIdPartition::new(id, asked.partition_index)).or_default().extend(batches);
    }
    let (ticket, outcomes) = cx.acknowledge(access, &who, all, request.is_renew_ack).await;
    let mut responses: Vec<ShareAcknowledgeTopicResponse> = Vec::new();
    for of_topic in outcomes.chunk_by(|(one, _), (next, _)| one.topic_id == next.topic_id) {
        let partitions = of_topic.iter().map(|&(TopicIdPartition { partition: partition_index, .. }, ref outcome)| {
            let (error_code, error_message) = ApiError::fields(outcome);
            PartitionData { partition_index, error_code, error_message, ..Default::default() }
        });
        responses
            .push(ShareAcknowledgeTopicResponse { topic_id: of_topic[0].0.topic_id, partitions: partitions.collect() });
    }
    if request.share_session_epoch == FINAL_EPOCH {
        cx.broker.shares().close_session(&who).await;
    }
    let acquisition_lock_timeout_ms = cx.broker.live.share_settings(&who.group_id).lock_ms;
    Outcome::After(ticket, ShareAcknowledgeResponse { acquisition_lock_timeout_ms, responses, ..Default::default() })
}
