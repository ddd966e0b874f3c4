//! Checks that a data directory may be part of the set, and founds the set if there is none.
//!
//! This runs before the broker is opened. A directory that is refused is left as it was.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::task::block_in_place;
use tokio::time::sleep;

use super::membership::{FILE_NAME, Membership};
#[cfg(test)]
use super::omitted_rules::Rule;
use super::{
    Address, MembershipFile, NodeRegistration, NodeSetup, Register, ReplicationTimeouts, StoreError, StoredSet,
};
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
    #[error(
        "node {node_id} of the replica set has the address {address} too; set advertised.listeners on each node to an \
         address at which the others reach that node, or run `kbroker cluster remove` if node {node_id} is gone"
    )]
    AddressInUse { node_id: i32, address: Address },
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
    ForeignData,
    #[error(
        "the data directory belongs to another replica set than the one in etcd; correct replication.name or \
         log.dirs, or, if etcd lost its data and an empty node has founded a new set, stop and empty that node and \
         delete the set's keys in etcd"
    )]
    OtherSet,
    #[error(
        "etcd has no register for the replica set, and this node founds none because node {0} has data; start that \
         node, and if etcd has lost its data, run `kbroker cluster force-leader` there"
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
    let timeouts = setup.timeouts.for_store();
    let mut join = Join { setup, dir, timeouts, membership: stored_membership(setup, dir)?, registered_at: None };
    loop {
        match join.attempt().await {
            Ok(Some(joined)) => return Ok(joined),
            Ok(None) => {}
            Err(error @ (JoinError::Store(_) | JoinError::NodeWithData(_))) if started_at.elapsed() < MAX_WAIT => {
                if wait_lines.count_line(Instant::now()).may_log {
                    tracing::warn!("{error}; trying again");
                }
                sleep(timeouts.heartbeat).await;
            }
            Err(error) => return Err(error),
        }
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
    timeouts: ReplicationTimeouts,
    membership: Membership,
    /// When the node first found its own registration in etcd.
    registered_at: Option<Instant>,
}

impl Join<'_> {
    /// Returns `None` if the node has to look again.
    async fn attempt(&mut self) -> Result<Option<(MembershipFile, String)>, JoinError> {
        let stored = self.setup.store.read().await?;
        if let Some(register) = &stored.register {
            self.check_same_set(register)?;
            self.membership.set_id = register.set_id;
        } else if !self.has_joined_before() {
            self.check_may_found(&stored)?;
        }

        if stored.node(self.setup.node_id) != Some(&self.registration()) {
            self.register(&stored).await?;
            return Ok(None);
        }
        let registered_at = *self.registered_at.get_or_insert_with(Instant::now);

        let cluster_id = match &stored.register {
            Some(register) => {
                // A node that has joined must never found the set anew. The founder keeps its version of 0 until its broker
                // has been opened, so that a crash before that does not cost it its directory id.
                if !register.in_sync.contains(&self.membership.replica()) {
                    self.membership.observe(Some(register));
                }
                register.cluster_id.clone()
            }
            // The node opens, so that an operator can force it to lead.
            None if self.has_joined_before() => {
                tracing::warn!(
                    "etcd does not know this node's replica set; unless etcd has lost its data, correct \
                     replication.name or replication.etcd.endpoints"
                );
                self.dir.cluster_id.to_owned()
            }
            None => {
                self.found(&stored, registered_at).await?;
                return Ok(None);
            }
        };
        Ok(Some((self.write_membership()?, cluster_id)))
    }

    fn has_joined_before(&self) -> bool {
        self.membership.register_version > 0
    }

    fn registration(&self) -> NodeRegistration {
        self.setup.registration(&self.membership, !self.dir.is_new)
    }

    fn check_same_set(&self, register: &Register) -> Result<(), JoinError> {
        let is_other_set = register.set_id != self.membership.set_id;
        if is_other_set && self.has_joined_before() {
            return Err(JoinError::OtherSet);
        }
        if register.cluster_id != self.dir.cluster_id && !self.dir.may_change_cluster_id {
            let own = self.dir.cluster_id.to_owned();
            return Err(JoinError::OtherCluster { own, of_set: register.cluster_id.clone() });
        }
        if is_other_set && !self.dir.is_new {
            return Err(JoinError::ForeignData);
        }
        Ok(())
    }

    /// Leaves the founding to the node with data that registered first, if that is another node.
    fn check_may_found(&self, stored: &StoredSet) -> Result<(), JoinError> {
        let node_id = self.setup.node_id;
        if !self.dir.is_new && stored.node(node_id).is_some_and(|own| own.has_data) {
            return Ok(());
        }
        match stored.nodes.iter().find(|node| node.has_data && node.replica.node_id != node_id) {
            Some(node) => Err(JoinError::NodeWithData(node.replica.node_id)),
            None => Ok(()),
        }
    }

    /// Writes the node's registration. That has no effect if another node has registered since `stored` was read, so
    /// the checks also hold among nodes that start at the same moment.
    async fn register(&mut self, stored: &StoredSet) -> Result<(), JoinError> {
        match stored.node(self.setup.node_id) {
            Some(previous) => {
                self.check_has_stopped(previous).await?;
                self.succeed(previous)?;
            }
            None => self.check_has_room(stored)?,
        }
        Ok(self.setup.store.put_node(stored.store_revision, &self.registration()).await?)
    }

    /// Checks that the set can take this node as a new one.
    fn check_has_room(&self, stored: &StoredSet) -> Result<(), JoinError> {
        if stored.nodes.len() >= MAX_NODES {
            return Err(JoinError::TooManyNodes);
        }
        // Only a new node is checked, because nodes that are restarted together may get each other's IP addresses.
        let address = &self.setup.inter_broker;
        match stored.nodes.iter().find(|node| node.inter_broker == *address) {
            Some(node) => Err(JoinError::AddressInUse { node_id: node.replica.node_id, address: address.clone() }),
            None => Ok(()),
        }
    }

    /// Checks that the process which last registered with this node's id is not running.
    async fn check_has_stopped(&self, previous: &NodeRegistration) -> Result<(), JoinError> {
        let node_id = self.setup.node_id;
        let in_use = JoinError::NodeIdInUse { node_id, address: previous.inter_broker.clone() };
        // Another process has written over this one's registration, so both are starting.
        if self.registered_at.is_some() {
            return Err(in_use);
        }

        // The address may be this node's own, which answers nothing yet. An ordinary restart is spared that wait.
        let is_restart = previous.inter_broker == self.setup.inter_broker
            && self.membership.is_or_was(previous.replica)
            && !self.is_older_copy_of(previous);
        if is_restart {
            return Ok(());
        }
        let answer = self.setup.describe_node(&previous.inter_broker, self.timeouts.max_lag).await;
        if answer.is_some_and(|other| other.node_id == node_id) { Err(in_use) } else { Ok(()) }
    }

    /// Returns whether the directory was copied, or backed up, before the node that registered last opened it.
    fn is_older_copy_of(&self, previous: &NodeRegistration) -> bool {
        self.membership.is_or_was(previous.replica) && self.membership.open_count < previous.open_count
    }

    /// Prepares the membership for taking the place of the previous registration.
    fn succeed(&mut self, previous: &NodeRegistration) -> io::Result<()> {
        if self.dir.is_new {
            self.membership.open_count = previous.open_count;
            #[cfg(test)]
            if Rule::NewIdForEmptyDirectory.is_omitted() {
                self.membership.directory_id = previous.replica.directory_id;
            }
        } else if self.is_older_copy_of(previous) {
            tracing::warn!("the data directory is an older copy of this node's data, so the node is not in sync");
            self.membership.disown_directory_ids();
            self.membership.open_count = previous.open_count;
            // The file comes first, because the new registration takes away the only sign of the copy.
            self.write_membership()?;
        }
        Ok(())
    }

    /// Tries to write a register in which this node is the only one in sync.
    async fn found(&self, stored: &StoredSet, registered_at: Instant) -> Result<(), JoinError> {
        // An empty node gives a node with data the time to register, also after etcd was emptied while that node ran.
        let ReplicationTimeouts { heartbeat, failover, .. } = self.timeouts;
        if self.dir.is_new && registered_at.elapsed() < failover + heartbeat {
            sleep(heartbeat / 2).await;
            return Ok(());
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
