//! Tracks who is connected, and which clients seem unable to reach the address that the broker advertises.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::ConnectionCaps;
use crate::memory::{MemoryBudget, MemoryLimits};
use crate::metrics::Counter;
use crate::protocol::{Str, owned};
use crate::security::Principal;

/// A name that a client gives is kept up to this length.
const MAX_NAME_BYTES: usize = 200;
/// A client that sends this many bootstrap requests within `BOOTSTRAP_PERIOD`, and nothing else, is taken to be unable
/// to reach the advertised address.
const SUSPICIOUS_BOOTSTRAP_REQUESTS: u32 = 5;
const BOOTSTRAP_PERIOD: Duration = Duration::from_secs(120);
/// When this many such clients are being counted, all counts are forgotten.
const MAX_BOOTSTRAP_ONLY_CLIENTS: usize = 1024;

/// What is known about one connection. Its names are the first that it gave.
pub struct ConnectionInfo {
    /// Connections are numbered in the order in which they are accepted.
    pub number: u64,
    pub address: SocketAddr,
    pub listener: Str,
    pub since: Instant,
    pub principal: OnceLock<Principal>,
    pub client_id: OnceLock<Str>,
    pub software: OnceLock<Str>,
    pub requests: Counter,
    /// Whether the connection has carried a request that clients send only to an advertised address.
    is_past_bootstrap: AtomicBool,
    is_only_for_nodes: AtomicBool,
}

impl ConnectionInfo {
    pub fn new(number: u64, address: SocketAddr, listener: Str) -> Self {
        Self {
            number,
            address,
            listener,
            since: Instant::now(),
            principal: OnceLock::new(),
            client_id: OnceLock::new(),
            software: OnceLock::new(),
            requests: Counter::default(),
            is_past_bootstrap: AtomicBool::new(false),
            is_only_for_nodes: AtomicBool::new(false),
        }
    }

    /// Returns a copy of a name that a client gave, cut to the length that is kept.
    pub fn truncate_name(name: &str) -> Str {
        owned(&name[..name.floor_char_boundary(MAX_NAME_BYTES)])
    }

    /// Returns whether the connection is beyond the limits for clients, and has yet to send a request of the replica set.
    pub fn is_only_for_nodes(&self) -> bool {
        self.is_only_for_nodes.load(Ordering::Relaxed)
    }

    pub fn set_only_for_nodes(&self, is_only_for_nodes: bool) {
        self.is_only_for_nodes.store(is_only_for_nodes, Ordering::Relaxed);
    }

    fn client_key(&self) -> ClientKey {
        ClientKey { host: self.address.ip(), client_id: self.client_id.get().cloned().unwrap_or_default() }
    }

    fn is_past_bootstrap(&self) -> bool {
        self.is_past_bootstrap.load(Ordering::Relaxed)
    }
}

/// Connections with the same key are taken to belong to one client.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ClientKey {
    host: IpAddr,
    client_id: Str,
}

/// How many bootstrap requests a client has sent since a time.
struct BootstrapCount {
    since: Instant,
    requests: u32,
}

pub struct Clients {
    /// The budget for all that the clients' requests and responses hold.
    pub memory: Arc<MemoryBudget>,
    /// `Broker::connection_caps` fills this.
    pub(super) connection_caps: OnceLock<ConnectionCaps>,
    connections: DashMap<u64, Arc<ConnectionInfo>>,
    pub accepted: Counter,
    pub refused: Counter,
    /// The connections that were closed because they made no progress while others waited for their memory.
    pub stalled: Counter,
    /// The connections that were closed because the memory for a request could not be allocated.
    pub out_of_memory: Counter,
    /// The clients that have so far only asked where the broker is.
    bootstrap_only_clients: Mutex<HashMap<ClientKey, BootstrapCount>>,
}

impl Clients {
    pub fn new(memory_limits: MemoryLimits) -> Self {
        Self {
            memory: MemoryBudget::new(memory_limits),
            connection_caps: OnceLock::new(),
            connections: DashMap::new(),
            accepted: Counter::default(),
            refused: Counter::default(),
            stalled: Counter::default(),
            out_of_memory: Counter::default(),
            bootstrap_only_clients: Mutex::default(),
        }
    }

    /// Adds a connection that has been accepted.
    pub fn add_connection(&self, connection: &Arc<ConnectionInfo>) {
        self.accepted.add(1);
        self.connections.insert(connection.number, connection.clone());
    }

    /// Removes a connection that has ended.
    pub fn remove_connection(&self, connection: &ConnectionInfo) {
        self.connections.remove(&connection.number);
    }

    /// Returns the number of open connections.
    pub fn count(&self) -> usize {
        self.connections.len()
    }

    /// Returns the open connections, the oldest first.
    pub fn all(&self) -> Vec<Arc<ConnectionInfo>> {
        let mut all: Vec<_> = self.connections.iter().map(|connection| connection.clone()).collect();
        all.sort_unstable_by_key(|connection| connection.number);
        all
    }

    /// Records that the client has reached an advertised address.
    pub fn mark_past_bootstrap(&self, connection: &ConnectionInfo) {
        if !connection.is_past_bootstrap() {
            connection.is_past_bootstrap.store(true, Ordering::Relaxed);
            self.bootstrap_only_clients.lock().remove(&connection.client_key());
        }
    }

    /// Counts a request that asks where the broker is. It returns true for the one request which shows that the client
    /// cannot reach the advertised address.
    pub fn count_bootstrap_request(&self, connection: &ConnectionInfo) -> bool {
        if connection.is_past_bootstrap() {
            return false;
        }
        let client = connection.client_key();
        if self.add_bootstrap_request(client.clone()) != SUSPICIOUS_BOOTSTRAP_REQUESTS {
            return false;
        }
        let has_working_connection =
            self.connections.iter().any(|other| other.is_past_bootstrap() && other.client_key() == client);
        !has_working_connection
    }

    /// Returns how many bootstrap requests the client has sent, with this one.
    fn add_bootstrap_request(&self, client: ClientKey) -> u32 {
        let now = Instant::now();
        let mut clients = self.bootstrap_only_clients.lock();
        if clients.len() >= MAX_BOOTSTRAP_ONLY_CLIENTS {
            clients.clear();
        }

        let count = clients.entry(client).or_insert(BootstrapCount { since: now, requests: 0 });
        // The count of a client that has been reported is never reset, so that it is reported only once.
        if count.requests < SUSPICIOUS_BOOTSTRAP_REQUESTS && now - count.since > BOOTSTRAP_PERIOD {
            *count = BootstrapCount { since: now, requests: 0 };
        }
        count.requests = count.requests.saturating_add(1);
        count.requests
    }
}
