//! Health, metrics and the console, over HTTP. Nothing here changes the broker.

mod gate;
mod groups;
mod metrics;
mod overview;
mod query;
mod records;
mod routes;
mod topics;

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
use crate::server::{ConnectionLog, Endpoint, Guards, ListenerSecurity};
use crate::settings::{HTTP, HttpSettings};

/// For each socket. Past it, the oldest is closed, so that idle ones cannot keep a health check out.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// Of all answers that are yet to be taken.
const MAX_UNSENT_BYTES: usize = 64 << 20;
const HEAD_TIME: Duration = Duration::from_secs(10);
/// After this a connection takes no new request, and after as long again it is closed.
const CONNECTION_TIME: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Site {
    broker: Arc<Broker>,
    settings: HttpSettings,
    guard: ListenerSecurity,
    started: Instant,
    /// Answers are made one at a time, and off the workers.
    lane: BlockingPool,
    unsent: Arc<Semaphore>,
    connection_log: ConnectionLog,
}

/// None of the tasks ever ends.
pub fn start(
    broker: &Arc<Broker>,
    sockets: Vec<(Endpoint, std::net::TcpListener)>,
    guards: &Guards,
    tasks: &mut JoinSet<()>,
) -> io::Result<()> {
    let Some(settings) = broker.settings.http.clone() else { return Ok(()) };
    let (guard, unsent) = (guards.of(HTTP), Semaphore::new(MAX_UNSENT_BYTES).into());
    let (started, lane, connection_log) = (Instant::now(), BlockingPool::new(1), ConnectionLog::default());
    let site = Arc::new(Site { broker: broker.clone(), settings, guard, started, lane, unsent, connection_log });
    for (endpoint, socket) in sockets {
        let scheme = if site.guard.tls.is_some() { "https" } else { "http" };
        tracing::info!("the console is at {scheme}://{}/, with /metrics and /health", endpoint.address);
        if site.guard.realm.is_some() && site.guard.tls.is_none() && !endpoint.address.ip().is_loopback() {
            tracing::warn!("the console's passwords are not encrypted; listener.name.http.ssl.* gives it TLS");
        }
        tasks.spawn(site.clone().accept(TcpListener::from_std(socket)?));
    }
    if broker.has_nobody_for(HTTP) {
        tracing::warn!("the console and /metrics ask for a login, and there is no user; add [[users]] to the settings");
    }
    Ok(())
}

impl Site {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let (mut tasks, mut oldest_first) = (JoinSet::new(), Vec::new());
        loop {
            let Ok((stream, address)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            oldest_first.push(tasks.spawn(self.clone().welcome(stream, address)));
            oldest_first.retain(|task| !task.is_finished());
            if oldest_first.len() > MAX_CONNECTIONS {
                oldest_first.remove(0).abort();
            }
        }
    }

    async fn welcome(self: Arc<Self>, stream: TcpStream, address: SocketAddr) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = self.guard.tls.as_ref().map(|tls| tls.load_full()) else {
            return self.serve(stream, address).await;
        };
        match timeout(HEAD_TIME, tls.accept(stream)).await {
            Ok(Ok(stream)) => self.serve(stream, address).await,
            Ok(Err(error)) if self.connection_log.allows(Instant::now()) => {
                tracing::warn!("the console refused a connection from {address}: {error}");
            }
            _ => {}
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin, address: SocketAddr) {
        let service = service_fn(|request| self.answer(request, address.ip()));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES).half_close(true);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        if timeout(CONNECTION_TIME, connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(CONNECTION_TIME, connection).await;
        }
    }
}
