//! Routes each request to its handler, and builds the response.

use std::net::IpAddr;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::health::HealthCheck;
use super::query::QueryParams;
use super::request::{HttpError, RequestContext};
use super::{HttpServer, MAX_UNSENT_BYTES, groups, metrics, overview, records, topics};
use crate::security::Access;

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// This much of each response does not count towards `MAX_UNSENT_BYTES`, so a small response is never refused.
const UNCOUNTED_BYTES: usize = 64 << 10;

/// The path, the content type and the content of each file of the console.
const CONSOLE_FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("console/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("console/style.css")),
    ("/main.js", SCRIPT, include_str!("console/main.js")),
    ("/chart.js", SCRIPT, include_str!("console/chart.js")),
    ("/clients.js", SCRIPT, include_str!("console/clients.js")),
    ("/content.js", SCRIPT, include_str!("console/content.js")),
    ("/format.js", SCRIPT, include_str!("console/format.js")),
    ("/groups.js", SCRIPT, include_str!("console/groups.js")),
    ("/overview.js", SCRIPT, include_str!("console/overview.js")),
    ("/parts.js", SCRIPT, include_str!("console/parts.js")),
    ("/records.js", SCRIPT, include_str!("console/records.js")),
    ("/replicas.js", SCRIPT, include_str!("console/replicas.js")),
    ("/topics.js", SCRIPT, include_str!("console/topics.js")),
];

type HttpResponse = Response<Full<Bytes>>;
type JsonHandler = fn(&RequestContext<'_>) -> Result<Value, HttpError>;

fn json_handler(path: &str) -> Option<JsonHandler> {
    match path {
        "/api/overview" => Some(overview::overview),
        "/api/clients" => Some(overview::clients),
        "/api/topics" => Some(topics::list),
        "/api/partitions" => Some(topics::partitions),
        "/api/settings" => Some(topics::settings),
        "/api/groups" => Some(groups::list),
        "/api/group" => Some(groups::offsets),
        "/api/members" => Some(groups::members),
        _ => None,
    }
}

/// A response body that counts towards `MAX_UNSENT_BYTES` until it has been sent and is dropped.
struct ReservedBody {
    content: String,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for ReservedBody {
    fn as_ref(&self) -> &[u8] {
        self.content.as_bytes()
    }
}

impl HttpServer {
    /// Returns the response to a request. The request's body is ignored.
    pub(super) async fn respond(&self, request: Request<Incoming>, peer: IpAddr) -> HttpResponse {
        let (head, _) = request.into_parts();
        match self.route(&head, peer).await {
            Ok(response) => response,
            Err(HttpError { status, message }) => build_response(status, TEXT, Bytes::from(message + "\n")),
        }
    }

    async fn route(&self, head: &Parts, peer: IpAddr) -> Result<HttpResponse, HttpError> {
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "Everything here is read-only."));
        }

        // Only the health checks are served under any host name and without a login.
        let path = head.uri.path();
        if let Some(check) = HealthCheck::for_path(path) {
            let (status, body) = check.run(&self.broker).await;
            return Ok(build_response(status, JSON, format!("{body}\n").into()));
        }
        self.check_host(&head.headers)?;
        let principal = self.authenticate(&head.headers, peer).await?;

        if let Some((_, content_type, content)) = CONSOLE_FILES.iter().find(|(file_path, ..)| *file_path == path) {
            return Ok(build_response(StatusCode::OK, content_type, Bytes::from_static(content.as_bytes())));
        }

        let broker = &*self.broker;
        let context = RequestContext {
            server: self,
            broker,
            access: Access::new(broker.acls.as_deref(), &principal, peer, "the console"),
            query: QueryParams::parse(head.uri.query().unwrap_or_default()),
        };
        if path == "/metrics" {
            let health = broker.check_health().await;
            let text = self.pool.run(|| metrics::render(&context, health)).await;
            return self.reserved_response(PROMETHEUS_TEXT, text);
        }

        if path == "/api/records" {
            return self.reserved_response(JSON, records::browse(&context).await?);
        }

        let Some(handler) = json_handler(path) else {
            return Err(HttpError::new(StatusCode::NOT_FOUND, "There is nothing here; try /, /metrics or /health."));
        };
        let text = self.pool.run(|| handler(&context).map(|value| value.to_string())).await?;
        self.reserved_response(JSON, text)
    }

    /// Returns a response that counts towards `MAX_UNSENT_BYTES`, or fails if there is no room for it.
    fn reserved_response(&self, content_type: &'static str, content: String) -> Result<HttpResponse, HttpError> {
        // A response that exceeds the whole limit can still be sent while no other response is waiting.
        let counted_bytes = content.len().saturating_sub(UNCOUNTED_BYTES).min(MAX_UNSENT_BYTES);
        let Ok(permit) = self.unsent_bytes.clone().try_acquire_many_owned(counted_bytes as u32) else {
            return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "Too many answers are waiting to be taken."));
        };
        let body = Bytes::from_owner(ReservedBody { content, _permit: permit });
        Ok(build_response(StatusCode::OK, content_type, body))
    }
}

/// Builds a response with the headers that every response has, and the headers that its status calls for.
fn build_response(status: StatusCode, content_type: &'static str, body: Bytes) -> HttpResponse {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;

    let mut set_header = |name, value| {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    };
    set_header(header::CONTENT_TYPE, content_type);
    set_header(header::CACHE_CONTROL, "no-store");
    set_header(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    set_header(header::CONTENT_SECURITY_POLICY, "default-src 'self'; base-uri 'none'; frame-ancestors 'none'");
    match status {
        StatusCode::UNAUTHORIZED => set_header(header::WWW_AUTHENTICATE, "Basic realm=\"kbroker\", charset=\"UTF-8\""),
        StatusCode::METHOD_NOT_ALLOWED => set_header(header::ALLOW, "GET, HEAD"),
        _ => {}
    }
    response
}
