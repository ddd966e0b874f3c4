//! Opens the broker's parts from a data directory, each after those that it needs.

use std::collections::HashSet;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

use super::clients::Clients;
use super::coordinators::Coordinators;
use super::mirror::MirrorStatus;
use super::progress::with_progress;
use super::promotion::MirrorRole;
use super::{Broker, DataDir, Loggers, SetMembership};
use crate::blocking::{Supervisor, fail_after_panic};
use crate::coordinator::Services;
use crate::disk::is_disk_full;
use crate::fetch::FetchSessions;
use crate::log::{Checkpoint, LogError, LogManager};
use crate::memory::MemoryLimits;
use crate::metadata::{DynamicConfig, MetadataLog, ProducerIds};
use crate::metrics::RequestMetrics;
use crate::protocol::TopicIdPartition;
use crate::replication::MembershipFile;
use crate::security::{AclStore, Acls, Credentials, Quotas};
use crate::settings::{AlterSettingsError, Settings};
use crate::topics::{TopicError, Topics};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Topics(#[from] TopicError),
    #[error(transparent)]
    Settings(#[from] AlterSettingsError),
}

/// What the broker is opened as.
pub(super) enum OpenAs {
    SingleNode,
    Standby(SetMembership),
    /// The directory of a node of a replica set is being repaired. As on a standby, only a leader may add to it.
    StoppedNode(Arc<MembershipFile>),
    /// A single node whose segments come from a backup, in which these logs are compacted.
    Restored {
        logs_with_gaps: HashSet<TopicIdPartition>,
    },
}

impl Broker {
    /// Recovers the data directory, for a single node. This blocks on the disk.
    pub fn open(settings: Arc<Settings>, loggers: Loggers, dir: DataDir) -> Result<Self, OpenError> {
        Self::open_as(OpenAs::SingleNode, settings, loggers, dir)
    }

    /// Recovers the data directory, for a standby if `set` is given. This blocks on the disk.
    pub fn open_in(
        set: Option<SetMembership>,
        settings: Arc<Settings>,
        loggers: Loggers,
        dir: DataDir,
    ) -> Result<Self, OpenError> {
        Self::open_as(set.map_or(OpenAs::SingleNode, OpenAs::Standby), settings, loggers, dir)
    }

    pub(super) fn open_as(
        role: OpenAs,
        settings: Arc<Settings>,
        loggers: Loggers,
        dir: DataDir,
    ) -> Result<Self, OpenError> {
        let disk = dir.disk();
        let log_manager =
            LogManager::start(disk.clone(), dir.path().into(), disk.max_open_files(), settings.log_manager.max_bytes)?;

        // The commit thread runs from here on, and must not outlive a start that fails or panics.
        let recover = || Self::recover(role, settings, loggers, dir, log_manager.clone());
        let result = match catch_unwind(AssertUnwindSafe(|| with_progress(&log_manager.stats, recover))) {
            Ok(result) => result,
            Err(panic) => {
                fail_after_panic(log_manager.disk());
                log_manager.stop();
                resume_unwind(panic);
            }
        };
        if result.is_err() {
            log_manager.stop();
        }
        result
    }

    fn recover(
        role: OpenAs,
        settings: Arc<Settings>,
        loggers: Loggers,
        dir: DataDir,
        log_manager: Arc<LogManager>,
    ) -> Result<Self, OpenError> {
        match &role {
            OpenAs::SingleNode | OpenAs::Restored { .. } => {}
            OpenAs::Standby(set) => log_manager.set_damage_recorder(set.file.clone()),
            OpenAs::StoppedNode(membership) => log_manager.set_damage_recorder(membership.clone()),
        }

        // 1. The checkpoint says how much of each log is known to be intact.
        if dir.is_new() {
            Checkpoint::write(&log_manager, Vec::new)?;
        }
        let was_unclean = dir.mark_running()?;
        if was_unclean && !matches!(role, OpenAs::Restored { .. }) {
            tracing::info!("the last stop was not clean; checking what was written since the last checkpoint");
        }
        let checkpoint = match &role {
            OpenAs::Restored { logs_with_gaps } => {
                Checkpoint::load_with_known_gaps(&log_manager, !was_unclean, logs_with_gaps.clone())?
            }
            _ => Checkpoint::load(&log_manager, !was_unclean)?,
        };

        // 2. The metadata log says which topics, settings, ACLs, quotas and users there are.
        let (metadata, mut image) = MetadataLog::open(&log_manager, &settings.topic_defaults, &checkpoint)?;
        let config = Arc::new(DynamicConfig::restore(settings.clone(), metadata.clone(), &mut image)?);
        let producer_ids = Arc::new(ProducerIds::new(metadata.clone(), image.next_producer_id));
        let acl_store = Arc::new(AclStore::new(&metadata, take(&mut image.acls)));
        let acls = Acls::new(settings.authorizer.as_ref(), metadata.clone(), acl_store.clone()).map(Arc::new);
        if acls.is_some() && image.has_lost_records {
            tracing::warn!(
                "the metadata log has lost records, which may have been changes of ACLs; review them, \
                 and then remove metadata/*.damaged to end this warning"
            );
        }
        let quotas = Quotas::new(metadata.clone(), take(&mut image.quotas), settings.quota_windows);
        let credentials = Credentials::new(metadata.clone(), take(&mut image.credentials));
        let mirror = MirrorStatus::new(image.source.take());
        let mirror_role = MirrorRole::new(settings.mirror.is_some(), image.promotion.take());

        // 3. Each partition recovers its log.
        let topics = Topics::new(log_manager.clone(), metadata.clone(), config.current(), dir.ignores_case()?);
        topics.load(image, &checkpoint, was_unclean && matches!(role, OpenAs::SingleNode))?;
        if checkpoint.is_outdated() {
            checkpoint_if_room(&log_manager, &topics)?;
        }
        drop(checkpoint);

        // 4. The coordinators of a single node replay their topics. A standby has none.
        let topics = Arc::new(topics);
        let is_mirror = mirror_role.is_mirror.clone();
        let services = Services { log_manager, topics, pools: Arc::default(), config, acls, producer_ids, is_mirror };
        let (coordinators, replica) = match role {
            OpenAs::SingleNode | OpenAs::Restored { .. } => (Coordinators::load(&services)?.into(), None),
            OpenAs::Standby(set) => (OnceLock::new(), Some(set.open_node(&services, was_unclean)?)),
            OpenAs::StoppedNode(membership) => {
                membership.record_recovery(&services.topics, was_unclean)?;
                (OnceLock::new(), None)
            }
        };

        acl_store.set_complete(replica.as_ref().is_none_or(|node| node.has_been_in_sync()));

        let memory_limits = MemoryLimits {
            queued_request_bytes: settings.network.queued_request_bytes,
            max_request_bytes: settings.network.max_request_bytes,
            max_open_files: services.log_manager.disk().max_open_files(),
        };
        let caps = &services.log_manager.caps;
        let fetch_sessions = FetchSessions::new(caps, settings.fetch_session_slots, settings.fetch_session_bytes);
        Ok(Self {
            config: services.config,
            loggers,
            cluster_id: dir.cluster_id().into(),
            log_manager: services.log_manager,
            topics: services.topics,
            metadata,
            producer_ids: services.producer_ids,
            acls: services.acls,
            acl_store,
            quotas,
            credentials,
            coordinators,
            replica,
            remote: None,
            fetch_sessions,
            clients: Clients::new(memory_limits),
            mirror,
            role: mirror_role,
            traffic: settings.http.as_ref().map(|_| RequestMetrics::default()),
            pools: services.pools,
            supervisor: Supervisor::new(dir.disk().clone()),
            topics_deleted: Notify::new(),
            dir,
            settings,
        })
    }
}

/// Saves what recovery has found. A full disk does not fail the start, since only a running broker can make room.
fn checkpoint_if_room(log_manager: &Arc<LogManager>, topics: &Topics) -> std::io::Result<()> {
    match Checkpoint::write(log_manager, || topics.logs()) {
        Err(error) if is_disk_full(&error) => {
            tracing::warn!("no checkpoint was taken: {error}");
            Ok(())
        }
        result => result,
    }
}
