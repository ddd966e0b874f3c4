//! The settings that a topic can override. A setting that inherits takes its default from that broker setting.

use super::{
    CLEANUP_POLICIES, CODECS, DURABILITIES, NO_DELETE_DELAY, NO_FETCHERS, NO_PREALLOCATION, ONE_LZ4_LEVEL,
    TIMESTAMP_TYPES,
};
use crate::settings::definition::Status::{Honoured, InReplicaSet, Inactive, NoEffect, WithObjectStorage};
use crate::settings::definition::{Definition, Validator};

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.list("cleanup.policy").one_of(CLEANUP_POLICIES).inherits("log.cleanup.policy").help("With delete, old segments are removed by age and size. With compact, the latest record of each key is kept. The list may have both or neither."),
    Honoured.int("compression.gzip.level").validator(Validator::GzipLevel).inherits("compression.gzip.level").help("The broker uses this level when it compresses with gzip. -1 means the codec's default."),
    NoEffect.int("compression.lz4.level").range(1, 17).inherits("compression.lz4.level").help(ONE_LZ4_LEVEL),
    Honoured.string("compression.type").one_of(CODECS).inherits("compression.type").help("Batches are stored with this codec. With producer, each batch keeps the codec that its producer chose."),
    Honoured.int("compression.zstd.level").range(-131_072, 22).inherits("compression.zstd.level").help("The broker uses this level when it compresses with zstd."),
    Honoured.long("delete.retention.ms").min(0).inherits("log.cleaner.delete.retention.ms").help("Compaction keeps a tombstone for this long."),
    Honoured.string("durability").one_of(DURABILITIES).inherits("log.durability").help("With fsync, a record is acknowledged once it is on disk. With page-cache, it is acknowledged once it is in the page cache."),
    Inactive.boolean("errors.deadletterqueue.group.enable").default("false").help("This would let share groups put undeliverable records in the topic."),
    NoEffect.long("file.delete.delay.ms").min(0).inherits("log.segment.delete.delay.ms").help(NO_DELETE_DELAY),
    Honoured.long("flush.messages").min(1).inherits("log.flush.interval.messages").help("With page-cache durability, a partition is synced after this many records."),
    Honoured.long("flush.ms").min(0).inherits("log.flush.interval.ms").help("With page-cache durability, a record stays unsynced for at most this long."),
    NoEffect.list("follower.replication.throttled.replicas").default("").validator(Validator::ThrottledReplicas).help(NO_FETCHERS),
    Honoured.int("index.interval.bytes").min(0).inherits("log.index.interval.bytes").help("An index entry is added each time this many bytes have been appended."),
    Honoured.int("internal.segment.bytes").internal().help("This setting is meant for tests. It replaces segment.bytes and has no lower bound."),
    NoEffect.list("leader.replication.throttled.replicas").default("").validator(Validator::ThrottledReplicas).help(NO_FETCHERS),
    WithObjectStorage.long("local.retention.bytes").min(-2).inherits("log.local.retention.bytes").help("A partition of a tiered topic keeps this many bytes on disk. -2 means retention.bytes, and -1 means no limit."),
    WithObjectStorage.long("local.retention.ms").min(-2).inherits("log.local.retention.ms").help("A tiered topic keeps its records on disk for this long. -2 means retention.ms, and -1 means no limit."),
    Honoured.long("max.compaction.lag.ms").min(1).inherits("log.cleaner.max.compaction.lag.ms").help("A record waits for compaction for at most this long."),
    Honoured.int("max.decompressed.message.bytes").range(1, 2_147_483_639).inherits("max.decompressed.message.bytes").help("A compressed batch is rejected if one of its records is larger than this after decompression."),
    Honoured.int("max.message.bytes").min(0).inherits("message.max.bytes").help("A record batch is rejected if it is larger than this after compression."),
    Honoured.long("message.timestamp.after.max.ms").min(0).inherits("log.message.timestamp.after.max.ms").help("A producer's timestamp may be at most this far in the future."),
    Honoured.long("message.timestamp.before.max.ms").min(0).inherits("log.message.timestamp.before.max.ms").help("A producer's timestamp may be at most this far in the past."),
    Honoured.string("message.timestamp.type").one_of(TIMESTAMP_TYPES).inherits("log.message.timestamp.type").help("With CreateTime, records keep the producer's timestamp. With LogAppendTime, they get the broker's time."),
    Honoured.double("min.cleanable.dirty.ratio").fraction_up_to(1.0).inherits("log.cleaner.min.cleanable.ratio").help("A log is compacted once this share of it is dirty, which means not yet compacted."),
    Honoured.long("min.compaction.lag.ms").min(0).inherits("log.cleaner.min.compaction.lag.ms").help("A record is not compacted until it is this old."),
    InReplicaSet.int("min.insync.replicas").min(1).inherits("min.insync.replicas").help("A write with acks=all needs this many in-sync replicas, or the topic's replication factor if that is less."),
    NoEffect.boolean("preallocate").inherits("log.preallocate").help(NO_PREALLOCATION),
    WithObjectStorage.long("remote.copy.lag.bytes").min(-1).inherits("log.remote.copy.lag.bytes").help("A closed segment is copied once this many bytes follow it, or once remote.copy.lag.ms is met. -1 means local.retention.bytes."),
    WithObjectStorage.long("remote.copy.lag.ms").min(-1).inherits("log.remote.copy.lag.ms").help("A closed segment is copied once its last record is this old, or once remote.copy.lag.bytes is met. -1 means local.retention.ms."),
    WithObjectStorage.boolean("remote.log.copy.disable").default("false").help("If true, no further segments are copied to the store. Those that are there can still be read."),
    WithObjectStorage.boolean("remote.log.delete.on.disable").default("false").help("This must be true to turn remote.storage.enable off, which deletes the records that are only in the store."),
    WithObjectStorage.boolean("remote.storage.enable").default("false").help("If true, closed segments are copied to the store, and leave the disk after the local retention."),
    Honoured.long("retention.bytes").inherits("log.retention.bytes").help("A partition that grows beyond this size deletes its oldest segments. -1 means no limit."),
    Honoured.long("retention.ms").min(-1).inherits("log.retention.ms").help("Records are kept for this long, and -1 keeps them for ever."),
    Honoured.int("segment.bytes").min(1_048_576).inherits("log.segment.bytes").help("A log rolls a new segment when the active segment reaches this size."),
    Honoured.int("segment.index.bytes").min(4).inherits("log.index.size.max.bytes").help("A log rolls a new segment when the active segment's index reaches this size."),
    Honoured.long("segment.jitter.ms").min(0).inherits("log.roll.jitter.ms").help("A random time of up to this much is subtracted from the age at which a segment rolls."),
    Honoured.long("segment.ms").min(1).inherits("log.roll.ms").help("A log rolls a new segment when the active segment reaches this age."),
    NoEffect.boolean("unclean.leader.election.enable").inherits("unclean.leader.election.enable").help("One node leads all partitions, so the broker's setting of this name decides for all topics."),
];
