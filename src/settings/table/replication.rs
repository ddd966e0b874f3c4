//! The settings of a replica set. Kafka has none of those that start with `replication.`, except the two for quotas.

use super::{BY_CONTENT, NO_FETCHERS, STORE_TYPES, UNLIMITED};
use crate::settings::definition::Definition;
use crate::settings::definition::Status::{Honoured, InReplicaSet, NoEffect};

const ONE_LEADER: &str = "One node leads all partitions, and another is elected as soon as that node fails.";

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.list("replication.etcd.endpoints").default("").internal().help("The broker is a node of the replica set that elects its leader in the etcd at these URLs, such as https://etcd1:2379."),
    InReplicaSet.string("replication.name").default("kbroker").internal().help("This name tells the set from other sets in the same etcd. It has letters, digits, dots, underscores and dashes."),
    InReplicaSet.string("replication.etcd.username").internal().help("The node logs in at etcd as this user."),
    InReplicaSet.password("replication.etcd.password").internal().help("The node logs in at etcd with this password."),
    InReplicaSet.string("replication.etcd.ssl.truststore.location").internal().help("This PEM or PKCS#12 file holds the CAs that sign etcd's certificates. Without a trust store, the system's CAs are trusted."),
    InReplicaSet.password("replication.etcd.ssl.truststore.certificates").internal().help("These are the CAs that sign etcd's certificates, as PEM."),
    InReplicaSet.password("replication.etcd.ssl.truststore.password").internal().help("This password opens a PKCS#12 trust store."),
    InReplicaSet.string("replication.etcd.ssl.truststore.type").any_case_of(STORE_TYPES).internal().help(BY_CONTENT),
    InReplicaSet.string("replication.etcd.ssl.keystore.location").internal().help("This PEM or PKCS#12 file holds the client certificate for etcd and its key."),
    InReplicaSet.password("replication.etcd.ssl.keystore.key").internal().help("This is the private key for etcd, as PEM or as the path of a file."),
    InReplicaSet.password("replication.etcd.ssl.keystore.certificate.chain").internal().help("This is the client certificate for etcd, as PEM or as the path of a file."),
    InReplicaSet.password("replication.etcd.ssl.keystore.password").internal().help("This password opens a PKCS#12 key store."),
    InReplicaSet.password("replication.etcd.ssl.key.password").internal().help("This password decrypts the private key."),
    InReplicaSet.string("replication.etcd.ssl.keystore.type").any_case_of(STORE_TYPES).internal().help(BY_CONTENT),
    InReplicaSet.string("replication.etcd.ssl.endpoint.identification.algorithm").default("https").internal().help("If this is empty or none, etcd's certificates do not have to match its host names."),
    InReplicaSet.string("inter.broker.listener.name").help("The nodes connect to each other on this listener. By default it is the first listener."),
    InReplicaSet.string("replication.username").internal().help("The node logs in at the other nodes as this user. By default it is the username in the sasl.jaas.config of the inter-broker listener."),
    InReplicaSet.password("replication.password").internal().help("This is the password of replication.username. By default it is that user's password in [[users]] or in sasl.jaas.config."),
    InReplicaSet.long("replica.lag.time.max.ms").default("1500").help("A standby that keeps the leader waiting for this long leaves the in-sync replicas. A silent leader is replaced a second later than this. A set accepts 100 to 3600000."),
    InReplicaSet.int("min.insync.replicas").default("1").min(1).dynamic().help("A write with acks=all needs this many in-sync replicas, or the topic's replication factor if that is less."),
    InReplicaSet.boolean("unclean.leader.election.enable").default("false").dynamic().help("If true, a node that is not in sync may lead when no in-sync node is left. That loses acknowledged records."),
    Honoured.boolean("replication.force.leave").default("false").internal().help("If true, a node that is started without replication.etcd.endpoints leaves its replica set even if other nodes were in sync."),
    Honoured.boolean("accept.any.replication.factor").default("false").internal().help("If true, a topic may have a replication factor above the number of nodes. No further copies are made."),
    NoEffect.string("replica.selector.class").help("A replica set always sends a consumer to an in-sync node in the consumer's client.rack, if there is one."),
    NoEffect.int("replica.fetch.backoff.ms").default("1000").min(0).help(NO_FETCHERS),
    NoEffect.int("replica.fetch.max.bytes").default("1048576").min(0).help(NO_FETCHERS),
    NoEffect.int("replica.fetch.min.bytes").default("1").help(NO_FETCHERS),
    NoEffect.int("replica.fetch.response.max.bytes").default("10485760").min(0).help(NO_FETCHERS),
    NoEffect.int("replica.fetch.wait.max.ms").default("500").help(NO_FETCHERS),
    NoEffect.long("replica.high.watermark.checkpoint.interval.ms").default("5000").help("There is no separate checkpoint for high watermarks."),
    NoEffect.int("replica.socket.receive.buffer.bytes").default("65536").help(NO_FETCHERS),
    NoEffect.int("replica.socket.timeout.ms").default("30000").help(NO_FETCHERS),
    NoEffect.int("replication.quota.window.num").default("11").min(1).help(NO_FETCHERS),
    NoEffect.int("replication.quota.window.size.seconds").default("1").min(1).help(NO_FETCHERS),
    NoEffect.int("num.replica.fetchers").default("1").min(1).dynamic().help(NO_FETCHERS),
    NoEffect.boolean("auto.leader.rebalance.enable").default("true").help(ONE_LEADER),
    NoEffect.long("leader.imbalance.check.interval.seconds").default("300").min(1).help(ONE_LEADER),
    NoEffect.long("leader.replication.throttled.rate").default(UNLIMITED).min(0).dynamic().internal().help(NO_FETCHERS),
    NoEffect.long("follower.replication.throttled.rate").default(UNLIMITED).min(0).dynamic().internal().help(NO_FETCHERS),
    NoEffect.long("unclean.leader.election.interval.ms").default("300000").min(1).internal().help(ONE_LEADER),
];
