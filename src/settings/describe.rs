//! Lists settings as DescribeConfigs does: each with its value, the source of that value, and its synonyms.

use std::borrow::Cow;

use super::definition::{ConfigType, Definition};
use super::error::SettingOrigin;
use super::layers::ParsedSetting;
use super::topic::TopicOverrides;
use super::value::Value;
use super::{DynamicScope, Overrides, Settings, names, table};

/// Kafka copies this setting into the dynamic cluster defaults when it first starts, which is why `kafka-topics.sh`
/// prints the setting for every topic. kbroker describes it in the same way.
const IMPLICIT_CLUSTER_DEFAULT: &str = "min.insync.replicas";

/// Where a value comes from. The numbers are the ones that DescribeConfigs uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum ConfigSource {
    Topic = 1,
    DynamicBroker = 2,
    ClusterDefault = 3,
    StaticBroker = 4,
    Default = 5,
    Logger = 6,
    Group = 8,
}

/// One setting in a DescribeConfigs response.
#[derive(Clone, Debug)]
pub struct DescribedSetting {
    pub name: Cow<'static, str>,
    /// The value is `None` if the setting is unset or sensitive.
    pub value: Option<String>,
    pub source: ConfigSource,
    pub read_only: bool,
    pub sensitive: bool,
    pub config_type: ConfigType,
    pub help: &'static str,
    /// Every value that could apply to the setting, in order of precedence, starting with the value in force.
    pub synonyms: Vec<DescribedSynonym>,
}

/// The value that one source has for a setting, under the name that the source uses.
#[derive(Clone, Debug)]
pub struct DescribedSynonym {
    pub name: Cow<'static, str>,
    /// The value is `None` if the setting is sensitive.
    pub value: Option<String>,
    pub source: ConfigSource,
}

impl Settings {
    /// Describes the broker settings of the table, and then the settings that are set for single listeners.
    pub fn describe_broker(&self) -> Vec<DescribedSetting> {
        let mut described = Vec::new();
        for definition in table::broker_settings() {
            let is_hidden = definition.internal && self.layers.get(definition.name).is_none();
            if !is_hidden {
                described.push(self.describe_broker_setting(definition));
            }
        }
        for setting in self.layers.static_settings() {
            if names::split_listener_prefix(&setting.name).is_some() {
                described.push(self.describe_listener_setting(setting));
            }
        }
        described
    }

    fn describe_broker_setting(&self, definition: &Definition) -> DescribedSetting {
        let name = definition.name;
        // Tools read these names and expect the value in force, even if a synonym sets it.
        let follows_synonyms = matches!(name, "node.id" | "broker.id" | "log.dirs");
        let value = if follows_synonyms {
            Some(self.layers.value(name))
        } else if let Some(setting) = self.layers.get(name) {
            Some(setting.value.clone())
        } else {
            Value::default_of(definition)
        };
        DescribedSetting {
            read_only: !definition.is_writable(),
            ..DescribedSetting::new(definition, value, self.synonyms(name))
        }
    }

    /// Describes a setting of the form `listener.name.<listener>.<setting>`, which wins over the plain setting.
    fn describe_listener_setting(&self, setting: &ParsedSetting) -> DescribedSetting {
        let definition = setting.definition;
        let name: Cow<str> = Cow::Owned(setting.name.clone());

        let value = value_unless_sensitive(definition, &setting.value);
        let mut synonyms = vec![DescribedSynonym { name: name.clone(), value, source: ConfigSource::StaticBroker }];
        synonyms.extend(self.synonyms(definition.name));

        DescribedSetting {
            name,
            read_only: true,
            ..DescribedSetting::new(definition, Some(setting.value.clone()), synonyms)
        }
    }

    /// Describes the broker settings that have a dynamic cluster default.
    pub fn describe_cluster_defaults(&self) -> Vec<DescribedSetting> {
        let mut described = Vec::new();
        for definition in table::broker_settings() {
            if let Some(value) = self.cluster_default(definition) {
                let mut synonyms = self.synonyms(definition.name);
                synonyms.retain(|synonym| synonym.source != ConfigSource::DynamicBroker);
                described.push(DescribedSetting::new(definition, Some(value), synonyms));
            }
        }
        described
    }

    /// Describes all settings of a topic that has these overrides.
    pub fn describe_topic(&self, overrides: &TopicOverrides) -> Vec<DescribedSetting> {
        let describe = |definition: &'static Definition| {
            let override_value = overrides.get(definition.name).and_then(|text| Value::parse(definition, text).ok());
            self.describe_overridable(definition, override_value, ConfigSource::Topic)
        };
        table::topic_settings().filter_map(describe).collect()
    }

    /// Describes all settings of a group that has these overrides.
    pub fn describe_group(&self, overrides: &Overrides) -> Vec<DescribedSetting> {
        let describe = |definition| {
            let override_value = self.bounded_group_override(definition, overrides);
            self.describe_overridable(definition, override_value, ConfigSource::Group)
        };
        table::group_settings().filter_map(describe).collect()
    }

    /// Describes a setting of a topic or a group. Returns `None` for an internal setting that has no override.
    fn describe_overridable(
        &self,
        definition: &Definition,
        override_value: Option<Value>,
        override_source: ConfigSource,
    ) -> Option<DescribedSetting> {
        if definition.internal && override_value.is_none() {
            return None;
        }

        let mut synonyms = Vec::new();
        if let Some(value) = &override_value {
            synonyms.push(DescribedSynonym::new(definition, value, override_source));
        }
        if let Some(broker_setting) = definition.inherits {
            synonyms.extend(self.synonyms(broker_setting));
        }

        let value = override_value.or_else(|| self.layers.inherited_value(definition));
        Some(DescribedSetting::new(definition, value, synonyms))
    }

    fn dynamic_value(&self, definition: &Definition, scope: DynamicScope) -> Option<&Value> {
        let origin = SettingOrigin::Dynamic(scope);
        let setting = self.layers.dynamic_settings(definition.name).find(|setting| setting.origin == origin)?;
        Some(&setting.value)
    }

    fn cluster_default(&self, definition: &Definition) -> Option<Value> {
        if let Some(value) = self.dynamic_value(definition, DynamicScope::Cluster) {
            return Some(value.clone());
        }
        if definition.name != IMPLICIT_CLUSTER_DEFAULT {
            return None;
        }
        match self.layers.static_setting(definition.name) {
            Some(setting) => Some(setting.value.clone()),
            None => Value::default_of(definition),
        }
    }

    /// Returns the values of the broker setting `name` and of the synonyms that it wins over, in order of precedence.
    fn synonyms(&self, name: &'static str) -> Vec<DescribedSynonym> {
        let from_name_onwards = table::synonyms_of(name).into_iter().skip_while(|synonym| synonym.name != name);
        let mut synonyms = Vec::new();
        for definition in from_name_onwards.filter_map(|synonym| table::broker_setting(synonym.name)) {
            self.push_value_of_each_source(definition, &mut synonyms);

            // Kafka goes on to the next synonym only from a name that has a value itself. A topic's `retention.ms`
            // therefore counts as a default even when `log.retention.hours` sets it. A default also ends the list.
            if synonyms.is_empty() || definition.default.is_some() {
                break;
            }
        }
        synonyms
    }

    /// Appends the value from each source that has one for exactly this name, in order of precedence.
    fn push_value_of_each_source(&self, definition: &Definition, synonyms: &mut Vec<DescribedSynonym>) {
        if let Some(value) = self.dynamic_value(definition, DynamicScope::Broker) {
            synonyms.push(DescribedSynonym::new(definition, value, ConfigSource::DynamicBroker));
        }
        if let Some(value) = self.cluster_default(definition) {
            synonyms.push(DescribedSynonym::new(definition, &value, ConfigSource::ClusterDefault));
        }
        if let Some(setting) = self.layers.static_setting(definition.name) {
            synonyms.push(DescribedSynonym::new(definition, &setting.value, ConfigSource::StaticBroker));
        }
        if let Some(value) = Value::default_of(definition) {
            synonyms.push(DescribedSynonym::new(definition, &value, ConfigSource::Default));
        }
    }
}

impl DescribedSetting {
    /// Describes a logger, whose value is its level.
    pub fn logger(name: &'static str, level: &str) -> Self {
        Self {
            name: name.into(),
            value: Some(level.into()),
            source: ConfigSource::Logger,
            read_only: false,
            sensitive: false,
            config_type: ConfigType::String,
            help: "The least severe level that this part of the broker logs.",
            synonyms: Vec::new(),
        }
    }

    /// Describes a writable setting. Its source is the source of its first synonym.
    fn new(definition: &Definition, value: Option<Value>, synonyms: Vec<DescribedSynonym>) -> Self {
        Self {
            name: definition.name.into(),
            value: value.and_then(|value| value_unless_sensitive(definition, &value)),
            source: synonyms.first().map_or(ConfigSource::Default, |winner| winner.source),
            read_only: false,
            sensitive: definition.is_sensitive(),
            config_type: definition.config_type,
            help: definition.help,
            synonyms,
        }
    }
}

impl DescribedSynonym {
    fn new(definition: &Definition, value: &Value, source: ConfigSource) -> Self {
        Self { name: definition.name.into(), value: value_unless_sensitive(definition, value), source }
    }
}

fn value_unless_sensitive(definition: &Definition, value: &Value) -> Option<String> {
    if definition.is_sensitive() { None } else { Some(value.to_string()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, overrides};

    /// Formats the value and the source of a setting, followed by its synonyms.
    fn summary(described: &[DescribedSetting], name: &str) -> String {
        let found = described.iter().find(|setting| setting.name == name).unwrap();
        let text = |value: &Option<String>| value.clone().unwrap_or("null".into());
        let mut summary = format!("{} {:?}", text(&found.value), found.source);
        for synonym in &found.synonyms {
            summary += &format!(", {}={} {:?}", synonym.name, text(&synonym.value), synonym.source);
        }
        summary
    }

    #[test]
    fn a_topic_is_described_as_kafka_describes_it() {
        let settings = load("log.retention.minutes = 5\nmessage.max.bytes = 2000", &[]);
        let described = settings.describe_topic(&overrides("preallocate=TRUE"));
        assert_eq!(described.len(), 38);
        for (name, expected) in [
            ("preallocate", "true Topic, preallocate=true Topic, log.preallocate=false Default"),
            ("retention.ms", "300000 Default"),
            ("segment.ms", "604800000 Default"),
            ("remote.storage.enable", "false Default"),
            ("cleanup.policy", "delete Default, log.cleanup.policy=delete Default"),
            (
                "max.message.bytes",
                "2000 StaticBroker, message.max.bytes=2000 StaticBroker, message.max.bytes=1048588 Default",
            ),
            (
                "min.insync.replicas",
                "1 ClusterDefault, min.insync.replicas=1 ClusterDefault, min.insync.replicas=1 Default",
            ),
        ] {
            assert_eq!(summary(&described, name), expected);
        }
    }

    #[test]
    fn what_is_described_is_accepted_back() {
        let settings = load("log.retention.hours = -1", &[]);
        let none = TopicOverrides::new();
        let all = settings
            .describe_topic(&none)
            .into_iter()
            .map(|setting| (setting.name.into(), setting.value.unwrap()))
            .collect();
        assert_eq!(settings.resolve_topic(&all), settings.resolve_topic(&none));
    }

    #[test]
    fn the_broker_is_described_as_kafka_describes_it() {
        let described = load("log.retention.minutes = 5\nnode.id = 3", &[]).describe_broker();
        let minutes = "5 StaticBroker, log.retention.minutes=5 StaticBroker, log.retention.hours=168 Default";
        assert_eq!(summary(&described, "log.retention.minutes"), minutes);
        assert_eq!(summary(&described, "log.retention.ms"), "null Default");
        assert!(summary(&described, "broker.id").starts_with("3 "));
        // Kafka 4.4 lists 350; the others are kbroker's own.
        assert_eq!(described.len(), 368);
        assert_eq!(described.iter().filter(|setting| !setting.read_only).count(), 68);
    }

    #[test]
    fn secrets_are_never_shown() {
        let settings = load("listener.name.other.ssl.key.password = 'hunter2'", &[]);
        let shown = format!("{settings:?} {:?} {}", settings.describe_broker(), settings.to_toml());
        assert!(shown.contains("listener.name.other.ssl.key.password") && !shown.contains("hunter2"));
    }
}
