//! The settings of object storage. Those that start with `remote.storage.` or `remote.backup.` are kbroker's own.

use super::UNLIMITED;
use crate::settings::definition::Definition;
use crate::settings::definition::Status::{Honoured, NoEffect, WithObjectStorage};

const NO_PLUG_INS: &str = "Tiered storage needs no plug-in: remote.storage.url names the store, and the metadata log lists the remote segments.";
const FIXED_TIERING_LIMITS: &str = "Tiered storage has fixed limits on its threads, queues, caches and retries.";
const NO_TIERING_QUOTAS: &str = "Copies to the store and reads from it are not throttled.";

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.string("remote.storage.url").internal().help("The broker keeps a continuous backup and its tiered segments in this store, such as s3://bucket/prefix or file:///mnt/backup/kbroker."),
    WithObjectStorage.boolean("remote.storage.read.only").default("false").internal().help("If true, the broker reads tiered segments, and writes and deletes nothing in the store. This is for a restore drill."),
    WithObjectStorage.long("remote.storage.request.timeout.ms").default("30000").range(100, 3_600_000).internal().help("A request to the store fails after this time, retries included. A transfer gets 8 seconds more for each MiB."),
    WithObjectStorage.string("remote.storage.s3.endpoint").internal().help("This is the URL of a store other than Amazon's, such as https://minio:9000. By default it is AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL."),
    WithObjectStorage.string("remote.storage.s3.region").internal().help("This is the bucket's region. By default it is AWS_REGION, AWS_DEFAULT_REGION or us-east-1."),
    WithObjectStorage.string("remote.storage.s3.access.key.id").internal().help("Requests are signed with this key. By default it is AWS_ACCESS_KEY_ID. Without a key, the broker uses the role of its pod, container or instance."),
    WithObjectStorage.password("remote.storage.s3.secret.access.key").internal().help("This is the secret of the access key. By default it is AWS_SECRET_ACCESS_KEY."),
    WithObjectStorage.string("remote.storage.s3.ca.location").internal().help("This PEM file holds the CAs that sign the store's certificate. By default it is AWS_CA_BUNDLE. Without a file, the system's CAs are trusted."),
    WithObjectStorage.string("remote.storage.s3.addressing.style").default("auto").one_of(&["auto", "path", "virtual"]).internal().help("The bucket's name goes in the path of a request, or in its host name. With auto, it goes in the path if an endpoint is set or the name has a dot."),
    WithObjectStorage.long("remote.backup.interval.ms").default("10000").range(10, 86_400_000).internal().help("What was committed since the last restore point is uploaded this often."),
    WithObjectStorage.long("remote.backup.retention.ms").default("604800000").min(0).internal().help("A restore can go back this far. The latest restore point is always kept."),
    WithObjectStorage.boolean("remote.log.storage.system.enable").default("false").help("Topics may use tiered storage. Setting remote.storage.url makes the default true. With false, the store holds only the backup."),
    WithObjectStorage.long("remote.log.manager.task.interval.ms").default("30000").min(1).help("The broker looks for segments to copy to the store this often."),
    WithObjectStorage.int("remote.fetch.max.wait.ms").default("500").min(1).dynamic().help("A fetch waits this long for records from the store."),
    WithObjectStorage.long("remote.list.offsets.request.timeout.ms").default("30000").min(1).dynamic().help("A lookup by time waits this long for the store, unless the request has a timeout of its own."),
    WithObjectStorage.long("log.local.retention.bytes").default("-2").min(-2).dynamic().help("A partition of a tiered topic keeps this many bytes on disk. -2 means log.retention.bytes, and -1 means no limit."),
    WithObjectStorage.long("log.local.retention.ms").default("-2").min(-2).dynamic().help("A tiered topic keeps its records on disk for this long. -2 means log.retention.ms, and -1 means no limit."),
    WithObjectStorage.long("log.remote.copy.lag.bytes").default("-1").min(-1).dynamic().help("A closed segment is copied once this many bytes follow it, or once log.remote.copy.lag.ms is met. -1 means the local retention."),
    WithObjectStorage.long("log.remote.copy.lag.ms").default("0").min(-1).dynamic().help("A closed segment is copied once its last record is this old, or once log.remote.copy.lag.bytes is met. -1 means the local retention."),
    NoEffect.long("remote.log.index.file.cache.total.size.bytes").default("1073741824").min(1).dynamic().help(FIXED_TIERING_LIMITS),
    NoEffect.long("remote.log.index.file.cache.ttl.ms").default("900000").min(-1).internal().help(FIXED_TIERING_LIMITS),
    NoEffect.int("remote.log.manager.copier.thread.pool.size").default("10").min(1).dynamic().help(FIXED_TIERING_LIMITS),
    NoEffect.long("remote.log.manager.copy.max.bytes.per.second").default(UNLIMITED).min(1).dynamic().help(NO_TIERING_QUOTAS),
    NoEffect.int("remote.log.manager.copy.quota.window.num").default("11").min(1).help(NO_TIERING_QUOTAS),
    NoEffect.int("remote.log.manager.copy.quota.window.size.seconds").default("1").min(1).help(NO_TIERING_QUOTAS),
    NoEffect.int("remote.log.manager.expiration.thread.pool.size").default("10").min(1).dynamic().help(FIXED_TIERING_LIMITS),
    NoEffect.long("remote.log.manager.fetch.max.bytes.per.second").default(UNLIMITED).min(1).dynamic().help(NO_TIERING_QUOTAS),
    NoEffect.int("remote.log.manager.fetch.quota.window.num").default("11").min(1).help(NO_TIERING_QUOTAS),
    NoEffect.int("remote.log.manager.fetch.quota.window.size.seconds").default("1").min(1).help(NO_TIERING_QUOTAS),
    NoEffect.int("remote.log.manager.follower.thread.pool.size").default("2").min(1).dynamic().help(FIXED_TIERING_LIMITS),
    NoEffect.long("remote.log.manager.task.retry.backoff.max.ms").default("30000").min(1).internal().help(FIXED_TIERING_LIMITS),
    NoEffect.long("remote.log.manager.task.retry.backoff.ms").default("500").min(1).internal().help(FIXED_TIERING_LIMITS),
    NoEffect.double("remote.log.manager.task.retry.jitter").default("0.2").fraction_up_to(0.5).internal().help(FIXED_TIERING_LIMITS),
    NoEffect.int("remote.log.manager.thread.pool.size").default("2").min(1).help(FIXED_TIERING_LIMITS),
    NoEffect.int("remote.log.metadata.custom.metadata.max.bytes").default("128").min(0).help(NO_PLUG_INS),
    NoEffect.string("remote.log.metadata.manager.class.name").default("org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager").help(NO_PLUG_INS),
    NoEffect.string("remote.log.metadata.manager.class.path").help(NO_PLUG_INS),
    NoEffect.string("remote.log.metadata.manager.impl.prefix").default("rlmm.config.").help(NO_PLUG_INS),
    NoEffect.string("remote.log.metadata.manager.listener.name").help(NO_PLUG_INS),
    NoEffect.int("remote.log.reader.max.pending.tasks").default("100").min(1).help(FIXED_TIERING_LIMITS),
    NoEffect.int("remote.log.reader.threads").default("10").min(1).dynamic().help(FIXED_TIERING_LIMITS),
    NoEffect.string("remote.log.storage.manager.class.name").help(NO_PLUG_INS),
    NoEffect.string("remote.log.storage.manager.class.path").help(NO_PLUG_INS),
    NoEffect.string("remote.log.storage.manager.impl.prefix").default("rsm.config.").help(NO_PLUG_INS),
    NoEffect.boolean("follower.fetch.last.tiered.offset.enable").default("false").dynamic().help("A new standby always copies only the local part of a log."),
];
