//! A Kafka-compatible broker that runs alone or as a replica set.
//!
//! The `kbroker` program is the usual way to run it. This library starts one inside another program, such as a test:
//!
//! ```
//! let broker = kbroker::Broker::start(&kbroker::Config::temporary()?.set("num.partitions", 3))?;
//! println!("bootstrap.servers={}", broker.address());
//! # Ok::<(), kbroker::Error>(())
//! ```
//!
//! That one has a free port and a directory of its own, so any number can run side by side. Dropping it stops it and
//! removes the directory. It logs through `tracing`.

// From the top down: each module imports only from those after it.
#[doc(hidden)]
pub mod cli;

mod import;

mod export;

mod service;

mod http;

mod server;

mod api;

mod mirror;

mod broker;

mod backup;

mod replication;

mod transactions;

mod shares;

mod fetch;

mod groups;

mod coordinator;

mod client;

mod security;

mod remote;

mod topics;

mod metadata;

mod log;

mod metrics;

mod record;

mod protocol;

mod settings;

mod memory;

mod rate_limit;

mod blocking;

mod disk;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;
#[cfg(feature = "unstable")]
pub mod unstable;

pub use service::{Broker, Config, Error};
