//! The list of studies: measurements that start brokers of their own, because they need a fresh one or restart it.

mod burst;
mod growth;
mod mirror;
mod neighbours;
mod partitions;
mod session;
mod startup;
mod sustained;

use anyhow::Result;

use crate::broker::{Mode, Product};
use crate::options::Options;
use crate::report::Report;

pub struct Study {
    pub name: &'static str,
    pub run: fn(Product, &Options, &mut Report) -> Result<()>,
    pub with_kafka: bool,
}

pub const ALL: &[Study] = &[
    Study { name: "start", run: startup::run, with_kafka: true },
    Study { name: "burst", run: burst::run, with_kafka: true },
    Study { name: "growth", run: growth::run, with_kafka: false },
    Study { name: "neighbours", run: neighbours::run, with_kafka: false },
    Study { name: "sustained", run: sustained::run, with_kafka: false },
    Study { name: "mirror", run: mirror::run, with_kafka: false },
    Study { name: "partitions", run: partitions::run, with_kafka: true },
    Study { name: "many", run: partitions::many, with_kafka: false },
];

/// Kafka is slow to start, so it is studied in the first mode alone.
fn modes(product: Product, options: &Options) -> impl Iterator<Item = Mode> {
    options.modes().into_iter().take(if product == Product::Apache { 1 } else { usize::MAX })
}
