//! Why a request to the store failed, in words for the broker's operator.

use std::io;
use std::time::Duration;

use super::MAX_READ_BYTES;

/// A failed request. The message names the object and the cause, and never contains a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {url}: {cause}")]
pub struct StoreError {
    pub(super) action: &'static str,
    pub(super) url: String,
    pub(super) cause: Cause,
}

impl StoreError {
    /// Returns whether the store works and has no such object. A missing bucket or directory does not count.
    pub fn is_not_found(&self) -> bool {
        self.cause == Cause::NotFound
    }

    /// Returns whether the object ends before the range that was asked for does. Trying again will not help.
    pub fn is_truncated(&self) -> bool {
        self.cause == Cause::Truncated
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("there is no such object")]
    NotFound,
    #[error("the object is shorter than it should be")]
    Truncated,
    #[error("the object has {0} bytes, and kbroker reads at most {MAX_READ_BYTES}")]
    TooLarge(u64),
    #[error(
        "the request did not finish within {} ms; check the store and the network, \
         or raise remote.storage.request.timeout.ms",
        .0.as_millis()
    )]
    TimedOut(Duration),
    /// The same request may well succeed a moment later.
    #[error("{0}")]
    Transient(String),
    /// The text says what is wrong and, where that is known, what to do.
    #[error("{0}")]
    Other(String),
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}
