//! What the nodes and the clients of one simulated set share.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;

use super::NODE_IDS;
use super::journal::Journal;
use super::network::MemoryNetwork;
use super::observations::Observations;
use super::store::MemoryStore;
use crate::replication::ReplicationTimeouts;
use crate::replication::omitted_rules::Rule;
use crate::settings::{Durability, Settings, Sources};

const STEPS_PER_EPISODE: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub struct SetOptions {
    pub seed: u64,
    pub durability: Durability,
    pub min_in_sync: usize,
    /// The `max_lag` with which the set starts. The other timeouts follow from it.
    pub max_lag: Duration,
    pub omitted_rule: Option<Rule>,
    /// Further settings of every node, as `name=value`.
    pub extra_settings: &'static [&'static str],
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The set has broken a promise to its clients.
    #[error("{0}")]
    Audit(String),
    /// A node has ended with an error or a panic.
    #[error("{0}")]
    Node(String),
    #[error("the faults have ended, but the set does not get to the point where {0}")]
    Stuck(String),
}

pub struct Environment {
    pub options: SetOptions,
    pub store: Arc<MemoryStore>,
    pub network: Arc<MemoryNetwork>,
    pub observations: Mutex<Observations>,
    pub journal: Journal,
    /// The settings of each node, in the order of `NODE_IDS`.
    settings: Vec<Arc<Settings>>,
    max_lag: Mutex<Duration>,
    episode_started_at: Mutex<Instant>,
    random: Mutex<Rng>,
    first_failure: OnceLock<Failure>,
}

impl Environment {
    pub fn new(options: SetOptions) -> Self {
        let mut random = Rng::with_seed(options.seed);
        Self {
            options,
            store: Arc::default(),
            network: Arc::new(MemoryNetwork::new(random.fork())),
            observations: Mutex::default(),
            journal: Journal::new(),
            settings: NODE_IDS.iter().map(|node_id| node_settings(*node_id, &options).into()).collect(),
            max_lag: Mutex::new(options.max_lag),
            episode_started_at: Mutex::new(Instant::now()),
            random: Mutex::new(random),
            first_failure: OnceLock::new(),
        }
    }

    pub fn settings_of(&self, node_id: i32) -> Arc<Settings> {
        self.settings.iter().find(|settings| settings.node_id == node_id).unwrap().clone()
    }

    /// Returns the timeouts that a node gets if it starts now.
    pub fn timeouts(&self) -> ReplicationTimeouts {
        let max_lag = *self.max_lag.lock();
        ReplicationTimeouts { failover: max_lag * 3 / 2, ..ReplicationTimeouts::new(max_lag) }
    }

    pub fn double_timeouts(&self) {
        *self.max_lag.lock() *= 2;
    }

    pub fn begin_episode(&self) {
        *self.episode_started_at.lock() = Instant::now();
    }

    /// Returns the unit of the clients' pauses. It starts as a heartbeat and grows while an episode drags on, so that a
    /// slow set is not given ever more to copy.
    pub fn step_time(&self) -> Duration {
        self.timeouts().heartbeat.max(self.episode_started_at.lock().elapsed() / STEPS_PER_EPISODE)
    }

    pub fn fork_random(&self) -> Rng {
        self.random.lock().fork()
    }

    pub fn fail(&self, failure: Failure) {
        tracing::error!("{failure}");
        let _ = self.first_failure.set(failure);
    }

    /// Returns the first failure that a node or a client has reported.
    pub fn check(&self) -> Result<(), Failure> {
        self.first_failure.get().cloned().map_or(Ok(()), Err)
    }
}

fn node_settings(node_id: i32, options: &SetOptions) -> Settings {
    let mut overrides = vec![
        format!("node.id={node_id}"),
        format!("log.durability={}", options.durability),
        format!("min.insync.replicas={}", options.min_in_sync),
        // Nothing connects to this address. The setting only makes the broker a node of a set.
        "replication.etcd.endpoints=http://127.0.0.1:1".to_owned(),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer".to_owned(),
        "super.users=User:ANONYMOUS".to_owned(),
    ];
    overrides.extend(options.extra_settings.iter().map(|setting| setting.to_string()));
    Settings::load(&Sources { overrides, ..Sources::default() }).unwrap()
}
