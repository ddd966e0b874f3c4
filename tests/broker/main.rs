//! Tests of the broker as its users meet it: over sockets, with a real client, and as a process.

// Tests set up and inspect files themselves.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod acls;
mod administration;
mod backup;
#[cfg(target_os = "linux")]
mod bad_traffic;
mod caps;
#[cfg(target_os = "linux")]
mod clock_changes;
mod compaction;
mod connections;
mod console;
mod damage;
mod data_directory;
mod declared_topics;
mod decompression;
mod disk_limit;
mod dynamic_settings;
mod embedding;
mod example_requests;
mod export;
mod fetching;
#[cfg(target_os = "linux")]
mod full_disk;
mod group_limits;
mod groups;
mod health;
mod import;
mod layers;
mod ledger;
mod listeners;
mod max_timestamp;
mod metrics;
mod mirror;
mod mirror_copy;
mod mirror_faults;
mod mirror_promotion;
mod mirror_status;
mod old_formats;
mod old_versions;
mod output;
#[cfg(target_os = "linux")]
mod overlay;
mod patterns;
mod producer_limits;
mod program;
mod quotas;
mod real_client;
mod refused_batches;
mod remote_settings;
mod replica_set;
mod replication_factor;
#[cfg(target_os = "linux")]
mod resource_usage;
mod restarts;
mod sasl;
#[cfg(target_os = "linux")]
mod service_manager;
mod settings_sources;
mod shares;
mod slow_clients;
mod support;
mod tiering;
mod tls;
mod topics;
mod transaction_crashes;
mod transactions;
mod unauthorized;
