//! A single-node, Kafka-compatible broker.
//!
//! The `kbroker` program is the usual way to run it. This library starts and stops one inside another program:
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let config = kbroker::Config::new().set("listeners", "PLAINTEXT://127.0.0.1:0").set("log.dirs", dir.path().display());
//! let broker = kbroker::Broker::start(&config)?;
//! println!("bootstrap.servers={}", broker.address());
//! broker.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// From the top down: each module imports only from those after it.
#[doc(hidden)]
pub mod cli;

mod service;

mod server;

mod api;

mod broker;

mod fetch;

mod transactions;

mod groups;

mod security;

mod topics;

mod metadata;

mod log;

mod record;

mod protocol;

mod settings;

mod disk;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;
#[cfg(feature = "unstable")]
pub mod unstable;

pub use service::{Broker, Config, Error};
