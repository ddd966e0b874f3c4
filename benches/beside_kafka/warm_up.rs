//! Warms Kafka's JVM up before it is measured.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::broker::Mode;
use crate::options::Options;
use crate::trial::{Target, Trial};
use crate::workloads::Workload;

/// Runs the workloads in turn, so that the JVM compiles the code they use. Only time under load counts.
pub fn warm_up(target: Target, workloads: &[&Workload], options: &Options) -> Result<()> {
    let mut turns = Vec::new();
    for mode in options.modes() {
        for workload in workloads {
            turns.push((mode, workload));
        }
    }

    let mut remaining = options.warm_up;
    for (mode, workload) in turns.into_iter().cycle() {
        if remaining.is_zero() {
            break;
        }
        eprintln!("warming up {}: {:.0} s of load to go", target.product(), remaining.as_secs_f64());
        // A broker that waits for the disk runs little code, so the turns in fsync mode are shorter.
        let turn_length = match mode {
            Mode::PageCache => Duration::from_secs(5),
            Mode::Fsync => Duration::from_secs(2),
        };
        let trial = Trial::new(target, mode, turn_length.min(remaining), options.max_bytes());
        let outcome = trial.run(workload).context("while warming up")?;
        remaining = remaining.saturating_sub(outcome.time_under_load);
    }
    Ok(())
}
