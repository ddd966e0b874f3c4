//! Runs kbroker and Apache Kafka one after the other under the same load, and prints medians and ratios.
//!
//! Progress goes to stderr and the Markdown report to stdout. `docs/performance.md` describes the method.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the benchmark reads /proc and keeps scratch files, outside the broker's disk module"
)]

mod batch;
mod broker;
mod chart;
mod client;
mod coordinator;
mod figure;
mod link;
mod options;
mod pipeline;
mod process;
mod report;
mod scratch;
mod studies;
mod tls;
mod topic;
mod trial;
mod workloads;

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::broker::{Broker, Launch, Mode, Product};
use crate::options::Options;
use crate::report::{Report, Table};
use crate::trial::Trial;
use crate::workloads::Schedule;

fn main() -> Result<()> {
    let options = Options::parse();
    if !options.bench {
        eprintln!("beside_kafka measures only under `cargo bench`, or when given --bench");
        return Ok(());
    }
    ensure!(cfg!(target_os = "linux"), "this benchmark needs Linux: it reads CPU time and memory from /proc");

    broker::use_port(options.port);
    let mut report = Report::new(&options)?;
    let outcome = options.products().into_iter().try_for_each(|product| measure(product, &options, &mut report));
    // What was measured before a failure is still worth reading.
    print!("{report}");
    let drawn = options.chart.map_or(Ok(()), |path| {
        fs::write(&path, chart::draw(&report)?).with_context(|| format!("cannot write {}", path.display()))
    });
    outcome.and(drawn)
}

fn measure(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    compare(product, options, report)?;
    for study in options.studies().filter(|study| study.with_kafka || product == Product::Kbroker) {
        (study.run)(product, options, report).with_context(|| format!("{product} failed in {}", study.name))?;
    }
    Ok(())
}

fn compare(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    if options.workloads().is_empty() {
        return Ok(());
    }
    let tls = options.workloads().iter().any(|workload| workload.uses_tls());
    match product {
        Product::Kbroker => options.modes().into_iter().try_for_each(|mode| {
            let broker = Launch { tls, ..Launch::new(product, Some(mode)) }.start()?;
            run_workloads(&broker, mode, options, report)
        }),
        // Syncing is a topic setting in Kafka, so one warmed process serves both modes.
        Product::Apache => {
            let broker = Launch { tls, ..Launch::new(product, None) }.start()?;
            warm_up(&broker, options)?;
            options.modes().into_iter().try_for_each(|mode| run_workloads(&broker, mode, options, report))
        }
    }
}

/// Workloads take turns, so that a passing disturbance spoils one run of several and not every run of one.
fn run_workloads(broker: &Broker, mode: Mode, options: &Options, report: &mut Report) -> Result<()> {
    let scheduled = |schedule| options.workloads().into_iter().filter(move |it| it.schedule == schedule);
    let repeated = (0..options.runs).flat_map(|_| scheduled(Schedule::Repeated));
    // Kafka has not got over one such topic by the time of the next, so it runs them in the last mode alone.
    let is_due = broker.product == Product::Kbroker || options.modes().last() == Some(&mode);
    for workload in repeated.chain(scheduled(Schedule::Once)).chain(scheduled(Schedule::Last).filter(|_| is_due)) {
        let trial = Trial::new(broker, mode, options.seconds, options.max_bytes());
        report.add(Table::Load(mode), workload.name, broker.product, trial.run(workload)?.figures);
    }
    Ok(())
}

/// Gives the JVM's compiler every selected workload in turn. Only time under load counts.
fn warm_up(broker: &Broker, options: &Options) -> Result<()> {
    let selected = options.workloads();
    let stand_ins = selected.iter().any(|it| it.schedule == Schedule::Once).then_some(workloads::STOCK_WARM_UP);
    let is_used = |name| selected.iter().any(|it| it.name == name) || stand_ins.is_some_and(|it| it.contains(&name));
    let workloads: Vec<_> =
        workloads::ALL.iter().filter(|it| it.schedule == Schedule::Repeated && is_used(it.name)).collect();
    let modes = options.modes();
    let turns = modes.iter().flat_map(|&mode| workloads.iter().map(move |&workload| (mode, workload)));
    let mut remaining = options.warm_up;
    for (mode, workload) in turns.cycle() {
        if remaining.is_zero() {
            break;
        }
        eprintln!("warming up {}: {:.0} s of load to go", broker.product, remaining.as_secs_f64());
        // A broker that waits for the disk runs little code, so those turns are shorter.
        let turn = match mode {
            Mode::PageCache => Duration::from_secs(5),
            Mode::Fsync => Duration::from_secs(2),
        };
        let trial = Trial::new(broker, mode, turn.min(remaining), options.max_bytes());
        remaining = remaining.saturating_sub(trial.run(workload).context("while warming up")?.under_load);
    }
    Ok(())
}
