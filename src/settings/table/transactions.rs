//! Transactions and the log of their state.

use super::{CONTROLLER, REPLICAS, THREADS};
use crate::settings::definition::Definition;
use crate::settings::definition::Status::{Honoured, Inactive, NoEffect};

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.int("transaction.max.timeout.ms").default("900000").min(1).help("Longest timeout that a transactional producer may ask for."),
    Honoured.int("transaction.abort.timed.out.transaction.cleanup.interval.ms").default("10000").min(1).help("How often overdue transactions are aborted."),
    Honoured.int("transactional.id.expiration.ms").default("604800000").min(1).help("How long an unused transactional id is remembered."),
    Honoured.int("transaction.remove.expired.transaction.cleanup.interval.ms").default("3600000").min(1).help("How often unused transactional ids are looked for."),
    NoEffect.boolean("transaction.partition.verification.enable").default("true").dynamic().help("A write is always checked against its transaction, which costs nothing on one node."),
    Inactive.boolean("transaction.two.phase.commit.enable").default("false").help("Whether an outside coordinator may decide a transaction."),
    Honoured.int("transaction.state.log.num.partitions").default("1").min(1).help("Partitions of __transaction_state."),
    Honoured.int("transaction.state.log.segment.bytes").default("104857600").min(1).help("Segment size of __transaction_state, from 1 MiB up."),
    NoEffect.int("transaction.state.log.load.buffer.size").default("5242880").min(1).help(THREADS),
    NoEffect.int("transaction.state.log.min.isr").default("1").min(1).help(REPLICAS),
    NoEffect.short("transaction.state.log.replication.factor").default("1").min(1).help(REPLICAS),
    NoEffect.int("add.partitions.to.txn.retry.backoff.max.ms").default("100").min(0).help(CONTROLLER),
    NoEffect.int("add.partitions.to.txn.retry.backoff.ms").default("20").min(1).help(CONTROLLER),
];
