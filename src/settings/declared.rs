//! Reads the topics that a TOML file declares in `[[topics]]`, and those that `KAFKA_CREATE_TOPICS` lists.

use std::ffi::OsString;

use super::error::{SettingOrigin, SettingsError};
use super::input::images::{CREATE_TOPICS, CREATE_TOPICS_SEPARATOR, find_variable};
use super::input::{ListEntry, RawSetting};
use super::providers::ConfigProviders;
use super::replication::max_node_count;
use super::value::excerpt;
use super::{Settings, TopicOverrides, table, topic};

const TOPICS_LIST: &str = "topics";
const REPLICATION_FACTOR: &str = "replication_factor";

/// A topic that has to exist when the broker has started.
#[derive(Clone, Debug)]
pub struct DeclaredTopic {
    /// The place of the declaration, for messages.
    pub origin: SettingOrigin,
    pub name: String,
    /// With `None`, a new topic gets `num.partitions`, and an existing topic keeps its partitions.
    pub partitions: Option<i32>,
    /// With `None`, a new topic gets `default.replication.factor`. An existing topic always keeps its factor.
    pub replication_factor: Option<i16>,
    pub config: TopicOverrides,
    /// Whether a topic that exists already gets the declared partitions and settings.
    pub updates_existing: bool,
}

impl Settings {
    /// Reads and validates all entries of `[[topics]]`, and then the entries of `KAFKA_CREATE_TOPICS`.
    pub(super) fn read_declared_topics(
        &mut self,
        topics_to_create: &[ListEntry],
    ) -> Result<Vec<DeclaredTopic>, SettingsError> {
        let mut topics = Vec::new();
        for entry in self.layers.list_entries(TOPICS_LIST) {
            let topic = self.read_declared_topic(entry)?;
            self.check_declared_replication_factor(&topic)?;
            topics.push(topic);
        }

        // The variable only creates the topics that are missing, and a topic that is declared earlier is not.
        for entry in topics_to_create {
            let mut topic = DeclaredTopic { updates_existing: false, ..self.read_declared_topic(entry)? };
            if self.is_in_replica_set() {
                self.check_declared_replication_factor(&topic)?;
            } else if topic.replication_factor.is_some_and(|factor| !self.can_declare_replication_factor(factor)) {
                // The compose file of a cluster is often started with one node, and has to work there.
                topic.replication_factor = Some(1);
                self.notices.push(format!(
                    "{}: the topic {:?} gets one replica, because there is one node. With \
                     accept.any.replication.factor=true it keeps its factor.",
                    topic.origin,
                    excerpt(&topic.name)
                ));
            }
            if !topics.iter().any(|earlier| earlier.name == topic.name) {
                topics.push(topic);
            }
        }
        Ok(topics)
    }

    /// Returns whether a declared topic can have this replication factor. The first node of a replica set creates the
    /// declared topics before the other nodes can join, so the limit is the largest size of a set, not its present one.
    pub fn can_declare_replication_factor(&self, factor: i16) -> bool {
        self.accepts_any_replication_factor || factor as usize <= max_node_count(&self.layers)
    }

    fn check_declared_replication_factor(&self, topic: &DeclaredTopic) -> Result<(), SettingsError> {
        match topic.replication_factor {
            Some(factor) if !self.can_declare_replication_factor(factor) => Err(topic.origin.error(format!(
                "The target replication factor of {factor} cannot be reached because only {} broker(s) can be \
                 registered. Lower it, or set accept.any.replication.factor=true.",
                max_node_count(&self.layers)
            ))),
            _ => Ok(()),
        }
    }

    fn read_declared_topic(&self, entry: &ListEntry) -> Result<DeclaredTopic, SettingsError> {
        let mut name = None;
        let mut partitions = None;
        let mut replication_factor = None;
        let mut config = TopicOverrides::new();
        for field in &entry.fields {
            if field.name == "name" {
                name = Some(field.text.clone());
            } else if field.name == "partitions" {
                partitions = Some(parse_count(field)?);
            } else if field.name.replace(['.', '-'], "_") == REPLICATION_FACTOR {
                replication_factor = Some(parse_replication_factor(field)?);
            } else if let Some(setting_name) = field.name.strip_prefix("config.") {
                // Each setting is first validated alone, so that an error points at its own line.
                let single = TopicOverrides::from([(setting_name.to_owned(), field.text.clone())]);
                topic::parse_overrides(&single).map_err(|error| match table::topic_setting(setting_name) {
                    Some(definition) if field.is_from_provider => field.invalid_value_error(&definition.valid_values()),
                    _ => field.origin.error(error.to_string()),
                })?;
                config.extend(single);
            } else {
                let advice =
                    "it takes name, partitions, replication_factor and config. Other settings go above [[topics]].";
                return Err(field.origin.error(format!("a topic has no {:?}; {advice}", excerpt(&field.name))));
            }
        }

        // This finds settings that are valid alone and contradict each other.
        self.resolve_topic(&config).map_err(|error| entry.origin.error(error.to_string()))?;
        let was_tiered = false;
        self.check_tiering(&config, was_tiered).map_err(|error| entry.origin.error(error.to_string()))?;
        let name = name.ok_or_else(|| entry.origin.error("a topic needs a name."))?;
        Ok(DeclaredTopic {
            origin: entry.origin.clone(),
            name,
            partitions,
            replication_factor,
            config,
            updates_existing: true,
        })
    }
}

fn parse_count(field: &RawSetting) -> Result<i32, SettingsError> {
    match field.text.trim().parse() {
        Ok(count) if count > 0 => Ok(count),
        _ => Err(field.invalid_value_error("a whole number from 1")),
    }
}

fn parse_replication_factor(field: &RawSetting) -> Result<i16, SettingsError> {
    let count = parse_count(field)?;
    count.try_into().map_err(|_| field.invalid_value_error(&format!("a whole number from 1 to {}", i16::MAX)))
}

/// Converts each `name:partitions:replicas:cleanup.policy` of `KAFKA_CREATE_TOPICS` to an entry of `[[topics]]`.
pub(super) fn read_create_topics(
    variables: &[(OsString, OsString)],
    providers: &ConfigProviders,
    notices: &mut Vec<String>,
) -> Result<Vec<ListEntry>, SettingsError> {
    let Some(mut variable) = find_variable(variables, CREATE_TOPICS)? else {
        return Ok(Vec::new());
    };
    providers.resolve(&mut variable, notices)?;

    // The image's script is a shell script, so each character separates, and `$'\n'` stands for a line break.
    let separators = find_variable(variables, CREATE_TOPICS_SEPARATOR)?.map_or(",".into(), |it| it.text);
    let separators = separators.replace(r"$'\n'", "\n");
    let items = variable.text.split(|c: char| separators.contains(c) || c == '\n').map(str::trim);
    items.filter(|item| !item.is_empty()).map(|item| read_topic_to_create(item, &variable)).collect()
}

fn read_topic_to_create(item: &str, variable: &RawSetting) -> Result<ListEntry, SettingsError> {
    const FIELDS: [&str; 4] = ["name", "partitions", REPLICATION_FACTOR, "config.cleanup.policy"];

    let origin = &variable.origin;
    let parts: Vec<_> = item.split(':').map(str::trim).collect();
    if parts.len() > FIELDS.len() {
        return Err(
            origin.error("write each topic as name:partitions:replicas, with :cleanup.policy after it if needed.")
        );
    }

    let mut fields = Vec::new();
    for (name, text) in FIELDS.into_iter().zip(&parts).filter(|(_, text)| !text.is_empty()) {
        fields.push(RawSetting { name: name.into(), text: text.to_string(), ..variable.clone() });
    }
    Ok(ListEntry { list: TOPICS_LIST.into(), origin: origin.clone(), fields })
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{load, load_error};

    #[test]
    fn config_can_be_written_in_each_of_tomls_ways() {
        for config in
            ["config = { 'retention.ms' = 5 }", "config.retention.ms = '5'", "[topics.config]\nretention.ms = 5"]
        {
            let settings = load(&format!("[[topics]]\nname = 'a'\npartitions = 2\n{config}"), &[]);
            let [topic] = &settings.declared_topics[..] else { panic!() };
            assert_eq!(topic.name, "a");
            assert_eq!(topic.partitions, Some(2));
            assert_eq!(topic.config["retention.ms"], "5");
        }
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (rest, expected) in [
            ("partitions = 1", "f:1: a topic needs a name"),
            ("name = 'a'\npartitions = 0", "f:3: partitions must be"),
            ("name = 'a'\nreplication_factor = 40000", "f:3: replication_factor must be"),
            ("name = 'a'\nreplication_factor = 2", "f:1: The target replication factor of 2 cannot be reached"),
            ("name = 'a'\nretention.ms = 1", "f:3: a topic has no \"retention.ms\""),
            ("name = 'a'\nconfig.retention.ms = 'x'", "f:3: Invalid value x for configuration retention.ms"),
        ] {
            let error = load_error(&format!("[[topics]]\n{rest}"));
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
