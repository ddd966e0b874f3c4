//! What can be set on a topic. One that inherits takes its default from that broker setting.

use super::{CLOCKS, CODECS, DELAY, DURABILITIES, LZ4, POLICIES, PREALLOCATE, REPLICAS, TIERED};
use crate::settings::definition::Status::{Honoured, Inactive, NoEffect};
use crate::settings::definition::{Check, Definition};

#[rustfmt::skip]
pub static SETTINGS: &[Definition] = &[
    Honoured.list("cleanup.policy").one_of(POLICIES).inherits("log.cleanup.policy").help("What happens to old records: delete by age and size, compact by key, both or neither."),
    Honoured.int("compression.gzip.level").check(Check::GzipLevel).inherits("compression.gzip.level").help("Effort when the broker compresses with gzip; -1 is the codec's default."),
    NoEffect.int("compression.lz4.level").range(1, 17).inherits("compression.lz4.level").help(LZ4),
    Honoured.string("compression.type").one_of(CODECS).inherits("compression.type").help("Codec that batches are stored in; producer keeps them as they came."),
    Honoured.int("compression.zstd.level").range(-131_072, 22).inherits("compression.zstd.level").help("Effort when the broker compresses with zstd."),
    Honoured.long("delete.retention.ms").min(0).inherits("log.cleaner.delete.retention.ms").help("How long compaction keeps a tombstone."),
    Honoured.string("durability").one_of(DURABILITIES).inherits("log.durability").help("Whether a record is acknowledged once it is on disk, or once it is in the page cache."),
    Inactive.boolean("errors.deadletterqueue.group.enable").default("false").help("Whether share groups may put undeliverable records in this topic."),
    NoEffect.long("file.delete.delay.ms").min(0).inherits("log.segment.delete.delay.ms").help(DELAY),
    Honoured.long("flush.messages").min(1).inherits("log.flush.interval.messages").help("With page-cache durability, records after which a partition is synced."),
    Honoured.long("flush.ms").min(0).inherits("log.flush.interval.ms").help("With page-cache durability, longest time that a record stays unsynced."),
    NoEffect.list("follower.replication.throttled.replicas").default("").check(Check::Replicas).help(REPLICAS),
    Honoured.int("index.interval.bytes").min(0).inherits("log.index.interval.bytes").help("Bytes of records between two index entries."),
    Honoured.int("internal.segment.bytes").internal().help("Replaces segment.bytes without its lower bound, for tests."),
    NoEffect.list("leader.replication.throttled.replicas").default("").check(Check::Replicas).help(REPLICAS),
    NoEffect.long("local.retention.bytes").min(-2).inherits("log.local.retention.bytes").help(TIERED),
    NoEffect.long("local.retention.ms").min(-2).inherits("log.local.retention.ms").help(TIERED),
    Honoured.long("max.compaction.lag.ms").min(1).inherits("log.cleaner.max.compaction.lag.ms").help("Longest time that a record waits for compaction."),
    Honoured.int("max.decompressed.message.bytes").range(1, 2_147_483_639).inherits("max.decompressed.message.bytes").help("Largest record accepted inside a compressed batch."),
    Honoured.int("max.message.bytes").min(0).inherits("message.max.bytes").help("Largest record batch accepted, as compressed."),
    Honoured.long("message.timestamp.after.max.ms").min(0).inherits("log.message.timestamp.after.max.ms").help("How far in the future a producer's timestamp may lie."),
    Honoured.long("message.timestamp.before.max.ms").min(0).inherits("log.message.timestamp.before.max.ms").help("How far in the past a producer's timestamp may lie."),
    Honoured.string("message.timestamp.type").one_of(CLOCKS).inherits("log.message.timestamp.type").help("Whether records keep the producer's timestamp or get the broker's."),
    Honoured.double("min.cleanable.dirty.ratio").check(Check::Fraction(1.0)).inherits("log.cleaner.min.cleanable.ratio").help("Share of a log that must be new before it is compacted."),
    Honoured.long("min.compaction.lag.ms").min(0).inherits("log.cleaner.min.compaction.lag.ms").help("How long a record is safe from compaction."),
    NoEffect.int("min.insync.replicas").min(1).inherits("min.insync.replicas").help(REPLICAS),
    NoEffect.boolean("preallocate").inherits("log.preallocate").help(PREALLOCATE),
    NoEffect.long("remote.copy.lag.bytes").min(-1).inherits("log.remote.copy.lag.bytes").help(TIERED),
    NoEffect.long("remote.copy.lag.ms").min(-1).inherits("log.remote.copy.lag.ms").help(TIERED),
    NoEffect.boolean("remote.log.copy.disable").default("false").help(TIERED),
    NoEffect.boolean("remote.log.delete.on.disable").default("false").help(TIERED),
    NoEffect.boolean("remote.storage.enable").default("false").help(TIERED),
    Honoured.long("retention.bytes").inherits("log.retention.bytes").help("Size above which a partition drops its oldest segments; -1 is no limit."),
    Honoured.long("retention.ms").min(-1).inherits("log.retention.ms").help("How long records are kept; -1 is for ever."),
    Honoured.int("segment.bytes").min(1_048_576).inherits("log.segment.bytes").help("Size at which a new segment is started."),
    Honoured.int("segment.index.bytes").min(4).inherits("log.index.size.max.bytes").help("Index size at which a new segment is started."),
    Honoured.long("segment.jitter.ms").min(0).inherits("log.roll.jitter.ms").help("Most random time taken off a segment's age limit."),
    Honoured.long("segment.ms").min(1).inherits("log.roll.ms").help("Age at which a new segment is started."),
    NoEffect.boolean("unclean.leader.election.enable").inherits("unclean.leader.election.enable").help(REPLICAS),
];
