//! Selects the settings that mean the same to Apache Kafka, so that an export can carry them over.

use std::collections::BTreeMap;

use super::definition::{Definition, Status};
use super::table::Area;
use super::value::Value;
use super::{Settings, table};

/// The areas of the table that are about data and its readers. The other areas are about this machine.
const PORTABLE_AREAS: [&str; 3] = ["Topics and logs", "Groups", "Transactions"];
/// The exceptions in those areas: kbroker's own settings, the sizes of the cleaner, for which Kafka has other bounds,
/// and the replication factor, because an export makes one broker.
const NOT_PORTABLE: [&str; 11] = [
    "default.replication.factor",
    "log.durability",
    "log.disk.max.bytes",
    "max.partitions",
    "max.producers",
    "max.producers.per.partition",
    "max.groups",
    "max.groups.bytes",
    "max.decompressed.batch.bytes",
    "log.cleaner.dedupe.buffer.size",
    "log.cleaner.io.buffer.load.factor",
];
/// The export chooses the values of these settings itself.
const WRITTEN_BY_EXPORT: [&str; 8] = [
    "log.dirs",
    "node.id",
    "cluster.id",
    "listeners",
    "listener.default.host",
    "advertised.listeners",
    "listener.security.protocol.map",
    "controller.listener.names",
];
/// Kafka creates no topic with smaller segments.
const KAFKA_MIN_SEGMENT_BYTES: i64 = 1 << 20;

/// The honoured broker settings that the user has set, statically or dynamically, with the values in force.
#[derive(Debug, Default, PartialEq)]
pub struct PortableSettings {
    /// The settings that topics inherit. All brokers of a cluster have to agree on them.
    pub topic_defaults: BTreeMap<&'static str, String>,
    /// The other settings that Kafka can take over.
    pub others: BTreeMap<&'static str, String>,
    /// The names of the settings that cannot be carried over.
    pub not_portable: Vec<&'static str>,
}

impl Settings {
    /// Sorts the settings that the user has set by whether Kafka can take them over.
    pub fn portable(&self) -> PortableSettings {
        let mut portable = PortableSettings::default();
        for area in &table::AREAS {
            for definition in area.settings {
                if !self.is_export_candidate(definition) {
                    continue;
                }
                let name = definition.name;
                if !is_portable(area, name) {
                    portable.not_portable.push(name);
                } else if is_inherited_by_topics(name) {
                    portable.topic_defaults.insert(name, self.value_for_kafka(name));
                } else {
                    portable.others.insert(name, self.value_for_kafka(name));
                }
            }
        }
        portable
    }

    /// Returns whether the setting is honoured, set by the user, and not one that the export writes itself. A setting
    /// with synonyms is exported once, under the first name.
    fn is_export_candidate(&self, definition: &Definition) -> bool {
        let name = definition.name;
        let is_first_synonym = table::synonyms_of(name)[0].name == name;
        definition.status == Status::Honoured
            && !WRITTEN_BY_EXPORT.contains(&name)
            && is_first_synonym
            && self.layers.get_with_synonyms(name).is_some()
    }

    /// Returns the value in force, moved into the range that Kafka accepts.
    fn value_for_kafka(&self, name: &'static str) -> String {
        match self.layers.value(name) {
            // A retention of -1 hours or minutes means "for ever", but converts to a number of milliseconds below -1.
            Value::Integer(ms) if name == "log.retention.ms" => ms.max(-1).to_string(),
            Value::Integer(bytes) if name.ends_with("segment.bytes") => bytes.max(KAFKA_MIN_SEGMENT_BYTES).to_string(),
            value => value.to_string(),
        }
    }

    /// Returns whether Kafka can take over this setting of a topic.
    pub fn is_portable_for_topic(name: &str) -> bool {
        let is_kbrokers_own = name == "durability";
        // Kafka refuses these settings unless tiered storage is set up.
        let is_for_tiered_storage = Self::is_for_tiering(name);
        // A throttle names the brokers of another cluster.
        let is_throttle = name.ends_with(".throttled.replicas");
        !is_kbrokers_own && !is_for_tiered_storage && !is_throttle
    }
}

fn is_portable(area: &Area, name: &str) -> bool {
    name == "broker.rack" || (PORTABLE_AREAS.contains(&area.title) && !NOT_PORTABLE.contains(&name))
}

fn is_inherited_by_topics(name: &str) -> bool {
    table::topic_settings().any(|definition| definition.inherits == Some(name))
}

#[cfg(test)]
mod tests {
    use crate::settings::DynamicOverrides;
    use crate::settings::testing::{load, overrides};

    #[test]
    fn the_values_in_force_go_under_their_first_names() {
        let given = ["log.retention.hours=-1", "message.max.bytes=1", "num.partitions=3", "log.durability=page-cache"];
        let dynamic =
            DynamicOverrides { broker: overrides("message.max.bytes=2"), cluster: overrides("max.connections=9") };
        let portable = load("", &given).with_dynamic(&dynamic).unwrap().portable();
        assert_eq!(
            portable.topic_defaults,
            [("log.retention.ms", "-1".into()), ("message.max.bytes", "2".into())].into()
        );
        assert_eq!(portable.others, [("num.partitions", "3".into())].into());
        assert_eq!(portable.not_portable, ["log.durability", "max.connections"]);
    }
}
