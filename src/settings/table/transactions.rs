//! The settings for transactions and for the topic that holds their state.

use super::{NO_CONTROLLER, SELF_SIZED};
use crate::settings::definition::Definition;
use crate::settings::definition::Status::{Honoured, InReplicaSet, Inactive, NoEffect};

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.int("transaction.max.timeout.ms").default("900000").min(1).help("A producer may not ask for a longer transaction timeout than this."),
    Honoured.int("transaction.abort.timed.out.transaction.cleanup.interval.ms").default("10000").min(1).help("At this interval, the broker aborts the transactions that have timed out."),
    Honoured.int("transactional.id.expiration.ms").default("604800000").min(1).help("A transactional id expires after it has been unused for this long."),
    Honoured.long("transaction.idle.max.bytes").default("67108864").min(65_536).help("Transactional ids without an open transaction may take about this much memory. Beyond that, some expire early."),
    Honoured.long("transaction.open.max.bytes").default("67108864").min(65_536).help("Open transactions and their lists of partitions may take about this much memory."),
    Honoured.int("transaction.remove.expired.transaction.cleanup.interval.ms").default("3600000").min(1).help("The broker checks for expired transactional ids at this interval."),
    NoEffect.boolean("transaction.partition.verification.enable").default("true").dynamic().help("A write is always checked against its transaction, which costs nothing because one node leads both."),
    Inactive.boolean("transaction.two.phase.commit.enable").default("false").help("This would let an external coordinator decide the outcome of a transaction."),
    Honoured.int("transaction.state.log.num.partitions").default("1").min(1).help("The topic __transaction_state is created with this many partitions."),
    Honoured.int("transaction.state.log.segment.bytes").default("104857600").min(1).help("The topic __transaction_state is created with this segment size, or with 1 MiB if this is less."),
    NoEffect.int("transaction.state.log.load.buffer.size").default("5242880").min(1).help(SELF_SIZED),
    InReplicaSet.int("transaction.state.log.min.isr").default("1").min(1).help("If this is set, the topic __transaction_state is created with this min.insync.replicas. Otherwise it follows the broker's."),
    InReplicaSet.short("transaction.state.log.replication.factor").default("1").min(1).help("If this is set, the topic __transaction_state is created with this replication factor. Otherwise its factor is the number of nodes."),
    NoEffect.int("add.partitions.to.txn.retry.backoff.max.ms").default("100").min(0).help(NO_CONTROLLER),
    NoEffect.int("add.partitions.to.txn.retry.backoff.ms").default("20").min(1).help(NO_CONTROLLER),
];
