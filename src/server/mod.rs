//! The network layer. It accepts connections, splits what they receive into frames, and sends the replies.
//!
//! This module never decodes a request: each frame goes to `api::handle`.

mod accept;
mod arrival;
mod buffer_pool;
mod connection;
mod connection_limits;
mod connection_log;
mod listen;
mod listener_security;
mod request_memory;
mod request_reader;
mod response_queue;
mod socket;
mod tls;
mod transport;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use connection_limits::ConnectionLimits;
pub use connection_log::ConnectionLog;
pub use listen::{Endpoint, bind};
pub use listener_security::{ListenerSecurity, SecurityByListener};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::broker::Broker;
use crate::memory::MemoryBudget;
use crate::security::TokenBucket;

/// This is enough for the sessions of four standbys, for the requests that they forward, and for questions about the status.
const MAX_NODE_CONNECTIONS: usize = 48;

/// The state that the connections of all Kafka listeners share.
pub struct Server {
    broker: Arc<Broker>,
    connection_limits: Arc<ConnectionLimits>,
    /// The bucket that enforces `max.connection.creation.rate` over all listeners.
    connection_rate: Arc<TokenBucket>,
    connection_log: ConnectionLog,
    /// The connections beyond the limits that are kept for the other nodes of a replica set.
    node_connections: Arc<Semaphore>,
    /// The budget of the standbys' sessions. The first session creates it.
    replication_memory: OnceLock<Arc<MemoryBudget>>,
    /// This token is cancelled when the server begins to shut down.
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    /// Starts to accept connections on `sockets`. The caller must be on the Tokio runtime.
    pub fn start(
        broker: Arc<Broker>,
        sockets: Vec<(Endpoint, std::net::TcpListener)>,
        security_by_listener: &SecurityByListener,
    ) -> io::Result<Arc<Self>> {
        let network = &broker.config.current().network;
        let server = Arc::new(Self {
            connection_limits: Arc::new(ConnectionLimits::new(broker.connection_caps().clone(), network)),
            connection_rate: Arc::default(),
            connection_log: ConnectionLog::default(),
            node_connections: Arc::new(Semaphore::new(MAX_NODE_CONNECTIONS)),
            replication_memory: OnceLock::new(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            broker,
        });

        for (endpoint, socket) in sockets {
            let security = security_by_listener.for_listener(&endpoint.listener);
            let listener = TcpListener::from_std(socket)?;
            server.spawn_until_stopped(server.clone().accept_connections(endpoint, security, listener));
        }
        server.spawn_until_stopped(buffer_pool::free_idle_buffers());
        Ok(server)
    }

    /// Stops reading requests, and waits until those that have arrived are answered, or for `drain_timeout`.
    pub async fn stop(&self, drain_timeout: Duration) {
        self.stopping.cancel();
        self.tasks.close();
        if tokio::time::timeout(drain_timeout, self.tasks.wait()).await.is_err() {
            tracing::warn!("closing {} connections that did not take their replies", self.tasks.len());
        }
    }

    fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stopping = self.stopping.clone();
        self.spawn(async move {
            stopping.run_until_cancelled(task).await;
        });
    }

    /// Spawns a task that `stop` waits for, and whose panic stops the broker.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.broker.supervisor.spawn(self.tasks.track_future(task));
    }
}
