//! One group's settings: its own over the broker's, within the bounds that the broker sets.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::definition::{Definition, Kind};
use super::dynamic::{ChangeError, parse_within};
use super::edit::{Edit, Overrides};
use super::topic::inherited;
use super::value::{Value, excerpt};
use super::{GroupSettings, Settings, table};

const MAX_VALUE_BYTES: usize = 1024;

impl Settings {
    /// Whether the outcome is valid is for `check_group` to say.
    pub fn edit_group(&self, own: &mut Overrides, name: &str, edit: &Edit) -> Result<(), ChangeError> {
        edit.apply(own, name, || match known(name)? {
            setting if setting.kind == Kind::List => {
                Ok(inherited(&self.layers, setting).unwrap_or_default().to_string())
            }
            setting => Err(ChangeError::NotAList(setting.name)),
        })
    }

    pub fn check_group(&self, own: &Overrides) -> Result<(), ChangeError> {
        let mut values = BTreeMap::new();
        for (name, text) in own {
            let setting = known(name)?;
            let (value, allowed) = (parse_within(MAX_VALUE_BYTES, setting, text)?, self.bounds(setting));
            if matches!(value, Value::Integer(number) if !allowed.contains(&number)) {
                return Err(ChangeError::Unfit(match allowed.into_inner() {
                    (i64::MIN, max) => format!("{name} must be less than or equal to {max}"),
                    (min, i64::MAX) => format!("{name} must be greater than or equal to {min}"),
                    (min, max) => format!("{name} must be in the range {min} to {max} inclusive."),
                }));
            }
            values.insert(setting.name, value);
        }
        for kind in ["consumer", "share", "streams"] {
            let [session, heartbeat] =
                ["session.timeout", "heartbeat.interval"].map(|what| format!("{kind}.{what}.ms"));
            let ms = |name: &str| {
                let value = values.get(name).cloned().or_else(|| inherited(&self.layers, table::group_setting(name)?));
                value.unwrap_or_default().integer()
            };
            if (own.contains_key(&session) || own.contains_key(&heartbeat)) && ms(&session) <= ms(&heartbeat) {
                return Err(ChangeError::Unfit(format!("{session} must be greater than {heartbeat}")));
            }
        }
        Ok(())
    }

    /// Values that were stored under other bounds are moved within today's.
    pub fn group(&self, own: &Overrides) -> GroupSettings {
        let ms = |name| {
            let value = self.own_group_value(table::group_setting(name)?, own)?;
            i32::try_from(value.integer()).ok()
        };
        let mut group = self.groups.clone();
        let session_ms = ms("consumer.session.timeout.ms").unwrap_or(group.consumer_session_timeout_ms);
        let heartbeat_ms = ms("consumer.heartbeat.interval.ms").unwrap_or(group.consumer_heartbeat_interval_ms);
        if heartbeat_ms < session_ms {
            (group.consumer_session_timeout_ms, group.consumer_heartbeat_interval_ms) = (session_ms, heartbeat_ms);
        }
        if let Some(interval_ms) = ms("consumer.assignment.interval.ms") {
            group.assignment_interval_ms = interval_ms.into();
        }
        group.share = group.share.with(|name| self.own_group_value(table::group_setting(name)?, own));
        group
    }

    /// A remark for each of these settings that is accepted but changes nothing.
    pub fn group_notices(own: &Overrides) -> Vec<String> {
        own.keys().filter_map(|name| Some(format!("{name} {}", table::group_setting(name)?.why_idle()?))).collect()
    }

    pub(super) fn own_group_value(&self, setting: &Definition, own: &Overrides) -> Option<Value> {
        Some(match Value::parse(setting, own.get(setting.name)?).ok()? {
            Value::Integer(number) => {
                let (min, max) = self.bounds(setting).into_inner();
                Value::Integer(number.max(min).min(max))
            }
            other => other,
        })
    }

    /// `<kind>.<rest>` lies between the broker's `group.<kind>.min.<rest>` and `.max.<rest>`, where those exist.
    fn bounds(&self, setting: &Definition) -> RangeInclusive<i64> {
        let bound = |end| {
            let (kind, rest) = setting.name.split_once('.')?;
            let bound = table::broker_setting(&format!("group.{kind}.{end}.{}", rest.trim_start_matches("num.")))?;
            Some(self.layers.value(bound.name).integer())
        };
        bound("min").unwrap_or(i64::MIN)..=bound("max").unwrap_or(i64::MAX)
    }
}

fn known(name: &str) -> Result<&'static Definition, ChangeError> {
    table::group_setting(name).ok_or_else(|| ChangeError::UnknownForGroup(excerpt(name)))
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{load, overrides};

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
            let error = settings.check_group(&overrides(text)).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        assert_eq!(settings.check_group(&overrides("share.auto.offset.reset=by_duration:P1DT2.5S")), Ok(()));
    }

    #[test]
    fn a_value_stored_under_wider_bounds_is_moved_within_them() {
        let group = load("", &[]).group(&overrides("consumer.session.timeout.ms=99000"));
        assert_eq!((group.consumer_session_timeout_ms, group.consumer_heartbeat_interval_ms), (60_000, 5000));
    }

    #[test]
    fn what_is_described_is_accepted_back() {
        let settings = load("", &[]);
        let described = settings.describe_group(&overrides("")).into_iter();
        assert_eq!(
            settings.check_group(&described.filter_map(|it| Some((it.name.into(), it.value?))).collect()),
            Ok(())
        );
    }
}
