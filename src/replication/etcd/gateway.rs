//! Sends requests to etcd's JSON gateway. It finds a member that answers, and logs in.
//!
//! Each request has a connection of its own. Requests are rare, and a kept connection could be dead when a failover needs it.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::error::MemberError;
use crate::client::{TlsClient, connect, verifying_tls_config};
use crate::replication::{Address, StoreError};
use crate::security::keys::TlsError;
use crate::settings::{EtcdEndpoint, EtcdLogin, EtcdSettings};

/// A member that takes longer than this counts as failed, and the next one is tried.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
/// A login takes longer, because etcd checks the password with bcrypt.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// A request to the gateway.
struct Post<'a> {
    path: &'a str,
    body: &'a Value,
    token: Option<String>,
}

/// What the last login gave.
#[derive(Clone)]
struct Session {
    /// This is `None` if etcd's authentication is off.
    token: Option<String>,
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
    pub tls: Option<TlsClient>,
    login: Option<EtcdLogin>,
    session: Mutex<Option<Session>>,
    unused_login_warning: Once,
}

impl Gateway {
    pub fn new(settings: &EtcdSettings) -> Result<Self, TlsError> {
        Ok(Self {
            endpoints: settings.endpoints.clone(),
            current: AtomicUsize::new(0),
            tls: settings.tls.as_ref().map(verifying_tls_config).transpose()?,
            login: settings.login.clone(),
            session: Mutex::default(),
            unused_login_warning: Once::new(),
        })
    }

    /// Sends the request to one member after another until one answers. It must do no harm if it takes effect twice.
    pub async fn call(&self, path: &str, body: &Value) -> Result<Value, StoreError> {
        let first = self.current.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        let mut has_reached_any = false;
        for index in (first..self.endpoints.len()).chain(0..first) {
            let endpoint = &self.endpoints[index];
            match self.call_member(endpoint, path, body).await {
                Ok(answer) => {
                    self.current.store(index, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(error) => {
                    has_reached_any |= !error.is_unreachable();
                    failures.push(format!("({endpoint}: {error})"));
                }
            }
        }

        let summary = if has_reached_any { "cannot use etcd" } else { "cannot reach etcd" };
        Err(StoreError(format!("{summary} {}", failures.join(" "))))
    }

    /// Starts a watch at the member that answered last, and returns when it reports anything.
    pub async fn watch(&self, request: &Value) -> Result<(), StoreError> {
        let endpoint = &self.endpoints[self.current.load(Ordering::Relaxed)];
        self.watch_member(endpoint, request).await.map_err(|error| StoreError(format!("{endpoint}: {error}")))
    }

    async fn watch_member(&self, endpoint: &EtcdEndpoint, request: &Value) -> Result<(), MemberError> {
        let token = self.session.lock().clone().and_then(|session| session.token);
        let mut open = self.send(endpoint, Post { path: "/v3/watch", body: request, token }).await?;

        // Each line is a message. The first one only says that the watch exists. The second one has a change, or says that
        // the revision has been compacted, which may hide a change.
        let mut received = Vec::new();
        while let Some(frame) = open.response.frame().await {
            let frame = frame.map_err(|error| MemberError::broken(&error, None))?;
            received.extend(frame.into_data().unwrap_or_default());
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
        Err(MemberError::refusal(open.response.status(), &received))
    }

    async fn call_member(&self, endpoint: &EtcdEndpoint, path: &str, body: &Value) -> Result<Value, MemberError> {
        let post = |token| self.post(endpoint, Post { path, body, token }, REQUEST_TIMEOUT);
        let Some(login) = &self.login else { return post(None).await };

        let session = self.session.lock().clone();
        if let Some(session) = session {
            match post(session.token).await {
                // A token expires, and does not survive a restart of etcd or a change of its users.
                Err(MemberError::Refused { .. }) => {}
                // A token names the position of its login in etcd's log, and a member waits until it has come that far. An
                // etcd that was emptied or restored thus never answers a token from before.
                Err(error @ MemberError::TimedOut(_)) => {
                    self.session.lock().take();
                    return Err(error);
                }
                result => return result,
            }
        }

        let session = self.log_in(endpoint, login).await?;
        *self.session.lock() = Some(session.clone());
        post(session.token).await
    }

    async fn log_in(&self, endpoint: &EtcdEndpoint, login: &EtcdLogin) -> Result<Session, MemberError> {
        let credentials = json!({ "name": login.username, "password": login.password.0 });
        let request = Post { path: "/v3/auth/authenticate", body: &credentials, token: None };
        match self.post(endpoint, request, LOGIN_TIMEOUT).await {
            Ok(answer) => Ok(Session { token: Some(answer["token"].as_str().ok_or(MemberError::NotEtcd)?.to_owned()) }),
            // The nodes have to get their password before an operator can turn the authentication on without an outage.
            Err(error) if error.is_authentication_off() => {
                self.unused_login_warning.call_once(|| {
                    tracing::warn!(
                        "etcd asks nobody for a password; `etcdctl auth enable` turns its authentication on"
                    );
                });
                Ok(Session { token: None })
            }
            Err(error) => Err(error),
        }
    }

    async fn post(&self, endpoint: &EtcdEndpoint, post: Post<'_>, max_wait: Duration) -> Result<Value, MemberError> {
        let exchange = async {
            let open = self.send(endpoint, post).await?;
            let status = open.response.status();
            let body = Limited::new(open.response.into_body(), MAX_ANSWER_BYTES).collect().await;
            let body = body.map_err(|error| MemberError::broken(&*error, None))?.to_bytes();
            if !status.is_success() {
                return Err(MemberError::refusal(status, &body));
            }

            // Every answer of etcd has a header. Another server's "200 OK" must not pass for a write.
            let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
            if answer["header"].is_object() { Ok(answer) } else { Err(MemberError::NotEtcd) }
        };
        timeout(max_wait, exchange).await.unwrap_or(Err(MemberError::TimedOut(max_wait)))
    }

    async fn send(&self, endpoint: &EtcdEndpoint, post: Post<'_>) -> Result<OpenResponse, MemberError> {
        let address = Address { host: endpoint.host.clone(), port: endpoint.port };
        let mut request = Request::post(post.path).header(HOST, address.to_string());
        if let Some(token) = post.token {
            request = request.header(AUTHORIZATION, token);
        }
        // Only the token can be invalid in a header.
        let request = request.body(Full::new(Bytes::from(post.body.to_string()))).map_err(|_| MemberError::NotEtcd)?;

        let tls = self.tls.as_ref().filter(|_| endpoint.uses_tls);
        let socket = connect(&endpoint.host, endpoint.port).await.map_err(MemberError::Connect)?;
        let stream = match tls {
            Some(tls) => {
                tls.handshake(&endpoint.host, socket).await.map_err(|error| MemberError::broken(&error, Some(tls)))?
            }
            None => Box::new(socket),
        };
        let handshake = http1::handshake(TokioIo::new(stream)).await;
        let (mut sender, connection) = handshake.map_err(|error| MemberError::broken(&error, tls))?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));

        match sender.send_request(request).await {
            Ok(response) => Ok(OpenResponse { response, _connection: connection }),
            Err(error) => {
                // If the connection failed before the request was sent, only the connection knows why.
                drop(sender);
                let connection_error = connection.await.ok().and_then(Result::err);
                Err(MemberError::broken(&connection_error.unwrap_or(error), tls))
            }
        }
    }
}
