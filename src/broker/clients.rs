//! Who is connected, and who seems unable to reach the address that the broker advertises.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;

use crate::metrics::Counter;
use crate::protocol::{Str, owned};
use crate::security::Principal;

const KEPT_NAME_BYTES: usize = 200;
/// A client that asks for the broker's address this often within the time, and does nothing else, is taken to be lost.
const LOST_ASKS: u32 = 5;
const LOST_WITHIN: Duration = Duration::from_secs(120);
const MAX_SEEKERS: usize = 1024;

/// One connection. Its names are the first that it gave.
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
    /// Whether it has sent a request that clients send only to an advertised address.
    pub has_arrived: AtomicBool,
}

impl ConnectionInfo {
    pub fn new(number: u64, address: SocketAddr, listener: Str) -> Self {
        let (principal, client_id, software, requests, has_arrived) = Default::default();
        Self { number, address, listener, since: Instant::now(), principal, client_id, software, requests, has_arrived }
    }

    pub fn short(name: &str) -> Str {
        owned(&name[..name.floor_char_boundary(KEPT_NAME_BYTES)])
    }

    fn identity(&self) -> Identity {
        (self.address.ip(), self.client_id.get().cloned().unwrap_or_default())
    }
}

type Identity = (IpAddr, Str);

#[derive(Default)]
pub struct Clients {
    open: DashMap<u64, Arc<ConnectionInfo>>,
    pub accepted: Counter,
    pub refused: Counter,
    /// When each began to ask, and how often it has.
    seekers: Mutex<HashMap<Identity, (Instant, u32)>>,
}

impl Clients {
    pub fn enter(&self, visitor: &Arc<ConnectionInfo>) {
        self.accepted.add(1);
        self.open.insert(visitor.number, visitor.clone());
    }

    pub fn leave(&self, visitor: &ConnectionInfo) {
        self.open.remove(&visitor.number);
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    /// The oldest first.
    pub fn all(&self) -> Vec<Arc<ConnectionInfo>> {
        let mut all: Vec<_> = self.open.iter().map(|visitor| visitor.clone()).collect();
        all.sort_unstable_by_key(|visitor| visitor.number);
        all
    }

    pub fn note_arrival(&self, visitor: &ConnectionInfo) {
        if !visitor.has_arrived.load(Relaxed) {
            visitor.has_arrived.store(true, Relaxed);
            self.seekers.lock().remove(&visitor.identity());
        }
    }

    /// Counts a request for the broker's address. True for the one that shows the client to be lost.
    pub fn note_seeking(&self, visitor: &ConnectionInfo) -> bool {
        if visitor.has_arrived.load(Relaxed) {
            return false;
        }
        let (identity, now, mut seekers) = (visitor.identity(), Instant::now(), self.seekers.lock());
        if seekers.len() >= MAX_SEEKERS {
            seekers.clear();
        }
        let (since, asks) = seekers.entry(identity.clone()).or_insert((now, 0));
        if *asks < LOST_ASKS && now - *since > LOST_WITHIN {
            (*since, *asks) = (now, 0);
        }
        *asks = asks.saturating_add(1);
        let is_suspect = *asks == LOST_ASKS;
        drop(seekers);
        is_suspect && !self.open.iter().any(|other| other.has_arrived.load(Relaxed) && other.identity() == identity)
    }
}
