//! Checks that a data directory may be part of the set, and founds the set if there is none.
//!
//! This runs before the broker is opened. A directory that is refused is left as it was.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::task::block_in_place;
use tokio::time::sleep;

use super::membership::{FILE_NAME, Membership};
use super::{Address, MembershipFile, NodeRegistration, NodeSetup, Register, StoreError, StoredSet};
use crate::disk::Disk;
use crate::protocol::{LeaderEpoch, new_id};
use crate::rate_limit::LogRateLimiter;
use crate::settings::MAX_NODES;

/// A start waits this long for etcd, and for a node with data to found the set.
const MAX_WAIT: Duration = Duration::from_secs(20);
const WAIT_LOG_PERIOD: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("cannot join the replica set: {0}")]
    Store(#[from] StoreError),
    #[error("cannot join the replica set: {0}")]
    Io(#[from] io::Error),
    #[error("the data directory belongs to node {stored}, not {wanted}; correct node.id, or set another log.dirs")]
    OtherNode { stored: i32, wanted: i32 },
    #[error("node.id {node_id} is already in use by the running node at {address}; give each node its own node.id")]
    NodeIdInUse { node_id: i32, address: Address },
    #[error("the replica set already has {MAX_NODES} nodes; take one out with `kbroker cluster remove` first")]
    TooManyNodes,
    #[error(
        "this node's cluster id is {own}, but the replica set in etcd has the cluster id {of_set}; set another \
         replication.name to found a set with this data, or an empty log.dirs and no cluster.id to join that set"
    )]
    OtherCluster { own: String, of_set: String },
    #[error(
        "the data directory has data that did not come from the replica set in etcd, or its {FILE_NAME} is missing; \
         set another replication.name to found a set with this data, or an empty log.dirs to join that set"
    )]
    OtherSet,
    #[error(
        "etcd has no register for the replica set, and this empty node founds none because node {0} has data; start \
         that node, and if etcd has lost its data, run `kbroker cluster force-leader` there"
    )]
    NodeWithData(i32),
}

/// The data directory that is to join.
pub struct JoiningDir<'a> {
    pub disk: &'a Disk,
    pub path: &'a Path,
    /// Whether no broker has ever been opened on the directory.
    pub is_new: bool,
    pub cluster_id: &'a str,
    /// Whether the cluster id was only just made up, so that the set's may replace it.
    pub may_change_cluster_id: bool,
}

/// Registers the node. Returns its membership, and the cluster id that its data directory is to have.
pub async fn join(setup: &NodeSetup, dir: &JoiningDir<'_>) -> Result<(MembershipFile, String), JoinError> {
    let started_at = Instant::now();
    let wait_lines = LogRateLimiter::new(1, WAIT_LOG_PERIOD);
    let mut join = Join { setup, dir, membership: stored_membership(setup, dir)?, registered_at: None };
    loop {
        match join.attempt().await {
            Ok(Some(joined)) => return Ok(joined),
            Ok(None) => {}
            Err(error @ (JoinError::Store(_) | JoinError::NodeWithData(_))) if started_at.elapsed() < MAX_WAIT => {
                if wait_lines.count_line(Instant::now()).may_log {
                    tracing::warn!("{error}; trying again");
                }
            }
            Err(error) => return Err(error),
        }
        sleep(setup.timeouts.heartbeat / 2).await;
    }
}

/// Returns the membership that the directory has, or a new one for a set that the node would found.
fn stored_membership(setup: &NodeSetup, dir: &JoiningDir<'_>) -> Result<Membership, JoinError> {
    // If the file has outlived the data, it speaks of a copy that no longer exists.
    let has_outlived_data = |membership: &Membership| dir.is_new && membership.register_version > 0;
    match MembershipFile::read(dir.disk, dir.path)?.filter(|membership| !has_outlived_data(membership)) {
        Some(membership) if membership.node_id != setup.node_id => {
            Err(JoinError::OtherNode { stored: membership.node_id, wanted: setup.node_id })
        }
        Some(membership) => Ok(membership),
        None => Ok(Membership::new(new_id(), setup.node_id)),
    }
}

struct Join<'a> {
    setup: &'a NodeSetup,
    dir: &'a JoiningDir<'a>,
    membership: Membership,
    registered_at: Option<Instant>,
}

impl Join<'_> {
    /// Returns `None` if the node has to look again.
    async fn attempt(&mut self) -> Result<Option<(MembershipFile, String)>, JoinError> {
        let stored = self.setup.store.read().await?;
        if let Some(register) = &stored.register {
            self.check_same_set(register)?;
            self.membership.set_id = register.set_id;
        }
        let registered_at = self.register(&stored).await?;

        let cluster_id = match &stored.register {
            Some(register) => {
                // A node that has joined must never found the set anew. The founder keeps its version of 0 until its broker
                // has been opened, so that a crash before that does not cost it its directory id.
                if !register.in_sync.contains(&self.membership.replica()) {
                    self.membership.observe(Some(register));
                }
                register.cluster_id.clone()
            }
            // etcd has lost the register. The node opens, so that an operator can force it to lead.
            None if self.membership.register_version > 0 => self.dir.cluster_id.to_owned(),
            None => {
                self.found(&stored, registered_at).await?;
                return Ok(None);
            }
        };
        Ok(Some((self.write_membership()?, cluster_id)))
    }

    fn check_same_set(&self, register: &Register) -> Result<(), JoinError> {
        if register.cluster_id != self.dir.cluster_id && !self.dir.may_change_cluster_id {
            let own = self.dir.cluster_id.to_owned();
            return Err(JoinError::OtherCluster { own, of_set: register.cluster_id.clone() });
        }
        if register.set_id != self.membership.set_id && !self.dir.is_new {
            return Err(JoinError::OtherSet);
        }
        Ok(())
    }

    /// Writes the node's registration, unless that is done or its id is taken. Returns when it was written.
    async fn register(&mut self, stored: &StoredSet) -> Result<Instant, JoinError> {
        let node_id = self.setup.node_id;
        let registration = self.setup.registration(self.membership.replica(), !self.dir.is_new);
        match (stored.node(node_id), self.registered_at) {
            (Some(node), Some(registered_at)) if *node == registration => return Ok(registered_at),
            // Another process has written over this one's registration, so both are starting.
            (Some(node), Some(_)) => {
                return Err(JoinError::NodeIdInUse { node_id, address: node.inter_broker.clone() });
            }
            (Some(node), None) if node.inter_broker != registration.inter_broker => {
                let answer = self.setup.describe_node(&node.inter_broker, self.setup.timeouts.failover).await;
                if answer.is_some_and(|other| other.node_id == node_id) {
                    return Err(JoinError::NodeIdInUse { node_id, address: node.inter_broker.clone() });
                }
            }
            (None, _) if stored.nodes.len() >= MAX_NODES => return Err(JoinError::TooManyNodes),
            _ => {}
        }

        self.setup.store.put_node(&registration).await?;
        Ok(*self.registered_at.insert(Instant::now()))
    }

    /// Tries to write a register in which this node is the only one in sync.
    async fn found(&self, stored: &StoredSet, registered_at: Instant) -> Result<(), JoinError> {
        if self.dir.is_new {
            let is_other_with_data =
                |node: &&NodeRegistration| node.has_data && node.replica.node_id != self.setup.node_id;
            if let Some(node) = stored.nodes.iter().find(is_other_with_data) {
                return Err(JoinError::NodeWithData(node.replica.node_id));
            }
            // This gives a node with data the time to register, also after etcd was emptied while that node ran.
            let timeouts = self.setup.timeouts;
            if registered_at.elapsed() < timeouts.failover + timeouts.heartbeat {
                return Ok(());
            }
        }

        // The file comes first, or a crash could leave a register that names a directory id which nobody has.
        self.write_membership()?;
        let register = Register {
            set_id: self.membership.set_id,
            cluster_id: self.dir.cluster_id.to_owned(),
            version: 1,
            epoch: LeaderEpoch(0),
            forced_epoch: LeaderEpoch(0),
            leader: None,
            successor: None,
            in_sync: vec![self.membership.replica()],
            is_challenged: false,
        };
        if self.setup.store.swap(stored.register_revision, &register).await?.succeeded {
            tracing::info!("founded the replica set, with the cluster id {}", register.cluster_id);
        }
        Ok(())
    }

    fn write_membership(&self) -> io::Result<MembershipFile> {
        block_in_place(|| MembershipFile::create(self.dir.disk, self.dir.path, self.membership.clone()))
    }
}
