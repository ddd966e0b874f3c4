//! Serves the health check, the metrics and the console over HTTP. No request here changes the broker.
//!
//! This file accepts connections, and `routes` answers the requests that arrive on them.

mod auth;
mod groups;
mod health;
mod metrics;
mod overview;
mod query;
mod records;
mod request;
mod routes;
mod topics;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::blocking::BlockingPool;
use crate::broker::Broker;
use crate::server::{ConnectionLog, Endpoint, ListenerSecurity, SecurityByListener};
use crate::settings::{HTTP, HttpSettings};

/// Each socket keeps this many connections. One more closes the oldest, so that idle connections cannot keep a health
/// check out.
const MAX_CONNECTIONS: usize = 64;
/// The request line and the headers of a request may have this size together.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// The responses that clients have not read yet may have this size together.
const MAX_UNSENT_BYTES: usize = 64 << 20;
/// A client has this long for the TLS handshake, and this long for the head of each request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection of this age takes no new request, and a connection of twice this age is closed.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(30);
/// A failed accept is tried again after this long.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

struct HttpServer {
    broker: Arc<Broker>,
    settings: HttpSettings,
    security: ListenerSecurity,
    started: Instant,
    /// Responses are built on this pool, one at a time, so that they never hold up the runtime's workers.
    pool: BlockingPool,
    /// The semaphore has a permit for each byte of `MAX_UNSENT_BYTES`.
    unsent_bytes: Arc<Semaphore>,
    connection_log: ConnectionLog,
}

/// Spawns a task for each socket, if `http.listener` is set. The tasks never end.
pub fn start(
    broker: &Arc<Broker>,
    sockets: Vec<(Endpoint, std::net::TcpListener)>,
    security: &SecurityByListener,
    tasks: &mut JoinSet<()>,
) -> io::Result<()> {
    let Some(settings) = broker.settings.http.clone() else { return Ok(()) };
    let server = Arc::new(HttpServer {
        broker: broker.clone(),
        settings,
        security: security.for_listener(HTTP),
        started: Instant::now(),
        pool: BlockingPool::new(1),
        unsent_bytes: Arc::new(Semaphore::new(MAX_UNSENT_BYTES)),
        connection_log: ConnectionLog::default(),
    });

    for (endpoint, socket) in sockets {
        server.log_address(endpoint.address);
        tasks.spawn(server.clone().accept_connections(TcpListener::from_std(socket)?));
    }
    if broker.has_no_users_for(HTTP) {
        tracing::warn!("the console and /metrics ask for a login, and there is no user; add [[users]] to the settings");
    }
    Ok(())
}

impl HttpServer {
    /// Logs where the console is, and warns if passwords would cross the network in the clear.
    fn log_address(&self, address: SocketAddr) {
        let has_tls = self.security.tls.is_some();
        let scheme = if has_tls { "https" } else { "http" };
        tracing::info!("the console is at {scheme}://{address}/, with /metrics and /health");

        let requires_login = self.security.realm.is_some();
        if requires_login && !has_tls && !address.ip().is_loopback() {
            tracing::warn!("the console's passwords are not encrypted; listener.name.http.ssl.* gives it TLS");
        }
    }

    async fn accept_connections(self: Arc<Self>, listener: TcpListener) {
        let mut oldest_first = Vec::new();
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(ACCEPT_BACKOFF).await;
                continue;
            };

            oldest_first.push(self.broker.supervisor.spawn(self.clone().handshake_and_serve(stream, peer)));
            oldest_first.retain(|task| !task.is_finished());
            if oldest_first.len() > MAX_CONNECTIONS {
                oldest_first.remove(0).abort();
            }
        }
    }

    /// Serves a new connection, after a TLS handshake if the listener has TLS.
    async fn handshake_and_serve(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        // The connection also works without this option.
        let _ = stream.set_nodelay(true);
        let Some(tls) = self.security.tls.as_ref().map(|tls| tls.load_full()) else {
            return self.serve_connection(stream, peer).await;
        };

        let Ok(handshake) = timeout(HEAD_TIMEOUT, tls.accept(stream)).await else { return };
        match handshake {
            Ok(stream) => self.serve_connection(stream, peer).await,
            Err(error) => {
                if self.connection_log.allows(Instant::now()) {
                    tracing::warn!("the console refused a connection from {peer}: {error}");
                }
            }
        }
    }

    async fn serve_connection(&self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr) {
        let service = service_fn(|request| async move { Ok::<_, Infallible>(self.respond(request, peer.ip()).await) });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .half_close(true);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

        let is_too_old = timeout(MAX_CONNECTION_AGE, connection.as_mut()).await.is_err();
        if is_too_old {
            connection.as_mut().graceful_shutdown();
            // The connection is closed on return, whether or not its last response is complete.
            let _ = timeout(MAX_CONNECTION_AGE, connection).await;
        }
    }
}
