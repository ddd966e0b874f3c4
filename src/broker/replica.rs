//! What being a node of a replica set means to the broker: opening as a standby, being promoted, and leaving the set.

use std::io;
use std::sync::Arc;

use tokio::task::block_in_place;

use super::Broker;
use super::coordinators::Coordinators;
use crate::coordinator::Services;
use crate::log::LogError;
use crate::metadata::{MetadataImage, MetadataRecord};
use crate::protocol::LeaderEpoch;
use crate::replication::{FORCED_EPOCHS, MembershipFile, MetadataError, Node, NodeSetup, ReplicatedBroker};
use crate::topics::TopicError;

/// What a broker needs to open as a node of a replica set.
#[derive(Clone)]
pub struct SetMembership {
    pub setup: Arc<NodeSetup>,
    pub file: Arc<MembershipFile>,
}

impl SetMembership {
    pub(super) fn open_node(self, services: &Services, was_unclean_stop: bool) -> io::Result<Arc<Node>> {
        let Services { log_manager, topics, pools, .. } = services.clone();
        Node::open(self.setup, self.file, log_manager, topics, pools, was_unclean_stop).map(Arc::new)
    }
}

impl Broker {
    /// Makes this single node's data independent of the replica set that it was part of, if it was. The epochs go first, so
    /// that a crash in between repeats this. This blocks on the disk.
    pub fn leave_replica_set(&self) -> Result<(), TopicError> {
        let disk = self.dir.disk();
        if !MembershipFile::exists(disk, self.dir.path()).map_err(LogError::Io)? {
            return Ok(());
        }
        tracing::warn!(
            "replication.etcd.endpoints is not set, so this node leaves its replica set and is a single node from now on"
        );
        self.begin_epoch(LeaderEpoch(self.topics.max_leader_epoch().0.saturating_add(FORCED_EPOCHS)))?;
        Ok(MembershipFile::remove(disk, self.dir.path()).map_err(LogError::Io)?)
    }

    fn services(&self) -> Services {
        Services {
            log_manager: self.log_manager.clone(),
            topics: self.topics.clone(),
            pools: self.pools.clone(),
            config: self.config.clone(),
            acls: self.acls.clone(),
            producer_ids: self.producer_ids.clone(),
            is_mirror: self.role.is_mirror.clone(),
        }
    }
}

impl ReplicatedBroker for Broker {
    fn follow_metadata(&self, records: Vec<MetadataRecord>) -> Result<(), MetadataError> {
        Broker::follow_metadata(self, records)
    }

    fn replace_metadata(&self, image: MetadataImage) -> Result<(), MetadataError> {
        Broker::replace_metadata(self, image)?;
        self.acl_store.set_complete(true);
        Ok(())
    }

    fn begin_epoch(&self, epoch: LeaderEpoch) -> Result<(), TopicError> {
        self.acl_store.set_complete(true);
        Broker::begin_epoch(self, epoch)
    }

    async fn start_coordinators(&self) -> Result<(), TopicError> {
        let coordinators = block_in_place(|| Coordinators::load(&self.services()))?;
        let coordinators = self.coordinators.get_or_init(|| coordinators);
        // A client may have changed this node's own settings while the coordinators were loading.
        block_in_place(|| coordinators.groups.reconfigure_all());
        self.finish_startup().await?;
        coordinators.start_tasks(&self.supervisor);
        self.start_remote_tasks();

        // A declaration that fails would fail on every node, so it must not keep the set from having a leader.
        if let Err(error) = block_in_place(|| self.topics.apply_declarations(&self.settings.declared_topics)) {
            tracing::error!("{error}");
        }
        Ok(())
    }

    fn allows_unclean_election(&self) -> bool {
        self.config.current().topic_defaults.allows_unclean_election
    }
}
