//! The broker as its users meet it: over sockets, with a real client, and as a process.

// Tests set up and inspect files themselves.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod administration;
mod compaction;
mod connections;
mod damage;
mod data_directory;
mod disk_cap;
mod dynamic_settings;
mod fetching;
#[cfg(target_os = "linux")]
mod full_disk;
mod groups;
mod layers;
mod listeners;
mod program;
mod real_client;
mod restarts;
mod settings_sources;
mod support;
mod topics;
mod transaction_crashes;
mod transactions;
