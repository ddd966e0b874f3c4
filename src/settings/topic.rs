//! The settings of one topic: the topic's overrides on top of the broker's defaults, validated as Kafka's CreateTopics
//! validates them.

use std::collections::BTreeMap;
use std::fmt;

use super::error::SettingsError;
use super::layers::Layers;
use super::remote::{TieringError, TieringSettings};
use super::replication::max_node_count;
use super::value::{InvalidValue, Value, excerpt};
use super::{Settings, table};

/// This is the longest string that every version of the protocol can return to a client.
pub(super) const MAX_VALUE_BYTES: usize = i16::MAX as usize;

/// The settings that are set on a topic itself.
pub type TopicOverrides = super::Overrides;

/// When the broker acknowledges a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The write is acknowledged once it is synced to disk.
    Fsync,
    /// The write is acknowledged once it is in the page cache, so a power cut can lose it.
    PageCache,
}

/// The codec in which a topic stores its batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompressionType {
    /// Each batch keeps the codec that its producer chose.
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// The honoured settings of a topic as typed fields. `table::topic` describes each setting.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub durability: Durability,
    /// Whether `cleanup.policy` includes `delete`.
    pub delete: bool,
    /// Whether `cleanup.policy` includes `compact`. A tiered topic is not compacted, even if the broker's default comes
    /// to ask for that.
    pub compact: bool,
    pub compression: CompressionType,
    pub gzip_level: i32,
    pub zstd_level: i32,
    pub max_message_bytes: usize,
    /// The limit on one record of a compressed batch, from `max.decompressed.message.bytes`.
    pub max_decompressed_record_bytes: usize,
    /// The limit on all records of a compressed batch. It is the broker's, and no topic overrides it.
    pub max_decompressed_batch_bytes: usize,
    /// Whether `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `None` means that records are kept for ever.
    pub retention_ms: Option<i64>,
    /// `None` means that a partition's size has no limit.
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u32,
    pub index_interval_bytes: u32,
    pub flush_messages: i64,
    pub flush_ms: i64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    /// The effective `min.insync.replicas`. As in Kafka, it is at most the topic's replication factor. It is also at
    /// most the largest size of a replica set, and it is 1 on a single node.
    pub min_in_sync: usize,
    /// The broker's `unclean.leader.election.enable`. One node leads all partitions, so no topic overrides it.
    pub allows_unclean_election: bool,
    pub remote: TieringSettings,
}

/// Why a topic's overrides are refused. Kafka's tools print these messages, so they are worded as Kafka's are.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicSettingError {
    #[error("Unknown topic config name: {0}")]
    UnknownName(String),
    #[error(transparent)]
    Invalid(#[from] InvalidValue),
    #[error("The value of {0} exceeds the maximum value size of {MAX_VALUE_BYTES} bytes.")]
    TooLong(&'static str),
    #[error("{0} is not a list, so nothing can be appended to it or subtracted from it.")]
    NotAList(&'static str),
    #[error("conflict topic config setting min.compaction.lag.ms ({min}) > max.compaction.lag.ms ({max})")]
    CompactionLags { min: i64, max: i64 },
    #[error(transparent)]
    Tiering(#[from] TieringError),
}

type ParsedOverrides = BTreeMap<&'static str, Value>;

impl Settings {
    /// Validates a topic's overrides, and returns the settings that they give on top of the broker's defaults. New
    /// overrides also have to pass [`Settings::check_tiering`].
    pub fn resolve_topic(&self, overrides: &TopicOverrides) -> Result<TopicSettings, TopicSettingError> {
        if overrides.is_empty() {
            return Ok(TopicSettings::clone(&self.topic_defaults));
        }
        let overrides = parse_overrides(overrides)?;

        // As in Kafka, only the topic's own values are compared, so that a later change to the broker's defaults cannot
        // make the topic invalid.
        if let Some(min) = overrides.get("min.compaction.lag.ms").map(Value::integer)
            && let Some(max) = overrides.get("max.compaction.lag.ms").map(Value::integer)
            && min > max
        {
            return Err(TopicSettingError::CompactionLags { min, max });
        }
        Ok(TopicSettings::resolve(&self.layers, &overrides))
    }

    /// Returns a notice for each of these topic settings that is accepted but changes nothing.
    pub fn topic_notices(&self, overrides: &TopicOverrides) -> Vec<String> {
        let definitions = overrides.keys().filter_map(|name| table::topic_setting(name));
        let mut notices: Vec<_> =
            definitions.filter_map(|definition| definition.notice_if_ignored(self.layers.deployment())).collect();

        let inherits_compaction = self.topic_defaults.compact && !overrides.contains_key("cleanup.policy");
        if inherits_compaction && self.resolve_topic(overrides).is_ok_and(|topic| topic.remote.is_enabled) {
            notices.push("log.cleanup.policy does not compact a tiered topic; set the topic's cleanup.policy.".into());
        }
        notices
    }
}

/// Parses and validates each override by itself.
pub(super) fn parse_overrides(overrides: &TopicOverrides) -> Result<ParsedOverrides, TopicSettingError> {
    // Kafka reports an unknown name before any bad value, so all names are looked up first.
    let mut definitions = Vec::new();
    for name in overrides.keys() {
        let definition = table::topic_setting(name).ok_or_else(|| TopicSettingError::UnknownName(excerpt(name)))?;
        definitions.push(definition);
    }

    let mut parsed = ParsedOverrides::new();
    for (definition, text) in definitions.into_iter().zip(overrides.values()) {
        if text.len() > MAX_VALUE_BYTES {
            return Err(TopicSettingError::TooLong(definition.name));
        }
        parsed.insert(definition.name, Value::parse(definition, text)?);
    }
    Ok(parsed)
}

/// Returns a topic's override, or else the value that the topic inherits from the broker.
pub(super) fn value_in_force(layers: &Layers, overrides: &ParsedOverrides, name: &'static str) -> Value {
    debug_assert!(table::topic_setting(name).is_some(), "{name} is not in the table");
    let inherited = || layers.inherited_value(table::topic_setting(name)?);
    overrides.get(name).cloned().or_else(inherited).unwrap_or_default()
}

impl TopicSettings {
    /// Returns the settings of a topic without overrides, after checking that the broker's defaults are consistent.
    pub(super) fn read_defaults(layers: &Layers) -> Result<Self, SettingsError> {
        let defaults = Self::resolve(layers, &ParsedOverrides::new());
        if defaults.retention_ms == Some(0) {
            return Err(layers.error("log.retention.ms", "must be at least 1, or -1 to keep records for ever."));
        }
        if defaults.min_compaction_lag_ms > defaults.max_compaction_lag_ms {
            let problem = "must not be more than log.cleaner.max.compaction.lag.ms.";
            return Err(layers.error("log.cleaner.min.compaction.lag.ms", problem));
        }
        Ok(defaults)
    }

    /// Takes each setting from `overrides` if it is there, and otherwise from the broker.
    fn resolve(layers: &Layers, overrides: &ParsedOverrides) -> Self {
        let value = |name| value_in_force(layers, overrides, name);
        let as_i64 = |name| value(name).integer();
        let as_i32 = |name| i32::try_from(as_i64(name)).unwrap_or_default();
        let as_u32 = |name| value(name).unsigned::<u32>().unwrap_or_default();

        let remote = TieringSettings::resolve(value);
        let cleanup_policy = value("cleanup.policy");
        // Tests set internal.segment.bytes to get segments below the minimum of segment.bytes.
        let internal_segment_bytes = as_u32("internal.segment.bytes");
        let segment_bytes = if internal_segment_bytes > 0 { internal_segment_bytes } else { as_u32("segment.bytes") };

        Self {
            durability: Durability::from_name(value("durability").text()),
            delete: cleanup_policy.has_item("delete"),
            compact: cleanup_policy.has_item("compact") && !remote.is_enabled,
            compression: CompressionType::from_name(value("compression.type").text()),
            gzip_level: as_i32("compression.gzip.level"),
            zstd_level: as_i32("compression.zstd.level"),
            max_message_bytes: value("max.message.bytes").unsigned().unwrap_or_default(),
            max_decompressed_record_bytes: as_u32("max.decompressed.message.bytes") as usize,
            max_decompressed_batch_bytes: layers.value("max.decompressed.batch.bytes").unsigned().unwrap_or(usize::MAX),
            log_append_time: value("message.timestamp.type").text() == "LogAppendTime",
            timestamp_before_max_ms: as_i64("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: as_i64("message.timestamp.after.max.ms"),
            retention_ms: value("retention.ms").unsigned(),
            retention_bytes: value("retention.bytes").unsigned(),
            segment_bytes,
            segment_ms: as_i64("segment.ms"),
            segment_jitter_ms: as_i64("segment.jitter.ms"),
            segment_index_bytes: as_u32("segment.index.bytes"),
            index_interval_bytes: as_u32("index.interval.bytes"),
            flush_messages: as_i64("flush.messages"),
            flush_ms: as_i64("flush.ms"),
            delete_retention_ms: as_i64("delete.retention.ms"),
            min_compaction_lag_ms: as_i64("min.compaction.lag.ms"),
            max_compaction_lag_ms: as_i64("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: value("min.cleanable.dirty.ratio").double(),
            min_in_sync: (as_u32("min.insync.replicas") as usize).min(max_node_count(layers)),
            allows_unclean_election: layers.value("unclean.leader.election.enable").is_true(),
            remote,
        }
    }
}

impl CompressionType {
    /// Converts a validated value of `compression.type`.
    fn from_name(name: &str) -> Self {
        match name {
            "uncompressed" => Self::Uncompressed,
            "gzip" => Self::Gzip,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            "zstd" => Self::Zstd,
            _ => Self::Producer,
        }
    }
}

impl Durability {
    /// Converts a validated value of `durability`.
    fn from_name(name: &str) -> Self {
        if name == "page-cache" { Self::PageCache } else { Self::Fsync }
    }
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fsync => "fsync",
            Self::PageCache => "page-cache",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, load_error, overrides};

    #[test]
    fn a_topic_wins_over_the_broker_which_wins_over_the_defaults() {
        let settings = load("log.roll.hours = 2\nlog.retention.hours = -1\nlog.durability = 'page-cache'", &[]);
        let topic = settings.resolve_topic(&overrides("cleanup.policy=compact;internal.segment.bytes=100")).unwrap();

        // These values come from the topic.
        assert!(topic.compact);
        assert!(!topic.delete);
        assert_eq!(topic.segment_bytes, 100);

        // These values come from the broker.
        assert_eq!(topic.segment_ms, 7_200_000);
        assert_eq!(topic.retention_ms, None);
        assert_eq!(topic.durability, Durability::PageCache);

        // These values are defaults.
        assert_eq!(topic.flush_ms, i64::MAX);
        assert_eq!(topic.gzip_level, -1);
        assert_eq!(topic.max_message_bytes, 1_048_588);
    }

    #[test]
    fn bad_values_are_refused_in_kafkas_words() {
        for (name, text, shown, reason) in [
            ("retention.ms", " x ", " x ", "Not a number of type LONG"),
            ("segment.bytes", "99999999999", "99999999999", "Not a number of type INT"),
            ("segment.bytes", "100", "100", "Value must be at least 1048576"),
            ("cleanup.policy", "delete,shred", "shred", "String must be one of: compact, delete"),
            ("compression.gzip.level", "0", "0", "Value must be between 1 and 9 or equal to -1"),
            ("min.cleanable.dirty.ratio", "2", "2.0", "Value must be no more than 1"),
            ("preallocate", "yes", "yes", "Expected value to be either true or false"),
        ] {
            let error = load("", &[]).resolve_topic(&overrides(&format!("{name}={text}"))).unwrap_err();
            assert_eq!(error.to_string(), format!("Invalid value {shown} for configuration {name}: {reason}"));
        }
    }

    #[test]
    fn other_mistakes_are_refused() {
        for (text, expected) in [
            ("retention.ms=x;zzz=1", "Unknown topic config name: zzz"),
            ("cleanup.policy=delete,", "Configuration 'cleanup.policy' values must not be empty."),
            ("leader.replication.throttled.replicas=*,0:1", "Invalid value [*, 0:1] for configuration leader."),
            ("min.compaction.lag.ms=10;max.compaction.lag.ms=5", "conflict topic config setting min.compaction"),
            (&format!("retention.ms={}", "0".repeat(40_000)), "The value of retention.ms exceeds"),
        ] {
            let error = load("", &[]).resolve_topic(&overrides(text)).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        assert!(load_error("log.retention.minutes = 0").starts_with("f:1: log.retention.minutes must be at least 1"));
    }

    #[test]
    fn a_topic_setting_without_effect_gets_a_notice() {
        let notices = load("", &[]).topic_notices(&overrides("preallocate=true;retention.ms=1"));
        assert_eq!(notices, ["preallocate has no effect. Segment files grow as they are written."]);
    }
}
