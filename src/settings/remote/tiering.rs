//! A topic's settings for tiered storage.

use crate::settings::value::Value;

/// This value of a local retention stands for the topic's whole retention.
const SAME_AS_RETENTION: i64 = -2;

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
        let local_retention = |local_name, whole_name| {
            let follows_retention = is_copy_disabled || value(local_name).integer() == SAME_AS_RETENTION;
            value(if follows_retention { whole_name } else { local_name })
        };
        let local_retention_ms = local_retention("local.retention.ms", "retention.ms").unsigned();
        let local_retention_bytes = local_retention("local.retention.bytes", "retention.bytes").unsigned();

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
