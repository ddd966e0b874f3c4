//! Sends requests to etcd's JSON gateway. It finds a member that answers, and logs in.
//!
//! Each request has a connection of its own. Requests are rare, and a kept connection could be dead when a failover needs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::client::{connect, verifying_tls_config};
use crate::replication::{Address, StoreError};
use crate::security::keys::TlsError;
use crate::settings::{EtcdEndpoint, EtcdLogin, EtcdSettings};

/// A member that takes longer than this counts as failed, and the next one is tried.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// At most this many characters of an answer that is not JSON are shown.
const MAX_EXCERPT_CHARS: usize = 200;

/// Why a request to one member failed.
#[derive(Debug, thiserror::Error)]
enum MemberError {
    #[error("{0}")]
    Connect(#[from] std::io::Error),
    #[error("{0}")]
    Http(#[from] Box<dyn std::error::Error + Send + Sync>),
    #[error("there was no answer within {REQUEST_TIMEOUT:?}")]
    TimedOut,
    #[error("it answered {message:?}")]
    Refused { status: StatusCode, message: String },
}

impl From<hyper::Error> for MemberError {
    fn from(error: hyper::Error) -> Self {
        Self::Http(error.into())
    }
}

/// A response whose body is still arriving.
struct OpenResponse {
    response: Response<Incoming>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

pub struct Gateway {
    endpoints: Vec<EtcdEndpoint>,
    /// The index of the endpoint that answered last.
    current: AtomicUsize,
    tls: Option<Arc<ClientConfig>>,
    login: Option<EtcdLogin>,
    /// The token of the last login.
    token: Mutex<Option<String>>,
}

impl Gateway {
    pub fn new(settings: &EtcdSettings) -> Result<Self, TlsError> {
        Ok(Self {
            endpoints: settings.endpoints.clone(),
            current: AtomicUsize::new(0),
            tls: settings.tls.as_ref().map(verifying_tls_config).transpose()?,
            login: settings.login.clone(),
            token: Mutex::default(),
        })
    }

    /// Sends the request to one member after another until one answers. It must do no harm if it takes effect twice.
    pub async fn call(&self, path: &str, body: &Value) -> Result<Value, StoreError> {
        let first = self.current.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for index in (first..self.endpoints.len()).chain(0..first) {
            let endpoint = &self.endpoints[index];
            match self.call_member(endpoint, path, body).await {
                Ok(answer) => {
                    self.current.store(index, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(error) => failures.push(format!("{endpoint}: {error}")),
            }
        }
        Err(StoreError(format!("cannot reach etcd ({})", failures.join("; "))))
    }

    /// Starts a watch at the member that answered last, and returns when it reports anything.
    pub async fn watch(&self, request: &Value) -> Result<(), StoreError> {
        let endpoint = &self.endpoints[self.current.load(Ordering::Relaxed)];
        self.watch_member(endpoint, request).await.map_err(|error| StoreError(format!("{endpoint}: {error}")))
    }

    async fn watch_member(&self, endpoint: &EtcdEndpoint, request: &Value) -> Result<(), MemberError> {
        let token = self.token.lock().clone();
        let mut open = self.send(endpoint, "/v3/watch", request, token).await?;

        // Each line is a message. The first one only says that the watch exists.
        let mut received = Vec::new();
        while let Some(frame) = open.response.frame().await {
            received.extend(frame?.into_data().unwrap_or_default());
            let Some(line_end) = received.iter().position(|byte| *byte == b'\n') else {
                if received.len() > MAX_ANSWER_BYTES {
                    break;
                }
                continue;
            };
            let first: Value = serde_json::from_slice(&received[..line_end]).unwrap_or_default();
            if first["result"]["created"] != true || first["result"]["canceled"] == true {
                break;
            }
            if received.len() > line_end + 1 {
                return Ok(());
            }
        }
        Err(refusal(open.response.status(), &received))
    }

    async fn call_member(&self, endpoint: &EtcdEndpoint, path: &str, body: &Value) -> Result<Value, MemberError> {
        let Some(login) = &self.login else { return self.post(endpoint, path, body, None).await };

        let token = self.token.lock().clone();
        if token.is_some() {
            match self.post(endpoint, path, body, token).await {
                // A token expires, and does not survive a restart of etcd or a change of its users.
                Err(MemberError::Refused { status, .. }) if status.is_client_error() => {}
                result => return result,
            }
        }

        let credentials = json!({ "name": login.username, "password": login.password.0 });
        let answer = self.post(endpoint, "/v3/auth/authenticate", &credentials, None).await?;
        let token = answer["token"].as_str().map(str::to_owned);
        self.token.lock().clone_from(&token);
        self.post(endpoint, path, body, token).await
    }

    async fn post(
        &self,
        endpoint: &EtcdEndpoint,
        path: &str,
        body: &Value,
        token: Option<String>,
    ) -> Result<Value, MemberError> {
        let exchange = async {
            let open = self.send(endpoint, path, body, token).await?;
            let status = open.response.status();
            let answer = Limited::new(open.response.into_body(), MAX_ANSWER_BYTES).collect().await?.to_bytes();
            match serde_json::from_slice(&answer) {
                Ok(answer) if status.is_success() => Ok(answer),
                _ => Err(refusal(status, &answer)),
            }
        };
        timeout(REQUEST_TIMEOUT, exchange).await.unwrap_or(Err(MemberError::TimedOut))
    }

    async fn send(
        &self,
        endpoint: &EtcdEndpoint,
        path: &str,
        body: &Value,
        token: Option<String>,
    ) -> Result<OpenResponse, MemberError> {
        let tls = self.tls.as_ref().filter(|_| endpoint.uses_tls);
        let stream = connect(&endpoint.host, endpoint.port, tls).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));

        let address = Address { host: endpoint.host.clone(), port: endpoint.port };
        let mut request = Request::post(path).header(HOST, address.to_string());
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, token);
        }
        let request = request.body(Full::new(Bytes::from(body.to_string()))).map_err(std::io::Error::other)?;
        Ok(OpenResponse { response: sender.send_request(request).await?, _connection: connection })
    }
}

fn refusal(status: StatusCode, answer: &[u8]) -> MemberError {
    let error: Value = serde_json::from_slice(answer).unwrap_or_default();
    let message = match error["message"].as_str() {
        Some(message) => message.to_owned(),
        None => format!("{status} {}", String::from_utf8_lossy(answer).trim()),
    };
    MemberError::Refused { status, message: message.chars().take(MAX_EXCERPT_CHARS).collect() }
}
