//! The table of all known settings, one line each, under the names that Kafka 4.4 uses.
//!
//! A line starts with the setting's status and type. Loading, DescribeConfigs and the reference in
//! `docs/configuration.md` all read these lines. The help text of a setting that has no effect says why, and is also
//! logged when the user sets that setting.

mod cluster;
mod group_coordinator;
mod group_overrides;
mod log;
mod mirror;
mod network;
mod remote;
mod replication;
mod security;
mod topic;
mod transactions;

use super::definition::Definition;
use super::value::Value;

/// Kafka uses the largest long as the default of many settings that have no limit.
const UNLIMITED: &str = "9223372036854775807";

// These lists keep the order in which Kafka's error messages list the choices.
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];
const TIMESTAMP_TYPES: &[&str] = &["CreateTime", "LogAppendTime"];
const DURABILITIES: &[&str] = &["fsync", "page-cache"];
const STORE_TYPES: &[&str] = &["PEM", "PKCS12", "JKS"];
const CLEANUP_POLICIES: &[&str] = &["compact", "delete"];

// Each of these help texts says why settings in several files of the table have no effect.
const NO_PREALLOCATION: &str = "Segment files grow as they are written.";
const ONE_LZ4_LEVEL: &str = "The LZ4 compressor has one level.";
const NO_DELETE_DELAY: &str = "A segment's file is removed without a delay. A read that is in progress still finishes.";
const SELF_SIZED: &str = "Threads, queues and buffers are sized from the machine and the load.";
const NO_FETCHERS: &str = "A standby copies all partitions in one stream, which sizes itself and is not throttled.";
const NO_JAVA: &str = "Java plug-ins and JMX metrics do not exist here.";
const NO_CONTROLLER: &str =
    "There is no controller. A single node needs none, and a replica set elects its leader in etcd.";

const BY_CONTENT: &str = "The type of a store need not be set, because kbroker tells the format from the content.";

/// The broker settings on one subject. Each area is a section of the reference.
pub struct Area {
    pub title: &'static str,
    pub settings: &'static [Definition],
}

/// The areas hold every broker setting exactly once.
pub static AREAS: [Area; 9] = [
    Area { title: "Topics and logs", settings: log::SETTINGS },
    Area { title: "Network", settings: network::SETTINGS },
    Area { title: "Node and cluster", settings: cluster::SETTINGS },
    Area { title: "Groups", settings: group_coordinator::SETTINGS },
    Area { title: "Transactions", settings: transactions::SETTINGS },
    Area { title: "Security", settings: security::SETTINGS },
    Area { title: "Replication", settings: replication::SETTINGS },
    Area { title: "Object storage", settings: remote::SETTINGS },
    Area { title: "Mirror", settings: mirror::SETTINGS },
];

pub const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// One of several names for the same broker setting.
#[derive(Clone, Copy)]
pub struct ConfigSynonym {
    pub name: &'static str,
    /// Multiplying a value by this factor converts it to the unit of the first synonym.
    factor: i64,
}

impl ConfigSynonym {
    const fn new(name: &'static str) -> Self {
        Self { name, factor: 1 }
    }

    const fn in_minutes(name: &'static str) -> Self {
        Self { name, factor: MINUTE_MS }
    }

    const fn in_hours(name: &'static str) -> Self {
        Self { name, factor: HOUR_MS }
    }

    /// Converts a value of this synonym to the unit of the first synonym.
    pub fn convert(&self, value: Value) -> Value {
        match value {
            Value::Integer(number) => Value::Integer(number.saturating_mul(self.factor)),
            other => other,
        }
    }
}

/// Each list holds the names of one setting. If one layer sets several of these names, the earlier name wins.
pub static SYNONYMS: [&[ConfigSynonym]; 6] = [
    &[ConfigSynonym::new("node.id"), ConfigSynonym::new("broker.id")],
    &[ConfigSynonym::new("log.dirs"), ConfigSynonym::new("log.dir")],
    &[
        ConfigSynonym::new("log.retention.ms"),
        ConfigSynonym::in_minutes("log.retention.minutes"),
        ConfigSynonym::in_hours("log.retention.hours"),
    ],
    &[ConfigSynonym::new("log.roll.ms"), ConfigSynonym::in_hours("log.roll.hours")],
    &[ConfigSynonym::new("log.roll.jitter.ms"), ConfigSynonym::in_hours("log.roll.jitter.hours")],
    &[ConfigSynonym::new("log.flush.interval.ms"), ConfigSynonym::new("log.flush.scheduler.interval.ms")],
];

/// Returns all names of a broker setting, including `name` itself, in order of precedence.
pub fn synonyms_of(name: &'static str) -> Vec<ConfigSynonym> {
    for synonyms in SYNONYMS {
        if synonyms.iter().any(|synonym| synonym.name == name) {
            return synonyms.to_vec();
        }
    }
    vec![ConfigSynonym::new(name)]
}

/// Returns the definitions of all broker settings.
pub fn broker_settings() -> impl Iterator<Item = &'static Definition> {
    AREAS.iter().flat_map(|area| area.settings)
}

/// Returns the definitions of all settings that a topic can override.
pub fn topic_settings() -> impl Iterator<Item = &'static Definition> {
    topic::SETTINGS.iter()
}

/// Returns the definitions of all settings that a group can override.
pub fn group_settings() -> impl Iterator<Item = &'static Definition> {
    group_overrides::SETTINGS.iter()
}

/// Returns the broker setting with exactly this name. `names::find_definition` also accepts a listener prefix.
pub fn broker_setting(name: &str) -> Option<&'static Definition> {
    broker_settings().find(|definition| definition.name == name)
}

/// Returns the topic setting with this name.
pub fn topic_setting(name: &str) -> Option<&'static Definition> {
    topic_settings().find(|definition| definition.name == name)
}

/// Returns the group setting with this name.
pub fn group_setting(name: &str) -> Option<&'static Definition> {
    group_settings().find(|definition| definition.name == name)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn names_are_unique() {
        let names: BTreeSet<_> = broker_settings().map(|setting| setting.name).collect();
        assert_eq!(names.len(), broker_settings().count());
    }

    #[test]
    fn every_setting_has_help_and_a_default_that_it_accepts_and_prints_unchanged() {
        for setting in broker_settings().chain(topic_settings()).chain(group_settings()) {
            assert!(setting.help.ends_with('.'), "{}", setting.name);
            if let Some(default) = setting.default {
                assert_eq!(Value::parse(setting, default).unwrap().to_string(), default, "{}", setting.name);
            }
        }
    }

    #[test]
    fn settings_agree_with_what_they_inherit() {
        for setting in topic_settings().chain(group_settings()) {
            let Some(name) = setting.inherits else { continue };
            let parent = broker_setting(name).unwrap();
            // One node leads all partitions, so only the broker's value can decide about an election.
            if name != "unclean.leader.election.enable" {
                assert_eq!(setting.status, parent.status, "{name}");
            }
            assert_eq!(setting.config_type, parent.config_type, "{name}");
        }
    }

    #[test]
    fn synonyms_are_settings() {
        for synonym in SYNONYMS.into_iter().flatten() {
            assert!(broker_setting(synonym.name).is_some(), "{}", synonym.name);
        }
    }
}
