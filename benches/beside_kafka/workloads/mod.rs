//! The list of workloads.
//!
//! A workload is a function and a line in [`ALL`]. It takes topics from its [`Trial`], touches every partition, puts
//! the load inside [`Trial::measure`], verifies what the broker did, and returns figures under names of its choosing.
//! The options, the warm-up and the report all follow from the list.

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

pub struct Workload {
    pub name: &'static str,
    pub run: fn(&mut Trial) -> Result<Vec<Figure>>,
    pub schedule: Schedule,
}

impl Workload {
    /// Whether the broker has to have its TLS listener.
    pub fn uses_tls(&self) -> bool {
        self.name.ends_with("-tls")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    /// As often as `--runs` says, and in Kafka's warm-up.
    Repeated,
    /// Once in each mode, after those.
    Once,
    /// Once, after all others: it leaves its mark on the broker, or takes Kafka long to set up.
    Last,
}

/// The stock tools would spend a warm-up on starting their own JVMs, so these stand in for them.
pub const STOCK_WARM_UP: [&str; 3] = ["small", "bulk", "fetch"];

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

fn per_request((totals, cost): (Totals, Cost)) -> Vec<Figure> {
    let requests = totals.requests as f64;
    vec![cost.cpu_per_request(totals.requests), Figure::rate(requests / cost.elapsed.as_secs_f64(), "requests/s")]
}

fn per_byte((totals, cost): (Totals, Cost)) -> Vec<Figure> {
    let bytes = totals.bytes as f64;
    vec![
        Figure::cost("CPU", cost.broker_cpu.as_secs_f64() * 1e9 / bytes, "s/GB"),
        Figure::rate(bytes / 1e6 / cost.elapsed.as_secs_f64(), "MB/s"),
    ]
}
