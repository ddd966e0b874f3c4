//! DeleteShareGroupOffsets, for a group without members.

use std::collections::HashSet;

use super::{ApiError, Context, Outcome};
use crate::protocol::messages::delete_share_group_offsets::*;
use crate::protocol::{ErrorCode, Uuid};
use crate::security::{Access, Operation, Resource};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DeleteShareGroupOffsetsRequest,
) -> Outcome<DeleteShareGroupOffsetsResponse> {
    let find = |asked: &DeleteShareGroupOffsetsRequestTopic| -> Result<Uuid, ApiError> {
        access.check(Operation::Read, Resource::Topic(&asked.topic_name))?;
        Ok(cx.broker.topics.named(&asked.topic_name)?.id)
    };
    let (found, group) = (Vec::from_iter(request.topics.iter().map(find)), &request.group_id);
    let ids = Vec::from_iter(found.iter().flatten().copied());
    let (ticket, had) =
        match cx.broker.groups().with_groups(|groups, env| groups.unshare_topics(env, group, &ids)).await {
            (ticket, Ok(had)) => (ticket, HashSet::<_>::from_iter(had)),
            (ticket, Err(error)) => return Outcome::After(ticket, refuse(request, error.into())),
        };
    cx.broker.shares().reconcile(|key| key.group_id == *group && had.contains(&key.partition.topic_id)).await;
    let answer = |(asked, found): (DeleteShareGroupOffsetsRequestTopic, Result<Uuid, ApiError>)| {
        let had_none =
            || ApiError::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "There is no offset information to delete.");
        let outcome = found.and_then(|id| had.get(&id).copied().ok_or_else(had_none));
        let (error_code, error_message) = ApiError::fields(&outcome);
        DeleteShareGroupOffsetsResponseTopic {
            topic_name: asked.topic_name,
            topic_id: outcome.unwrap_or_default(),
            error_code,
            error_message,
        }
    };
    let responses = request.topics.into_iter().zip(found).map(answer).collect();
    Outcome::After(ticket, DeleteShareGroupOffsetsResponse { responses, ..Default::default() })
}

pub(super) fn refuse(
    _: DeleteShareGroupOffsetsRequest,
    ApiError { code, message }: ApiError,
) -> DeleteShareGroupOffsetsResponse {
    DeleteShareGroupOffsetsResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
