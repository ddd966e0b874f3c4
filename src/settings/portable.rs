//! Which settings mean the same to Apache Kafka, for an export.

use std::collections::BTreeMap;

use super::definition::{Definition, Status};
use super::value::Value;
use super::{Settings, table};

/// The areas that are about data and its readers. The others are about this machine.
const AREAS: [&str; 3] = ["Topics and logs", "Groups", "Transactions"];
/// In those areas: kbroker's own, and what sizes its cleaner, where Kafka has other bounds.
const LEFT_BEHIND: [&str; 5] = [
    "log.durability",
    "log.disk.max.bytes",
    "max.partitions",
    "log.cleaner.dedupe.buffer.size",
    "log.cleaner.io.buffer.load.factor",
];
/// An export writes these by itself.
const REPLACED: [&str; 7] = [
    "log.dirs",
    "node.id",
    "cluster.id",
    "listeners",
    "advertised.listeners",
    "listener.security.protocol.map",
    "controller.listener.names",
];
/// Kafka makes no topic with smaller segments.
const MIN_SEGMENT_BYTES: i64 = 1 << 20;

/// The honoured broker settings that were given, at the start or since, with the values in force.
#[derive(Debug, Default, PartialEq)]
pub struct Portable {
    /// Those that topics inherit. Every broker of a cluster has to agree on them.
    pub topic_defaults: BTreeMap<&'static str, String>,
    pub others: BTreeMap<&'static str, String>,
    pub left_behind: Vec<&'static str>,
}

impl Settings {
    pub fn portable(&self) -> Portable {
        let mut portable = Portable::default();
        for (area, settings) in table::AREAS {
            for &Definition { name, .. } in settings.iter().filter(|it| self.is_given(it)) {
                let value = match self.layers.value(name) {
                    // For ever, in a unit other than milliseconds.
                    Value::Integer(ms) if name == "log.retention.ms" => ms.max(-1).to_string(),
                    Value::Integer(bytes) if name.ends_with("segment.bytes") => {
                        bytes.max(MIN_SEGMENT_BYTES).to_string()
                    }
                    value => value.to_string(),
                };
                if LEFT_BEHIND.contains(&name) || !(AREAS.contains(&area) || name == "broker.rack") {
                    portable.left_behind.push(name);
                } else if table::topic_settings().any(|setting| setting.inherits == Some(name)) {
                    portable.topic_defaults.insert(name, value);
                } else {
                    portable.others.insert(name, value);
                }
            }
        }
        portable
    }

    /// Of a family of synonyms, only the first name counts.
    fn is_given(&self, setting: &Definition) -> bool {
        let family = table::family(setting.name);
        setting.status == Status::Honoured
            && !REPLACED.contains(&setting.name)
            && family[0].0 == setting.name
            && family.iter().any(|(name, _)| self.layers.strongest(name).is_some())
    }

    /// Not so kbroker's own, those of tiered storage, which Kafka refuses unless that is set up, and throttles, which
    /// name the brokers of another cluster.
    pub fn is_portable_for_topic(name: &str) -> bool {
        let is_tiered = name.starts_with("remote.") || name.starts_with("local.retention.");
        name != "durability" && !is_tiered && !name.ends_with(".throttled.replicas")
    }
}

#[cfg(test)]
mod tests {
    use crate::settings::Dynamic;
    use crate::settings::testing::{load, overrides};

    #[test]
    fn the_values_in_force_go_under_their_first_names() {
        let given = ["log.retention.hours=-1", "message.max.bytes=1", "num.partitions=3", "log.durability=page-cache"];
        let dynamic = Dynamic { broker: overrides("message.max.bytes=2"), cluster: overrides("max.connections=9") };
        let portable = load("", &given).with(&dynamic).unwrap().portable();
        assert_eq!(
            portable.topic_defaults,
            [("log.retention.ms", "-1".into()), ("message.max.bytes", "2".into())].into()
        );
        assert_eq!(portable.others, [("num.partitions", "3".into())].into());
        assert_eq!(portable.left_behind, ["log.durability", "max.connections"]);
    }
}
