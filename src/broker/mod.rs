//! Owns the broker's parts, opens them in order and closes them again.

mod clients;
mod clock;
mod data_dir;
mod dynamic;
mod groups;
mod internal_topic;
mod loggers;
mod mirror;
mod progress;
mod shares;
mod transactions;
mod upkeep;
mod verify;

use std::sync::Arc;

use clients::Clients;
pub use clients::ConnectionInfo;
pub use data_dir::DataDir;
use dynamic::LiveSettings;
pub use dynamic::{ConfigureError, Edits};
use groups::GroupCoordinator;
pub use loggers::{LoggerError, Loggers};
use mirror::MirrorStatus;
pub use mirror::{MirrorState, ReadOnly, SourceOffsets};
use shares::ShareCoordinator;
pub use shares::{CLOSING, Delivery, OPENING, ShareFetch};
use tokio::sync::Notify;
use transactions::TransactionCoordinator;
pub use transactions::TransactionGuard;
pub use verify::inspect;

use crate::blocking::BlockingPool;
use crate::disk::is_full;
use crate::fetch::FetchSessions;
use crate::groups::Groups;
use crate::log::{Checkpoint, LogError, LogManager, StorageHealthError};
use crate::metadata::{MetadataLog, ProducerIds};
use crate::metrics::Traffic;
use crate::protocol::{ProducerId, Str, Uuid};
use crate::security::{Acls, Credentials, Quotas};
use crate::settings::{ChangeError, Settings, TopicOverrides};
use crate::topics::{NewTopic, Topic, TopicError, Topics};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Topics(#[from] TopicError),
    #[error(transparent)]
    Settings(#[from] ChangeError),
}

/// Anybody may read these.
#[derive(Debug, thiserror::Error)]
pub enum HealthError {
    #[error(transparent)]
    Disk(#[from] StorageHealthError),
    #[error("the mirror has stopped following its source; the log says why")]
    MirrorStopped,
}

/// One for each kind of slow work, so that none can crowd out another.
pub struct BlockingPools {
    /// Opening files and rolling segments, for writers.
    pub write: BlockingPool,
    /// Reading what is not in the page cache.
    pub read: BlockingPool,
    /// Inflating and compressing large batches. Each may take memory up to the limit on inflation.
    pub compute: BlockingPool,
    /// Deriving keys from passwords.
    pub login: BlockingPool,
    /// Changes to the metadata, which take turns anyway.
    pub metadata: BlockingPool,
    /// Asking the disk whether it has room.
    health: BlockingPool,
}

pub struct Broker {
    /// As given at the start. Those that are dynamic have to be read from `live`.
    pub settings: Arc<Settings>,
    pub live: LiveSettings,
    pub loggers: Loggers,
    pub cluster_id: Str,
    pub log_manager: Arc<LogManager>,
    pub topics: Topics,
    pub metadata: MetadataLog,
    producer_ids: ProducerIds,
    /// `None` without an authorizer.
    pub acls: Option<Acls>,
    pub quotas: Quotas,
    pub credentials: Credentials,
    pub transactions: TransactionCoordinator,
    pub groups: GroupCoordinator,
    pub shares: ShareCoordinator,
    pub fetch_sessions: FetchSessions,
    pub clients: Clients,
    pub mirror: MirrorStatus,
    /// Counted only if there is an HTTP listener to tell of it.
    pub traffic: Option<Traffic>,
    pub pools: BlockingPools,
    /// Raised when files can be removed.
    garbage: Notify,
    dir: DataDir,
}

impl Broker {
    /// Recovers the data directory. Blocks.
    pub fn open(settings: Arc<Settings>, loggers: Loggers, dir: DataDir) -> Result<Self, OpenError> {
        let disk = dir.disk();
        let store =
            LogManager::start(disk.clone(), dir.path().into(), disk.max_open_files(), settings.store.max_bytes)?;
        progress::with_progress(&store.stats, || Self::recover(settings, loggers, dir, store.clone()))
            .inspect_err(|_| store.stop())
    }

    fn recover(
        settings: Arc<Settings>,
        loggers: Loggers,
        dir: DataDir,
        store: Arc<LogManager>,
    ) -> Result<Self, OpenError> {
        if dir.is_new() {
            Checkpoint::write(&store, Vec::new, false)?;
        }
        let unclean = dir.mark_running()?;
        if unclean {
            tracing::info!("the last stop was not clean; checking what was written since the last checkpoint");
        }
        let checkpoint = Checkpoint::load(&store, !unclean)?;
        let (metadata, mut image) = MetadataLog::open(&store, &settings.topic_defaults, &checkpoint)?;
        let live = LiveSettings::restore(&settings, metadata.clone(), &mut image)?;
        let producer_ids = ProducerIds::new(metadata.clone(), image.next_producer_id);
        let acls = Acls::new(settings.authorizer.as_ref(), metadata.clone(), std::mem::take(&mut image.acls));
        if acls.is_some() && image.damaged {
            tracing::warn!("the metadata log has lost records, which may have been changes of ACLs; review them");
        }
        let quotas = Quotas::new(metadata.clone(), std::mem::take(&mut image.quotas), settings.quota_windows);
        let credentials = Credentials::new(metadata.clone(), std::mem::take(&mut image.credentials));
        let mirror = MirrorStatus { source: image.source.take().into(), ..MirrorStatus::default() };
        let topics = Topics::new(store.clone(), metadata.clone(), live.current(), dir.ignores_case()?);
        topics.load(image, &checkpoint, unclean)?;
        if checkpoint.is_outdated() {
            match Checkpoint::write(&store, || topics.logs(), false) {
                Err(error) if is_full(&error) => tracing::warn!("no checkpoint was taken: {error}"),
                other => other?,
            }
        }
        drop(checkpoint);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            groups: GroupCoordinator::load(&topics, acls.as_ref(), &live)?,
            transactions: TransactionCoordinator::load(&topics, &settings.transactions)?,
            shares: ShareCoordinator::load(&topics, &settings.groups.share_topic)?,
            cluster_id: dir.cluster_id().into(),
            fetch_sessions: FetchSessions::new(settings.fetch_session_slots),
            clients: Clients::default(),
            mirror,
            traffic: settings.http.as_ref().map(|_| Traffic::default()),
            pools: BlockingPools {
                write: BlockingPool::new(16),
                read: BlockingPool::new(16),
                compute: BlockingPool::new(cores.div_ceil(2)),
                login: BlockingPool::new(1),
                metadata: BlockingPool::new(1),
                health: BlockingPool::new(1),
            },
            garbage: Notify::new(),
            settings,
            live,
            loggers,
            log_manager: store,
            topics,
            metadata,
            producer_ids,
            acls,
            quotas,
            credentials,
            dir,
        })
    }

    /// A topic as it is created when a client merely asks for it.
    pub fn default_topic(&self, name: &str) -> NewTopic {
        if let Some(internal) =
            [&self.groups.topic, &self.transactions.topic, &self.shares.topic].into_iter().find(|it| it.name == name)
        {
            return internal.topic_spec();
        }
        NewTopic {
            name: name.into(),
            partitions: self.settings.num_partitions as usize,
            overrides: TopicOverrides::new(),
        }
    }

    /// Whether the listener asks for a login that nobody could give.
    pub fn has_nobody_for(&self, listener: &str) -> bool {
        let security = &self.settings.security;
        let lists_nobody = security.listeners[listener].sasl.as_ref().is_some_and(|sasl| sasl.plain_users.is_empty());
        lists_nobody && security.users.is_empty() && self.credentials.users().is_empty()
    }

    /// Whether records can be written: those of clients, or for a mirror those of its source.
    pub async fn check_health(&self) -> Result<(), HealthError> {
        self.pools.health.run(|| self.log_manager.check_writable()).await?;
        if let Some(MirrorState::Stopped(_)) = self.mirror_state() { Err(HealthError::MirrorStopped) } else { Ok(()) }
    }

    pub async fn new_producer_id(&self) -> Result<ProducerId, LogError> {
        self.pools.metadata.attempt(|on| self.producer_ids.next(on)).await
    }

    /// Deletes topics, each named once, with all that belongs to them.
    pub async fn delete_topics(&self, ids: &[Uuid]) -> Vec<Result<Arc<Topic>, TopicError>> {
        let outcomes = self.pools.metadata.run(|| self.topics.delete(ids)).await;
        self.garbage.notify_one();
        let (ticket, ()) = self.with_groups(Groups::forget_deleted_topics).await;
        self.log_manager.wait_durable(ticket).await;
        self.tidy_shares(|_, (id, _)| self.topics.with_id(id).is_err()).await;
        outcomes
    }

    /// Syncs everything and marks the stop as clean. Nothing may be appending any more. Blocks.
    pub fn close(&self) -> std::io::Result<()> {
        self.log_manager.stop();
        match Checkpoint::write(&self.log_manager, || self.topics.logs(), true) {
            Err(error) if is_full(&error) => {
                tracing::warn!("the next start has more to check, since no checkpoint was taken: {error}");
                self.topics.logs().iter().try_for_each(|log| log.sync())
            }
            other => other.and_then(|()| self.dir.mark_stopped()),
        }
    }
}
