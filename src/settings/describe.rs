//! Settings as DescribeConfigs lists them: each with its value, where that comes from, and what it hides.

use std::borrow::Cow;

use super::definition::{Definition, Kind};
use super::error::Origin;
use super::layers::Given;
use super::topic::{TopicOverrides, inherited};
use super::value::Value;
use super::{Overrides, Scope, Settings, names, table};

/// Kafka copies this one into the cluster's dynamic defaults when it first starts, which is why `kafka-topics.sh`
/// prints it for every topic.
const CLUSTER_DEFAULT: &str = "min.insync.replicas";

/// Where a value comes from, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    ClusterDefault = 3,
    StaticBroker = 4,
    Default = 5,
    Logger = 6,
    Group = 8,
}

#[derive(Clone, Debug)]
pub struct Described {
    pub name: Cow<'static, str>,
    /// `None` if it is unset or sensitive.
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    pub sensitive: bool,
    pub kind: Kind,
    pub help: &'static str,
    /// The strongest first.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug)]
pub struct Synonym {
    pub name: Cow<'static, str>,
    pub value: Option<String>,
    pub source: Source,
}

impl Settings {
    pub fn describe_broker(&self) -> Vec<Described> {
        let listed = table::broker_settings().filter(|it| !it.internal || self.layers.strongest(it.name).is_some());
        let plain = listed.map(|setting| {
            let value = match (setting.name, self.layers.strongest(setting.name)) {
                // Tools read either name of these and expect the truth.
                ("node.id" | "broker.id" | "log.dirs", _) => Some(self.layers.value(setting.name)),
                (_, Some(given)) => Some(given.value.clone()),
                (_, None) => Value::default_of(setting),
            };
            Described {
                read_only: !setting.is_writable(),
                ..Described::new(setting, value, self.synonyms(setting.name))
            }
        });
        let for_listeners = self.layers.all_given().filter(|(name, _)| names::split_listener(name).is_some());
        let for_listeners = for_listeners.map(|(name, given)| {
            let name = Cow::<str>::Owned(name.to_owned());
            let own = Synonym { name: name.clone(), ..Synonym::new(given.setting, &given.value, Source::StaticBroker) };
            let synonyms = [own].into_iter().chain(self.synonyms(given.setting.name)).collect();
            Described { name, read_only: true, ..Described::new(given.setting, Some(given.value.clone()), synonyms) }
        });
        plain.chain(for_listeners).collect()
    }

    /// Only those that are set.
    pub fn describe_cluster_defaults(&self) -> Vec<Described> {
        let describe = |setting: &'static Definition| {
            let value = self.cluster_default(setting)?;
            let mut synonyms = self.synonyms(setting.name);
            synonyms.retain(|synonym| synonym.source != Source::DynamicBroker);
            Some(Described::new(setting, Some(value), synonyms))
        };
        table::broker_settings().filter_map(describe).collect()
    }

    pub fn describe_topic(&self, overrides: &TopicOverrides) -> Vec<Described> {
        let describe = |setting: &'static Definition| {
            let own = overrides.get(setting.name).and_then(|text| Value::parse(setting, text).ok());
            self.describe_inheriting(setting, own, Source::Topic)
        };
        table::topic_settings().filter_map(describe).collect()
    }

    pub fn describe_group(&self, own: &Overrides) -> Vec<Described> {
        let describe = |setting| self.describe_inheriting(setting, self.own_group_value(setting, own), Source::Group);
        table::group_settings().filter_map(describe).collect()
    }

    fn describe_inheriting(&self, setting: &Definition, own: Option<Value>, source: Source) -> Option<Described> {
        if setting.internal && own.is_none() {
            return None;
        }
        let mut synonyms = Vec::from_iter(own.as_ref().map(|value| Synonym::new(setting, value, source)));
        synonyms.extend(setting.inherits.into_iter().flat_map(|parent| self.synonyms(parent)));
        Some(Described::new(setting, own.or_else(|| inherited(&self.layers, setting)), synonyms))
    }

    fn dynamic(&self, setting: &Definition, scope: Scope) -> Option<&Given> {
        self.layers.dynamic(setting.name).find(|given| given.origin == Origin::Dynamic(scope))
    }

    fn cluster_default(&self, setting: &Definition) -> Option<Value> {
        match self.dynamic(setting, Scope::Cluster) {
            Some(given) => Some(given.value.clone()),
            None if setting.name == CLUSTER_DEFAULT => {
                self.layers.given(setting.name).map(|given| given.value.clone()).or_else(|| Value::default_of(setting))
            }
            None => None,
        }
    }

    /// Kafka follows a family of synonyms only from a name that has a value itself. So a topic's `retention.ms`
    /// counts as a default even when `log.retention.hours` sets it.
    fn synonyms(&self, name: &'static str) -> Vec<Synonym> {
        let weaker = table::family(name).into_iter().skip_while(|(member, _)| *member != name);
        let mut synonyms = Vec::new();
        for setting in weaker.filter_map(|(member, _)| table::broker_setting(member)) {
            let own = self.dynamic(setting, Scope::Broker);
            synonyms.extend(own.map(|own| Synonym::new(setting, &own.value, Source::DynamicBroker)));
            synonyms.extend(self.cluster_default(setting).map(|it| Synonym::new(setting, &it, Source::ClusterDefault)));
            let given = self.layers.given(setting.name);
            synonyms.extend(given.map(|given| Synonym::new(setting, &given.value, Source::StaticBroker)));
            synonyms.extend(Value::default_of(setting).map(|value| Synonym::new(setting, &value, Source::Default)));
            if synonyms.is_empty() || setting.default.is_some() {
                break;
            }
        }
        synonyms
    }
}

impl Described {
    pub fn logger(name: &'static str, level: &str) -> Self {
        Self {
            name: name.into(),
            value: Some(level.into()),
            source: Source::Logger,
            read_only: false,
            sensitive: false,
            kind: Kind::String,
            help: "The least severe level that this part of the broker logs.",
            synonyms: Vec::new(),
        }
    }

    fn new(setting: &Definition, value: Option<Value>, synonyms: Vec<Synonym>) -> Self {
        Self {
            name: setting.name.into(),
            value: value.and_then(|value| shown(setting, &value)),
            source: synonyms.first().map_or(Source::Default, |strongest| strongest.source),
            read_only: false,
            sensitive: setting.is_sensitive(),
            kind: setting.kind,
            help: setting.help,
            synonyms,
        }
    }
}

impl Synonym {
    fn new(setting: &Definition, value: &Value, source: Source) -> Self {
        Self { name: setting.name.into(), value: shown(setting, value), source }
    }
}

fn shown(setting: &Definition, value: &Value) -> Option<String> {
    (!setting.is_sensitive()).then(|| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, overrides};

    /// The value and source of a setting, then those of its synonyms.
    fn summary(described: &[Described], name: &str) -> String {
        let found = described.iter().find(|it| it.name == name).unwrap();
        let text = |value: &Option<String>| value.clone().unwrap_or("null".into());
        let synonyms = found.synonyms.iter().map(|it| format!(", {}={} {:?}", it.name, text(&it.value), it.source));
        format!("{} {:?}{}", text(&found.value), found.source, synonyms.collect::<String>())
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
        let all = settings.describe_topic(&none).into_iter().map(|it| (it.name.into(), it.value.unwrap())).collect();
        assert_eq!(settings.topic(&all), settings.topic(&none));
    }

    #[test]
    fn the_broker_is_described_as_kafka_describes_it() {
        let described = load("log.retention.minutes = 5\nnode.id = 3", &[]).describe_broker();
        let minutes = "5 StaticBroker, log.retention.minutes=5 StaticBroker, log.retention.hours=168 Default";
        assert_eq!(summary(&described, "log.retention.minutes"), minutes);
        assert_eq!(summary(&described, "log.retention.ms"), "null Default");
        assert!(summary(&described, "broker.id").starts_with("3 "));
        // Kafka 4.4 lists 350; the others are kbroker's own.
        assert_eq!((described.len(), described.iter().filter(|it| !it.read_only).count()), (353, 65));
    }

    #[test]
    fn secrets_are_never_shown() {
        let settings = load("listener.name.other.ssl.key.password = 'hunter2'", &[]);
        let shown = format!("{settings:?} {:?} {}", settings.describe_broker(), settings.effective());
        assert!(shown.contains("listener.name.other.ssl.key.password") && !shown.contains("hunter2"));
    }
}
