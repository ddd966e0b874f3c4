//! What can be set on a group. One that inherits takes its default from that broker setting.

use super::THREADS;
use super::group_coordinator::{DEAD_LETTERS, STREAMS};
use crate::settings::definition::Status::{Honoured, Inactive, NoEffect};
use crate::settings::definition::{Check, Definition};

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.int("consumer.session.timeout.ms").min(1).inherits("group.consumer.session.timeout.ms").help("Silence after which a member leaves the group."),
    Honoured.int("consumer.heartbeat.interval.ms").min(1).inherits("group.consumer.heartbeat.interval.ms").help("How often members send a heartbeat."),
    Honoured.int("consumer.assignment.interval.ms").min(0).inherits("group.consumer.assignment.interval.ms").help("Least time between two assignments, if the group has over 100 members."),
    NoEffect.boolean("consumer.assignor.offload.enable").inherits("group.consumer.assignor.offload.enable").internal().help(THREADS),
    Honoured.int("share.assignment.interval.ms").min(0).inherits("group.share.assignment.interval.ms").help("Least time between two assignments of a share group with over 100 members."),
    NoEffect.boolean("share.assignor.offload.enable").inherits("group.share.assignor.offload.enable").internal().help(THREADS),
    Honoured.string("share.auto.offset.reset").default("latest").check(Check::OffsetReset).help("Where a share group begins in a new partition: earliest, latest or by_duration:PnDTnHnMn.nS."),
    Honoured.int("share.delivery.count.limit").min(2).inherits("group.share.delivery.count.limit").help("How often a record is handed out before it is given up."),
    Honoured.int("share.heartbeat.interval.ms").min(1).inherits("group.share.heartbeat.interval.ms").help("How often members of a share group send a heartbeat."),
    Honoured.string("share.isolation.level").default("read_uncommitted").one_of(&["read_committed", "read_uncommitted"]).help("Whether a share group gets records of open and aborted transactions."),
    Honoured.int("share.partition.max.record.locks").min(100).inherits("group.share.partition.max.record.locks").help("Most records of a partition that a share group has in flight."),
    Honoured.int("share.record.lock.duration.ms").min(1000).inherits("group.share.record.lock.duration.ms").help("Time for which a member holds a record before others may get it."),
    Honoured.boolean("share.renew.acknowledge.enable").default("true").help("Whether members may renew their locks."),
    Honoured.int("share.session.timeout.ms").min(1).inherits("group.share.session.timeout.ms").help("Silence after which a member leaves its share group."),
    Inactive.boolean("errors.deadletterqueue.copy.record.enable").default("false").help(DEAD_LETTERS),
    Inactive.string("errors.deadletterqueue.topic.name").default("").help(DEAD_LETTERS),
    Inactive.long("streams.acceptable.recovery.lag").min(0).inherits("group.streams.acceptable.recovery.lag").internal().help(STREAMS),
    Inactive.int("streams.assignment.interval.ms").min(0).inherits("group.streams.assignment.interval.ms").help(STREAMS),
    Inactive.string("streams.assignor.name").help(STREAMS),
    Inactive.boolean("streams.assignor.offload.enable").inherits("group.streams.assignor.offload.enable").internal().help(STREAMS),
    Inactive.int("streams.heartbeat.interval.ms").min(1).inherits("group.streams.heartbeat.interval.ms").help(STREAMS),
    Inactive.int("streams.initial.rebalance.delay.ms").min(0).inherits("group.streams.initial.rebalance.delay.ms").help(STREAMS),
    Inactive.int("streams.num.standby.replicas").min(0).inherits("group.streams.num.standby.replicas").help(STREAMS),
    Inactive.int("streams.num.warmup.replicas").min(0).inherits("group.streams.num.warmup.replicas").internal().help(STREAMS),
    Inactive.list("streams.rack.aware.assignment.tags").inherits("group.streams.rack.aware.assignment.tags").help(STREAMS),
    Inactive.int("streams.session.timeout.ms").min(1).inherits("group.streams.session.timeout.ms").help(STREAMS),
    Inactive.int("streams.task.offset.interval.ms").min(1).inherits("group.streams.task.offset.interval.ms").internal().help(STREAMS),
];
