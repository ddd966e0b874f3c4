//! A replica set under faults: three real brokers on recording disks, with etcd and the network in memory.
//!
//! One seed is one set. Its clients run the `workload` while `faults` make it fail over again and again, and the
//! `observations` record what they were told. Then the faults end, and the set has to recover and pass the `audit`.
//!
//! The faults stay within what a set promises: one in-sync node always keeps its data. The last such node never loses its
//! disk, and under `page-cache` it never loses power.
//!
//! The timeouts are very short, so a busy machine adds failovers of its own. No check depends on them.

mod administrator;
mod audit;
mod client;
mod environment;
mod faults;
mod journal;
mod network;
mod observations;
mod omitted_rules;
mod process;
mod set;
mod store;
#[cfg(feature = "object-storage")]
mod tiered_log;
mod transactions;
mod workload;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use environment::{Environment, Failure, SetOptions};
use set::{LONGEST_MAX_LAG, ReplicaSet};
use workload::Partitions;

use crate::settings::Durability;
use crate::simulation::ledger::Fact;
use crate::simulation::number_from_env;

const NODE_IDS: [i32; 3] = [1, 2, 3];
const EPISODES_PER_SEED: u64 = 16;
const DEFAULT_FAILOVERS: u64 = 30;
const SHORTEST_MAX_LAG: Duration = Duration::from_millis(60);

/// Starts a set, creates its topics, runs `schedule`, ends all faults, and audits the set.
fn simulate(
    environment: &Arc<Environment>,
    schedule: impl AsyncFnOnce(&mut ReplicaSet, Partitions) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let _journal = environment.journal.record_this_thread();
    let mut set = ReplicaSet::start(environment);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let result = runtime.block_on(async {
        let partitions = Partitions::create(&mut set).await?;
        schedule(&mut set, partitions).await?;
        set.heal().await?;
        audit::run(&mut set).await
    });
    if let Err(failure) = result {
        environment.fail(failure);
    }
    environment.check()
}

async fn run_workload_with_random_faults(set: &mut ReplicaSet, partitions: Partitions) -> Result<(), Failure> {
    let mut clients = workload::start(&set.environment, partitions);
    let result = tokio::select! {
        result = faults::run(set, EPISODES_PER_SEED) => result,
        Some(Err(error)) = clients.join_next() => Err(Failure::Audit(format!("a client has failed: {error}"))),
    };
    clients.shutdown().await;
    result
}

fn options_of_seed(seed: u64, max_lag: Duration) -> SetOptions {
    SetOptions {
        seed,
        durability: if seed % 3 == 2 { Durability::PageCache } else { Durability::Fsync },
        min_in_sync: if seed % 4 == 3 { 2 } else { 1 },
        max_lag,
        omitted_rule: None,
        extra_settings: &[],
    }
}

/// Returns the `max_lag` for the seed after this one. On a busy machine, standbys with short timeouts are seldom in sync,
/// and then few faults lead to a failover.
fn next_max_lag(environment: &Environment) -> Duration {
    let max_lag = environment.timeouts().max_lag;
    let has_failed_over_often = environment.observations.lock().failover_count() >= EPISODES_PER_SEED / 2;
    let factor = if has_failed_over_often { 0.9 } else { 1.5 };
    max_lag.mul_f32(factor).clamp(SHORTEST_MAX_LAG, LONGEST_MAX_LAG)
}

/// What all seeds together have done.
#[derive(Debug, Default)]
struct Totals {
    seeds: AtomicU64,
    failovers: AtomicU64,
    acknowledged_writes: AtomicU64,
    committed_transactions: AtomicU64,
    standby_reads: AtomicU64,
}

impl Totals {
    fn add(&self, environment: &Environment) {
        let observations = environment.observations.lock();
        let commits = observations.ledger.facts().filter(|fact| matches!(fact, Fact::TxnCommitted { .. }));
        self.seeds.fetch_add(1, Ordering::Relaxed);
        self.failovers.fetch_add(observations.failover_count(), Ordering::Relaxed);
        self.acknowledged_writes.fetch_add(observations.acknowledged_writes, Ordering::Relaxed);
        self.committed_transactions.fetch_add(commits.count() as u64, Ordering::Relaxed);
        self.standby_reads.fetch_add(observations.standby_reads, Ordering::Relaxed);
    }

    /// Returns whether there have been this many failovers, and whether the rarer parts of the workload have had a turn.
    fn suffice(&self, min_failovers: u64) -> bool {
        self.failovers.load(Ordering::Relaxed) >= min_failovers
            && self.committed_transactions.load(Ordering::Relaxed) > 0
            && self.standby_reads.load(Ordering::Relaxed) > 0
    }
}

/// `SIMULATION_SEED` gives the first seed, `SIMULATION_FAILOVERS` the least number of failovers, and `SIMULATION_SETS` the
/// number of sets that run at once.
#[test]
fn nothing_is_lost_in_any_failover() {
    let first_seed = number_from_env("SIMULATION_SEED", 0);
    let min_failovers = number_from_env("SIMULATION_FAILOVERS", DEFAULT_FAILOVERS);
    let parallel_sets = number_from_env("SIMULATION_SETS", 2);

    let started_at = Instant::now();
    let next_seed = AtomicU64::new(first_seed);
    let has_failed = AtomicBool::new(false);
    let totals = Totals::default();
    let run_seeds = || {
        let mut max_lag = SHORTEST_MAX_LAG;
        while !totals.suffice(min_failovers) && !has_failed.load(Ordering::Relaxed) {
            let options = options_of_seed(next_seed.fetch_add(1, Ordering::Relaxed), max_lag);
            let environment = Arc::new(Environment::new(options));
            if let Err(failure) = simulate(&environment, run_workload_with_random_faults) {
                has_failed.store(true, Ordering::Relaxed);
                panic!(
                    "{}\nSIMULATION_SEED={} fails with {options:?}: {failure}",
                    environment.journal.text(),
                    options.seed
                );
            }
            totals.add(&environment);
            println!("after {:.0?}, with {max_lag:.0?}: {totals:?}", started_at.elapsed());
            max_lag = next_max_lag(&environment);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..parallel_sets {
            scope.spawn(run_seeds);
        }
    });
}
