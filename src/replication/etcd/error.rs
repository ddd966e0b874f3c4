//! Why a request to one member of etcd failed, and what the operator can do about it.

use std::error::Error;
use std::io;
use std::time::Duration;

use hyper::StatusCode;
use serde_json::Value;

use crate::client::{TlsClient, TlsFailure};

/// At most this many characters of an answer are shown.
const MAX_EXCERPT_CHARS: usize = 200;

/// Parts of etcd's messages, which are more specific than its status codes, and the cure for each.
const CURES: [(&str, &str); 6] = [
    ("authentication failed", "correct replication.etcd.username and replication.etcd.password"),
    ("user name is empty", "set replication.etcd.username and replication.etcd.password"),
    (
        "permission denied",
        "replication.etcd.username needs a role with readwrite on the prefix /kbroker/<replication.name>/",
    ),
    (
        "CommonName of client",
        "while etcd's authentication is on, its JSON gateway takes no client certificate with a common name (CN), so use \
         a certificate without one, and log in with replication.etcd.username and replication.etcd.password",
    ),
    ("HTTP request to an HTTPS server", "write https:// in replication.etcd.endpoints"),
    ("404 Not Found", "that is not the client port of etcd 3.4 or later, or etcd runs without enable-grpc-gateway"),
];

#[derive(Debug, thiserror::Error)]
pub enum MemberError {
    #[error("{0}")]
    Connect(io::Error),
    #[error("there was no answer within {0:?}")]
    TimedOut(Duration),
    #[error(transparent)]
    Tls(TlsFailure),
    #[error("{0}; if that keeps happening, check the port, and whether etcd expects http:// or https://")]
    Broken(String),
    #[error("it answered {message:?}{cure}", cure = cure_for(message))]
    Refused { message: String },
    #[error("its answer is not etcd's")]
    NotEtcd,
}

impl MemberError {
    /// Returns the error of a connection that failed after it was accepted.
    pub fn broken(error: &(dyn Error + 'static), tls: Option<&TlsClient>) -> Self {
        let mut cause = error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        match tls.and_then(|tls| tls.explain(cause.downcast_ref()?)) {
            Some(failure) => Self::Tls(failure),
            None => Self::Broken(cause.to_string()),
        }
    }

    /// Returns the error for an answer that is not the expected one.
    pub fn refusal(status: StatusCode, answer: &[u8]) -> Self {
        let error: Value = serde_json::from_slice(answer).unwrap_or_default();
        let message = match error["message"].as_str() {
            Some(message) => message.to_owned(),
            None => format!("{status}: {}", String::from_utf8_lossy(answer).trim()),
        };
        Self::Refused { message: message.chars().take(MAX_EXCERPT_CHARS).collect() }
    }

    /// Returns whether nothing answered at all.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Connect(_) | Self::TimedOut(_))
    }

    pub fn is_authentication_off(&self) -> bool {
        matches!(self, Self::Refused { message } if message.contains("authentication is not enabled"))
    }
}

fn cure_for(message: &str) -> String {
    let cure = CURES.iter().find(|(part, _)| message.contains(part));
    cure.map(|(_, cure)| format!("; {cure}")).unwrap_or_default()
}
