//! What the handler of a route is given, and the error with which it can fail.

use hyper::StatusCode;

use super::HttpServer;
use super::query::QueryParams;
use crate::broker::Broker;
use crate::log::{LogError, NotLeader};
use crate::remote::RemoteReadError;
use crate::security::{Access, Denied};
use crate::topics::TopicError;

/// An authenticated request. Its handler runs on a blocking pool, and so may wait for locks and for the disk.
pub(super) struct RequestContext<'a> {
    pub server: &'a HttpServer,
    pub broker: &'a Broker,
    /// What the ACLs allow the request's user to do.
    pub access: Access<'a>,
    pub query: QueryParams,
}

/// Why a request failed.
pub(super) struct HttpError {
    pub status: StatusCode,
    /// A sentence for the person who sent the request.
    pub message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl From<Denied> for HttpError {
    fn from(denied: Denied) -> Self {
        Self::new(StatusCode::FORBIDDEN, denied.to_string())
    }
}

impl From<TopicError> for HttpError {
    fn from(_: TopicError) -> Self {
        Self::new(StatusCode::NOT_FOUND, "There is no such topic or partition.")
    }
}

impl From<NotLeader> for HttpError {
    fn from(_: NotLeader) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "This node cannot answer that now. Ask the leader of its replica set.",
        )
    }
}

impl From<RemoteReadError> for HttpError {
    fn from(error: RemoteReadError) -> Self {
        let message = match error {
            RemoteReadError::NotDownloaded => "The records have not arrived from the object store in time. Try again.",
            RemoteReadError::Download(_) => {
                "The records cannot be read from the object store; the broker's log has the cause."
            }
            RemoteReadError::Log(error) => return error.into(),
        };
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

/// A failure of the disk is logged, and the response does not give its cause.
impl From<LogError> for HttpError {
    fn from(error: LogError) -> Self {
        if let LogError::Deleted = error {
            return TopicError::Unknown.into();
        }
        if let LogError::NotLeader(error) = error {
            return error.into();
        }
        tracing::error!("{error}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "The broker's disk failed the request; its log has the cause.")
    }
}
