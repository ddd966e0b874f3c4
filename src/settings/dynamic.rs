//! Dynamic broker settings, which clients change while the broker runs. They win over all static settings.

use super::definition::{ConfigType, Definition};
use super::edit::{Edit, Overrides};
use super::error::SettingOrigin;
use super::layers::ParsedSetting;
use super::providers::has_reference;
use super::topic::MAX_VALUE_BYTES;
use super::value::{InvalidValue, Value, excerpt};
use super::{Settings, names, table};

/// Whether a dynamic value is set for this broker or as the cluster default. The broker's value wins, and in a
/// replica set only the cluster default reaches the other nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DynamicScope {
    Broker,
    Cluster,
}

/// All dynamic broker settings, unparsed, as the metadata log stores them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DynamicOverrides {
    pub broker: Overrides,
    pub cluster: Overrides,
}

/// One setting of a [`DynamicOverrides`].
struct DynamicEntry<'a> {
    scope: DynamicScope,
    name: &'a str,
    text: &'a str,
}

/// Why a change to the settings of the broker or of a group is refused. The message never contains a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AlterSettingsError {
    #[error("Cannot update these configs dynamically: [{0}]")]
    ReadOnly(String),
    #[error("Unknown group config name: {0}")]
    UnknownGroupSetting(String),
    #[error(transparent)]
    Invalid(#[from] InvalidValue),
    #[error("The value of {name} exceeds the maximum value size of {max_bytes} bytes.")]
    TooLong { name: &'static str, max_bytes: usize },
    #[error("{0} is not a list, so nothing can be appended to it or subtracted from it.")]
    NotAList(&'static str),
    #[error("{0} has a reference to a provider, and those are resolved only at the start; give the value itself.")]
    ProviderReference(&'static str),
    /// The message says what is wrong, such as a value that contradicts another setting.
    #[error("{0}")]
    Other(String),
}

impl DynamicOverrides {
    /// Returns the settings of one scope, for changing them.
    pub fn overrides_mut(&mut self, scope: DynamicScope) -> &mut Overrides {
        match scope {
            DynamicScope::Broker => &mut self.broker,
            DynamicScope::Cluster => &mut self.cluster,
        }
    }

    /// Returns the broker's own settings and then the cluster defaults, which is their order of precedence.
    fn entries(&self) -> Vec<DynamicEntry<'_>> {
        let broker = self.broker.iter().map(|(name, text)| DynamicEntry { scope: DynamicScope::Broker, name, text });
        let cluster = self.cluster.iter().map(|(name, text)| DynamicEntry { scope: DynamicScope::Cluster, name, text });
        broker.chain(cluster).collect()
    }
}

impl Settings {
    /// Returns the settings that result from putting `dynamic` on top of the static settings.
    pub fn with_dynamic(&self, dynamic: &DynamicOverrides) -> Result<Self, AlterSettingsError> {
        let mut parsed = Vec::new();
        for DynamicEntry { scope, name, text } in dynamic.entries() {
            let definition = writable_definition(name)?;
            let value = parse_with_size_limit(definition, text, MAX_VALUE_BYTES)?;
            let origin = SettingOrigin::Dynamic(scope);
            parsed.push(ParsedSetting { name: name.to_owned(), definition, value, origin, is_from_provider: false });
        }

        let locks_everyone_out =
            parsed.iter().any(|setting| setting.name == "max.connections" && setting.value.integer() == 0);
        if locks_everyone_out {
            return Err(AlterSettingsError::Other("max.connections=0 would let nobody in to take it back.".into()));
        }

        let layers = self.layers.with_dynamic(parsed);
        Self::from_layers(layers, Vec::new()).map_err(|error| AlterSettingsError::Other(error.problem))
    }

    /// Checks the dynamic settings that an earlier run stored against the static settings of this run. Returns the
    /// stored settings that are still valid, and a notice for each of the others.
    pub fn filter_valid_dynamic(&self, stored: &DynamicOverrides) -> (DynamicOverrides, Vec<String>) {
        if self.with_dynamic(stored).is_ok() {
            return (stored.clone(), Vec::new());
        }

        // A value may be valid only together with another value, so the rejected values are tried again until a pass
        // accepts none of them.
        let mut accepted = DynamicOverrides::default();
        let mut candidates = stored.entries();
        loop {
            let candidate_count = candidates.len();
            let mut rejected = Vec::new();
            let mut notices = Vec::new();
            for entry in candidates {
                accepted.overrides_mut(entry.scope).insert(entry.name.to_owned(), entry.text.to_owned());
                if let Err(error) = self.with_dynamic(&accepted) {
                    accepted.overrides_mut(entry.scope).remove(entry.name);
                    let origin = SettingOrigin::Dynamic(entry.scope);
                    notices.push(format!("{origin}: {} is left out: {error}", entry.name));
                    rejected.push(entry);
                }
            }

            if rejected.len() == candidate_count {
                return (accepted, notices);
            }
            candidates = rejected;
        }
    }

    /// Applies one edit to the dynamic settings of a scope. The caller validates the result with [`Settings::with`].
    pub fn edit_broker(&self, overrides: &mut Overrides, name: &str, edit: &Edit) -> Result<(), AlterSettingsError> {
        edit.apply(overrides, name, || {
            let definition = writable_definition(name)?;
            if definition.config_type != ConfigType::List {
                return Err(AlterSettingsError::NotAList(definition.name));
            }
            Ok(self.layers.value(definition.name).to_string())
        })
    }

    /// Returns a notice for each of these broker settings that is accepted but changes nothing.
    pub fn broker_notices(&self, overrides: &Overrides) -> Vec<String> {
        let definitions = overrides.keys().filter_map(|name| table::broker_setting(name));
        definitions.filter_map(|definition| definition.notice_if_ignored(self.layers.deployment())).collect()
    }
}

/// Returns the definition of a broker setting that clients may change.
fn writable_definition(name: &str) -> Result<&'static Definition, AlterSettingsError> {
    if let Some(definition) = table::broker_setting(name)
        && definition.is_writable()
    {
        return Ok(definition);
    }
    if names::find_definition(name).is_some() {
        return Err(AlterSettingsError::ReadOnly(excerpt(name)));
    }
    Err(AlterSettingsError::Other(names::explain_unknown(name)))
}

/// Parses a value that a client has sent, unless the text is longer than `max_bytes`.
pub(super) fn parse_with_size_limit(
    definition: &Definition,
    text: &str,
    max_bytes: usize,
) -> Result<Value, AlterSettingsError> {
    if text.len() > max_bytes {
        return Err(AlterSettingsError::TooLong { name: definition.name, max_bytes });
    }
    // Resolving a client's reference would let the client read the broker's files and variables.
    if has_reference(text) {
        return Err(AlterSettingsError::ProviderReference(definition.name));
    }
    Ok(Value::parse(definition, text)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{as_overrides, load, overrides};

    fn dynamic(broker: &str, cluster: &str) -> DynamicOverrides {
        DynamicOverrides { broker: overrides(broker), cluster: overrides(cluster) }
    }

    #[test]
    fn the_broker_wins_over_the_cluster_which_wins_over_static_settings() {
        let static_settings = load("", &["log.retention.hours=1"]);
        let retention = |broker, cluster| {
            static_settings.with_dynamic(&dynamic(broker, cluster)).unwrap().topic_defaults.retention_ms
        };
        assert_eq!(retention("log.retention.ms=5", "log.retention.ms=7"), Some(5));
        assert_eq!(retention("", "log.retention.ms=7"), Some(7));
        assert_eq!(retention("", ""), Some(3_600_000));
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
            ("cordoned.log.dirs=${env:HOME}", "cordoned.log.dirs has a reference to a provider"),
            ("message.max.bytes=x", "Invalid value x for configuration message.max.bytes"),
        ] {
            let error = load("log.retention.hours = 1", &[]).with_dynamic(&dynamic(text, "")).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn what_is_described_as_writable_is_accepted_back() {
        let static_settings = load("", &[]);
        let writable = static_settings.describe_broker().into_iter().filter(|setting| !setting.read_only);
        let broker = as_overrides(writable);
        assert_eq!(
            static_settings
                .with_dynamic(&DynamicOverrides { broker, ..DynamicOverrides::default() })
                .unwrap()
                .topic_defaults,
            static_settings.topic_defaults
        );
    }

    #[test]
    fn stored_values_that_no_longer_fit_are_left_out() {
        let valid_only_together = "max.connections.per.ip=0;max.connections.per.ip.overrides=a:1";
        let stored = dynamic(valid_only_together, "log.cleaner.min.compaction.lag.ms=9;gone=1");
        let (accepted, notices) = load("log.cleaner.max.compaction.lag.ms = 5", &[]).filter_valid_dynamic(&stored);
        assert_eq!(accepted, dynamic(valid_only_together, ""));
        assert_eq!(notices.len(), 2);
    }
}
