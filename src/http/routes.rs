//! From a request to its answer.

use std::convert::Infallible;
use std::net::IpAddr;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::query::Query;
use super::{MAX_UNSENT_BYTES, Site, groups, metrics, overview, records, topics};
use crate::broker::Broker;
use crate::log::LogError;
use crate::security::{Access, Denied};
use crate::topics::TopicError;

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Answers up to this size are not counted among the unsent.
const SMALL_BYTES: usize = 64 << 10;

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("console/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("console/style.css")),
    ("/main.js", SCRIPT, include_str!("console/main.js")),
    ("/chart.js", SCRIPT, include_str!("console/chart.js")),
    ("/clients.js", SCRIPT, include_str!("console/clients.js")),
    ("/format.js", SCRIPT, include_str!("console/format.js")),
    ("/groups.js", SCRIPT, include_str!("console/groups.js")),
    ("/overview.js", SCRIPT, include_str!("console/overview.js")),
    ("/parts.js", SCRIPT, include_str!("console/parts.js")),
    ("/records.js", SCRIPT, include_str!("console/records.js")),
    ("/topics.js", SCRIPT, include_str!("console/topics.js")),
];

/// With a sentence for the person who asked.
pub(super) struct Problem(pub StatusCode, pub String);

impl From<Denied> for Problem {
    fn from(denied: Denied) -> Self {
        Self(StatusCode::FORBIDDEN, denied.to_string())
    }
}

impl From<TopicError> for Problem {
    fn from(_: TopicError) -> Self {
        Self(StatusCode::NOT_FOUND, "There is no such topic or partition.".into())
    }
}

impl From<LogError> for Problem {
    fn from(error: LogError) -> Self {
        if let LogError::Deleted = error {
            return TopicError::Unknown.into();
        }
        tracing::error!("{error}");
        Self(StatusCode::INTERNAL_SERVER_ERROR, "The broker's disk failed the request; its log has the cause.".into())
    }
}

/// What a view is given. It runs in a lane.
pub(super) struct Asked<'a> {
    pub site: &'a Site,
    pub broker: &'a Broker,
    pub access: Access<'a>,
    pub query: Query,
}

struct Counted {
    content: String,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        self.content.as_bytes()
    }
}

impl Site {
    pub(super) async fn answer(
        &self,
        request: Request<Incoming>,
        from: IpAddr,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (request, _) = request.into_parts();
        let refuse = |Problem(status, text)| (status, TEXT, Bytes::from(text + "\n"));
        let (status, kind, content) = self.route(&request, from).await.unwrap_or_else(refuse);
        let mut response = Response::new(Full::new(content));
        *response.status_mut() = status;
        let mut set = |name, value| _ = response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(header::CONTENT_TYPE, kind);
        set(header::CACHE_CONTROL, "no-store");
        set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        set(header::CONTENT_SECURITY_POLICY, "default-src 'self'; base-uri 'none'; frame-ancestors 'none'");
        match status {
            StatusCode::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, "Basic realm=\"kbroker\", charset=\"UTF-8\""),
            StatusCode::METHOD_NOT_ALLOWED => set(header::ALLOW, "GET, HEAD"),
            _ => {}
        }
        Ok(response)
    }

    async fn route(&self, request: &Parts, from: IpAddr) -> Result<(StatusCode, &'static str, Bytes), Problem> {
        let (path, broker) = (request.uri.path(), &*self.broker);
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return Err(Problem(StatusCode::METHOD_NOT_ALLOWED, "Everything here is read-only.".into()));
        }
        if path == "/health" {
            let health = self.health().await;
            let status = if health["healthy"] == true { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            return Ok((status, JSON, format!("{health}\n").into()));
        }
        self.check_host(&request.headers)?;
        let principal = self.log_in(&request.headers, from).await?;
        if let Some((_, kind, content)) = FILES.iter().find(|(known, ..)| *known == path) {
            return Ok((StatusCode::OK, kind, Bytes::from_static(content.as_bytes())));
        }
        let access = Access::new(broker.acls.as_deref(), &principal, from, "the console");
        let asked = Asked { site: self, broker, access, query: Query::parse(request.uri.query().unwrap_or_default()) };
        let view: fn(&Asked<'_>) -> Result<Value, Problem> = match path {
            "/metrics" => {
                let health = broker.check_health().await;
                return self.counted(METRICS, self.lane.run(|| metrics::render(&asked, health.is_ok())).await);
            }
            "/api/overview" => overview::overview,
            "/api/clients" => overview::clients,
            "/api/topics" => topics::list,
            "/api/partitions" => topics::partitions,
            "/api/settings" => topics::settings,
            "/api/records" => records::browse,
            "/api/groups" => groups::list,
            "/api/group" => groups::offsets,
            "/api/members" => groups::members,
            _ => {
                return Err(Problem(
                    StatusCode::NOT_FOUND,
                    "There is nothing here; try /, /metrics or /health.".into(),
                ));
            }
        };
        self.counted(JSON, self.lane.run(|| view(&asked).map(|value| value.to_string())).await?)
    }

    async fn health(&self) -> Value {
        match self.broker.check_health().await {
            Ok(()) if self.broker.is_mirror() => {
                json!({ "healthy": true, "writable": false, "reason": "a read-only mirror" })
            }
            Ok(()) => json!({ "healthy": true, "writable": true }),
            Err(why) => json!({ "healthy": false, "writable": false, "reason": why.to_string() }),
        }
    }

    fn counted(&self, kind: &'static str, content: String) -> Result<(StatusCode, &'static str, Bytes), Problem> {
        let bytes = content.len().saturating_sub(SMALL_BYTES).min(MAX_UNSENT_BYTES);
        let busy = Problem(StatusCode::SERVICE_UNAVAILABLE, "Too many answers are waiting to be taken.".into());
        let _room = self.unsent.clone().try_acquire_many_owned(bytes as u32).or(Err(busy))?;
        Ok((StatusCode::OK, kind, Bytes::from_owner(Counted { content, _room })))
    }
}
