//! Broker settings that clients change while it runs. They lie over all that was given at the start.

use super::definition::{Definition, Kind};
use super::edit::{Edit, Overrides};
use super::error::Origin;
use super::layers::Given;
use super::topic::MAX_VALUE_BYTES;
use super::value::{InvalidValue, Value, excerpt};
use super::{Settings, names, table};

/// Whom a value is set for. On one node the two differ only in which wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Broker,
    Cluster,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dynamic {
    pub broker: Overrides,
    pub cluster: Overrides,
}

/// Why a change to the broker's or a group's settings is refused. It never holds a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error("Cannot update these configs dynamically: [{0}]")]
    ReadOnly(String),
    #[error("Unknown group config name: {0}")]
    UnknownForGroup(String),
    #[error(transparent)]
    Invalid(#[from] InvalidValue),
    #[error("The value of {0} exceeds the maximum value size of {1} bytes.")]
    TooLong(&'static str, usize),
    #[error("{0} is not a list, so nothing can be appended to it or subtracted from it.")]
    NotAList(&'static str),
    #[error("{0}")]
    Unfit(String),
}

impl Dynamic {
    pub fn of(&mut self, scope: Scope) -> &mut Overrides {
        match scope {
            Scope::Broker => &mut self.broker,
            Scope::Cluster => &mut self.cluster,
        }
    }

    /// The strongest first.
    fn entries(&self) -> impl Iterator<Item = (Scope, &String, &String)> {
        let scopes = [(Scope::Broker, &self.broker), (Scope::Cluster, &self.cluster)];
        scopes.into_iter().flat_map(|(scope, values)| values.iter().map(move |(name, text)| (scope, name, text)))
    }
}

impl Settings {
    /// What the settings of the start come to under these values.
    pub fn with(&self, dynamic: &Dynamic) -> Result<Self, ChangeError> {
        let parse = |(scope, name, text): (Scope, &String, &String)| {
            let setting = writable(name)?;
            Ok(Given { setting, value: parse_within(MAX_VALUE_BYTES, setting, text)?, origin: Origin::Dynamic(scope) })
        };
        let values: Vec<_> = dynamic.entries().map(parse).collect::<Result<_, ChangeError>>()?;
        if values.iter().any(|given| given.setting.name == "max.connections" && given.value.integer() == 0) {
            return Err(ChangeError::Unfit("max.connections=0 would let nobody in to take it back.".into()));
        }
        Self::from_layers(self.layers.under(values), Vec::new()).map_err(|error| ChangeError::Unfit(error.problem))
    }

    /// As much of what an earlier run stored as fits the settings of this start, and a remark on each of the rest.
    pub fn fitting(&self, stored: &Dynamic) -> (Dynamic, Vec<String>) {
        if self.with(stored).is_ok() {
            return (stored.clone(), Vec::new());
        }
        let (mut kept, mut left) = (Dynamic::default(), Vec::from_iter(stored.entries()));
        // One value may fit only beside another, so go round until none is added.
        loop {
            let (before, mut remarks) = (left.len(), Vec::new());
            left.retain(|&(scope, name, text)| {
                kept.of(scope).insert(name.clone(), text.clone());
                let Err(error) = self.with(&kept) else { return false };
                kept.of(scope).remove(name);
                remarks.push(format!("{}: {name} is left out: {error}", Origin::Dynamic(scope)));
                true
            });
            if left.len() == before {
                return (kept, remarks);
            }
        }
    }

    /// Whether the outcome is valid is for `with` to say.
    pub fn edit_broker(&self, own: &mut Overrides, name: &str, edit: &Edit) -> Result<(), ChangeError> {
        edit.apply(own, name, || match writable(name)? {
            setting if setting.kind == Kind::List => Ok(self.layers.value(setting.name).to_string()),
            setting => Err(ChangeError::NotAList(setting.name)),
        })
    }

    /// A remark for each of these settings that is accepted but changes nothing.
    pub fn broker_notices(own: &Overrides) -> Vec<String> {
        own.keys().filter_map(|name| Some(format!("{name} {}", table::broker_setting(name)?.why_idle()?))).collect()
    }
}

fn writable(name: &str) -> Result<&'static Definition, ChangeError> {
    table::broker_setting(name).filter(|setting| setting.is_writable()).ok_or_else(|| match names::resolve(name) {
        Some(_) => ChangeError::ReadOnly(excerpt(name)),
        None => ChangeError::Unfit(names::explain_unknown(name)),
    })
}

pub(super) fn parse_within(max_bytes: usize, setting: &Definition, text: &str) -> Result<Value, ChangeError> {
    if text.len() > max_bytes {
        return Err(ChangeError::TooLong(setting.name, max_bytes));
    }
    Ok(Value::parse(setting, text)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, overrides};

    fn dynamic(broker: &str, cluster: &str) -> Dynamic {
        Dynamic { broker: overrides(broker), cluster: overrides(cluster) }
    }

    #[test]
    fn the_broker_wins_over_the_cluster_which_wins_over_the_start() {
        let start = load("", &["log.retention.hours=1"]);
        let retention = |broker, cluster| start.with(&dynamic(broker, cluster)).unwrap().topic_defaults.retention_ms;
        assert_eq!(retention("log.retention.ms=5", "log.retention.ms=7"), Some(5));
        assert_eq!((retention("", "log.retention.ms=7"), retention("", "")), (Some(7), Some(3_600_000)));
    }

    #[test]
    fn what_cannot_take_effect_is_refused() {
        for (text, expected) in [
            ("listeners=PLAINTEXT://:1", "Cannot update these configs dynamically: [listeners]"),
            ("ssl.key.password=hunter2", "Cannot update these configs dynamically: [ssl.key.password]"),
            ("listener.name.plaintext.max.connections=1", "Cannot update these"),
            ("retention.ms=1", "retention.ms is a topic setting"),
            ("log.retention.ms=0", "log.retention.ms must be at least 1"),
            ("max.connections=0", "max.connections=0 would let nobody in"),
            ("message.max.bytes=x", "Invalid value x for configuration message.max.bytes"),
        ] {
            let error = load("log.retention.hours = 1", &[]).with(&dynamic(text, "")).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn what_is_described_as_writable_is_accepted_back() {
        let start = load("", &[]);
        let writable = start.describe_broker().into_iter().filter(|it| !it.read_only);
        let broker = writable.filter_map(|it| Some((it.name.into(), it.value?))).collect();
        assert_eq!(start.with(&Dynamic { broker, ..Dynamic::default() }).unwrap().topic_defaults, start.topic_defaults);
    }

    #[test]
    fn stored_values_that_no_longer_fit_are_left_out() {
        let pair = "max.connections.per.ip=0;max.connections.per.ip.overrides=a:1";
        let stored = dynamic(pair, "log.cleaner.min.compaction.lag.ms=9;gone=1");
        let (kept, remarks) = load("log.cleaner.max.compaction.lag.ms = 5", &[]).fitting(&stored);
        assert_eq!((kept, remarks.len()), (dynamic(pair, ""), 2));
    }
}
