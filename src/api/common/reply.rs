//! What a handler returns, and the reply that the connection gets for it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Context;
use crate::api::pending_produce::PendingProduce;
use crate::log::Ticket;
use crate::memory::MemoryCharge;
use crate::protocol::{DecodeError, Frame, Message, Str, response_frame};

/// What a handler returns. A handler whose response can always be sent at once returns just the response.
pub enum HandlerOutcome<R> {
    /// The response is sent once the ticket is complete.
    RespondAfter(Ticket, R),
    /// The response to a Produce in a replica set is sent once the ticket is complete, or fails if that takes too long.
    RespondAfterReplication(Ticket, R, PendingProduce),
    /// The request gets no response. Later responses still wait for the ticket.
    NoResponse(Ticket),
    /// The connection is closed after this response.
    RespondAndClose(R, CloseReason),
    /// The connection is closed without a response.
    Close(CloseReason),
}

impl<R> From<R> for HandlerOutcome<R> {
    fn from(response: R) -> Self {
        Self::RespondAfter(Ticket::DONE, response)
    }
}

/// An encoded response, and what the connection must do with it.
pub struct Reply {
    /// The API key of the request.
    pub api_key: i16,
    /// This is `None` if the request gets no response.
    pub frame: Option<Frame>,
    /// The frame may be sent once this ticket is complete.
    pub ticket: Ticket,
    pub after: AfterReply,
    /// This is set for a Produce in a replica set, whose frame has to change if the ticket does not complete. It is
    /// boxed, since every reply is moved several times.
    pub produce: Option<Box<PendingProduce>>,
    /// The room that the frame has in the memory budget, if it is large.
    pub large_response_charge: Option<MemoryCharge>,
}

/// What the connection does after a reply.
pub enum AfterReply {
    /// The connection handles the next request.
    Continue,
    /// The connection handles no request for this long, because the client is over a quota.
    Throttle(Duration),
    /// The connection is closed.
    Close(Box<CloseReason>),
}

impl Reply {
    fn new(api_key: i16, frame: Option<Frame>, ticket: Ticket, after: AfterReply) -> Self {
        Self { api_key, frame, ticket, after, produce: None, large_response_charge: None }
    }

    /// Returns the size of the frame besides its records.
    pub(in crate::api) fn field_bytes(&self) -> usize {
        self.frame.as_ref().map_or(0, Frame::field_bytes)
    }

    /// Returns a reply that waits for nothing.
    pub(in crate::api) fn immediate(key: i16, frame: Frame) -> Self {
        Self::new(key, Some(frame), Ticket::DONE, AfterReply::Continue)
    }

    /// Encodes a handler's response, with the throttle time that the request has earned.
    pub(in crate::api) fn encode<R: Message>(
        cx: &Context<'_>,
        outcome: HandlerOutcome<R>,
    ) -> Result<Self, CloseReason> {
        let throttle_ms = cx.throttle_ms.load(Ordering::Relaxed);
        let then = if throttle_ms > 0 {
            AfterReply::Throttle(Duration::from_millis(throttle_ms as u64))
        } else {
            AfterReply::Continue
        };
        let encode = |mut response: R| {
            response.set_throttle_time(throttle_ms);
            response_frame(cx.header.correlation_id, &response, cx.version())
        };

        let key = R::KEY;
        match outcome {
            HandlerOutcome::RespondAfter(ticket, response) => Ok(Self::new(key, Some(encode(response)), ticket, then)),
            HandlerOutcome::RespondAfterReplication(ticket, response, produce) => {
                Ok(Self { produce: Some(Box::new(produce)), ..Self::new(key, Some(encode(response)), ticket, then) })
            }
            HandlerOutcome::NoResponse(ticket) => Ok(Self::new(key, None, ticket, then)),
            HandlerOutcome::RespondAndClose(response, reason) => {
                let then = AfterReply::Close(Box::new(reason));
                Ok(Self::new(key, Some(encode(response)), Ticket::DONE, then))
            }
            HandlerOutcome::Close(reason) => Err(reason),
        }
    }
}

/// Why a request closes its connection. Mostly the protocol has no way to answer the request.
#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    #[error("a request's header is malformed: {0}")]
    Header(DecodeError),
    #[error("client {client:?} sent a request with API key {key}, which kbroker does not serve")]
    UnknownApi { client: Str, key: i16 },
    #[error(
        "client {client:?} sent {api} v{version}, and kbroker serves v{min} to v{max}; {}",
        version_advice(*version, *min)
    )]
    UnknownVersion { client: Str, api: &'static str, version: i16, min: i16, max: i16 },
    #[error("client {client:?} sent a malformed {api} v{version}: {error}")]
    Malformed { client: Str, api: &'static str, version: i16, error: DecodeError },
    #[error("it sent {0} without a login, and this listener needs SASL")]
    NotLoggedIn(&'static str),
    #[error("its login failed: {0}")]
    Login(String),
    #[error("this node cannot know the client's rights before it has reached a leader")]
    AclsUnknown,
    #[error("there is no room for another client, and it is not a node of the replica set; see max.connections")]
    NotANode,
    #[error("it did not log in again within connections.max.reauth.ms")]
    Expired,
    #[error("a produce with acks=0 failed, which only closing can tell the client: {0:?}")]
    UnacknowledgedFailure(Str),
    #[error("it asked for all topics, which this node cannot know before it has reached a leader")]
    TopicsUnknown,
}

/// Tells the operator what to do about a client that sent a version which is not served.
fn version_advice(version: i16, oldest_served: i16) -> &'static str {
    if version < oldest_served {
        "upgrade the client, or set its Kafka version to 0.11 or later"
    } else {
        "let the client ask for the broker's versions, or set its Kafka version to 4.4 or earlier"
    }
}
