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
pub use clients::Visitor;
pub use data_dir::DataDir;
use dynamic::LiveSettings;
pub use dynamic::{ConfigureError, Edits};
use groups::GroupCoordinator;
pub use loggers::{LoggerError, Loggers};
use mirror::MirrorStatus;
pub use mirror::{Following, Original, ReadOnly};
use shares::Shares;
pub use shares::{CLOSING, Delivery, OPENING, ShareFetch};
use tokio::sync::Notify;
pub use transactions::Held;
use transactions::TransactionCoordinator;
pub use verify::inspect;

use crate::blocking::Lane;
use crate::disk::is_full;
use crate::fetch::Sessions;
use crate::groups::Groups;
use crate::log::{Checkpoint, Hindrance, LogError, Store};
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
pub enum Ailment {
    #[error(transparent)]
    Disk(#[from] Hindrance),
    #[error("the mirror has stopped following its source; the log says why")]
    MirrorStopped,
}

/// One for each kind of slow work, so that none can crowd out another.
pub struct Lanes {
    /// Opening files and rolling segments, for writers.
    pub write: Lane,
    /// Reading what is not in the page cache.
    pub read: Lane,
    /// Inflating and compressing large batches. Each may take memory up to the limit on inflation.
    pub compute: Lane,
    /// Deriving keys from passwords.
    pub login: Lane,
    /// Changes to the metadata, which take turns anyway.
    pub metadata: Lane,
    /// Asking the disk whether it has room.
    health: Lane,
}

pub struct Broker {
    /// As given at the start. Those that are dynamic have to be read from `live`.
    pub settings: Arc<Settings>,
    pub live: LiveSettings,
    pub loggers: Loggers,
    pub cluster_id: Str,
    pub store: Arc<Store>,
    pub topics: Topics,
    pub metadata: MetadataLog,
    producer_ids: ProducerIds,
    /// `None` without an authorizer.
    pub acls: Option<Acls>,
    pub quotas: Quotas,
    pub credentials: Credentials,
    pub transactions: TransactionCoordinator,
    pub groups: GroupCoordinator,
    pub shares: Shares,
    pub fetch_sessions: Sessions,
    pub clients: Clients,
    pub mirror: MirrorStatus,
    /// Counted only if there is an HTTP listener to tell of it.
    pub traffic: Option<Traffic>,
    pub lanes: Lanes,
    /// Raised when files can be removed.
    garbage: Notify,
    dir: DataDir,
}

impl Broker {
    /// Recovers the data directory. Blocks.
    pub fn open(settings: Arc<Settings>, loggers: Loggers, dir: DataDir) -> Result<Self, OpenError> {
        let disk = dir.disk();
        let store = Store::start(disk.clone(), dir.path().into(), disk.max_open_files(), settings.store.max_bytes)?;
        progress::with_progress(&store.stats, || Self::recover(settings, loggers, dir, store.clone()))
            .inspect_err(|_| store.stop())
    }

    fn recover(settings: Arc<Settings>, loggers: Loggers, dir: DataDir, store: Arc<Store>) -> Result<Self, OpenError> {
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
            shares: Shares::load(&topics, &settings.groups.share_topic)?,
            cluster_id: dir.cluster_id().into(),
            fetch_sessions: Sessions::new(settings.fetch_session_slots),
            clients: Clients::default(),
            mirror,
            traffic: settings.http.as_ref().map(|_| Traffic::default()),
            lanes: Lanes {
                write: Lane::new(16),
                read: Lane::new(16),
                compute: Lane::new(cores.div_ceil(2)),
                login: Lane::new(1),
                metadata: Lane::new(1),
                health: Lane::new(1),
            },
            garbage: Notify::new(),
            settings,
            live,
            loggers,
            store,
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
            return internal.blueprint();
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
    pub async fn check_health(&self) -> Result<(), Ailment> {
        self.lanes.health.run(|| self.store.check_writable()).await?;
        if let Some(Following::Stopped(_)) = self.following() { Err(Ailment::MirrorStopped) } else { Ok(()) }
    }

    pub async fn new_producer_id(&self) -> Result<ProducerId, LogError> {
        self.lanes.metadata.attempt(|on| self.producer_ids.next(on)).await
    }

    /// Deletes topics, each named once, with all that belongs to them.
    pub async fn delete_topics(&self, ids: &[Uuid]) -> Vec<Result<Arc<Topic>, TopicError>> {
        let outcomes = self.lanes.metadata.run(|| self.topics.delete(ids)).await;
        self.garbage.notify_one();
        let (ticket, ()) = self.with_groups(Groups::forget_deleted_topics).await;
        self.store.durable(ticket).await;
        self.tidy_shares(|_, (id, _)| self.topics.with_id(id).is_err()).await;
        outcomes
    }

    /// Syncs everything and marks the stop as clean. Nothing may be appending any more. Blocks.
    pub fn close(&self) -> std::io::Result<()> {
        self.store.stop();
        match Checkpoint::write(&self.store, || self.topics.logs(), true) {
            Err(error) if is_full(&error) => {
                tracing::warn!("the next start has more to check, since no checkpoint was taken: {error}");
                self.topics.logs().iter().try_for_each(|log| log.sync())
            }
            other => other.and_then(|()| self.dir.mark_stopped()),
        }
    }
}
