//! Parses the command line, and says which brokers, modes, workloads and studies it selects.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use crate::broker::{Mode, Product};
use crate::studies::{self, Study};
use crate::workloads::{self, Workload};

/// Runs kbroker and Apache Kafka under the same load, and prints medians and ratios. Needs Linux.
///
/// KBROKER in the environment names a program to measure in place of the one built with the benchmark.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench beside_kafka --")]
pub struct Options {
    /// How long each run lasts
    #[arg(long, default_value = "3", value_parser = parse_seconds)]
    pub seconds: Duration,

    /// End a run early once it has written this many gigabytes
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    gigabytes: u32,

    /// Runs of each workload, of which the median is reported
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,

    /// How long Apache Kafka is under load before it is measured
    #[arg(long, default_value = "90", value_name = "SECONDS", value_parser = parse_seconds)]
    pub warm_up: Duration,

    /// How long a failover study goes on starting trials, for each broker
    #[arg(long, default_value = "300", value_name = "SECONDS", value_parser = parse_seconds)]
    pub time_limit: Duration,

    /// Run only these workloads (repeatable, or separated by commas)
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',', value_parser = workload_names())]
    only: Vec<String>,

    /// Run only this broker
    #[arg(long)]
    broker: Option<Product>,

    /// Run only this durability mode
    #[arg(long)]
    mode: Option<Mode>,

    /// The broker's port on loopback; Kafka, TLS, a mirror and a replica set take up to five ports after it
    #[arg(long, default_value_t = 22400, value_parser = value_parser!(u16).range(1..=65530))]
    pub port: u16,

    /// Draw kbroker's advantage by workload into this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,

    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    pub bench: bool,
}

impl Options {
    /// Returns the brokers to measure. By default Kafka is among them only if a selected workload or study uses it.
    pub fn products(&self) -> Vec<Product> {
        if let Some(product) = self.broker {
            return vec![product];
        }
        let needs_kafka = !self.workloads().is_empty() || self.studies().any(|study| study.includes_kafka);
        if needs_kafka { vec![Product::Kbroker, Product::Apache] } else { vec![Product::Kbroker] }
    }

    /// Returns whether a replica set of kbrokers will be started.
    pub fn needs_etcd(&self) -> bool {
        self.products().contains(&Product::Kbroker)
            && studies::WITH_REPLICA_SET.iter().any(|name| self.is_selected(name))
    }

    /// Returns whether an S3 server will be started.
    pub fn needs_s3_server(&self) -> bool {
        self.products().contains(&Product::Kbroker) && studies::WITH_S3_SERVER.iter().any(|name| self.is_selected(name))
    }

    /// Returns whether Kafka will be measured after a warm-up.
    pub fn warms_up_kafka(&self) -> bool {
        let runs_workloads = !self.workloads().is_empty() || self.is_selected("replicated");
        self.products().contains(&Product::Apache) && runs_workloads
    }

    /// Returns the selected durability modes.
    pub fn modes(&self) -> Vec<Mode> {
        match self.mode {
            Some(mode) => vec![mode],
            None => vec![Mode::PageCache, Mode::Fsync],
        }
    }

    /// Returns the selected workloads, in the order of [`workloads::ALL`].
    pub fn workloads(&self) -> Vec<&'static Workload> {
        workloads::ALL.iter().filter(|workload| self.is_selected(workload.name)).collect()
    }

    /// Returns the selected studies, in the order of [`studies::ALL`].
    pub fn studies(&self) -> impl Iterator<Item = &'static Study> {
        studies::ALL.iter().filter(|study| self.is_selected(study.name))
    }

    fn is_selected(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|selected| selected == name)
    }

    /// Returns how many bytes a run may write.
    pub fn max_bytes(&self) -> u64 {
        u64::from(self.gigabytes) * 1_000_000_000
    }
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// Returns the parser of `--only`, which accepts the name of any workload or study.
fn workload_names() -> PossibleValuesParser {
    let workloads = workloads::ALL.iter().map(|workload| workload.name);
    let studies = studies::ALL.iter().map(|study| study.name);
    PossibleValuesParser::new(workloads.chain(studies))
}
