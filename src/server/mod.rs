//! Listens, and turns each connection's bytes into frames and its replies into bytes. It never reads a request.

mod admission;
mod budget;
mod buffers;
mod connection;
mod connection_log;
mod guards;
mod inbox;
mod listen;
mod outbox;
mod tls;
mod transport;
mod welcome;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use admission::Admission;
use budget::Budget;
pub use connection_log::ConnectionLog;
pub use guards::{Guards, ListenerSecurity};
pub use listen::{Endpoint, bind};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::LargeRequestPermit;
use crate::broker::Broker;
use crate::fetch::ResponseMemory;
use crate::security::Bucket;

/// How long a stop waits for clients to take their last replies.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Server {
    broker: Arc<Broker>,
    budget: Budget,
    backlog: Arc<ResponseMemory>,
    turns: LargeRequestPermit,
    admission: Arc<Admission>,
    connection_rate: Arc<Bucket>,
    connection_log: ConnectionLog,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    /// Starts accepting. To be called on the runtime.
    pub fn start(
        broker: Arc<Broker>,
        sockets: Vec<(Endpoint, std::net::TcpListener)>,
        guards: &Guards,
    ) -> io::Result<Arc<Self>> {
        let network = &broker.live.current().network;
        let server = Arc::new(Self {
            budget: Budget::new(network.queued_request_bytes),
            backlog: ResponseMemory::new(broker.log_manager.disk().max_open_files()).into(),
            turns: LargeRequestPermit::default(),
            admission: Admission::new(network).into(),
            connection_rate: Arc::default(),
            connection_log: ConnectionLog::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            broker,
        });
        for (endpoint, socket) in sockets {
            let guard = guards.of(&endpoint.listener);
            let accepting = server.clone().accept(endpoint, guard, TcpListener::from_std(socket)?);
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

    async fn accept(self: Arc<Self>, endpoint: Endpoint, guard: ListenerSecurity, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, address)) => self.welcome(&endpoint, &guard, stream, address).await,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.connection_log.allows(Instant::now()) {
                        tracing::error!("cannot accept a connection on {}: {error}", endpoint.address);
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}
