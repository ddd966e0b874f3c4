//! What the requests of group members share.

use crate::api::{ApiError, Context, Outcome};
use crate::groups::{Env, GroupError, Groups, MemberClient, MemberIdentity, Pending};
use crate::protocol::{ErrorCode, Str, owned};

impl Context<'_> {
    /// The host is written as Java prints an address.
    pub(in crate::api) fn client(&self) -> MemberClient {
        MemberClient { id: self.header.client_id.clone(), host: format!("/{}", self.peer.info.address.ip()).into() }
    }

    /// Has the coordinator make a response, which leaves when all that it rests on is durable.
    pub(in crate::api) async fn ask_groups<R>(&self, work: impl FnOnce(&mut Groups, &Env<'_>) -> R) -> Outcome<R> {
        let (ticket, response) = self.broker.groups().with_groups(work).await;
        Outcome::After(ticket, response)
    }

    /// Waits for an answer that depends on the group's other members.
    pub(in crate::api) async fn await_group<R>(
        &self,
        start: impl FnOnce(&mut Groups, &Env<'_>) -> Result<Pending<R>, GroupError>,
        failed: impl FnOnce(GroupError) -> R,
    ) -> Outcome<R> {
        let (_, started) = self.broker.groups().with_groups(start).await;
        self.peer.turn.release_for_long_poll();
        let answer = match started {
            Ok(pending) => tokio::select! {
                biased;
                answer = pending => answer.unwrap_or(Err(GroupError::Unavailable)),
                () = self.peer.closing.cancelled() => Err(GroupError::Unavailable),
            },
            Err(error) => Err(error),
        };
        Outcome::After(self.broker.groups().topic.last_ticket(), answer.unwrap_or_else(failed))
    }
}

pub(in crate::api) fn identity(member_id: &str, instance_id: Option<&Str>, generation: i32) -> MemberIdentity {
    MemberIdentity { member_id: owned(member_id), instance_id: instance_id.map(|id| owned(id)), generation }
}

pub(in crate::api) fn code<T>(result: Result<T, GroupError>) -> ErrorCode {
    ApiError::fields(&result.map_err(ApiError::from)).0
}
