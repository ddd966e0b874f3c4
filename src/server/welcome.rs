//! From an accepted socket to a served connection: the limits on connections, the TLS handshake, and the time to log in.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::guards::ListenerSecurity;
use super::tls::{HandshakeError, Tls};
use super::transport::Transport;
use super::{Endpoint, Server};
use crate::api::{Peer, end_sessions};
use crate::broker::ConnectionInfo;
use crate::security::{Limit, Principal, SaslAuthenticator};

/// A connection over its address's quota is held back this long at most, and closed if that is not enough.
const MAX_HOLD: Duration = Duration::from_secs(1);

impl Server {
    /// Refuses before the next is accepted, so that a flood cannot take the descriptors that are kept for files.
    pub(super) async fn welcome(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        guard: &ListenerSecurity,
        stream: TcpStream,
        address: SocketAddr,
    ) {
        let (address, settings) =
            (SocketAddr::new(address.ip().to_canonical(), address.port()), self.broker.live.current());
        if let Some(rate) = settings.network.max_connection_rate {
            let limit = Limit::new(self.connection_rate.clone(), rate, settings.quota_windows.clients);
            sleep(limit.charge(1.0, Instant::now()).min(MAX_HOLD)).await;
        }
        let seat = match self.admission.admit(address.ip(), &settings.network).await {
            Ok(seat) => seat,
            Err(refused) => return self.log_refusal(address, &refused),
        };
        let Some(hold) = self.hold_for_quota(address) else {
            return self.log_refusal(address, &"that address is over its connection_creation_rate");
        };
        // These fail only for a connection that is gone already.
        let Ok(reached) = stream.set_nodelay(true).and_then(|()| stream.local_addr()) else { return };
        let (broker_host, broker_port) = endpoint.advertised(reached);
        let login = if guard.realm.is_some() {
            SaslAuthenticator::required()
        } else {
            SaslAuthenticator::as_principal(Principal::anonymous())
        };
        let peer = Peer {
            info: ConnectionInfo::new(Peer::next_number(), address, endpoint.listener.clone()).into(),
            realm: guard.realm.clone(),
            login: login.into(),
            meter: Default::default(),
            broker_host,
            broker_port,
            came_as_advertised: endpoint.is_as_advertised(reached),
            closing: self.stopping.child_token(),
            backlog: self.backlog.clone(),
            turn: self.turns.another(),
            has_share_sessions: false.into(),
        };
        let (server, tls) = (self.clone(), guard.tls.as_ref().map(|tls| tls.load_full()));
        self.tasks.spawn(async move {
            server.broker.clients.enter(&peer.info);
            if !hold.is_zero() {
                sleep(hold).await;
            }
            match tls {
                // Boxed, so that a connection without TLS does not carry its weight.
                Some(tls) => Box::pin(server.serve_tls(&peer, tls, stream)).await,
                None => server.serve(&peer, stream, server.broker.settings.security.login_timeout).await,
            }
            // A stop is no fault of the workers, and must not use up a delivery of what they hold.
            if !server.stopping.is_cancelled() {
                Box::pin(end_sessions(&server.broker, &peer)).await;
            }
            server.broker.clients.leave(&peer.info);
            drop(seat);
        });
    }

    fn hold_for_quota(&self, address: SocketAddr) -> Option<Duration> {
        let quotas = Some(&self.broker.quotas).filter(|quotas| quotas.are_set());
        let Some(limit) = quotas.and_then(|it| it.limit_of_address(address.ip())) else { return Some(Duration::ZERO) };
        let hold = limit.charge(1.0, Instant::now());
        if hold > MAX_HOLD {
            limit.charge(-1.0, Instant::now());
        }
        Some(hold).filter(|hold| *hold <= MAX_HOLD)
    }

    async fn serve_tls(&self, peer: &Peer, tls: Arc<Tls>, stream: TcpStream) {
        let (began, time) = (Instant::now(), self.broker.settings.security.login_timeout);
        let handshake = async {
            let stream = tls.accept(stream).await?;
            if peer.realm.is_none() {
                *peer.login.lock() = SaslAuthenticator::as_principal(tls.principal(&stream)?);
            }
            Ok(stream)
        };
        match peer.closing.run_until_cancelled(timeout(time, handshake)).await {
            Some(Ok(Ok(stream))) => self.serve(peer, stream, time.saturating_sub(began.elapsed())).await,
            Some(Ok(Err(HandshakeError::Broken(error)))) => {
                tracing::debug!("the connection from {} ended: {error}", peer.info.address)
            }
            Some(Ok(Err(error))) => self.log_refusal(peer.info.address, &error),
            Some(Err(_)) => {
                self.log_refusal(peer.info.address, &"its TLS handshake took socket.connection.setup.timeout.ms")
            }
            None => {}
        }
    }

    /// Before the login no request changes anything, so the connection can be dropped at any point.
    async fn serve(&self, peer: &Peer, transport: impl Transport, time_to_log_in: Duration) {
        let is_late = async {
            if peer.realm.is_some() {
                Box::pin(sleep(time_to_log_in)).await;
            }
            !peer.login.lock().has_ever_succeeded()
        };
        tokio::select! {
            biased;
            () = Connection::new(self, peer, transport).serve() => {}
            true = is_late => self.log_refusal(peer.info.address, &"it did not log in within socket.connection.setup.timeout.ms"),
        }
    }

    fn log_refusal(&self, address: SocketAddr, why: &dyn std::fmt::Display) {
        self.broker.clients.refused.add(1);
        if self.connection_log.allows(Instant::now()) {
            tracing::warn!("refused a connection from {address}: {why}");
        }
    }
}
