//! Runs kbroker and Apache Kafka one after the other under the same load, and prints medians and ratios.
//!
//! Progress goes to stderr and the Markdown report to stdout. `docs/performance.md` describes the method.
//!
//! A *workload* is a load that runs on a broker which it shares with the other workloads. A *trial* is one run of one
//! workload. A *study* is a measurement that starts brokers of its own. Both yield *figures* for the report.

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
mod etcd;
mod figure;
mod options;
mod pipeline;
mod process;
mod replica_set;
mod report;
mod s3;
mod scratch;
mod studies;
mod tls;
mod topic;
mod transport;
mod trial;
mod warm_up;
mod workloads;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::broker::{Broker, LaunchOptions, Mode, Product};
use crate::options::Options;
use crate::report::{Report, Table};
use crate::trial::{Target, Trial};
use crate::warm_up::warm_up;
use crate::workloads::{Schedule, Workload};

fn main() -> Result<()> {
    let options = Options::parse();
    if !options.bench {
        eprintln!("beside_kafka measures only under `cargo bench`, or when given --bench");
        return Ok(());
    }
    ensure!(cfg!(target_os = "linux"), "this benchmark needs Linux: it reads CPU time and memory from /proc");
    if options.needs_etcd() {
        etcd::ensure_installed()?;
    }
    if options.needs_s3_server() {
        s3::ensure_installed()?;
    }

    broker::set_first_port(options.port);
    let mut report = Report::new(&options)?;
    let measured = measure_all(&options, &mut report);

    // What was measured before a failure is still worth reading, so the report and the chart come before the error.
    print!("{report}");
    let charted = match &options.chart {
        Some(path) => write_chart(&report, path),
        None => Ok(()),
    };
    measured.and(charted)
}

fn write_chart(report: &Report, path: &Path) -> Result<()> {
    let svg = chart::draw(report)?;
    fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
}

/// Runs the selected workloads and then the selected studies, on one product after the other.
fn measure_all(options: &Options, report: &mut Report) -> Result<()> {
    for product in options.products() {
        measure_workloads(product, options, report)?;
        for study in options.studies() {
            if product == Product::Kbroker || study.includes_kafka {
                (study.run)(product, options, report).with_context(|| format!("{product} failed in {}", study.name))?;
            }
        }
    }
    Ok(())
}

/// Starts the product, and runs the selected workloads on it in each selected mode.
fn measure_workloads(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    let workloads = options.workloads();
    if workloads.is_empty() {
        return Ok(());
    }
    let tls = workloads.iter().any(|workload| workload.uses_tls());

    match product {
        Product::Kbroker => {
            for mode in options.modes() {
                let broker = LaunchOptions { tls, ..LaunchOptions::new(product, Some(mode)) }.start()?;
                run_workloads(&broker, mode, options, report)?;
            }
        }
        // Syncing is a topic setting in Kafka, so one warmed process serves both modes.
        Product::Apache => {
            let broker = LaunchOptions { tls, ..LaunchOptions::new(product, None) }.start()?;
            warm_up(Target::Single(&broker), &warm_up_workloads(options), options)?;
            for mode in options.modes() {
                run_workloads(&broker, mode, options, report)?;
            }
        }
    }
    Ok(())
}

fn run_workloads(broker: &Broker, mode: Mode, options: &Options, report: &mut Report) -> Result<()> {
    for workload in run_order(broker.product, mode, options) {
        let trial = Trial::new(broker, mode, options.seconds, options.max_bytes());
        let outcome = trial.run(workload)?;
        report.add(Table::Load(mode), workload.name, broker.product, outcome.figures);
    }
    Ok(())
}

/// Returns the runs to make in one mode, in order. A workload appears once for each of its runs.
fn run_order(product: Product, mode: Mode, options: &Options) -> Vec<&'static Workload> {
    let with_schedule =
        |schedule| options.workloads().into_iter().filter(move |workload| workload.schedule == schedule);
    let mut runs = Vec::new();

    // Workloads take turns, so that a passing disturbance spoils one run of several and not every run of one.
    for _ in 0..options.runs {
        runs.extend(with_schedule(Schedule::Repeated));
    }
    runs.extend(with_schedule(Schedule::Once));

    // Kafka would still be busy with the large topics of these workloads in the next mode, so it runs them only in
    // the last.
    let is_last_mode = options.modes().last() == Some(&mode);
    if product == Product::Kbroker || is_last_mode {
        runs.extend(with_schedule(Schedule::Last));
    }
    runs
}

/// Returns the repeated workloads that are selected, or that stand in for `stock` when it is selected.
fn warm_up_workloads(options: &Options) -> Vec<&'static Workload> {
    let selected = options.workloads();
    let mut names: Vec<_> = selected.iter().map(|workload| workload.name).collect();
    let runs_stock_tools = selected.iter().any(|workload| workload.schedule == Schedule::Once);
    if runs_stock_tools {
        names.extend(workloads::STOCK_WARM_UP);
    }
    workloads::ALL
        .iter()
        .filter(|workload| workload.schedule == Schedule::Repeated && names.contains(&workload.name))
        .collect()
}
