//! The settings that a group can override. A setting that inherits takes its default from that broker setting.

use super::SELF_SIZED;
use super::group_coordinator::{DEAD_LETTERS, STREAMS};
use crate::settings::definition::Status::{Honoured, Inactive, NoEffect};
use crate::settings::definition::{Definition, Validator};

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.int("consumer.session.timeout.ms").min(1).inherits("group.consumer.session.timeout.ms").help("A member is removed from the group after this long without a heartbeat."),
    Honoured.int("consumer.heartbeat.interval.ms").min(1).inherits("group.consumer.heartbeat.interval.ms").help("Members send a heartbeat at this interval."),
    Honoured.int("consumer.assignment.interval.ms").min(0).inherits("group.consumer.assignment.interval.ms").help("If the group has over 100 members, it waits at least this long between two assignments."),
    NoEffect.boolean("consumer.assignor.offload.enable").inherits("group.consumer.assignor.offload.enable").internal().help(SELF_SIZED),
    Honoured.int("share.assignment.interval.ms").min(0).inherits("group.share.assignment.interval.ms").help("A share group with over 100 members waits at least this long between two assignments."),
    NoEffect.boolean("share.assignor.offload.enable").inherits("group.share.assignor.offload.enable").internal().help(SELF_SIZED),
    Honoured.string("share.auto.offset.reset").default("latest").validator(Validator::OffsetReset).help("A share group starts here in a partition that it has not read before. For example, by_duration:PT1H starts one hour back."),
    Honoured.int("share.delivery.count.limit").min(2).inherits("group.share.delivery.count.limit").help("A share group delivers a record at most this many times, and then archives it."),
    Honoured.int("share.heartbeat.interval.ms").min(1).inherits("group.share.heartbeat.interval.ms").help("Members of a share group send a heartbeat at this interval."),
    Honoured.string("share.isolation.level").default("read_uncommitted").one_of(&["read_committed", "read_uncommitted"]).help("With read_committed, a share group gets no records of open or aborted transactions."),
    Honoured.int("share.partition.max.record.locks").min(100).inherits("group.share.partition.max.record.locks").help("A share group may have this many records of one partition in flight."),
    Honoured.int("share.record.lock.duration.ms").min(1000).inherits("group.share.record.lock.duration.ms").help("A member's acquisition lock on a record lasts this long. After that, other members may get the record."),
    Honoured.boolean("share.renew.acknowledge.enable").default("true").help("If true, members may renew their acquisition locks."),
    Honoured.int("share.session.timeout.ms").min(1).inherits("group.share.session.timeout.ms").help("A member is removed from its share group after this long without a heartbeat."),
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
