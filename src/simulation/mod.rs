//! The broker under crashes: power cuts, kills and failing writes, at any moment, also while it recovers.
//!
//! One seed is a few runs of the broker on one data directory. In each run, the broker serves a random `workload` on
//! the recording disk, and the `ledger` records what clients were told. Then crashes at several moments of that run are
//! tried. The broker starts on the image that each crash leaves and has to pass the `audit`. It is crashed again during
//! that start, and has to pass again.
//!
//! The seed fixes the workload and the crashes, but not the timing of threads, so a failure also keeps its files.

mod audit;
mod backup;
mod client;
mod crash;
mod faults;
mod ledger;
mod omitted_syncs;
mod producers;
mod replica_set;
mod share_consumer;
#[cfg(feature = "object-storage")]
mod tiered_log;
mod transactions;
mod truncation;
mod workload;

use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::LazyLock;

use client::Client;
use crash::{CrashKind, DiskAndLedger};
use fastrand::Rng;
use ledger::Fact;
use rustix::io::Errno;
use tokio::runtime::Runtime;

use crate::disk::recorder::{CallSite, DiskOperation, History, Recorder};

const RUNS_PER_SEED: usize = 3;
const CRASHES_PER_RUN: usize = 8;
/// The name of the data directory on the recording disk.
const DATA_DIR: &str = "data";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Default)]
struct CrashSimulation {
    /// The sync that does nothing in this simulation, if any.
    omitted_sync: Option<CallSite>,
    /// The syncs that the broker has reached so far.
    reached_syncs: BTreeSet<CallSite>,
    /// The number of images on which the broker has been started.
    image_count: u64,
    /// The image on which the broker was last started.
    last_image: History,
}

/// What one run of the broker with a workload leaves behind.
struct FinishedRun {
    state: DiskAndLedger,
    stopped_cleanly: bool,
}

impl CrashSimulation {
    /// Returns whether the broker passes every check under this seed.
    fn passes(&mut self, seed: u64) -> bool {
        catch_unwind(AssertUnwindSafe(|| self.run_seed(seed))).is_ok()
    }

    fn run_seed(&mut self, seed: u64) {
        let mut random = Rng::with_seed(seed);
        let mut state =
            if one_in(4, &mut random) { DiskAndLedger::with_unclaimed_dir() } else { DiskAndLedger::default() };

        for _ in 0..RUNS_PER_SEED {
            let run_start = state.history.now();
            let run = self.run_workload(state, &mut random.fork());
            for _ in 0..CRASHES_PER_RUN {
                let crashed = run.state.crash_at_random(run_start, &mut random);
                self.check_recovery(crashed, &mut random);
            }

            // The next run starts on what this one leaves.
            if run.stopped_cleanly {
                state = run.state.crash_at(run.state.history.now(), CrashKind::PowerCut, &mut random);
                state.corrupt_one_batch(&mut random);
                for _ in 0..CRASHES_PER_RUN / 2 {
                    self.check_recovery(state.clone(), &mut random);
                }
            } else {
                state = run.state.crash_at_random(run_start, &mut random);
            }
        }
    }

    /// Starts the broker and audits it, runs a workload, and sometimes stops the broker in order.
    fn run_workload(&mut self, state: DiskAndLedger, random: &mut Rng) -> FinishedRun {
        let client = self.start_and_audit(state);
        if one_in(4, random) {
            client.recorder.inject_faults(randomly_failing_writes(random.fork()));
        }
        RUNTIME.block_on(workload::run(&client, random));

        let stopped_cleanly = if one_in(3, random) { close_broker(&client, random) } else { false };
        FinishedRun { state: self.end_run(&client), stopped_cleanly }
    }

    /// Audits the broker on a crash image, crashes it at a random moment of that start, and audits it again.
    fn check_recovery(&mut self, crashed: DiskAndLedger, random: &mut Rng) {
        let recovery_start = crashed.history.now();
        let recovered = self.run_audit_only(crashed);
        self.run_audit_only(recovered.crash_at_random(recovery_start, random));
    }

    fn run_audit_only(&mut self, state: DiskAndLedger) -> DiskAndLedger {
        let client = self.start_and_audit(state);
        self.end_run(&client)
    }

    fn start_and_audit(&mut self, state: DiskAndLedger) -> Client {
        self.image_count += 1;
        self.last_image = state.history.clone();

        let recorder = Recorder::resume(state.history, self.omitted_sync);
        let client = Client::start(&recorder, state.ledger).expect("the broker starts");
        RUNTIME.block_on(audit::run(&client));
        client
    }

    /// Stops the log manager's background work, and returns what the run has left.
    fn end_run(&mut self, client: &Client) -> DiskAndLedger {
        client.broker.log_manager.stop();
        self.reached_syncs.extend(client.recorder.reached_sites());
        DiskAndLedger { history: client.recorder.history(), ledger: client.ledger.lock().clone() }
    }
}

/// Stops the broker in order, sometimes on a full disk. Returns whether the next start would see a clean stop.
fn close_broker(client: &Client, random: &mut Rng) -> bool {
    client.record(Fact::StopRequested);
    if one_in(3, random) {
        client.recorder.inject_faults(|operation, _| (operation == DiskOperation::Write).then_some(Errno::NOSPC));
    }
    if client.broker.close().is_err() {
        return false;
    }

    client.record(Fact::Stopped);
    let running_marker = client.recorder.root().join(DATA_DIR).join("running");
    !running_marker.exists()
}

/// Returns a fault that fails some writes and file creations, with ENOSPC or EIO.
fn randomly_failing_writes(mut random: Rng) -> impl FnMut(DiskOperation, &Path) -> Option<Errno> {
    move |operation, _| {
        let may_fail = matches!(operation, DiskOperation::Write | DiskOperation::Create);
        if !may_fail || !one_in(30, &mut random) {
            return None;
        }
        Some(if random.bool() { Errno::NOSPC } else { Errno::IO })
    }
}

/// Returns `true` once in `n` calls, on average.
fn one_in(n: u8, random: &mut Rng) -> bool {
    random.u8(..n) == 0
}

fn number_from_env(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

/// `SIMULATION_SEED` gives the first seed, and `SIMULATION_IMAGES` the least number of images to start on.
#[test]
fn nothing_acknowledged_is_lost_in_any_crash() {
    let first_seed = number_from_env("SIMULATION_SEED", 0);
    let min_images = number_from_env("SIMULATION_IMAGES", 500);

    let mut simulation = CrashSimulation::default();
    let mut seed = first_seed;
    while simulation.image_count < min_images {
        if !simulation.passes(seed) {
            // The recorder writes the image to a temporary directory, which stays because it is never dropped.
            let recorder = ManuallyDrop::new(Recorder::resume(simulation.last_image, None));
            let path = recorder.root();
            panic!("SIMULATION_SEED={seed} fails; the files that the broker started on are in {}", path.display());
        }
        seed += 1;
    }
    println!("{} images of seeds {first_seed} to {} passed", simulation.image_count, seed - 1);
}
