//! A network in memory, which behaves as TCP does over faulty links.
//!
//! A link has one direction. While it is cut, its messages wait, and so does the news that a connection has closed.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::NODE_IDS;
use super::process::Process;
use crate::api::{self, Peer};
use crate::broker::Broker;
use crate::client::ClientError;
use crate::protocol::LeaderEpoch;
use crate::replication::{Address, BoxFuture, Connection, Network};
use crate::simulation::client::{anonymous_peer, frame_to_bytes};
use crate::simulation::one_in;

/// The machine of all clients. No partition cuts it off, so it also reaches a leader that has been replaced.
const CLIENT_MACHINE: i32 = 0;
const SIZE_PREFIX_BYTES: usize = 4;

/// Returns the address of a node. Its port is its id.
pub fn address_of(node_id: i32) -> Address {
    Address { host: "localhost".into(), port: node_id as u16 }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Link {
    from: i32,
    to: i32,
}

impl Link {
    fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

#[derive(Default)]
struct NetworkFaults {
    cut_links: HashSet<Link>,
    /// The machines without power. They do not even refuse a connection.
    powered_off: HashSet<i32>,
    latencies: HashMap<Link, Duration>,
    /// If this is set, some messages of every link are dropped, and others are delayed by up to this time.
    max_random_delay: Option<Duration>,
}

impl NetworkFaults {
    fn is_up(&self, link: Link) -> bool {
        !self.cut_links.contains(&link)
            && !self.powered_off.contains(&link.from)
            && !self.powered_off.contains(&link.to)
    }
}

pub struct MemoryNetwork {
    faults: watch::Sender<NetworkFaults>,
    listeners: Mutex<HashMap<i32, mpsc::UnboundedSender<ServerEnd>>>,
    random: Mutex<Rng>,
}

impl MemoryNetwork {
    pub fn new(random: Rng) -> Self {
        Self { faults: watch::Sender::default(), listeners: Mutex::default(), random: Mutex::new(random) }
    }

    pub fn cut(&self, from: i32, to: i32) {
        tracing::info!("fault: nothing gets from node {from} to node {to}");
        self.faults.send_modify(|faults| faults.cut_links.extend([Link { from, to }]));
    }

    pub fn cut_both_ways(&self, one: i32, other: i32) {
        self.cut(one, other);
        self.cut(other, one);
    }

    pub fn isolate(&self, node_id: i32) {
        for other in NODE_IDS.into_iter().filter(|other| *other != node_id) {
            self.cut_both_ways(node_id, other);
        }
    }

    pub fn set_latency(&self, from: i32, to: i32, latency: Duration) {
        tracing::info!("fault: messages from node {from} to node {to} take {latency:?}");
        self.faults.send_modify(|faults| faults.latencies.extend([(Link { from, to }, latency)]));
    }

    pub fn delay_and_drop_at_random(&self, max_delay: Duration) {
        tracing::info!("fault: messages are dropped, and delayed by up to {max_delay:?}");
        self.faults.send_modify(|faults| faults.max_random_delay = Some(max_delay));
    }

    pub fn power_off(&self, node_id: i32) {
        self.faults.send_modify(|faults| faults.powered_off.extend([node_id]));
    }

    /// Ends the faults of all links. A machine without power stays silent until it listens again.
    pub fn heal(&self) {
        self.faults.send_modify(|faults| {
            *faults = NetworkFaults { powered_off: std::mem::take(&mut faults.powered_off), ..Default::default() };
        });
    }

    /// Opens the node's port, and returns its queue of new connections.
    pub fn listen(&self, node_id: i32) -> mpsc::UnboundedReceiver<ServerEnd> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.listeners.lock().insert(node_id, sender);
        self.faults.send_modify(|faults| faults.powered_off.retain(|id| *id != node_id));
        receiver
    }

    pub async fn connect_client(self: &Arc<Self>, node_id: i32) -> Result<ClientEnd, ClientError> {
        self.connect(None, node_id).await
    }

    async fn connect(self: &Arc<Self>, process: Option<Arc<Process>>, to: i32) -> Result<ClientEnd, ClientError> {
        let link = Link { from: process.as_ref().map_or(CLIENT_MACHINE, |process| process.node_id), to };
        self.wait_until_up(link).await;
        self.wait_until_up(link.reversed()).await;

        let (call_sender, calls) = mpsc::unbounded_channel();
        let closed = CancellationToken::new();
        let server_end = ServerEnd { network: self.clone(), link, calls, closed: closed.clone() };
        let is_accepted = self.listeners.lock().get(&to).is_some_and(|listener| listener.send(server_end).is_ok());
        if !is_accepted {
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        Ok(ClientEnd { network: self.clone(), process, link, calls: call_sender, _close_on_drop: closed.drop_guard() })
    }

    async fn wait_until_up(&self, link: Link) {
        self.faults.subscribe().wait_for(|faults| faults.is_up(link)).await.unwrap();
    }

    /// Returns when a message has crossed the link. A dropped message resets its connection, or leaves it silent.
    async fn transmit(&self, link: Link) -> Result<(), ClientError> {
        let mut random = self.random.lock().fork();
        let mut delay = self.faults.borrow().latencies.get(&link).copied().unwrap_or_default();
        let max_random_delay = self.faults.borrow().max_random_delay;
        if let Some(max_delay) = max_random_delay {
            if one_in(12, &mut random) {
                return if random.bool() { Err(ClientError::Closed) } else { pending().await };
            }
            delay += max_delay.mul_f32(random.f32().powi(4));
        }

        if !delay.is_zero() {
            sleep(delay).await;
        }
        self.wait_until_up(link).await;
        Ok(())
    }
}

/// The network as one process sees it.
pub struct ProcessNetwork {
    pub network: Arc<MemoryNetwork>,
    pub process: Arc<Process>,
}

impl Network for ProcessNetwork {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Box<dyn Connection>, ClientError>> {
        Box::pin(async move {
            let connection = self.network.connect(Some(self.process.clone()), address.port.into()).await?;
            Ok(Box::new(connection) as Box<dyn Connection>)
        })
    }
}

struct Call {
    request: Bytes,
    response: oneshot::Sender<Response>,
}

pub struct Response {
    pub frame: Bytes,
    /// The highest leader epoch of the answering node's topics. On a leader, that is the epoch in which it leads.
    pub epoch: LeaderEpoch,
}

pub struct ClientEnd {
    network: Arc<MemoryNetwork>,
    /// The process that has connected, or `None` for a client.
    process: Option<Arc<Process>>,
    link: Link,
    calls: mpsc::UnboundedSender<Call>,
    _close_on_drop: DropGuard,
}

impl ClientEnd {
    pub async fn exchange(&mut self, request: Bytes) -> Result<Response, ClientError> {
        if self.process.as_ref().is_some_and(|process| !process.record_output()) {
            return Err(ClientError::Closed);
        }
        let (response_sender, response) = oneshot::channel();
        // If the other end has closed, this drops the sender of the response.
        let _ = self.calls.send(Call { request, response: response_sender });

        let response = response.await;
        self.network.transmit(self.link.reversed()).await?;
        response.map_err(|_| ClientError::Closed)
    }
}

impl Connection for ClientEnd {
    fn round_trip<'a>(&'a mut self, request: &'a [u8]) -> BoxFuture<'a, Result<Bytes, ClientError>> {
        Box::pin(async move { Ok(self.exchange(Bytes::copy_from_slice(request)).await?.frame) })
    }
}

pub struct ServerEnd {
    network: Arc<MemoryNetwork>,
    link: Link,
    calls: mpsc::UnboundedReceiver<Call>,
    /// This is cancelled when the other end closes the connection.
    closed: CancellationToken,
}

impl ServerEnd {
    /// Serves the connection until it ends. As in the real server, a handler that has begun runs to its end.
    pub async fn serve(mut self, process: Arc<Process>, broker: Arc<Broker>) {
        let peer = anonymous_peer(&broker);
        let network = self.network.clone();
        let link = self.link;
        let closed = self.closed.clone();
        let report_close = async {
            closed.cancelled().await;
            network.wait_until_up(link).await;
            peer.closing.cancel();
            pending().await
        };
        tokio::select! {
            () = report_close => {}
            _ = self.answer_calls(&process, &broker, &peer) => {}
        }
    }

    async fn answer_calls(&mut self, process: &Process, broker: &Broker, peer: &Peer) -> Option<()> {
        while let Some(call) = self.calls.recv().await {
            self.network.transmit(self.link).await.ok()?;
            let reply = api::handle(broker, peer, call.request).await.ok()?;
            peer.closing.run_until_cancelled(broker.log_manager.wait_durable(reply.ticket)).await?;

            let frame = frame_to_bytes(reply.frame?).slice(SIZE_PREFIX_BYTES..);
            if !process.record_output() {
                return None;
            }
            let _ = call.response.send(Response { frame, epoch: broker.topics.max_leader_epoch() });
        }
        peer.closing.cancelled().await;
        None
    }
}
