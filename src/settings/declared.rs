//! Reads the topics that a TOML file declares in `[[topics]]`.

use super::error::{SettingOrigin, SettingsError};
use super::input::{ListEntry, RawSetting};
use super::value::excerpt;
use super::{Settings, TopicOverrides, topic};

const TOPICS_LIST: &str = "topics";

/// A topic that has to exist when the broker has started.
#[derive(Clone, Debug)]
pub struct DeclaredTopic {
    /// The place of the declaration, for messages.
    pub origin: SettingOrigin,
    pub name: String,
    /// With `None`, a new topic gets `num.partitions`, and an existing topic keeps its partitions.
    pub partitions: Option<i32>,
    pub config: TopicOverrides,
}

impl Settings {
    /// Reads and validates all entries of `[[topics]]`.
    pub(super) fn read_declared_topics(&self) -> Result<Vec<DeclaredTopic>, SettingsError> {
        self.layers.list_entries(TOPICS_LIST).map(|entry| self.read_declared_topic(entry)).collect()
    }

    fn read_declared_topic(&self, entry: &ListEntry) -> Result<DeclaredTopic, SettingsError> {
        let mut name = None;
        let mut partitions = None;
        let mut config = TopicOverrides::new();
        for field in &entry.fields {
            if field.name == "name" {
                name = Some(field.text.clone());
            } else if field.name == "partitions" {
                partitions = Some(parse_partition_count(field)?);
            } else if let Some(setting_name) = field.name.strip_prefix("config.") {
                // Each setting is first validated alone, so that an error points at its own line.
                let single = TopicOverrides::from([(setting_name.to_owned(), field.text.clone())]);
                topic::parse_overrides(&single).map_err(|error| field.origin.error(error.to_string()))?;
                config.extend(single);
            } else {
                let advice = "it takes name, partitions and config. Other settings go above [[topics]].";
                return Err(field.origin.error(format!("a topic has no {:?}; {advice}", excerpt(&field.name))));
            }
        }

        // This finds settings that are valid alone and contradict each other.
        self.resolve_topic(&config).map_err(|error| entry.origin.error(error.to_string()))?;
        let name = name.ok_or_else(|| entry.origin.error("a topic needs a name."))?;
        Ok(DeclaredTopic { origin: entry.origin.clone(), name, partitions, config })
    }
}

fn parse_partition_count(field: &RawSetting) -> Result<i32, SettingsError> {
    match field.text.trim().parse() {
        Ok(count) if count > 0 => Ok(count),
        _ => {
            let problem = format!("partitions must be a whole number from 1, not {:?}.", excerpt(&field.text));
            Err(field.origin.error(problem))
        }
    }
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
            ("name = 'a'\nretention.ms = 1", "f:3: a topic has no \"retention.ms\""),
            ("name = 'a'\nconfig.retention.ms = 'x'", "f:3: Invalid value x for configuration retention.ms"),
        ] {
            let error = load_error(&format!("[[topics]]\n{rest}"));
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
