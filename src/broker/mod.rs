//! Owns the broker's parts, opens them in order and closes them again.

mod clients;
mod connection_caps;
mod coordinators;
mod data_dir;
mod follow;
mod health;
mod import;
mod loggers;
mod mirror;
mod mirror_progress;
mod nodes;
mod open;
mod progress;
mod promotion;
mod reconfigure;
mod remote;
mod replica;
mod restore;
mod set_health;
mod tasks;
mod verify;

use std::sync::{Arc, OnceLock};

use clients::Clients;
pub use clients::ConnectionInfo;
pub use connection_caps::ConnectionCaps;
pub use coordinators::Coordinators;
pub use data_dir::DataDir;
pub use health::{Health, HealthError};
pub use import::{ImportTarget, ImportTargetError};
pub use loggers::{LoggerError, Loggers};
use mirror::MirrorStatus;
pub use mirror::{MirrorState, ReadOnly, SourceOffsets};
pub use mirror_progress::{FinishedRefresh, MirrorReport, SourceEnds};
use open::OpenError;
use promotion::MirrorRole;
pub use promotion::PROMOTION_EPOCHS;
pub use remote::RemoteStorage;
pub use replica::SetMembership;
pub use restore::{RestorePhase, RestoreReport, RestoreState, RestoreTarget};
pub use set_health::{SetHealth, Warning};
use tokio::sync::Notify;
pub use verify::inspect;

use crate::blocking::{BlockingPools, Supervisor};
use crate::coordinator::StateTopic;
use crate::disk::is_disk_full;
use crate::fetch::FetchSessions;
use crate::groups::DeletedSharePartitions;
use crate::log::{Checkpoint, LogError, LogManager};
use crate::metadata::{DynamicConfig, MetadataLog, ProducerIds};
use crate::metrics::RequestMetrics;
use crate::protocol::{ProducerId, Str, Uuid};
use crate::replication::Node;
use crate::security::{AclStore, Acls, Credentials, Quotas};
use crate::settings::{Settings, TopicOverrides};
use crate::shares::SharePartitionKey;
use crate::topics::{NewTopic, Topic, TopicError, TopicRef, Topics, name};

pub struct Broker {
    /// The settings as they were given at the start. Those that are dynamic have to be read from `config`.
    pub settings: Arc<Settings>,
    pub config: Arc<DynamicConfig>,
    pub loggers: Loggers,
    pub cluster_id: Str,
    pub log_manager: Arc<LogManager>,
    pub topics: Arc<Topics>,
    pub metadata: MetadataLog,
    producer_ids: Arc<ProducerIds>,
    /// This is `None` if the broker has no authorizer.
    pub acls: Option<Arc<Acls>>,
    /// The ACLs are stored even without an authorizer, so that a standby has them all.
    pub acl_store: Arc<AclStore>,
    pub quotas: Quotas,
    pub credentials: Credentials,
    /// A single node loads these when it opens, and a node of a replica set when it is promoted.
    coordinators: OnceLock<Coordinators>,
    /// This is `None` on a single node.
    pub replica: Option<Arc<Node>>,
    /// This is `None` unless a broker with `remote.storage.url` serves clients.
    pub remote: Option<RemoteStorage>,
    pub fetch_sessions: FetchSessions,
    pub clients: Clients,
    pub mirror: MirrorStatus,
    pub role: MirrorRole,
    /// Requests are counted only if there is an HTTP listener to report them.
    pub traffic: Option<RequestMetrics>,
    pub pools: Arc<BlockingPools>,
    pub supervisor: Supervisor,
    /// Wakes the task that removes the files of deleted topics.
    topics_deleted: Notify,
    dir: DataDir,
}

impl Broker {
    /// Returns the topic that is created when a client merely asks for this name.
    pub fn default_topic(&self, name: &str) -> NewTopic {
        let state_topic_settings = match name {
            name::CONSUMER_OFFSETS => Some(&self.settings.groups.topic),
            name::SHARE_GROUP_STATE => Some(&self.settings.groups.share_topic),
            name::TRANSACTION_STATE => Some(&self.settings.transactions.topic),
            _ => None,
        };
        if let Some(settings) = state_topic_settings {
            return StateTopic::topic_spec(name, settings);
        }
        NewTopic {
            name: name.into(),
            partition_count: self.settings.num_partitions as usize,
            replication_factor: self.settings.default_replication_factor,
            overrides: TopicOverrides::new(),
        }
    }

    /// Returns whether the listener asks for a SASL login while there is no user who could give one.
    pub fn has_no_users_for(&self, listener: &str) -> bool {
        let security = &self.settings.security;
        let Some(sasl) = &security.listeners[listener].sasl else { return false };
        sasl.plain_users.is_empty() && security.users.is_empty() && self.credentials.users().is_empty()
    }

    /// Returns an id for an idempotent producer that has no transactional id.
    pub async fn new_producer_id(&self) -> Result<ProducerId, LogError> {
        self.producer_ids.allocate(&self.pools).await
    }

    /// Deletes topics, with their committed offsets and their share-partitions. No id may be given twice.
    pub async fn delete_topics(&self, ids: &[Uuid]) -> Vec<Result<Arc<Topic>, TopicError>> {
        let outcomes = self.pools.metadata.run(|| self.topics.delete(ids)).await;
        self.topics_deleted.notify_one();
        let Some(coordinators) = self.loaded_coordinators() else { return outcomes };

        let deleted = outcomes.iter().flatten();
        let topics = deleted.flat_map(|topic| [TopicRef::Name(topic.name.clone()), TopicRef::Id(topic.id)]).collect();
        let removed =
            coordinators.groups.with_groups_durably(|groups, env| groups.remove_deleted_topics(env, topics)).await;

        let mut keys = Vec::new();
        for DeletedSharePartitions { group_id, partitions } in removed {
            keys.extend(
                partitions.into_iter().map(|partition| SharePartitionKey { group_id: group_id.clone(), partition }),
            );
        }
        coordinators.shares.reconcile_keys(keys).await;
        outcomes
    }

    /// Takes a checkpoint while the broker runs. This blocks on the disk.
    fn checkpoint(&self) -> std::io::Result<()> {
        Checkpoint::write(&self.log_manager, || self.topics.logs())
    }

    /// Syncs everything and marks the stop as clean. Nothing may be appending any more. This blocks on the disk.
    pub fn close(&self) -> std::io::Result<()> {
        self.log_manager.stop();
        // After a failure, what is in memory cannot be trusted, so none of it is written.
        if let Some(cause) = self.log_manager.disk().failure() {
            return Err(std::io::Error::other(cause));
        }

        match Checkpoint::write_at_stop(&self.log_manager, || self.topics.logs()) {
            Ok(()) => self.dir.mark_stopped(),
            Err(error) if is_disk_full(&error) => {
                tracing::warn!("the next start has more to check, since no checkpoint was taken: {error}");
                for log in self.topics.logs() {
                    log.sync()?;
                }
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}
