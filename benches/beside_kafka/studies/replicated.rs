//! Runs some of the workloads on three nodes, each of which has a replica of every partition.

use anyhow::Result;

use crate::broker::{Mode, Product};
use crate::options::Options;
use crate::replica_set::ReplicaSet;
use crate::report::{Report, Table};
use crate::trial::{Target, Trial};
use crate::warm_up::warm_up;
use crate::workloads::{self, Workload};

const WORKLOAD_NAMES: [&str; 4] = ["small", "bulk", "wide", "latency"];

/// Runs the `replicated` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    match product {
        Product::Kbroker => {
            for mode in options.modes() {
                let set = ReplicaSet::start(product, Some(mode))?;
                run_workloads(&set, mode, options, report)?;
            }
        }
        // Syncing is a topic setting in Kafka, so one warmed cluster serves both modes.
        Product::Apache => {
            let set = ReplicaSet::start(product, None)?;
            warm_up(Target::Set(&set), &replicated_workloads(), options)?;
            for mode in options.modes() {
                run_workloads(&set, mode, options, report)?;
            }
        }
    }
    Ok(())
}

fn run_workloads(set: &ReplicaSet, mode: Mode, options: &Options, report: &mut Report) -> Result<()> {
    for _ in 0..options.runs {
        for workload in replicated_workloads() {
            let trial = Trial::new(Target::Set(set), mode, options.seconds, options.max_bytes());
            let outcome = trial.run(workload)?;
            report.add(Table::Replicated(mode), workload.name, set.product, outcome.figures);
        }
    }
    Ok(())
}

fn replicated_workloads() -> Vec<&'static Workload> {
    workloads::ALL.iter().filter(|workload| WORKLOAD_NAMES.contains(&workload.name)).collect()
}
