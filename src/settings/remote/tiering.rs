//! A topic's settings for tiered storage, and Kafka's rules for them.

use crate::settings::error::SettingsError;
use crate::settings::layers::Layers;
use crate::settings::topic::{parse_overrides, value_in_force};
use crate::settings::value::{InvalidValue, Value};
use crate::settings::{Settings, TopicOverrides, TopicSettingError};

/// This value of a local retention stands for the topic's whole retention.
const SAME_AS_RETENTION: i64 = -2;
const NO_LIMIT: i64 = -1;

/// The settings that limit a topic by one measure.
struct Limits {
    retention: &'static str,
    local_retention: &'static str,
    copy_lag: &'static str,
}

const BY_SIZE: Limits = Limits {
    retention: "retention.bytes",
    local_retention: "local.retention.bytes",
    copy_lag: "remote.copy.lag.bytes",
};
const BY_TIME: Limits =
    Limits { retention: "retention.ms", local_retention: "local.retention.ms", copy_lag: "remote.copy.lag.ms" };

/// A topic's settings for tiered storage, with the values that stand for other settings replaced.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TieringSettings {
    /// This is `remote.storage.enable`.
    pub is_enabled: bool,
    /// Whether no further segments are copied. The remote ones can still be read.
    pub is_copy_disabled: bool,
    /// Whether turning tiering off deletes the remote segments.
    pub deletes_on_disable: bool,
    /// `None` means that age alone drops no local copy. It equals the topic's retention while copying is disabled.
    pub local_retention_ms: Option<i64>,
    /// `None` means that size alone drops no local copy. It equals the topic's retention while copying is disabled.
    pub local_retention_bytes: Option<u64>,
    /// A closed segment is copied once its last record is this old. `None` means that its age does not count.
    pub copy_lag_ms: Option<i64>,
    /// A closed segment is copied once this many bytes follow it. `None` means that those bytes do not count. Either
    /// lag is enough, and a segment is copied at once if both are `None`.
    pub copy_lag_bytes: Option<u64>,
}

impl TieringSettings {
    /// `value` returns the value in force of a topic's setting.
    pub(in crate::settings) fn resolve(value: impl Fn(&'static str) -> Value) -> Self {
        let is_copy_disabled = value("remote.log.copy.disable").is_true();
        let local_retention = |limits: Limits| {
            let follows_retention = is_copy_disabled || value(limits.local_retention).integer() == SAME_AS_RETENTION;
            value(if follows_retention { limits.retention } else { limits.local_retention })
        };
        let local_retention_ms = local_retention(BY_TIME).unsigned();
        let local_retention_bytes = local_retention(BY_SIZE).unsigned();

        Self {
            is_enabled: value("remote.storage.enable").is_true(),
            is_copy_disabled,
            deletes_on_disable: value("remote.log.delete.on.disable").is_true(),
            local_retention_ms,
            local_retention_bytes,
            // A lag of -1 stands for the local retention.
            copy_lag_ms: value("remote.copy.lag.ms").unsigned().or(local_retention_ms),
            copy_lag_bytes: value("remote.copy.lag.bytes").unsigned().or(local_retention_bytes),
        }
    }
}

/// Why a topic's settings for tiered storage are refused. Kafka's tools print these messages, so they are Kafka's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TieringError {
    #[error(
        "Tiered Storage functionality is disabled in the broker. Topic cannot be configured with remote log storage."
    )]
    NotAllowed,
    #[error(
        "Remote log storage only supports topics with cleanup.policy=delete or cleanup.policy being an empty list."
    )]
    Compacted,
    #[error(
        "When `remote.log.copy.disable` is set to true, the `local.{0}` and `{0}` must be set to the identical value \
         because there will be no more logs copied to the remote storage."
    )]
    LocalRetentionWithoutCopying(&'static str),
    #[error(
        "It is invalid to disable remote storage without deleting remote data. If you want to keep the remote data and \
         turn to read only, please set `remote.storage.enable=true,remote.log.copy.disable=true`. If you want to \
         disable remote storage and delete all remote data, please set \
         `remote.storage.enable=false,remote.log.delete.on.disable=true`."
    )]
    DisabledWithoutDeleting,
    /// Kafka accepts this, and then does not tier the topic.
    #[error("An internal topic cannot be configured with remote log storage.")]
    InternalTopic,
    /// Kafka does not start in this case either, and says so in other words.
    #[error(
        "the topic {0} has remote.storage.enable=true, so some of its records may be only in the object store; set \
         remote.storage.url to that store, and do not set remote.log.storage.system.enable=false"
    )]
    TieredWithoutStore(String),
}

impl Settings {
    /// Returns whether topics may have `remote.storage.enable=true`.
    pub fn allows_tiering(&self) -> bool {
        super::allows_tiering(&self.layers)
    }

    /// Checks the overrides that a topic is about to get, in Kafka's order. These rules involve the broker's defaults,
    /// which may change later, so they do not apply to stored overrides.
    pub fn check_tiering(&self, overrides: &TopicOverrides, was_enabled: bool) -> Result<(), TopicSettingError> {
        let overrides = parse_overrides(overrides)?;
        let value = |name| value_in_force(&self.layers, &overrides, name);

        if !value("remote.storage.enable").is_true() {
            if was_enabled && !value("remote.log.delete.on.disable").is_true() {
                return Err(TieringError::DisabledWithoutDeleting.into());
            }
            return Ok(());
        }
        if !self.allows_tiering() {
            return Err(TieringError::NotAllowed.into());
        }
        if value("cleanup.policy").has_item("compact") {
            return Err(TieringError::Compacted.into());
        }

        let number = |name| value(name).integer();
        BY_SIZE.check_local_retention(number)?;
        BY_TIME.check_local_retention(number)?;
        BY_SIZE.check_copy_lag(number)?;
        BY_TIME.check_copy_lag(number)?;
        if value("remote.log.copy.disable").is_true() {
            BY_SIZE.check_without_copying(number)?;
            BY_TIME.check_without_copying(number)?;
        }
        Ok(())
    }

    /// Returns whether this setting of a topic is about tiered storage.
    pub fn is_for_tiering(name: &str) -> bool {
        name.starts_with("remote.") || name.starts_with("local.retention.")
    }
}

/// In each of these checks, `number` returns the value in force of a topic's setting.
impl Limits {
    fn check_local_retention(&self, number: impl Fn(&'static str) -> i64) -> Result<(), InvalidValue> {
        let retention = number(self.retention);
        let local = number(self.local_retention);
        if fits_retention(local, retention) {
            return Ok(());
        }
        let reason = if local == NO_LIMIT {
            format!("Value must not be -1 as {} value is set as {retention}.", self.retention)
        } else {
            format!("Value must not be more than {} property value: {retention}", self.retention)
        };
        Err(InvalidValue::Rejected { name: self.local_retention, shown: local.to_string(), reason })
    }

    fn check_copy_lag(&self, number: impl Fn(&'static str) -> i64) -> Result<(), InvalidValue> {
        let lag = number(self.copy_lag);
        let local = match number(self.local_retention) {
            SAME_AS_RETENTION => number(self.retention),
            local => local,
        };
        if local < 0 || lag <= local {
            return Ok(());
        }
        let reason = format!("Value must not exceed {} (effective value: {local})", self.local_retention);
        Err(InvalidValue::Rejected { name: self.copy_lag, shown: lag.to_string(), reason })
    }

    fn check_without_copying(&self, number: impl Fn(&'static str) -> i64) -> Result<(), TieringError> {
        let local = number(self.local_retention);
        if local != SAME_AS_RETENTION && local != number(self.retention) {
            return Err(TieringError::LocalRetentionWithoutCopying(self.retention));
        }
        Ok(())
    }
}

/// Checks that the broker's defaults keep no more on the disk than they keep in all.
pub(super) fn check_defaults(layers: &Layers) -> Result<(), SettingsError> {
    for (local_name, name) in
        [("log.local.retention.bytes", "log.retention.bytes"), ("log.local.retention.ms", "log.retention.ms")]
    {
        let retention = layers.value(name).integer();
        if !fits_retention(layers.value(local_name).integer(), retention) {
            return Err(layers.error(local_name, format!("must be -2, or from 0 to the {retention} of {name}.")));
        }
    }
    Ok(())
}

fn fits_retention(local_retention: i64, retention: i64) -> bool {
    let is_unlimited = retention < 0;
    is_unlimited || local_retention == SAME_AS_RETENTION || (0..=retention).contains(&local_retention)
}

#[cfg(all(test, feature = "object-storage"))]
mod tests {
    use super::*;
    use crate::settings::testing::{load, overrides};

    const WITH_STORE: &str = "remote.storage.url = 'file:///a'\nlog.retention.ms = 100";

    fn tiered(text: &str) -> TopicOverrides {
        overrides(&format!("remote.storage.enable=true;{text}"))
    }

    #[test]
    fn values_that_stand_for_other_settings_are_replaced() {
        let resolve = |text| load(WITH_STORE, &[]).resolve_topic(&tiered(text)).unwrap().remote;
        let defaults = TieringSettings {
            is_enabled: true,
            local_retention_ms: Some(100),
            copy_lag_ms: Some(0),
            ..TieringSettings::default()
        };
        assert_eq!(resolve(""), defaults);
        assert_eq!(resolve("local.retention.ms=5;remote.copy.lag.ms=-1").copy_lag_ms, Some(5));
        assert_eq!(resolve("retention.bytes=7").copy_lag_bytes, Some(7));
        assert_eq!(resolve("local.retention.ms=5;remote.log.copy.disable=true").local_retention_ms, Some(100));
    }

    #[test]
    fn contradictions_are_refused_in_kafkas_words() {
        for (text, expected) in [
            ("cleanup.policy=delete,compact", "Remote log storage only supports topics with cleanup.policy=delete"),
            (
                "local.retention.ms=101",
                "Invalid value 101 for configuration local.retention.ms: \
                 Value must not be more than retention.ms property value: 100",
            ),
            (
                "local.retention.ms=101;retention.bytes=5;local.retention.bytes=-1",
                "Invalid value -1 for configuration local.retention.bytes: \
                 Value must not be -1 as retention.bytes value is set as 5.",
            ),
            (
                "remote.copy.lag.ms=101",
                "Invalid value 101 for configuration remote.copy.lag.ms: \
                 Value must not exceed local.retention.ms (effective value: 100)",
            ),
            (
                "remote.log.copy.disable=true;local.retention.ms=5",
                "When `remote.log.copy.disable` is set to true, the `local.retention.ms` and `retention.ms` must",
            ),
        ] {
            let error = load(WITH_STORE, &[]).check_tiering(&tiered(text), false).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        assert_eq!(load("", &[]).check_tiering(&tiered(""), false), Err(TieringError::NotAllowed.into()));
    }

    #[test]
    fn settings_at_the_limits_are_accepted() {
        for text in [
            "cleanup.policy=",
            "local.retention.ms=100;remote.copy.lag.ms=100;remote.log.copy.disable=true",
            "retention.ms=-1;local.retention.ms=-1;remote.copy.lag.ms=999;local.retention.bytes=0",
            "remote.storage.enable=false;local.retention.ms=101;cleanup.policy=compact",
        ] {
            assert_eq!(load(WITH_STORE, &[]).check_tiering(&tiered(text), false), Ok(()), "{text}");
        }
    }

    #[test]
    fn turning_tiering_off_needs_the_consent_to_delete() {
        let turn_off = |text| load(WITH_STORE, &[]).check_tiering(&overrides(text), true);
        assert_eq!(turn_off(""), Err(TieringError::DisabledWithoutDeleting.into()));
        assert_eq!(turn_off("remote.storage.enable=false"), Err(TieringError::DisabledWithoutDeleting.into()));
        assert_eq!(turn_off("remote.log.delete.on.disable=true"), Ok(()));
    }

    #[test]
    fn a_later_default_does_not_compact_a_tiered_topic() {
        let settings = load(WITH_STORE, &["log.cleanup.policy=compact,delete"]);
        let topic = settings.resolve_topic(&tiered("")).unwrap();
        assert!(topic.remote.is_enabled && topic.delete && !topic.compact);
        assert_eq!(settings.topic_notices(&tiered("")).len(), 1);
    }
}
