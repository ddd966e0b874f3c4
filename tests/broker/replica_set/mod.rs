//! Replica sets of real processes with a real etcd. `cargo test --test broker -- --ignored replica_set` runs these tests.

pub mod certificates;
mod cluster_command;
mod damage;
mod describing;
mod etcd_access;
mod fetching;
mod joining;
mod lost_register;
mod min_in_sync;
mod monitoring;
mod secure_nodes;
mod standby_requests;
mod stopped_nodes;
mod unclean_elections;
mod wrong_setups;
