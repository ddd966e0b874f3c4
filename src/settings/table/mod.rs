//! Every setting that is known, one line each, under Kafka 4.4's names.
//!
//! A line starts with the setting's status. Loading, DescribeConfigs and the reference page all read these lines.

mod cluster;
mod group_coordinator;
mod group_overrides;
mod log;
mod mirror;
mod network;
mod security;
mod topic;
mod transactions;

use super::definition::Definition;

const UNLIMITED: &str = "9223372036854775807";
// Kafka's errors list the choices in these orders.
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];
const CLOCKS: &[&str] = &["CreateTime", "LogAppendTime"];
const DURABILITIES: &[&str] = &["fsync", "page-cache"];
const POLICIES: &[&str] = &["compact", "delete"];

const PREALLOCATE: &str = "Segment files grow as they are written.";
const LZ4: &str = "The LZ4 compressor has one level.";
const DELAY: &str = "Deleted segments go at once; reads in progress finish from the open file.";
const THREADS: &str = "Threads, queues and buffers are sized from the machine and the load.";
const REPLICAS: &str = "One node has no replicas to copy to, wait for or elect.";
const JAVA: &str = "Java plug-ins and JMX metrics do not exist here.";
const CONTROLLER: &str = "One node needs no controller quorum, registration or traffic between brokers.";
const TIERED: &str = "There is no tiered storage: all data stays in the data directory.";

/// The broker's settings, by the title of their area.
pub static AREAS: [(&str, &[Definition]); 7] = [
    ("Topics and logs", log::SETTINGS),
    ("Network", network::SETTINGS),
    ("Node and cluster", cluster::SETTINGS),
    ("Groups", group_coordinator::SETTINGS),
    ("Transactions", transactions::SETTINGS),
    ("Security", security::SETTINGS),
    ("Mirror", mirror::SETTINGS),
];

/// One of several names for the same thing, and the factor that turns its unit into that of the first name.
pub type Spelling = (&'static str, i64);

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// Within each family, an earlier name wins over a later one.
pub static SYNONYMS: [&[Spelling]; 6] = [
    &[("node.id", 1), ("broker.id", 1)],
    &[("log.dirs", 1), ("log.dir", 1)],
    &[("log.retention.ms", 1), ("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)],
    &[("log.roll.ms", 1), ("log.roll.hours", HOUR_MS)],
    &[("log.roll.jitter.ms", 1), ("log.roll.jitter.hours", HOUR_MS)],
    &[("log.flush.interval.ms", 1), ("log.flush.scheduler.interval.ms", 1)],
];

pub fn broker_settings() -> impl Iterator<Item = &'static Definition> {
    AREAS.iter().flat_map(|(_, settings)| *settings)
}

pub fn topic_settings() -> impl Iterator<Item = &'static Definition> {
    topic::SETTINGS.iter()
}

pub fn group_settings() -> impl Iterator<Item = &'static Definition> {
    group_overrides::SETTINGS.iter()
}

pub fn group_setting(name: &str) -> Option<&'static Definition> {
    group_settings().find(|setting| setting.name == name)
}

pub fn broker_setting(name: &str) -> Option<&'static Definition> {
    broker_settings().find(|setting| setting.name == name)
}

pub fn topic_setting(name: &str) -> Option<&'static Definition> {
    topic_settings().find(|setting| setting.name == name)
}

/// The family of synonyms that `name` belongs to, or just `name`.
pub fn family(name: &'static str) -> Vec<Spelling> {
    let family = SYNONYMS.iter().find(|family| family.iter().any(|(member, _)| *member == name));
    family.map_or_else(|| vec![(name, 1)], |family| family.to_vec())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::settings::value::Value;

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
            assert_eq!((setting.status, setting.kind), (parent.status, parent.kind), "{name}");
        }
    }

    #[test]
    fn synonyms_are_settings() {
        assert!(SYNONYMS.iter().flat_map(|family| *family).all(|(name, _)| broker_setting(name).is_some()));
    }
}
