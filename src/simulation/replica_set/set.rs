//! Three machines, what can happen to them, and the waits for the set to recover.

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::sleep;

use super::NODE_IDS;
use super::environment::{Environment, Failure};
use super::process::Process;
use crate::disk::recorder::{History, Tree};
use crate::protocol::Uuid;
use crate::replication::Replica;
use crate::settings::Durability;
use crate::simulation::DATA_DIR;

/// A set without faults that has not recovered after this time is stuck. It usually takes milliseconds.
const MAX_RECOVERY_TIME: Duration = Duration::from_secs(120);
/// If the register of a set without faults changes this often, the machine is too slow for the set's timeouts.
const SWAPS_OF_SLOW_SET: u64 = 40;
/// The timeouts of a slow set are doubled until its `max_lag` is this long.
pub const LONGEST_MAX_LAG: Duration = Duration::from_secs(5);

struct Machine {
    process: Arc<Process>,
    main_thread: JoinHandle<()>,
    /// What the next start finds on the disk. This is `None` unless the process has crashed.
    crash_image: Option<History>,
}

pub struct ReplicaSet {
    pub environment: Arc<Environment>,
    pub random: Rng,
    machines: Vec<Machine>,
    /// The main threads of killed processes, which may still be ending.
    ending_threads: Vec<JoinHandle<()>>,
}

impl ReplicaSet {
    /// Starts three nodes on empty disks.
    pub fn start(environment: &Arc<Environment>) -> Self {
        let start_machine = |node_id| {
            let (process, main_thread) = Process::start(environment, node_id, History::default());
            Machine { process, main_thread, crash_image: None }
        };
        Self {
            environment: environment.clone(),
            random: environment.fork_random(),
            machines: NODE_IDS.map(start_machine).into(),
            ending_threads: Vec::new(),
        }
    }

    pub fn process(&self, node_id: i32) -> &Arc<Process> {
        &self.machines[index_of(node_id)].process
    }

    pub fn stop(&self, node_id: i32) {
        tracing::info!("fault: node {node_id} is stopped");
        self.process(node_id).request_stop();
    }

    pub fn pause(&self, node_id: i32) {
        tracing::info!("fault: node {node_id} is paused");
        self.process(node_id).set_paused(true);
    }

    pub fn slow_down_syncs(&self, node_id: i32, sync_time: Duration) {
        tracing::info!("fault: a sync of node {node_id} takes {sync_time:?}");
        self.process(node_id).recorder.set_sync_time(sync_time);
    }

    pub fn kill(&mut self, node_id: i32) {
        let machine = &mut self.machines[index_of(node_id)];
        if machine.crash_image.is_none() {
            tracing::info!("fault: node {node_id} is killed");
            machine.crash_image = Some(machine.process.kill(&mut self.random));
        }
    }

    /// Cuts the power of these machines at once. Under `page-cache`, the last intact in-sync node is only killed.
    pub fn cut_power(&mut self, node_ids: &[i32]) {
        for node_id in node_ids {
            self.environment.network.power_off(*node_id);
            self.process(*node_id).silence();
        }
        for &node_id in node_ids {
            self.kill(node_id);
            if self.environment.options.durability == Durability::Fsync || self.allow_damage(node_id) {
                tracing::info!("fault: node {node_id} has lost power");
                let image = self.machines[index_of(node_id)].crash_image.as_mut().unwrap();
                *image = image.cut_power(&mut self.random).into();
            }
        }
    }

    /// Cuts the power of a machine, with the loss of about as much as it can lose.
    pub fn cut_power_at_worst(&mut self, node_id: i32) {
        const IMAGES: usize = 20;

        self.kill(node_id);
        if self.allow_damage(node_id) {
            tracing::info!("fault: node {node_id} has lost power");
            let image = self.machines[index_of(node_id)].crash_image.as_mut().unwrap();
            let trees = (0..IMAGES).map(|_| image.cut_power(&mut self.random));
            let segment_bytes = |tree: &Tree| -> usize {
                let segments = tree.files().filter(|(path, _)| path.extension().is_some_and(|suffix| suffix == "log"));
                segments.map(|(_, content)| content.len()).sum()
            };
            *image = trees.min_by_key(segment_bytes).unwrap().into();
        }
    }

    /// Kills a node and empties its disk. The last intact in-sync node is only killed.
    pub fn lose_disk(&mut self, node_id: i32) {
        self.kill(node_id);
        if self.allow_damage(node_id) {
            tracing::info!("fault: node {node_id} has lost its disk");
            self.machines[index_of(node_id)].crash_image = Some(History::default());
        }
    }

    fn allow_damage(&self, node_id: i32) -> bool {
        let image = self.machines[index_of(node_id)].crash_image.as_ref().unwrap();
        self.environment.store.allow_damage(node_id, directory_id_in(image))
    }

    /// Starts a node again, if it has crashed or was asked to stop.
    pub async fn restart(&mut self, node_id: i32) -> Result<(), Failure> {
        let machine = &self.machines[index_of(node_id)];
        let history = match &machine.crash_image {
            Some(image) => image.clone(),
            None if machine.process.is_stopping() => {
                machine.process.set_paused(false);
                if !self.wait_at_most(MAX_RECOVERY_TIME, || machine.main_thread.is_finished()).await {
                    return Err(Failure::Stuck(format!("node {node_id} has stopped")));
                }
                machine.process.recorder.history()
            }
            None => return Ok(()),
        };

        tracing::info!("node {node_id} starts");
        let (process, main_thread) = Process::start(&self.environment, node_id, history);
        let new = Machine { process, main_thread, crash_image: None };
        let old = std::mem::replace(&mut self.machines[index_of(node_id)], new);
        self.ending_threads.push(old.main_thread);
        Ok(())
    }

    /// Ends every fault, and starts the nodes that are down.
    pub async fn heal(&mut self) -> Result<(), Failure> {
        tracing::info!("the faults end");
        self.environment.store.heal();
        self.environment.network.heal();
        for machine in &self.machines {
            machine.process.set_paused(false);
            machine.process.recorder.set_sync_time(Duration::ZERO);
        }
        for node_id in NODE_IDS {
            self.restart(node_id).await?;
        }
        self.environment.check()
    }

    /// Returns whether the register lists the directory that each node has now.
    pub fn are_all_in_sync(&self) -> bool {
        let in_sync = self.environment.store.register().map(|register| register.in_sync).unwrap_or_default();
        let is_in_sync = |node_id| {
            let description = self.process(node_id).with_broker(|broker| broker.replica.as_ref().unwrap().describe());
            description.is_some_and(|node| in_sync.contains(&Replica { node_id, directory_id: node.directory_id }))
        };
        in_sync.len() == NODE_IDS.len() && NODE_IDS.into_iter().all(is_in_sync)
    }

    /// Waits for something that need not happen. Returns whether it has.
    pub async fn wait_at_most(&self, max_wait: Duration, mut condition: impl FnMut() -> bool) -> bool {
        let deadline = Instant::now() + max_wait;
        while !condition() {
            if Instant::now() >= deadline {
                return false;
            }
            sleep(self.environment.timeouts().heartbeat / 4).await;
        }
        true
    }

    /// Repeats `attempt` until it gives a result, which it has to in a set without faults.
    ///
    /// On a machine that is too slow for the timeouts, nodes keep dropping and replacing each other. They are then
    /// started again with longer timeouts. A set that stands still gets no such help.
    pub async fn retry<T>(
        &mut self,
        goal: &str,
        mut attempt: impl AsyncFnMut(&Self) -> Option<T>,
    ) -> Result<T, Failure> {
        let mut started_at = Instant::now();
        let mut version_at_start = self.register_version();
        loop {
            let result = attempt(self).await;
            self.environment.check()?;
            if let Some(result) = result {
                return Ok(result);
            }
            if started_at.elapsed() > MAX_RECOVERY_TIME {
                return Err(Failure::Stuck(goal.to_owned()));
            }

            let timeouts = self.environment.timeouts();
            if self.register_version() > version_at_start + SWAPS_OF_SLOW_SET && timeouts.max_lag < LONGEST_MAX_LAG {
                self.restart_with_longer_timeouts().await?;
                started_at = Instant::now();
                version_at_start = self.register_version();
            }
            sleep(timeouts.heartbeat / 4).await;
        }
    }

    pub async fn wait_until(&mut self, goal: &str, condition: impl Fn(&Self) -> bool) -> Result<(), Failure> {
        self.retry(goal, async |set| condition(set).then_some(())).await
    }

    pub async fn wait_until_all_in_sync(&mut self) -> Result<(), Failure> {
        self.wait_until("all nodes are in sync", Self::are_all_in_sync).await
    }

    fn register_version(&self) -> u64 {
        self.environment.store.register().map_or(0, |register| register.version)
    }

    async fn restart_with_longer_timeouts(&mut self) -> Result<(), Failure> {
        self.environment.double_timeouts();
        tracing::info!("the nodes get longer timeouts: {:?}", self.environment.timeouts());
        for node_id in NODE_IDS {
            self.stop(node_id);
        }
        self.heal().await
    }
}

impl Drop for ReplicaSet {
    fn drop(&mut self) {
        for machine in self.machines.drain(..) {
            machine.process.silence();
            self.ending_threads.push(machine.main_thread);
        }
        // The threads of a stuck node may never end, and must not keep the failure from being reported.
        if self.environment.check().is_ok() && !std::thread::panicking() {
            for thread in self.ending_threads.drain(..) {
                thread.join().unwrap();
            }
        }
    }
}

fn index_of(node_id: i32) -> usize {
    NODE_IDS.iter().position(|id| *id == node_id).unwrap()
}

/// Returns the directory id in the membership file of a disk, if it has that file.
fn directory_id_in(history: &History) -> Option<Uuid> {
    let tree = history.tree();
    let (_, content) = tree.files().find(|(path, _)| *path == Path::new(DATA_DIR).join("replica.toml"))?;
    let replica: Replica = toml::from_slice(content).unwrap();
    Some(replica.directory_id)
}
