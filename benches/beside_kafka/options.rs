//! The command line, and which brokers, modes and workloads it selects.

use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use crate::broker::{Mode, Product};
use crate::startup;
use crate::workloads::{self, Workload};

/// Runs kbroker and Apache Kafka under the same load, and prints medians and ratios. Needs Linux.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench beside_kafka --")]
pub struct Options {
    /// How long each run lasts
    #[arg(long, default_value = "3", value_parser = seconds)]
    pub seconds: Duration,

    /// End a run early once it has written this many gigabytes
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    gigabytes: u32,

    /// Runs of each workload, of which the median is reported
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,

    /// How long Apache Kafka is under load before it is measured
    #[arg(long, default_value = "90", value_name = "SECONDS", value_parser = seconds)]
    pub warm_up: Duration,

    /// Run only these workloads (repeatable, or separated by commas)
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',', value_parser = workload_names())]
    only: Vec<String>,

    /// Run only this broker
    #[arg(long)]
    broker: Option<Product>,

    /// Run only this durability mode
    #[arg(long)]
    mode: Option<Mode>,

    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    pub bench: bool,
}

impl Options {
    pub fn products(&self) -> Vec<Product> {
        self.broker.map_or(vec![Product::Kbroker, Product::Apache], |product| vec![product])
    }

    pub fn modes(&self) -> Vec<Mode> {
        self.mode.map_or(vec![Mode::PageCache, Mode::Fsync], |mode| vec![mode])
    }

    pub fn workloads(&self) -> Vec<&'static Workload> {
        workloads::ALL.iter().filter(|workload| self.selects(workload.name)).collect()
    }

    pub fn selects(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|only| only == name)
    }

    pub fn max_bytes(&self) -> u64 {
        u64::from(self.gigabytes) * 1_000_000_000
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(workloads::ALL.iter().map(|workload| workload.name).chain([startup::NAME]))
}
