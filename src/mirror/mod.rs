//! Follows another cluster as an ordinary client.
//!
//! One task looks at the source again and again: it makes sure that it is the same `source`, brings the `topics` and the
//! groups' `offsets` in line, and keeps a few `fetcher`s running for each of its brokers. Only fetchers append, each partition
//! has one at a time, and nothing is kept but what is in the logs, so a restart of either side needs no special case.

mod batches;
mod fetcher;
mod offsets;
mod report;
mod settings;
mod source;
mod topics;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fetcher::{Fetcher, Task};
use report::Report;
use source::{Address, Cluster, View};
use tokio::sync::Notify;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::broker::{Broker, MirrorState};
use crate::client::{ClientError, ConnectOptions, trusting};
use crate::log::LogError;
use crate::security::keys::TlsError;
use crate::settings::MirrorSettings;
use crate::topics::TopicError;

const PATIENCE: Duration = Duration::from_secs(15);
/// Between two looks at the source lies at least this many times what the last took, so that a large one is not kept busy.
const REST_FACTOR: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(10);
/// Each waits for its answer and then writes it, so one alone would leave the network and the cores idle in turn.
const FETCHERS_PER_BROKER: u128 = 4;

/// A broker of the source, and which of its fetchers.
type Post = (Address, u128);

#[derive(Debug, thiserror::Error)]
enum MirrorError {
    #[error("the source at {0}: {1}")]
    Source(Address, ClientError),
    /// Going on could wipe the copy.
    #[error("{0}")]
    Stranger(String),
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Log(#[from] LogError),
}

/// What the fetchers share with the task that runs them.
struct Shared {
    broker: Arc<Broker>,
    route: ConnectOptions,
    report: Report,
    /// Raised when what is known of the source seems out of date.
    outdated: Notify,
}

struct Mirror {
    shared: Arc<Shared>,
    settings: MirrorSettings,
    cluster: Cluster,
    keeper: topics::Keeper,
    fetchers: HashMap<Post, (Vec<Task>, AbortOnDropHandle<()>)>,
}

/// Reads the files that the settings name. Blocks.
pub fn route(settings: &MirrorSettings) -> Result<ConnectOptions, TlsError> {
    let tls = settings.tls.as_ref().map(trusting).transpose()?;
    Ok(ConnectOptions { software: "kbroker-mirror", tls, login: settings.login.clone(), request_timeout: PATIENCE })
}

/// The task never ends.
pub fn start(broker: &Arc<Broker>, route: ConnectOptions, tasks: &mut JoinSet<()>) {
    let Some(settings) = broker.settings.mirror.clone() else { return };
    let servers: Vec<_> = settings.servers.iter().map(|(host, port)| Address(host.clone(), *port)).collect();
    tracing::info!(
        "this is a read-only mirror of {}",
        Vec::from_iter(servers.iter().map(Address::to_string)).join(", ")
    );
    let cluster = Cluster::new(servers, route.clone());
    let shared = Shared { broker: broker.clone(), route, report: Report::default(), outdated: Notify::new() }.into();
    tasks.spawn(Mirror { shared, settings, cluster, keeper: Default::default(), fetchers: HashMap::new() }.run());
}

impl Mirror {
    async fn run(mut self) {
        loop {
            let began = Instant::now();
            let state = match self.look().await {
                Ok(()) => MirrorState::Running,
                Err(MirrorError::Stranger(why)) => {
                    self.assign(BTreeMap::new()).await;
                    MirrorState::Stopped(why)
                }
                Err(error) => MirrorState::Retrying(error.to_string()),
            };
            self.shared.report.publish(&self.shared.broker, state);
            let rest = (began.elapsed() * REST_FACTOR).min(MAX_REST).max(self.settings.refresh / 10);
            sleep(rest).await;
            let _ = timeout(self.settings.refresh.saturating_sub(rest), self.shared.outdated.notified()).await;
        }
    }

    async fn look(&mut self) -> Result<(), MirrorError> {
        let (shared, view) = (self.shared.clone(), self.cluster.view().await?);
        *shared.broker.mirror.last_contact.lock() = Some(Instant::now());
        block_in_place(|| self.cluster.check_identity(&shared.broker, &view))?;
        let followed = self.keeper.follow(&shared, &mut self.cluster, &view, &self.settings.topics).await;
        let tasks = self.tasks(&view);
        self.assign(tasks).await;
        followed?;
        offsets::copy(&shared, &mut self.cluster, &view, &self.settings.topics).await
    }

    fn tasks(&self, view: &View) -> BTreeMap<Post, Vec<Task>> {
        let (mut tasks, broker) = (BTreeMap::<_, Vec<_>>::new(), &self.shared.broker);
        for (topic, original) in
            view.matching(&self.settings.topics).filter_map(|it| Some((broker.topics.with_id(it.topic_id).ok()?, it)))
        {
            for partition in original.partitions.iter().filter(|it| it.leader_epoch <= topic.leader_epoch) {
                let place = (topic.id, partition.partition_index);
                match view.brokers.get(&partition.leader_id) {
                    Some(leader) => {
                        let number = topic.id.as_u128().wrapping_add(place.1 as u128) % FETCHERS_PER_BROKER;
                        tasks
                            .entry((leader.clone(), number))
                            .or_default()
                            .push(Task { place, epoch: partition.leader_epoch })
                    }
                    None => self
                        .shared
                        .report
                        .note(place, MirrorState::Retrying(format!("{}-{} has no leader", topic.name, place.1))),
                }
            }
        }
        tasks.values_mut().for_each(|tasks| tasks.sort_unstable());
        tasks
    }

    /// All fetchers that change have ended before any begins.
    async fn assign(&mut self, wanted: BTreeMap<Post, Vec<Task>>) {
        let outdated =
            self.fetchers.extract_if(|post, (tasks, running)| wanted.get(post) != Some(tasks) || running.is_finished());
        for (_, (_, running)) in Vec::from_iter(outdated) {
            running.abort();
            if let Some(panic) = running.await.err().and_then(|error| error.try_into_panic().ok()) {
                std::panic::resume_unwind(panic);
            }
        }
        for (post, tasks) in wanted {
            self.fetchers.entry(post.clone()).or_insert_with(|| {
                let fetcher = Fetcher::new(self.shared.clone(), post.0, &tasks);
                (tasks, AbortOnDropHandle::new(tokio::spawn(fetcher.run())))
            });
        }
    }
}
