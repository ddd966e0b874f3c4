//! Tests of the continuous backup and of `kbroker restore`, with real processes and a store in a directory.

mod commands;
mod faults;
mod fencing;
mod machine;
mod old_formats;
mod replica_set;
mod restoring;
mod uploading;
mod writers;
