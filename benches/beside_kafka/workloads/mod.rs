//! Lists the workloads.
//!
//! A workload is a function and a line in [`ALL`]. The function takes topics from its [`Trial`], touches every
//! partition, puts the load inside [`Trial::measure`], verifies what the broker did, and returns figures under names of
//! its choosing. The options, the warm-up and the report all follow from the list.

mod abuse;
mod commit;
mod crowd;
pub mod fetch;
pub mod latency;
pub mod produce;
mod settle;
mod share;
mod stock;
mod transact;

use anyhow::Result;

use crate::figure::Figure;
use crate::pipeline::Totals;
use crate::trial::{Cost, Trial};

/// A load that runs on a broker which it shares with the other workloads.
pub struct Workload {
    /// The name that `--only` accepts and the report shows.
    pub name: &'static str,
    pub run: fn(&mut Trial) -> Result<Vec<Figure>>,
    pub schedule: Schedule,
}

impl Workload {
    /// Returns whether the broker has to have its TLS listener.
    pub fn uses_tls(&self) -> bool {
        self.name.ends_with("-tls")
    }
}

/// Says when and how often a workload runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    /// The workload runs as often as `--runs` says, and also in Kafka's warm-up.
    Repeated,
    /// The workload runs once in each mode, after the repeated workloads.
    Once,
    /// The workload runs once and after all others, because it has a lasting effect on the broker, or takes Kafka
    /// long to set up.
    Last,
}

/// The stock tools would spend a warm-up on starting their own JVMs, so these workloads stand in for them.
pub const STOCK_WARM_UP: [&str; 3] = ["small", "bulk", "fetch"];

/// Workloads with the same schedule run in this order.
pub const ALL: &[Workload] = &[
    Workload { name: "small", run: produce::small, schedule: Schedule::Repeated },
    Workload { name: "bulk", run: produce::bulk, schedule: Schedule::Repeated },
    Workload { name: "lz4", run: produce::lz4, schedule: Schedule::Repeated },
    Workload { name: "wide", run: produce::wide, schedule: Schedule::Repeated },
    Workload { name: "fetch", run: fetch::plain, schedule: Schedule::Repeated },
    Workload { name: "latency", run: latency::run, schedule: Schedule::Repeated },
    Workload { name: "commit", run: commit::run, schedule: Schedule::Repeated },
    Workload { name: "transact", run: transact::run, schedule: Schedule::Repeated },
    Workload { name: "share", run: share::run, schedule: Schedule::Repeated },
    Workload { name: "bulk-tls", run: produce::bulk_tls, schedule: Schedule::Repeated },
    Workload { name: "fetch-tls", run: fetch::tls, schedule: Schedule::Repeated },
    Workload { name: "stock", run: stock::run, schedule: Schedule::Once },
    Workload { name: "crowd", run: crowd::run, schedule: Schedule::Last },
    Workload { name: "abuse", run: abuse::run, schedule: Schedule::Last },
    Workload { name: "settle", run: settle::run, schedule: Schedule::Last },
];

/// Returns the CPU time for each request, and the rate of requests.
fn request_figures(totals: &Totals, cost: &Cost) -> Vec<Figure> {
    let rate = totals.requests as f64 / cost.elapsed.as_secs_f64();
    vec![cost.cpu_per_request(totals.requests), Figure::rate(rate, "requests/s")]
}

/// Returns the CPU time for each gigabyte, and the rate of bytes.
fn byte_figures(totals: &Totals, cost: &Cost) -> Vec<Figure> {
    vec![Figure::cpu_per_gigabyte("CPU", cost.broker_cpu, totals.bytes), Figure::throughput(totals.bytes, cost.elapsed)]
}
