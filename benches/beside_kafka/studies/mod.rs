//! Lists the studies.

mod backup;
mod burst;
mod failover;
mod growth;
mod mirror;
mod neighbours;
mod partitions;
mod replicated;
mod session;
mod startup;
mod sustained;
mod tiered;

use anyhow::Result;

use crate::broker::{Mode, Product};
use crate::options::Options;
use crate::report::Report;

/// A measurement that starts brokers of its own, because it needs a fresh broker or restarts one.
pub struct Study {
    /// The name that `--only` accepts.
    pub name: &'static str,
    pub run: fn(Product, &Options, &mut Report) -> Result<()>,
    /// Whether the study also runs on Apache Kafka.
    pub includes_kafka: bool,
}

/// The studies run in this order, after the workloads.
pub const ALL: &[Study] = &[
    Study { name: "start", run: startup::run, includes_kafka: true },
    Study { name: "burst", run: burst::run, includes_kafka: true },
    Study { name: "growth", run: growth::run, includes_kafka: false },
    Study { name: "neighbours", run: neighbours::run, includes_kafka: false },
    Study { name: "sustained", run: sustained::run, includes_kafka: false },
    Study { name: "mirror", run: mirror::run, includes_kafka: false },
    Study { name: "partitions", run: partitions::run, includes_kafka: true },
    Study { name: "many", run: partitions::run_many, includes_kafka: false },
    Study { name: "replicated", run: replicated::run, includes_kafka: true },
    Study { name: "failover", run: failover::run, includes_kafka: true },
    Study { name: "failover-large", run: failover::run_large, includes_kafka: true },
    Study { name: "backup", run: backup::run, includes_kafka: false },
    Study { name: "restore", run: backup::run_restore, includes_kafka: false },
    Study { name: "tiered", run: tiered::run, includes_kafka: false },
    Study { name: "remote-segments", run: tiered::run_many_segments, includes_kafka: false },
];

/// These studies start a replica set, for which kbroker needs etcd.
pub const WITH_REPLICA_SET: [&str; 3] = ["replicated", "failover", "failover-large"];

/// These studies start MinIO.
pub const WITH_S3_SERVER: [&str; 3] = ["backup", "restore", "tiered"];

/// Returns the modes in which to study a product. Kafka is slow to start, so it is studied only in the first mode.
fn modes_to_study(product: Product, options: &Options) -> Vec<Mode> {
    let mut modes = options.modes();
    if product == Product::Apache {
        modes.truncate(1);
    }
    modes
}
