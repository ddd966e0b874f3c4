//! Follows another cluster, the source, as an ordinary client.
//!
//! One task refreshes the mirror periodically. It checks that the `source` is still the same cluster, copies the
//! source's `topics`, keeps a few `fetcher`s running for each broker of the source, and makes a `copy` of the groups'
//! offsets, the ACLs and the quotas. Only fetchers append, each partition has one fetcher at a time, and the logs are
//! the only record of their progress, so a restart of either side needs no special case.
//!
//! Each refresh also compares the copy with the source's `ends`, looks at what `access` the mirror has, and finishes
//! with a report in `status`. A `check` waits for the report of a refresh that began after it.

mod access;
mod batches;
mod check;
mod compaction;
mod copy;
mod ends;
mod fetcher;
pub mod messages;
mod partition;
mod settings;
mod source;
mod status;
mod successor;
mod topics;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use access::AccessSurvey;
pub use check::{MAX_CHECK_TIME, check, check_before_promotion};
use compaction::CompactionGuard;
use copy::Copier;
use fetcher::{FetchAssignment, Fetcher};
use source::{BrokerAddress, SourceCluster, SourceMetadata};
use status::StatusReporter;
pub use successor::follow_only_successor;
use tokio::sync::Notify;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use topics::TopicSynchronizer;

use crate::broker::{Broker, MirrorState};
use crate::client::{ClientError, ConnectOptions, verifying_tls_config};
use crate::log::LogError;
use crate::protocol::TopicIdPartition;
use crate::security::keys::TlsError;
use crate::settings::MirrorSettings;
use crate::topics::TopicError;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// The pause after a refresh is this many times as long as a refresh takes, so that a large source is not kept busy.
const PAUSE_FACTOR: u32 = 4;
/// A slow refresh causes no longer a pause than this.
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// However often a refresh is requested, there are at most this many in one refresh interval.
const MAX_REFRESHES_PER_INTERVAL: u32 = 10;
/// However many checks wait, the source gets this long between two refreshes.
const PAUSE_BEFORE_CHECK: Duration = Duration::from_millis(100);
/// A fetcher waits for its response and then writes it, so a single one would leave the network and the cores idle in
/// turn.
const FETCHERS_PER_BROKER: u128 = 4;

#[derive(Debug, thiserror::Error)]
enum MirrorError {
    #[error("the source at {0}: {1}")]
    Source(BrokerAddress, ClientError),
    /// The source is not the cluster that was copied, so following it could wipe the copy.
    #[error("{0}")]
    WrongSource(String),
    #[error("the broker is being promoted")]
    Promoting,
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Log(#[from] LogError),
}

/// What the fetchers share with the task that runs them.
struct MirrorContext {
    broker: Arc<Broker>,
    connect_options: ConnectOptions,
    compaction: CompactionGuard,
    status: StatusReporter,
    /// A fetcher notifies this when the metadata of the source seems out of date.
    refresh_requested: Notify,
}

/// Names one of the fetchers of one broker of the source.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct FetcherId {
    leader: BrokerAddress,
    /// The index is below `FETCHERS_PER_BROKER`.
    index: u128,
}

impl FetcherId {
    /// Returns the fetcher for a partition. Consecutive partitions of a topic get different fetchers.
    fn for_partition(leader: &BrokerAddress, partition: TopicIdPartition) -> Self {
        let hash = partition.topic_id.as_u128().wrapping_add(partition.partition as u128);
        Self { leader: leader.clone(), index: hash % FETCHERS_PER_BROKER }
    }
}

struct RunningFetcher {
    /// The assignments are sorted, so that they can be compared with the next ones.
    assignments: Vec<FetchAssignment>,
    stop: CancellationToken,
    /// The task is aborted only when the broker stops. The next start completes what it leaves half done.
    task: AbortOnDropHandle<()>,
}

/// The state of the task that refreshes the mirror.
struct Mirror {
    context: Arc<MirrorContext>,
    settings: MirrorSettings,
    source: SourceCluster,
    topics: TopicSynchronizer,
    access: AccessSurvey,
    copier: Copier,
    fetchers: HashMap<FetcherId, RunningFetcher>,
}

/// Returns the options for connections to the source. This reads the files that the settings name, and so blocks.
pub fn connect_options(settings: &MirrorSettings) -> Result<ConnectOptions, TlsError> {
    let tls = settings.tls.as_ref().map(verifying_tls_config).transpose()?;
    let login = settings.login.clone();
    Ok(ConnectOptions { software_name: "kbroker-mirror", tls, login, request_timeout: REQUEST_TIMEOUT })
}

/// Spawns the task that follows the source, if the broker is a mirror. The task never ends.
pub fn start(broker: &Arc<Broker>, connect_options: ConnectOptions, tasks: &mut JoinSet<()>) {
    let Some(settings) = broker.settings.mirror.clone() else { return };
    if !broker.is_mirror() {
        return;
    }

    let bootstrap_servers = BrokerAddress::bootstrap_servers(&settings);
    let server_names: Vec<String> = bootstrap_servers.iter().map(BrokerAddress::to_string).collect();
    tracing::info!("this is a read-only mirror of {}", server_names.join(", "));

    let source = SourceCluster::new(broker.clone(), bootstrap_servers, connect_options.clone());
    let context = Arc::new(MirrorContext {
        broker: broker.clone(),
        connect_options,
        status: StatusReporter::default(),
        compaction: CompactionGuard::default(),
        refresh_requested: Notify::new(),
    });
    let mirror = Mirror {
        context,
        settings,
        source,
        topics: TopicSynchronizer::default(),
        access: AccessSurvey::default(),
        copier: block_in_place(|| Copier::new(broker)),
        fetchers: HashMap::new(),
    };
    tasks.spawn(mirror.run());
}

impl Mirror {
    async fn run(mut self) {
        let broker = self.context.broker.clone();
        // A promotion that fails leaves the broker a mirror.
        while broker.is_mirror() {
            self.follow_until_promotion(&broker).await;
            self.update_fetchers(BTreeMap::new()).await;
            self.copier.raise_capped_offsets(&broker).await;
            broker.promote_as_requested().await;
        }

        // This closes the connections to the source.
        drop(self);
        std::future::pending().await
    }

    /// Refreshes the mirror until a promotion is requested. The request interrupts only the pauses and the waits for the
    /// source, so no change of the local data is left half done.
    async fn follow_until_promotion(&mut self, broker: &Broker) {
        let mut previous_duration = Duration::ZERO;
        loop {
            let started = Instant::now();
            let outcome = self.refresh().await;
            if broker.role.is_promotion_requested() {
                return;
            }

            let state = match outcome {
                Ok(()) => MirrorState::Running,
                Err(MirrorError::WrongSource(reason)) => {
                    // Without assignments, all fetchers stop.
                    self.update_fetchers(BTreeMap::new()).await;
                    MirrorState::Stopped(reason)
                }
                Err(error) => MirrorState::Retrying(error.to_string()),
            };
            // A refresh that failed, or that waited for records on behalf of a check, says nothing about the source's size.
            let is_typical = state == MirrorState::Running && !self.context.broker.mirror.progress.is_check_waiting();
            let duration = if is_typical { started.elapsed() } else { Duration::ZERO };
            self.context.status.publish(&self.context.broker, started, state);

            // A single slow refresh means that the source has paused, and a long wait would only leave the copy stale.
            let pause = self.wait_for_next_refresh(duration.min(previous_duration));
            if broker.role.run_until_promotion(pause).await.is_none() {
                return;
            }
            previous_duration = duration;
        }
    }

    async fn wait_for_next_refresh(&mut self, refresh_duration: Duration) {
        let interval = self.settings.refresh_interval;
        let pause = (refresh_duration * PAUSE_FACTOR).min(MAX_PAUSE).max(interval / MAX_REFRESHES_PER_INTERVAL);
        let due = async {
            sleep(pause).await;
            // A fetcher's request cuts the rest of the interval short.
            let _ = timeout(interval.saturating_sub(pause), self.context.refresh_requested.notified()).await;
        };
        let wanted_by_check = async {
            sleep(PAUSE_BEFORE_CHECK).await;
            self.context.broker.mirror.progress.check_requested.notified().await;
        };
        tokio::select! {
            () = due => {}
            () = wanted_by_check => {}
        }
    }

    /// Reads the source's metadata, and updates the topics, the fetchers and the committed offsets from it.
    async fn refresh(&mut self) -> Result<(), MirrorError> {
        let context = self.context.clone();
        let progress = &context.broker.mirror.progress;
        let metadata = self.describe_source().await.inspect_err(|_| *progress.source_ends.lock() = None)?;

        // Even if the topics cannot be updated, the fetchers of the existing topics must follow their leaders.
        let topics_outcome =
            self.topics.synchronize(&context, &mut self.source, &metadata, &self.settings.topics).await;
        let assignments = self.assign_partitions(&metadata);
        self.update_fetchers(assignments).await;

        self.access.refresh(&context, &mut self.source, &metadata, &self.settings).await;
        let pattern = &self.settings.topics;
        let has_hidden_topics = self.access.has_hidden_topics();
        let ends = ends::compare_records(&context, &mut self.source, &metadata, pattern, has_hidden_topics).await;
        topics_outcome?;

        self.copier.copy(&context, &mut self.source, &metadata, pattern).await?;

        if progress.is_check_waiting()
            && ends::has_source_grown(&context, &mut self.source, &metadata, pattern, &ends).await
        {
            context.status.source_takes_writes();
        }
        Ok(())
    }

    /// Returns the source's metadata, if the source answers and is the cluster that was copied.
    async fn describe_source(&mut self) -> Result<SourceMetadata, MirrorError> {
        let broker = &*self.context.broker;
        let metadata = self.source.describe().await.inspect_err(|_| broker.mirror.progress.record_unreachable())?;
        *broker.mirror.last_contact.lock() = Some(Instant::now());
        block_in_place(|| self.source.verify_identity(broker, &metadata))?;
        Ok(metadata)
    }

    /// Assigns each mirrored partition to a fetcher of its leader, and reports the partitions that have no leader.
    fn assign_partitions(&self, metadata: &SourceMetadata) -> BTreeMap<FetcherId, Vec<FetchAssignment>> {
        let mut by_fetcher: BTreeMap<FetcherId, Vec<FetchAssignment>> = BTreeMap::new();
        for source_topic in metadata.mirrored_topics(&self.settings.topics) {
            let Ok(topic) = self.context.broker.topics.get_by_id(source_topic.topic_id) else { continue };
            for source_partition in &source_topic.partitions {
                // The copy takes no batches of an epoch until its own epoch has been raised that far.
                let leader_epoch = source_partition.leader_epoch;
                if leader_epoch > topic.leader_epoch {
                    continue;
                }

                let partition = TopicIdPartition::new(topic.id, source_partition.partition_index);
                let Some(leader) = metadata.brokers.get(&source_partition.leader_id) else {
                    let reason = format!("{}-{} has no leader", topic.name, partition.partition);
                    self.context.status.set_partition_error(partition, MirrorState::Retrying(reason));
                    continue;
                };
                let fetcher_id = FetcherId::for_partition(leader, partition);
                by_fetcher.entry(fetcher_id).or_default().push(FetchAssignment { partition, leader_epoch });
            }
        }

        for assignments in by_fetcher.values_mut() {
            assignments.sort_unstable();
        }
        by_fetcher
    }

    /// Replaces the fetchers whose assignments have changed. All the old fetchers end before a new one starts, so that
    /// no partition ever has two.
    async fn update_fetchers(&mut self, wanted: BTreeMap<FetcherId, Vec<FetchAssignment>>) {
        let outdated: Vec<_> = self
            .fetchers
            .extract_if(|id, fetcher| wanted.get(id) != Some(&fetcher.assignments) || fetcher.task.is_finished())
            .collect();
        for (_, fetcher) in &outdated {
            fetcher.stop.cancel();
        }
        if !outdated.is_empty() {
            self.context.compaction.forget_deleted_topics(&self.context.broker);
        }
        for (_, fetcher) in outdated {
            // If the fetcher has panicked, the supervisor is already stopping the broker.
            let _ = fetcher.task.await;
        }

        for (id, assignments) in wanted {
            if self.fetchers.contains_key(&id) {
                continue;
            }
            let stop = CancellationToken::new();
            let fetcher = Fetcher::new(self.context.clone(), id.leader.clone(), &assignments, stop.clone());
            let task = AbortOnDropHandle::new(self.context.broker.supervisor.spawn(fetcher.run()));
            self.fetchers.insert(id, RunningFetcher { assignments, stop, task });
        }
    }
}
