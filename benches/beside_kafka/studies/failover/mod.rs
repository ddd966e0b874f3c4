//! Measures how long a producer's writes pause when one of three nodes is stopped, killed or frozen.

mod fault;
mod ledger;
mod many_partitions;

use std::iter::repeat_n;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use self::fault::Fault;
use self::ledger::LedgerProducer;
use self::many_partitions::ManyPartitions;
use crate::batch::Batch;
use crate::broker::Product;
use crate::figure::Figure;
use crate::options::Options;
use crate::replica_set::ReplicaSet;
use crate::report::{Report, Table};
use crate::topic::{Placement, Topic};
use crate::trial::{MEMORY_SAMPLE_INTERVAL, with_peak_memory};
use crate::workloads::produce::append_batches;

/// The producer runs for this long before the fault, and again after its writes have resumed.
const STEADY_TIME: Duration = Duration::from_secs(1);

/// The leader's memory is measured while it takes this many batches of 1 MB.
const MEMORY_LOAD_BATCHES: usize = 200;

/// Runs the `failover` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    let mut study = FailoverStudy::start(product, Table::Failover, options)?;
    study.measure(options, report).map_err(|error| study.with_logs(error))
}

/// Runs the `failover-large` study.
pub fn run_large(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    let mut study = FailoverStudy::start(product, Table::LargeFailover, options)?;
    study.measure_with_many_partitions(options, report).map_err(|error| study.with_logs(error))
}

struct FailoverStudy {
    set: ReplicaSet,
    table: Table,
    /// No trial starts after this time.
    deadline: Instant,
    /// How many records the producers of all trials have written to the set's topic.
    record_count: u64,
    pauses: Vec<(Fault, Duration)>,
}

impl FailoverStudy {
    fn start(product: Product, table: Table, options: &Options) -> Result<Self> {
        let deadline = Instant::now() + options.time_limit;
        let set = ReplicaSet::start(product, None)?;
        Ok(Self { set, table, deadline, record_count: 0, pauses: Vec::new() })
    }

    fn with_logs(&self, error: anyhow::Error) -> anyhow::Error {
        anyhow!("{error:#}\n{}", self.set.log_tails())
    }

    fn measure_with_many_partitions(&mut self, options: &Options, report: &mut Report) -> Result<()> {
        let started = Instant::now();
        let partitions = ManyPartitions::create(&self.set)?;
        eprintln!("{} has its partitions and offsets after {:.0?}", self.set.product, started.elapsed());

        self.measure(options, report)?;
        self.set.wait_until_all_in_sync()?;
        partitions.verify_offsets()
    }

    fn measure(&mut self, options: &Options, report: &mut Report) -> Result<()> {
        let measured = self.run_trials(options, report);
        // The trials before a failure are still worth reading.
        self.report_pauses(report);
        measured?;

        if Instant::now() < self.deadline {
            let figures = self.measure_leader_memory().context("while a standby was frozen under load")?;
            report.add(self.table, Fault::StandbyFrozen.name(), self.set.product, figures);
        }
        Ok(())
    }

    /// Runs a trial of each fault in turn, so that all faults have had about as many trials at the time limit.
    fn run_trials(&mut self, options: &Options, report: &mut Report) -> Result<()> {
        let product = self.set.product;
        let trials: Vec<_> = repeat_n(Fault::ALL, options.runs as usize).flatten().collect();
        for &fault in &trials {
            if Instant::now() >= self.deadline {
                let done = self.pauses.len();
                report
                    .add_remark(&format!("{product} reached the time limit after {done} of {} trials.", trials.len()));
                break;
            }
            let pause = self.run_trial(fault).with_context(|| format!("in the trial \"{}\"", fault.name()))?;
            eprintln!("{product} {}: {}", fault.name(), Figure::millis("pause", pause));
            self.pauses.push((fault, pause));
        }
        Ok(())
    }

    /// Returns the longest time between two acknowledgements around one fault. The failed node then runs again.
    fn run_trial(&mut self, fault: Fault) -> Result<Duration> {
        self.set.wait_until_all_in_sync()?;
        let producer = LedgerProducer::start(&self.set.topic, self.record_count, fault.client_settings())?;
        sleep(STEADY_TIME);

        let old_leader_id = self.set.leader_id();
        let victim_id = fault.victim_id(&self.set);
        let survivor_id = if victim_id == old_leader_id { self.set.standby_id() } else { old_leader_id };

        producer.start_timing();
        fault.inject(&mut self.set, victim_id)?;
        producer.wait_for_next_record()?;
        sleep(STEADY_TIME);
        let outcome = producer.finish()?;
        self.record_count = outcome.record_count;

        // The records are read while the victim is still away, so that they cannot have come back from it.
        self.set.find_leader(survivor_id)?;
        ensure!(self.set.leader_id() != victim_id, "node {victim_id} still leads");
        ledger::verify(&self.set.topic, self.record_count)?;

        fault.undo(&mut self.set, victim_id)?;
        Ok(outcome.longest_pause)
    }

    fn report_pauses(&self, report: &mut Report) {
        for fault in Fault::ALL {
            let trials = self.pauses.iter().filter(|(of_trial, _)| *of_trial == fault);
            let pauses: Vec<_> = trials.map(|(_, pause)| *pause).collect();
            let Some(worst) = pauses.iter().max() else { continue };

            let median = Figure::median(pauses.iter().map(|pause| Figure::millis("median pause", *pause)).collect());
            let figures = median.into_iter().chain([Figure::millis("worst pause", *worst)]).collect();
            report.add(self.table, fault.name(), self.set.product, figures);
        }
    }

    /// Puts the same load on the leader twice: with all nodes in sync, and then with a standby frozen.
    ///
    /// The producer of the trials writes too little to show whether the leader keeps what a standby lacks.
    fn measure_leader_memory(&mut self) -> Result<Vec<Figure>> {
        self.set.wait_until_all_in_sync()?;
        let leader = self.set.node(self.set.leader_id()).process;
        let standby = self.set.node(self.set.standby_id()).process;
        let topic = Topic::create_placed(Placement::LedBy(self.set.leader_id()), 1, &[])?;

        let batch_of_1_mb = Batch::plain(1000, 1000)?;
        let append_at = |end_offset| {
            let batches = repeat_n(batch_of_1_mb.clone(), MEMORY_LOAD_BATCHES).map(Ok);
            with_peak_memory(vec![leader], MEMORY_SAMPLE_INTERVAL, || append_batches(&topic, end_offset, batches))
        };
        let (end_offset, peak_before) = append_at(0)?;
        standby.freeze()?;
        let (_, peak_while_frozen) = append_at(end_offset)?;
        standby.thaw()?;

        Ok(vec![
            Figure::memory("leader's anonymous memory before", peak_before),
            Figure::memory("leader's anonymous memory meanwhile", peak_while_frozen),
        ])
    }
}
