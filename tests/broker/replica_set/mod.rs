//! Replica sets of real processes with a real etcd. `cargo test --test broker -- --ignored replica_set` runs these tests.

mod cluster_command;
mod describing;
mod fetching;
mod joining;
mod min_in_sync;
mod standby_requests;
