//! Listens, and turns each connection's bytes into frames and its replies into bytes. It never reads a request.

mod admission;
mod budget;
mod buffers;
mod connection;
mod inbox;
mod listen;
mod outbox;
mod throttle;
mod transport;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use admission::Admission;
use budget::Budget;
use connection::Connection;
pub use listen::{Endpoint, bind};
use throttle::Throttle;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::{Peer, Turn};
use crate::broker::Broker;
use crate::fetch::Backlog;
use crate::security::Principal;

/// How long a stop waits for clients to take their last replies.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Server {
    broker: Arc<Broker>,
    budget: Budget,
    backlog: Arc<Backlog>,
    turns: Turn,
    admission: Arc<Admission>,
    throttle: Throttle,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    /// Starts accepting. To be called on the runtime.
    pub fn start(broker: Arc<Broker>, sockets: Vec<(Endpoint, std::net::TcpListener)>) -> io::Result<Arc<Self>> {
        let network = &broker.live.current().network;
        let server = Arc::new(Self {
            budget: Budget::new(network.queued_request_bytes),
            backlog: Backlog::new(broker.store.disk().max_open_files()).into(),
            turns: Turn::default(),
            admission: Admission::new(network).into(),
            throttle: Throttle::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            broker,
        });
        for (endpoint, socket) in sockets {
            let accepting = server.clone().accept(endpoint, TcpListener::from_std(socket)?);
            server.tasks.spawn(server.stopping.clone().run_until_cancelled_owned(accepting));
        }
        server.tasks.spawn(server.stopping.clone().run_until_cancelled_owned(buffers::tidy()));
        Ok(server)
    }

    /// Takes no more requests, and answers those that have arrived.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        if tokio::time::timeout(DRAIN_TIME, self.tasks.wait()).await.is_err() {
            tracing::warn!("closing {} connections that did not take their replies", self.tasks.len());
        }
    }

    async fn accept(self: Arc<Self>, endpoint: Endpoint, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, address)) => self.welcome(&endpoint, stream, address).await,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.throttle.allows(Instant::now()) {
                        tracing::error!("cannot accept a connection on {}: {error}", endpoint.address);
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// Refuses before the next is accepted, so that a flood cannot take the descriptors that are kept for files.
    async fn welcome(self: &Arc<Self>, endpoint: &Endpoint, stream: TcpStream, address: SocketAddr) {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let seat = match self.admission.admit(address.ip(), &self.broker.live.current().network).await {
            Ok(seat) => seat,
            Err(refused) => {
                if self.throttle.allows(Instant::now()) {
                    tracing::warn!("refused a connection from {address}: {refused}");
                }
                return;
            }
        };
        // These fail only for a connection that is gone already.
        let Ok(reached) = stream.set_nodelay(true).and_then(|()| stream.local_addr()) else { return };
        let (broker_host, broker_port) = endpoint.advertised(reached);
        let closing = self.stopping.child_token();
        let peer = Peer {
            number: Peer::next_number(),
            address,
            principal: Principal::Anonymous,
            broker_host,
            broker_port,
            closing,
            backlog: self.backlog.clone(),
            turn: self.turns.another(),
        };
        let server = self.clone();
        self.tasks.spawn(async move {
            Connection::new(&server, &peer, stream).serve().await;
            drop(seat);
        });
    }
}
