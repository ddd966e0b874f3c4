//! What etcd holds for a replica set: the register, and a registration for each node.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::BoxFuture;
use crate::protocol::{LeaderEpoch, Uuid};

/// One copy of the data. A node whose disk was emptied or has lost records has a new directory id, so the register does
/// not mistake it for the copy that was in sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub node_id: i32,
    pub directory_id: Uuid,
}

/// Who leads the set, and who may lead it next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Register {
    /// A set that is founded again under the same name and cluster id has another id.
    pub set_id: Uuid,
    pub cluster_id: String,
    /// Every swap raises this number, so a node can tell that etcd was restored from a snapshot.
    pub version: u64,
    /// Every promotion raises the epoch.
    pub epoch: LeaderEpoch,
    /// The epoch that the last `force-leader` wrote, or 0.
    pub forced_epoch: LeaderEpoch,
    /// This is `None` until the first promotion, and after a leader has handed over.
    pub leader: Option<Replica>,
    /// The node that gets the first try at a promotion while there is no leader.
    pub successor: Option<i32>,
    /// The copies that have every acknowledged write. There is always at least one.
    pub in_sync: Vec<Replica>,
    /// A node that is out of sync sets this before an unclean election. A leader that is still there clears it.
    pub is_challenged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// Where a node can be reached. The registration stays when the node stops, until an operator removes the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRegistration {
    pub replica: Replica,
    pub rack: Option<String>,
    /// The advertised address of the listener that the other nodes use.
    pub inter_broker: Address,
    /// The advertised address of each listener, by the listener's name.
    pub listeners: BTreeMap<String, Address>,
    /// An empty node founds no set while a node with data is registered.
    pub has_data: bool,
    /// How often the node has opened its data. The data directory never has a lower count, unless it is an older copy.
    pub open_count: u64,
}

/// All that etcd holds for the set at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredSet {
    pub register: Option<Register>,
    /// The revision at which the register was last written, or 0 if there is no register.
    pub register_revision: i64,
    pub nodes: Vec<NodeRegistration>,
    /// The revision of the whole store at the time of the read.
    pub store_revision: i64,
}

impl StoredSet {
    pub fn node(&self, node_id: i32) -> Option<&NodeRegistration> {
        self.nodes.iter().find(|node| node.replica.node_id == node_id)
    }
}

/// The answer to a compare-and-swap.
pub struct Swap {
    pub succeeded: bool,
    /// What the store holds right after the attempt.
    pub stored: StoredSet,
}

/// A request to the store failed. If it was a write, it may have taken effect, or may still do so.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

/// A linearizable store for one set. Every call but `wait_for_change` ends within a few seconds.
pub trait RegisterStore: Send + Sync {
    fn read(&self) -> BoxFuture<'_, Result<StoredSet, StoreError>>;

    /// Writes the register if it was last written at `register_revision`.
    fn swap<'a>(&'a self, register_revision: i64, register: &'a Register) -> BoxFuture<'a, Result<Swap, StoreError>>;

    /// Returns once the register or a registration may have changed after `store_revision`.
    fn wait_for_change(&self, store_revision: i64) -> BoxFuture<'_, Result<(), StoreError>>;

    /// Adds or replaces the registration of a node, unless any registration was written after `store_revision`. The next
    /// read tells which it was.
    fn put_node<'a>(
        &'a self,
        store_revision: i64,
        registration: &'a NodeRegistration,
    ) -> BoxFuture<'a, Result<(), StoreError>>;

    fn remove_node(&self, node_id: i32) -> BoxFuture<'_, Result<(), StoreError>>;
}
