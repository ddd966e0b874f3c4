//! What the requests of group members share.

use super::{Context, HandlerOutcome};
use crate::groups::{Env, GroupCoordinator, GroupError, Groups, MemberClient, MemberIdentity, PendingResponse};
use crate::protocol::{Str, owned};

impl Context<'_> {
    /// Returns the client as a group describes it. The host is written as Java prints an address.
    pub fn member_client(&self) -> MemberClient {
        MemberClient { id: self.header.client_id.clone(), host: format!("/{}", self.peer.info.address.ip()).into() }
    }

    /// Builds a response under the group coordinator's lock. The response is sent when all that it rests on is durable.
    pub async fn respond_from_groups<R>(
        &self,
        coordinator: &GroupCoordinator,
        respond: impl FnOnce(&mut Groups, &Env<'_>) -> R,
    ) -> HandlerOutcome<R> {
        let (ticket, response) = self.with_groups(coordinator, respond).await;
        HandlerOutcome::RespondAfter(ticket, response)
    }

    /// Does what `respond_from_groups` does for a response that only describes groups, however few nodes are in sync.
    pub async fn describe_groups<R>(
        &self,
        coordinator: &GroupCoordinator,
        describe: impl FnOnce(&mut Groups, &Env<'_>) -> R,
    ) -> HandlerOutcome<R> {
        let (ticket, response) = self.with_groups(coordinator, describe).await;
        HandlerOutcome::RespondAfter(ticket.without_min_in_sync(), response)
    }

    /// Starts a step of a rebalance, and waits for its response, which depends on the group's other members.
    /// `shared_bytes` tells how much of a response is the group's memory, which encoding the response will copy.
    pub async fn wait_for_group<R>(
        &self,
        start: impl FnOnce(&mut Groups, &Env<'_>) -> Result<PendingResponse<R>, GroupError>,
        error_response: impl FnOnce(GroupError) -> R,
        shared_bytes: impl FnOnce(&R) -> usize,
    ) -> HandlerOutcome<R> {
        let coordinator = match self.group_coordinator() {
            Ok(coordinator) => coordinator,
            Err(error) => return error_response(error).into(),
        };
        let (_, started) = self.with_groups(coordinator, start).await;
        self.peer.request_memory.release_for_long_poll();

        let result = match started {
            Ok(pending) => tokio::select! {
                biased;
                result = pending => result.unwrap_or(Err(GroupError::Unavailable)),
                () = self.peer.closing.cancelled() => Err(GroupError::Unavailable),
            },
            Err(error) => Err(error),
        };

        let response = result.unwrap_or_else(error_response);
        let response_bytes = shared_bytes(&response);
        self.peer.request_memory.charge_response(response_bytes).await;

        // The response may rest on what another member's request wrote during the wait.
        let ticket = coordinator.topic.last_ticket();
        HandlerOutcome::RespondAfter(ticket, response)
    }
}

/// Copies a member's ids out of the request, so that they do not keep its frame alive.
pub fn member_identity(member_id: &str, instance_id: Option<&Str>, generation: i32) -> MemberIdentity {
    MemberIdentity { member_id: owned(member_id), instance_id: instance_id.map(|id| owned(id)), generation }
}
