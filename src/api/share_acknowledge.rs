//! ShareAcknowledge. v2 adds renewing locks.

use super::share_session::who;
use super::{Context, Outcome, Refusal};
use crate::broker::{CLOSING, OPENING};
use crate::log::Ticket;
use crate::protocol::messages::share_acknowledge::*;
use crate::security::Access;
use crate::shares::ShareError;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ShareAcknowledgeRequest,
) -> Outcome<ShareAcknowledgeResponse> {
    let entered = who(access, request.group_id.as_ref(), request.member_id.as_ref()).and_then(|who| {
        match request.share_session_epoch {
            OPENING => Err(ShareError::WrongEpoch.into()),
            epoch => Ok(cx.broker.shares.sessions.advance(&who, epoch, &[], &[]).map(|_| who)?),
        }
    });
    let (error_code, error_message) = Refusal::fields(&entered);
    let Ok(who) = entered else {
        return ShareAcknowledgeResponse { error_code, error_message, ..Default::default() }.into();
    };
    let (mut ticket, mut responses) = (Ticket::DONE, Vec::new());
    for AcknowledgeTopic { topic_id, partitions: asked } in request.topics {
        let mut partitions = Vec::new();
        for AcknowledgePartition { partition_index, acknowledgement_batches } in &asked {
            let batches = Vec::from_iter(
                acknowledgement_batches.iter().map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..])),
            );
            let outcome = cx
                .acknowledge(access, &who, (topic_id, *partition_index), (batches.into_iter(), request.is_renew_ack))
                .await;
            let (error_code, error_message) = Refusal::fields(&outcome);
            partitions.push(PartitionData {
                partition_index: *partition_index,
                error_code,
                error_message,
                ..Default::default()
            });
            ticket = ticket.max(outcome.unwrap_or_default());
        }
        responses.push(ShareAcknowledgeTopicResponse { topic_id, partitions });
    }
    if request.share_session_epoch == CLOSING {
        cx.close_session(&who).await;
    }
    let acquisition_lock_timeout_ms = cx.broker.live.of_share_group(&who.0).lock_ms;
    Outcome::After(ticket, ShareAcknowledgeResponse { acquisition_lock_timeout_ms, responses, ..Default::default() })
}
