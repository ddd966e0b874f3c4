//! One topic's settings: its own over the broker's defaults, validated as CreateTopics does in Kafka.

use std::collections::BTreeMap;
use std::fmt;

use super::definition::Definition;
use super::error::SettingsError;
use super::layers::Layers;
use super::value::{InvalidValue, Value, excerpt};
use super::{Settings, table};

/// The longest string that every protocol version can carry back.
pub(super) const MAX_VALUE_BYTES: usize = i16::MAX as usize;

pub type TopicOverrides = super::Overrides;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Fsync,
    PageCache,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompressionType {
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub durability: Durability,
    pub delete: bool,
    pub compact: bool,
    pub compression: CompressionType,
    pub gzip_level: i32,
    pub zstd_level: i32,
    pub max_message_bytes: usize,
    pub max_inflated_record_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub retention_ms: Option<i64>,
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
}

/// Stock tools print these, so they are in Kafka's words.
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
    #[error(
        "Tiered Storage functionality is disabled in the broker. Topic cannot be configured with remote log storage."
    )]
    TieredStorage,
}

type Parsed = BTreeMap<&'static str, Value>;

impl Settings {
    pub fn topic(&self, overrides: &TopicOverrides) -> Result<TopicSettings, TopicSettingError> {
        if overrides.is_empty() {
            return Ok(TopicSettings::clone(&self.topic_defaults));
        }
        let own = parse(overrides)?;
        // Like Kafka, compare only what the topic sets: a later change of the broker's defaults cannot invalidate it.
        let lag = |name| own.get(name).map(Value::integer);
        if let Some((min, max)) = lag("min.compaction.lag.ms").zip(lag("max.compaction.lag.ms"))
            && min > max
        {
            return Err(TopicSettingError::CompactionLags { min, max });
        }
        if own.get("remote.storage.enable").is_some_and(Value::is_true) {
            return Err(TopicSettingError::TieredStorage);
        }
        Ok(TopicSettings::resolve(&self.layers, &own))
    }

    /// A remark for each of these settings that is accepted but changes nothing.
    pub fn topic_notices(overrides: &TopicOverrides) -> Vec<String> {
        let notice = |name: &String| Some(format!("{name} {}", table::topic_setting(name)?.why_idle()?));
        overrides.keys().filter_map(notice).collect()
    }
}

pub(super) fn parse(overrides: &TopicOverrides) -> Result<Parsed, TopicSettingError> {
    // Kafka reports an unknown name before any bad value.
    let find = |name: &String| table::topic_setting(name).ok_or_else(|| TopicSettingError::UnknownName(excerpt(name)));
    let settings = overrides.keys().map(find).collect::<Result<Vec<_>, _>>()?;
    let mut parsed = Parsed::new();
    for (setting, text) in settings.into_iter().zip(overrides.values()) {
        if text.len() > MAX_VALUE_BYTES {
            return Err(TopicSettingError::TooLong(setting.name));
        }
        parsed.insert(setting.name, Value::parse(setting, text)?);
    }
    Ok(parsed)
}

/// The value of a setting on a topic or group that does not set it.
pub fn inherited(layers: &Layers, setting: &Definition) -> Option<Value> {
    let Some(parent) = setting.inherits else { return Value::default_of(setting) };
    Some(match layers.value(parent) {
        // -1 hours is "for ever" too, not minus 3,600,000 ms.
        Value::Integer(ms) if setting.name == "retention.ms" => Value::Integer(ms.max(-1)),
        value => value,
    })
}

impl TopicSettings {
    pub(super) fn defaults(layers: &Layers) -> Result<Self, SettingsError> {
        let defaults = Self::resolve(layers, &Parsed::new());
        if defaults.retention_ms == Some(0) {
            return Err(layers.error("log.retention.ms", "must be at least 1, or -1 to keep records for ever."));
        }
        if defaults.min_compaction_lag_ms > defaults.max_compaction_lag_ms {
            let problem = "must not be more than log.cleaner.max.compaction.lag.ms.";
            return Err(layers.error("log.cleaner.min.compaction.lag.ms", problem));
        }
        Ok(defaults)
    }

    fn resolve(layers: &Layers, own: &Parsed) -> Self {
        let value = |name| {
            debug_assert!(table::topic_setting(name).is_some(), "{name} is not in the table");
            own.get(name).cloned().or_else(|| inherited(layers, table::topic_setting(name)?)).unwrap_or_default()
        };
        let long = |name| value(name).integer();
        let level = |name| i32::try_from(long(name)).unwrap_or_default();
        let size = |name| value(name).unsigned::<u32>().unwrap_or_default();
        let policy = value("cleanup.policy");
        Self {
            durability: match value("durability").text() {
                "page-cache" => Durability::PageCache,
                _ => Durability::Fsync,
            },
            delete: policy.items().iter().any(|item| item == "delete"),
            compact: policy.items().iter().any(|item| item == "compact"),
            compression: CompressionType::named(value("compression.type").text()),
            gzip_level: level("compression.gzip.level"),
            zstd_level: level("compression.zstd.level"),
            max_message_bytes: value("max.message.bytes").unsigned().unwrap_or_default(),
            max_inflated_record_bytes: size("max.decompressed.message.bytes") as usize,
            log_append_time: value("message.timestamp.type").text() == "LogAppendTime",
            timestamp_before_max_ms: long("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: long("message.timestamp.after.max.ms"),
            retention_ms: value("retention.ms").unsigned(),
            retention_bytes: value("retention.bytes").unsigned(),
            segment_bytes: match size("internal.segment.bytes") {
                0 => size("segment.bytes"),
                tiny => tiny,
            },
            segment_ms: long("segment.ms"),
            segment_jitter_ms: long("segment.jitter.ms"),
            segment_index_bytes: size("segment.index.bytes"),
            index_interval_bytes: size("index.interval.bytes"),
            flush_messages: long("flush.messages"),
            flush_ms: long("flush.ms"),
            delete_retention_ms: long("delete.retention.ms"),
            min_compaction_lag_ms: long("min.compaction.lag.ms"),
            max_compaction_lag_ms: long("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: value("min.cleanable.dirty.ratio").double(),
        }
    }
}

impl CompressionType {
    fn named(name: &str) -> Self {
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
    use crate::settings::testing::{error, load, overrides};

    #[test]
    fn a_topic_wins_over_the_broker_which_wins_over_the_defaults() {
        let settings = load("log.roll.hours = 2\nlog.retention.hours = -1\nlog.durability = 'page-cache'", &[]);
        let topic = settings.topic(&overrides("cleanup.policy=compact;internal.segment.bytes=100")).unwrap();
        assert_eq!((topic.compact, topic.delete, topic.segment_bytes), (true, false, 100));
        assert_eq!((topic.segment_ms, topic.retention_ms, topic.durability), (7_200_000, None, Durability::PageCache));
        assert_eq!((topic.flush_ms, topic.gzip_level, topic.max_message_bytes), (i64::MAX, -1, 1_048_588));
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
            let error = load("", &[]).topic(&overrides(&format!("{name}={text}"))).unwrap_err();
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
            ("remote.storage.enable=true", "Tiered Storage functionality is disabled in the broker."),
            (&format!("retention.ms={}", "0".repeat(40_000)), "The value of retention.ms exceeds"),
        ] {
            let error = load("", &[]).topic(&overrides(text)).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        assert!(error("log.retention.minutes = 0").starts_with("f:1: log.retention.minutes must be at least 1"));
    }

    #[test]
    fn idle_topic_settings_are_noted() {
        let notices = Settings::topic_notices(&overrides("preallocate=true;retention.ms=1"));
        assert_eq!(notices, ["preallocate has no effect. Segment files grow as they are written."]);
    }
}
