//! The list of workloads.
//!
//! A workload is a function and a line in [`ALL`]. It takes topics from its [`Trial`], touches every partition, puts
//! the load inside [`Trial::measure`], verifies what the broker did, and returns figures under names of its choosing.
//! The options, the warm-up and the report all follow from the list.

mod abuse;
mod commit;
mod crowd;
mod fetch;
mod latency;
mod produce;
mod settle;
mod transact;

use anyhow::Result;

use crate::figure::Figure;
use crate::pipeline::Totals;
use crate::trial::{Cost, Trial};

pub struct Workload {
    pub name: &'static str,
    pub run: fn(&mut Trial) -> Result<Vec<Figure>>,
    /// It runs once, after the others, and is no warm-up: it leaves its mark on the broker, or takes Kafka long to set up.
    pub once: bool,
}

pub const ALL: &[Workload] = &[
    Workload { name: "small", run: produce::small, once: false },
    Workload { name: "bulk", run: produce::bulk, once: false },
    Workload { name: "lz4", run: produce::lz4, once: false },
    Workload { name: "wide", run: produce::wide, once: false },
    Workload { name: "fetch", run: fetch::run, once: false },
    Workload { name: "latency", run: latency::run, once: false },
    Workload { name: "commit", run: commit::run, once: false },
    Workload { name: "transact", run: transact::run, once: false },
    Workload { name: "crowd", run: crowd::run, once: true },
    Workload { name: "abuse", run: abuse::run, once: true },
    Workload { name: "settle", run: settle::run, once: true },
];

fn per_request((totals, cost): (Totals, Cost)) -> Vec<Figure> {
    let requests = totals.requests as f64;
    vec![
        Figure::cost("CPU", cost.broker_cpu.as_secs_f64() * 1e6 / requests, "µs/request"),
        Figure::rate(requests / cost.elapsed.as_secs_f64(), "requests/s"),
    ]
}

fn per_byte((totals, cost): (Totals, Cost)) -> Vec<Figure> {
    let bytes = totals.bytes as f64;
    vec![
        Figure::cost("CPU", cost.broker_cpu.as_secs_f64() * 1e9 / bytes, "s/GB"),
        Figure::rate(bytes / 1e6 / cost.elapsed.as_secs_f64(), "MB/s"),
    ]
}
