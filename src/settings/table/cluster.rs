//! The node's identity, and the settings that only a KRaft cluster or a Java broker needs.

use super::{NO_CONTROLLER, NO_JAVA, UNLIMITED};
use crate::settings::definition::Definition;
use crate::settings::definition::Status::{Honoured, NoEffect};

const FIXED_METADATA_LOG: &str = "The metadata log lives in the data directory and sizes itself.";
const ONE_DIRECTORY: &str = "There is one data directory, so partitions never move between disks.";

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.int("node.id").default("0").min(0).help("Clients see the broker under this id."),
    Honoured.int("broker.id").default("0").min(0).help("This is a synonym of node.id. If both are set, node.id wins."),
    Honoured.string("cluster.id").internal().help("A new data directory gets this id, and an existing directory must have it. If it is not set, a new directory gets a random id."),
    Honoured.string("broker.rack").help("The broker reports this rack to clients. In a replica set, a consumer whose client.rack is the same reads from this node."),
    Honoured.list("config.providers").default("").dynamic().help("References in values may name these providers. If the list is empty, they may name any that kbroker has. Only the value at the start counts."),
    NoEffect.list("process.roles").default("broker,controller").one_of(&["broker", "controller"]).help("Every node is a broker, and no node needs a controller."),
    NoEffect.long("controller.performance.always.log.threshold.ms").default("2000").min(0).internal().help(NO_CONTROLLER),
    NoEffect.long("controller.performance.sample.period.ms").default("60000").min(100).internal().help(NO_CONTROLLER),
    NoEffect.int("controller.quorum.append.linger.ms").default("25").min(0).help(NO_CONTROLLER),
    NoEffect.boolean("controller.quorum.auto.join.enable").default("false").help(NO_CONTROLLER),
    NoEffect.list("controller.quorum.bootstrap.servers").default("").help(NO_CONTROLLER),
    NoEffect.int("controller.quorum.election.backoff.max.ms").default("1000").min(0).help(NO_CONTROLLER),
    NoEffect.int("controller.quorum.election.timeout.ms").default("1000").min(0).help(NO_CONTROLLER),
    NoEffect.int("controller.quorum.fetch.max.bytes").default("1048576").min(1).help(NO_CONTROLLER),
    NoEffect.int("controller.quorum.fetch.snapshot.max.bytes").default("1048576").min(1).help(NO_CONTROLLER),
    NoEffect.int("controller.quorum.fetch.timeout.ms").default("2000").min(0).help(NO_CONTROLLER),
    NoEffect.int("controller.quorum.request.timeout.ms").default("2000").min(0).help(NO_CONTROLLER),
    NoEffect.int("controller.quorum.retry.backoff.ms").default("20").min(0).help(NO_CONTROLLER),
    NoEffect.list("controller.quorum.voters").default("").help(NO_CONTROLLER),
    NoEffect.int("controller.socket.timeout.ms").default("30000").help(NO_CONTROLLER),
    NoEffect.boolean("controlled.shutdown.enable").default("true").help(NO_CONTROLLER),
    NoEffect.int("broker.heartbeat.interval.ms").default("2000").help(NO_CONTROLLER),
    NoEffect.int("broker.session.timeout.ms").default("9000").help(NO_CONTROLLER),
    NoEffect.int("initial.broker.registration.timeout.ms").default("60000").help(NO_CONTROLLER),
    NoEffect.list("early.start.listeners").help(NO_CONTROLLER),
    NoEffect.int("request.timeout.ms").default("30000").help(NO_CONTROLLER),
    NoEffect.long("server.max.startup.time.ms").default(UNLIMITED).min(0).internal().help(NO_CONTROLLER),
    NoEffect.long("socket.connection.setup.timeout.max.ms").default("30000").help(NO_CONTROLLER),
    NoEffect.string("metadata.log.dir").help(FIXED_METADATA_LOG),
    NoEffect.long("metadata.log.max.record.bytes.between.snapshots").default("20971520").min(1).help(FIXED_METADATA_LOG),
    NoEffect.long("metadata.log.max.snapshot.interval.ms").default("3600000").min(0).help(FIXED_METADATA_LOG),
    NoEffect.int("metadata.log.segment.bytes").default("1073741824").min(8_388_608).help(FIXED_METADATA_LOG),
    NoEffect.long("metadata.log.segment.ms").default("604800000").help(FIXED_METADATA_LOG),
    NoEffect.int("metadata.max.idle.interval.ms").default("500").min(0).help(FIXED_METADATA_LOG),
    NoEffect.long("metadata.max.retention.bytes").default("104857600").help(FIXED_METADATA_LOG),
    NoEffect.long("metadata.max.retention.ms").default("604800000").help(FIXED_METADATA_LOG),
    NoEffect.long("internal.metadata.delete.delay.millis").default("60000").internal().help(FIXED_METADATA_LOG),
    NoEffect.int("internal.metadata.log.segment.bytes").internal().help(FIXED_METADATA_LOG),
    NoEffect.int("internal.metadata.max.batch.size.in.bytes").default("8388608").internal().help(FIXED_METADATA_LOG),
    NoEffect.int("alter.log.dirs.replication.quota.window.num").default("11").min(1).help(ONE_DIRECTORY),
    NoEffect.int("alter.log.dirs.replication.quota.window.size.seconds").default("1").min(1).help(ONE_DIRECTORY),
    NoEffect.int("num.replica.alter.log.dirs.threads").help(ONE_DIRECTORY),
    NoEffect.long("replica.alter.log.dirs.io.max.bytes.per.second").default(UNLIMITED).min(0).dynamic().internal().help(ONE_DIRECTORY),
    NoEffect.list("cordoned.log.dirs").default("").dynamic().help(ONE_DIRECTORY),
    NoEffect.long("log.dir.failure.timeout.ms").default("30000").min(1).help(ONE_DIRECTORY),
    NoEffect.list("metric.reporters").default("org.apache.kafka.common.metrics.JmxReporter").dynamic().help(NO_JAVA),
    NoEffect.int("metrics.num.samples").default("2").min(1).help(NO_JAVA),
    NoEffect.string("metrics.recording.level").default("INFO").help(NO_JAVA),
    NoEffect.long("metrics.sample.window.ms").default("30000").min(1).help(NO_JAVA),
    NoEffect.int("kafka.metrics.polling.interval.secs").default("10").min(1).help(NO_JAVA),
    NoEffect.list("kafka.metrics.reporters").default("").help(NO_JAVA),
    NoEffect.class("client.quota.callback.class").help(NO_JAVA),
];
