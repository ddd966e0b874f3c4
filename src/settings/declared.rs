//! The `[[topics]]` of a TOML file.

use super::error::{Origin, SettingsError};
use super::input::Entry;
use super::value::excerpt;
use super::{Settings, TopicOverrides};

pub(super) const TOPICS: &str = "topics";

#[derive(Clone, Debug)]
pub struct DeclaredTopic {
    pub origin: Origin,
    pub name: String,
    /// `None` is `num.partitions` for a new topic, and any number for one that exists.
    pub partitions: Option<i32>,
    pub config: TopicOverrides,
}

impl Settings {
    pub(super) fn read_declared(&self) -> Result<Vec<DeclaredTopic>, SettingsError> {
        self.layers.list(TOPICS).map(|entry| self.read_topic(entry)).collect()
    }

    fn read_topic(&self, entry: &Entry) -> Result<DeclaredTopic, SettingsError> {
        let (mut name, mut partitions, mut config) = (None, None, TopicOverrides::new());
        for field in &entry.fields {
            match (field.name.as_str(), field.name.strip_prefix("config.")) {
                ("name", _) => name = Some(field.text.clone()),
                ("partitions", _) => {
                    let problem = format!("partitions must be a whole number from 1, not {:?}.", excerpt(&field.text));
                    let count = field.text.trim().parse().ok().filter(|count| *count > 0);
                    partitions = Some(count.ok_or_else(|| field.origin.error(problem))?);
                }
                (_, Some(setting)) => {
                    let alone = [(setting.to_owned(), field.text.clone())].into();
                    super::topic::parse(&alone).map_err(|error| field.origin.error(error.to_string()))?;
                    config.extend(alone);
                }
                (other, _) => {
                    let problem = "it takes name, partitions and config. Other settings go above [[topics]].";
                    return Err(field.origin.error(format!("a topic has no {:?}; {problem}", excerpt(other))));
                }
            }
        }
        self.topic(&config).map_err(|error| entry.origin.error(error.to_string()))?;
        let name = name.ok_or_else(|| entry.origin.error("a topic needs a name."))?;
        Ok(DeclaredTopic { origin: entry.origin.clone(), name, partitions, config })
    }
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{error, load};

    #[test]
    fn config_can_be_written_in_each_of_tomls_ways() {
        for config in
            ["config = { 'retention.ms' = 5 }", "config.retention.ms = '5'", "[topics.config]\nretention.ms = 5"]
        {
            let settings = load(&format!("[[topics]]\nname = 'a'\npartitions = 2\n{config}"), &[]);
            let [topic] = &settings.declared_topics[..] else { panic!() };
            assert_eq!((&*topic.name, topic.partitions, &*topic.config["retention.ms"]), ("a", Some(2), "5"));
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
            let error = error(&format!("[[topics]]\n{rest}"));
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
