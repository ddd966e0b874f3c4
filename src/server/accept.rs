//! The steps from an accepted socket to a served connection: the connection limits and quotas, the TLS handshake, and
//! the deadline for the login.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::connection_limits::ConnectionPermit;
use super::listener_security::ListenerSecurity;
use super::tls::{HandshakeError, TlsServer};
use super::transport::Transport;
use super::{Endpoint, Server};
use crate::api::{Peer, RequestMemory, close_share_sessions};
use crate::broker::ConnectionInfo;
use crate::security::{Principal, QuotaLimit, SaslAuthenticator};

/// How long a listener waits after `accept` has failed.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// The longest that a rate limit delays a new connection. A connection that would have to wait longer for the quota of
/// its IP address is closed.
const MAX_THROTTLE_TIME: Duration = Duration::from_secs(1);

/// Keeps a connection counted until it is dropped.
enum Permit {
    Client {
        _permit: ConnectionPermit,
    },
    /// The limits are reached. Clients must not be able to keep the standbys out, and may share their listener, so the
    /// connection is served until it is known whether it comes from a node.
    Node {
        _permit: OwnedSemaphorePermit,
    },
}

impl Server {
    /// Accepts the connections of one endpoint. This never returns.
    pub(super) async fn accept_connections(
        self: Arc<Self>,
        endpoint: Endpoint,
        security: ListenerSecurity,
        listener: TcpListener,
    ) {
        loop {
            match listener.accept().await {
                Ok((stream, address)) => self.on_accept(&endpoint, &security, stream, address).await,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.connection_log.allows(Instant::now()) {
                        tracing::error!("cannot accept a connection on {}: {error}", endpoint.address);
                    }
                    sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
    }

    /// Checks a new connection against the limits, and spawns the task that serves it.
    ///
    /// A connection over a limit is closed before the next one is accepted, so that a flood of connections cannot take
    /// the descriptors that are reserved for files.
    async fn on_accept(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        security: &ListenerSecurity,
        stream: TcpStream,
        address: SocketAddr,
    ) {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let settings = self.broker.config.current();
        let replication = settings.replication.as_ref();
        let is_inter_broker = replication.is_some_and(|set| set.inter_broker.listener == *endpoint.listener);

        // As in Kafka, the inter-broker listener is exempt from the rate unless clients have no other.
        let is_exempt = is_inter_broker && settings.security.listeners.len() > 1;
        if let Some(rate) = settings.network.max_connection_rate
            && !is_exempt
        {
            let limit = QuotaLimit::new(self.connection_rate.clone(), rate, settings.quota_windows.clients);
            let throttle_time = limit.charge(1.0, Instant::now());
            sleep(throttle_time.min(MAX_THROTTLE_TIME)).await;
        }
        let permit = match self.connection_limits.acquire(address.ip(), &settings.network).await {
            Ok(permit) => Permit::Client { _permit: permit },
            Err(error) => match self.node_connections.clone().try_acquire_owned() {
                Ok(permit) if is_inter_broker => Permit::Node { _permit: permit },
                _ => {
                    self.record_refusal(address, &error);
                    return;
                }
            },
        };
        let Some(throttle_time) = self.charge_ip_quota(address) else {
            self.record_refusal(address, &"that address is over its connection_creation_rate");
            return;
        };

        // These two calls fail only if the connection is already gone.
        let Ok(()) = stream.set_nodelay(true) else { return };
        let Ok(local_address) = stream.local_addr() else { return };

        let peer = self.new_peer(endpoint, security, address, local_address);
        if matches!(permit, Permit::Node { .. }) {
            peer.info.set_only_for_nodes(true);
        }
        let tls = security.tls.as_ref().map(|tls| tls.load_full());
        let server = self.clone();
        self.spawn(async move {
            server.broker.clients.add_connection(&peer.info);
            if !throttle_time.is_zero() {
                sleep(throttle_time).await;
            }

            match tls {
                // The future is boxed so that it does not enlarge the task of a connection without TLS.
                Some(tls) => Box::pin(server.serve_tls(&peer, tls, stream)).await,
                None => server.serve(&peer, stream, server.broker.settings.security.login_timeout).await,
            }

            // A shutdown is not the fault of a share consumer, so it must not use up a delivery attempt of the records
            // that the consumer has acquired.
            if !server.stopping.is_cancelled() {
                Box::pin(close_share_sessions(&server.broker, &peer)).await;
            }
            server.broker.clients.remove_connection(&peer.info);
            drop(permit);
        });
    }

    /// Counts a new connection toward the `connection_creation_rate` of its IP address.
    ///
    /// Returns how long the connection has to wait, or `None` if the connection is to be closed.
    fn charge_ip_quota(&self, address: SocketAddr) -> Option<Duration> {
        let quotas = &self.broker.quotas;
        if !quotas.may_have_quotas() {
            return Some(Duration::ZERO);
        }
        let Some(limit) = quotas.connection_rate_limit(address.ip()) else {
            return Some(Duration::ZERO);
        };

        let throttle_time = limit.charge(1.0, Instant::now());
        if throttle_time > MAX_THROTTLE_TIME {
            // A connection that is refused does not count toward the rate.
            limit.charge(-1.0, Instant::now());
            return None;
        }
        Some(throttle_time)
    }

    /// Creates the state that request handlers keep for a connection from `address` to `local_address`.
    fn new_peer(
        &self,
        endpoint: &Endpoint,
        security: &ListenerSecurity,
        address: SocketAddr,
        local_address: SocketAddr,
    ) -> Peer {
        let authenticator = if security.realm.is_some() {
            SaslAuthenticator::unauthenticated()
        } else {
            SaslAuthenticator::authenticated_as(Principal::anonymous())
        };
        Peer {
            info: Arc::new(ConnectionInfo::new(Peer::next_connection_number(), address, endpoint.listener.clone())),
            realm: security.realm.clone(),
            authenticator: Mutex::new(authenticator),
            meter: Mutex::default(),
            broker_host: endpoint.advertised_host(local_address),
            broker_port: endpoint.advertised_port(),
            can_reach_advertised_address: endpoint.is_advertised_address(local_address),
            closing: self.stopping.child_token(),
            request_memory: RequestMemory::new(self.broker.clients.memory.clone()),
            has_share_sessions: AtomicBool::new(false),
            replication_session: Mutex::default(),
        }
    }

    /// Performs the TLS handshake and then serves the connection. The handshake and the login share one timeout.
    async fn serve_tls(&self, peer: &Peer, tls: Arc<TlsServer>, stream: TcpStream) {
        let started_at = Instant::now();
        let login_timeout = self.broker.settings.security.login_timeout;
        let address = peer.info.address;

        let handshake = async {
            let stream = tls.accept(stream).await?;
            // On a listener without SASL, the client's certificate decides who the client is.
            if peer.realm.is_none() {
                let principal = tls.principal(&stream)?;
                *peer.authenticator.lock() = SaslAuthenticator::authenticated_as(principal);
            }
            Ok(stream)
        };
        let Some(finished) = peer.closing.run_until_cancelled(timeout(login_timeout, handshake)).await else {
            return;
        };
        let Ok(result) = finished else {
            self.record_refusal(address, &"its TLS handshake took socket.connection.setup.timeout.ms");
            return;
        };

        match result {
            Ok(stream) => self.serve(peer, stream, login_timeout.saturating_sub(started_at.elapsed())).await,
            Err(HandshakeError::Io(error)) => tracing::debug!("the connection from {address} ended: {error}"),
            Err(error) => self.record_refusal(address, &error),
        }
    }

    /// Serves the connection until it ends, or until `login_timeout` has passed without a login. A connection that is
    /// only for nodes has that long to show that it comes from one.
    ///
    /// No request changes any state before the login, so it is safe to drop the connection at any point until then.
    async fn serve(&self, peer: &Peer, transport: impl Transport, login_timeout: Duration) {
        let login_timed_out = async {
            if peer.realm.is_some() || peer.info.is_only_for_nodes() {
                Box::pin(sleep(login_timeout)).await;
            }
            !peer.authenticator.lock().has_ever_authenticated() || peer.info.is_only_for_nodes()
        };
        tokio::select! {
            biased;
            () = Connection::new(self, peer, transport).serve() => {}
            // If the client has logged in, the pattern does not match and the connection goes on.
            true = login_timed_out => {
                self.record_refusal(peer.info.address, &"it did not log in within socket.connection.setup.timeout.ms");
            }
        }
    }

    /// Counts a refused connection, and logs the reason.
    fn record_refusal(&self, address: SocketAddr, reason: &dyn Display) {
        self.broker.clients.refused.add(1);
        if self.connection_log.allows(Instant::now()) {
            tracing::warn!("refused a connection from {address}: {reason}");
        }
    }
}
