//! The settings of one group: the group's overrides on top of the broker's settings, within the broker's bounds.

use std::collections::BTreeMap;

use super::definition::{ConfigType, Definition, Deployment};
use super::dynamic::{AlterSettingsError, parse_with_size_limit};
use super::edit::{Edit, Overrides};
use super::value::{Value, excerpt};
use super::{GroupSettings, Settings, table};

const MAX_VALUE_BYTES: usize = 1024;
/// The names of a group's settings start with one of these group types.
const GROUP_TYPES: [&str; 3] = ["consumer", "share", "streams"];

/// The inclusive bounds that the broker sets for a group's setting. A missing bound is `i64::MIN` or `i64::MAX`.
struct GroupSettingBounds {
    min: i64,
    max: i64,
}

impl GroupSettingBounds {
    fn check(&self, name: &str, number: i64) -> Result<(), AlterSettingsError> {
        let Self { min, max } = *self;
        if (min..=max).contains(&number) {
            return Ok(());
        }
        let message = if min == i64::MIN {
            format!("{name} must be less than or equal to {max}")
        } else if max == i64::MAX {
            format!("{name} must be greater than or equal to {min}")
        } else {
            format!("{name} must be in the range {min} to {max} inclusive.")
        };
        Err(AlterSettingsError::Other(message))
    }

    /// Returns the nearest number within the bounds. Unlike `i64::clamp`, this does not panic if `min` exceeds `max`.
    fn clamp(&self, number: i64) -> i64 {
        number.max(self.min).min(self.max)
    }
}

impl Settings {
    /// Applies one edit to a group's overrides. The caller validates the result with
    /// [`Settings::validate_group_overrides`].
    pub fn edit_group(&self, overrides: &mut Overrides, name: &str, edit: &Edit) -> Result<(), AlterSettingsError> {
        edit.apply(overrides, name, || {
            let definition = group_definition(name)?;
            if definition.config_type != ConfigType::List {
                return Err(AlterSettingsError::NotAList(definition.name));
            }
            Ok(self.layers.inherited_value(definition).unwrap_or_default().to_string())
        })
    }

    /// Validates a group's overrides against the table, the broker's bounds and each other.
    pub fn validate_group_overrides(&self, overrides: &Overrides) -> Result<(), AlterSettingsError> {
        let mut parsed = BTreeMap::new();
        for (name, text) in overrides {
            let definition = group_definition(name)?;
            let value = parse_with_size_limit(definition, text, MAX_VALUE_BYTES)?;
            if let Value::Integer(number) = value {
                self.bounds_of(definition).check(name, number)?;
            }
            parsed.insert(definition.name, value);
        }

        for group_type in GROUP_TYPES {
            self.check_session_outlasts_heartbeat(group_type, &parsed)?;
        }
        Ok(())
    }

    /// If a group overrides the session timeout or the heartbeat interval, checks that the timeout is the longer one.
    fn check_session_outlasts_heartbeat(
        &self,
        group_type: &str,
        overrides: &BTreeMap<&str, Value>,
    ) -> Result<(), AlterSettingsError> {
        let session = format!("{group_type}.session.timeout.ms");
        let heartbeat = format!("{group_type}.heartbeat.interval.ms");
        if !overrides.contains_key(session.as_str()) && !overrides.contains_key(heartbeat.as_str()) {
            return Ok(());
        }

        let ms_in_force = |name: &str| {
            let inherited = || self.layers.inherited_value(table::group_setting(name)?);
            overrides.get(name).cloned().or_else(inherited).unwrap_or_default().integer()
        };
        if ms_in_force(&session) <= ms_in_force(&heartbeat) {
            return Err(AlterSettingsError::Other(format!("{session} must be greater than {heartbeat}")));
        }
        Ok(())
    }

    /// Returns the settings of a group with these overrides. The broker's settings may have changed since the overrides
    /// were stored, so each override is moved within the current bounds.
    pub fn resolve_group(&self, overrides: &Overrides) -> GroupSettings {
        let override_of = |name: &str| self.bounded_group_override(table::group_setting(name)?, overrides);
        let override_ms = |name| i32::try_from(override_of(name)?.integer()).ok();
        let mut group = self.groups.clone();

        // If the two times contradict each other, the group gets the broker's values for both.
        let session_ms = override_ms("consumer.session.timeout.ms").unwrap_or(group.consumer_session_timeout_ms);
        let heartbeat_ms =
            override_ms("consumer.heartbeat.interval.ms").unwrap_or(group.consumer_heartbeat_interval_ms);
        if heartbeat_ms < session_ms {
            group.consumer_session_timeout_ms = session_ms;
            group.consumer_heartbeat_interval_ms = heartbeat_ms;
        }

        if let Some(interval_ms) = override_ms("consumer.assignment.interval.ms") {
            group.assignment_interval_ms = interval_ms.into();
        }
        group.share.apply_overrides(override_of);
        group
    }

    /// Returns a notice for each of these group settings that is accepted but changes nothing.
    pub fn group_notices(overrides: &Overrides) -> Vec<String> {
        // No setting of a group depends on replication or on object storage.
        let deployment = Deployment::default();
        overrides.keys().filter_map(|name| table::group_setting(name)?.notice_if_ignored(deployment)).collect()
    }

    /// Returns the group's override for a setting, moved within the broker's bounds, or `None` if there is no valid
    /// one.
    pub(super) fn bounded_group_override(&self, definition: &Definition, overrides: &Overrides) -> Option<Value> {
        let text = overrides.get(definition.name)?;
        match Value::parse(definition, text).ok()? {
            Value::Integer(number) => Some(Value::Integer(self.bounds_of(definition).clamp(number))),
            other => Some(other),
        }
    }

    fn bounds_of(&self, definition: &Definition) -> GroupSettingBounds {
        GroupSettingBounds {
            min: self.read_bound(definition, "min").unwrap_or(i64::MIN),
            max: self.read_bound(definition, "max").unwrap_or(i64::MAX),
        }
    }

    /// Returns the bound for the group setting `<type>.<rest>`, which is the value of the broker setting
    /// `group.<type>.<min_or_max>.<rest>`. Returns `None` if there is no such broker setting.
    fn read_bound(&self, definition: &Definition, min_or_max: &str) -> Option<i64> {
        let (group_type, rest) = definition.name.split_once('.')?;
        // For example, the bound for `streams.num.standby.replicas` is `group.streams.max.standby.replicas`.
        let rest = rest.trim_start_matches("num.");
        let bound = table::broker_setting(&format!("group.{group_type}.{min_or_max}.{rest}"))?;
        Some(self.layers.value(bound.name).integer())
    }
}

fn group_definition(name: &str) -> Result<&'static Definition, AlterSettingsError> {
    table::group_setting(name).ok_or_else(|| AlterSettingsError::UnknownGroupSetting(excerpt(name)))
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{as_overrides, load, overrides};

    #[test]
    fn values_are_held_to_the_brokers_bounds() {
        let settings = load("group.consumer.max.heartbeat.interval.ms = 50000", &[]);
        for (text, expected) in [
            ("consumer.session.timeout.ms=1", "consumer.session.timeout.ms must be in the range 45000 to 60000"),
            ("consumer.heartbeat.interval.ms=45000", "consumer.session.timeout.ms must be greater than consumer."),
            ("streams.num.standby.replicas=3", "streams.num.standby.replicas must be less than or equal to 2"),
            ("share.auto.offset.reset=by_duration:1h", "Invalid value by_duration:1h for configuration share."),
            ("zzz=1", "Unknown group config name: zzz"),
        ] {
            let error = settings.validate_group_overrides(&overrides(text)).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        assert_eq!(
            settings.validate_group_overrides(&overrides("share.auto.offset.reset=by_duration:P1DT2.5S")),
            Ok(())
        );
    }

    #[test]
    fn a_value_stored_under_wider_bounds_is_moved_within_them() {
        let group = load("", &[]).resolve_group(&overrides("consumer.session.timeout.ms=99000"));
        assert_eq!(group.consumer_session_timeout_ms, 60_000);
        assert_eq!(group.consumer_heartbeat_interval_ms, 5000);
    }

    #[test]
    fn what_is_described_is_accepted_back() {
        let settings = load("", &[]);
        let described = settings.describe_group(&overrides(""));
        assert_eq!(settings.validate_group_overrides(&as_overrides(described)), Ok(()));
    }
}
