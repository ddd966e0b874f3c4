//! The group coordinator's settings as typed fields.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::SettingsError;
use super::layers::Layers;
use super::replication::number_in_replica_set;
use super::share::{self, ShareSettings};
use super::table::MINUTE_MS;

/// This is Kafka's number for the codec `none`.
pub(super) const NO_COMPRESSION: i16 = 0;

const ASSIGNORS: &str = "group.consumer.assignors";
const REBALANCE_PROTOCOLS: &str = "group.coordinator.rebalance.protocols";

const HEARTBEAT_INTERVAL: BoundedSetting = BoundedSetting {
    name: "group.consumer.heartbeat.interval.ms",
    min: "group.consumer.min.heartbeat.interval.ms",
    max: "group.consumer.max.heartbeat.interval.ms",
};
const SESSION_TIMEOUT: BoundedSetting = BoundedSetting {
    name: "group.consumer.session.timeout.ms",
    min: "group.consumer.min.session.timeout.ms",
    max: "group.consumer.max.session.timeout.ms",
};
const ASSIGNMENT_INTERVAL: BoundedSetting = BoundedSetting {
    name: "group.consumer.assignment.interval.ms",
    min: "group.consumer.min.assignment.interval.ms",
    max: "group.consumer.max.assignment.interval.ms",
};

/// A server-side assignor for groups that use the consumer protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    /// Returns the name that clients and settings use for the assignor.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Returns the assignor with exactly this name.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }
}

/// The settings with which a coordinator creates its internal topic.
#[derive(Clone, Debug)]
pub struct InternalTopicSettings {
    pub partitions: usize,
    pub segment_bytes: u32,
    /// The compression codec, by the number that it has in a batch's attributes.
    pub codec: i16,
    /// `None` means a replica on every node.
    pub replication_factor: Option<i16>,
    /// `None` means that the topic follows the broker's `min.insync.replicas`. Kafka's default of 2 would stop a set
    /// of two nodes at its first failover.
    pub min_in_sync: Option<usize>,
}

/// The settings of the group coordinator, possibly with the overrides of one group applied.
#[derive(Clone, Debug)]
pub struct GroupSettings {
    /// The time that a new classic group waits for more members.
    pub initial_rebalance_delay_ms: i32,
    /// The session timeouts that a member of a classic group may ask for.
    pub classic_session_timeout_range_ms: RangeInclusive<i32>,
    /// The limit on the members of a classic group.
    pub max_classic_size: usize,
    /// Whether the consumer protocol is enabled. The classic protocol always is.
    pub consumer_protocol_enabled: bool,
    /// The assignors that a consumer group may choose. There is at least one, and the first is the default.
    pub assignors: Vec<Assignor>,
    pub consumer_heartbeat_interval_ms: i32,
    pub consumer_session_timeout_ms: i32,
    /// The limit on the members of a consumer group.
    pub max_consumer_size: usize,
    /// The shortest time between two assignments of a large consumer group.
    pub assignment_interval_ms: i64,
    /// Whether a group with members may change from the classic protocol to the consumer protocol.
    pub upgrade_enabled: bool,
    /// Whether a group with members may change from the consumer protocol to the classic protocol.
    pub downgrade_enabled: bool,
    /// The limit on the metadata of a committed offset.
    pub max_metadata_bytes: usize,
    /// The limit on the number of groups.
    pub max_groups: usize,
    /// The limit on the memory of all groups together.
    pub max_bytes: usize,
    pub offsets_retention_ms: i64,
    /// The time between two checks for expired offsets.
    pub offsets_check_interval: Duration,
    /// The settings for creating `__consumer_offsets`.
    pub topic: InternalTopicSettings,
    pub share: ShareSettings,
    /// The settings for creating `__share_group_state`.
    pub share_topic: InternalTopicSettings,
}

/// The name of a broker setting, and the names of the two settings between which its value has to lie.
pub(super) struct BoundedSetting {
    pub name: &'static str,
    pub min: &'static str,
    pub max: &'static str,
}

impl BoundedSetting {
    /// Returns the setting's value, or fails if the value is outside the bounds.
    pub fn read(&self, layers: &Layers) -> Result<i32, SettingsError> {
        let value: i32 = layers.number(self.name);
        let min: i32 = layers.number(self.min);
        let max: i32 = layers.number(self.max);
        if !(min..=max).contains(&value) {
            let problem = format!("must lie between {} ({min}) and {} ({max}).", self.min, self.max);
            return Err(layers.error(self.name, problem));
        }
        Ok(value)
    }
}

impl GroupSettings {
    pub(super) fn read(layers: &Layers) -> Result<Self, SettingsError> {
        let heartbeat_interval_ms = HEARTBEAT_INTERVAL.read(layers)?;
        let session_timeout_ms = SESSION_TIMEOUT.read(layers)?;
        if heartbeat_interval_ms >= session_timeout_ms {
            return Err(layers.error(HEARTBEAT_INTERVAL.name, format!("must be less than {}.", SESSION_TIMEOUT.name)));
        }

        let protocols = layers.value(REBALANCE_PROTOCOLS);
        if !protocols.has_item("classic") {
            return Err(layers.error(REBALANCE_PROTOCOLS, "must include classic."));
        }

        let min_classic_timeout_ms = layers.number("group.min.session.timeout.ms");
        let max_classic_timeout_ms = layers.number("group.max.session.timeout.ms");
        let migration_policy = layers.value("group.consumer.migration.policy").text().to_ascii_lowercase();
        Ok(Self {
            initial_rebalance_delay_ms: layers.number("group.initial.rebalance.delay.ms"),
            classic_session_timeout_range_ms: min_classic_timeout_ms..=max_classic_timeout_ms,
            max_classic_size: layers.number("group.max.size"),
            consumer_protocol_enabled: protocols.has_item("consumer"),
            assignors: read_assignors(layers)?,
            consumer_heartbeat_interval_ms: heartbeat_interval_ms,
            consumer_session_timeout_ms: session_timeout_ms,
            max_consumer_size: layers.number("group.consumer.max.size"),
            assignment_interval_ms: ASSIGNMENT_INTERVAL.read(layers)?.into(),
            upgrade_enabled: matches!(migration_policy.as_str(), "upgrade" | "bidirectional"),
            downgrade_enabled: matches!(migration_policy.as_str(), "downgrade" | "bidirectional"),
            max_metadata_bytes: layers.number("offset.metadata.max.bytes"),
            max_groups: layers.number("max.groups"),
            max_bytes: layers.number("max.groups.bytes"),
            offsets_retention_ms: layers.number::<i64>("offsets.retention.minutes") * MINUTE_MS,
            offsets_check_interval: layers.duration("offsets.retention.check.interval.ms"),
            topic: InternalTopicSettings {
                partitions: layers.number("offsets.topic.num.partitions"),
                segment_bytes: layers.number("offsets.topic.segment.bytes"),
                codec: layers.number("offsets.topic.compression.codec"),
                replication_factor: number_in_replica_set(layers, "offsets.topic.replication.factor"),
                min_in_sync: None,
            },
            share: ShareSettings::read(layers)?,
            share_topic: share::read_state_topic_settings(layers),
        })
    }
}

fn read_assignors(layers: &Layers) -> Result<Vec<Assignor>, SettingsError> {
    let assignors: Option<Vec<_>> = layers.value(ASSIGNORS).items().iter().map(|item| parse_assignor(item)).collect();
    match assignors {
        Some(assignors) if !assignors.is_empty() => Ok(assignors),
        _ => Err(layers.error(ASSIGNORS, "must list uniform, range or both.")),
    }
}

/// Parses an assignor's name or, as Kafka does, the name of its Java class.
fn parse_assignor(item: &str) -> Option<Assignor> {
    let class_name = item.strip_prefix("org.apache.kafka.coordinator.group.assignor.");
    let name = class_name.and_then(|class_name| class_name.strip_suffix("Assignor")).unwrap_or(item);
    Assignor::from_name(&name.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::load_error;

    #[test]
    fn settings_that_contradict_each_other_or_name_a_plug_in_stop_the_start() {
        assert!(
            load_error("group.consumer.session.timeout.ms = 1000")
                .contains("group.consumer.min.session.timeout.ms (45000)")
        );
        assert!(
            load_error("group.consumer.assignors = 'com.example.Mine'").contains("must list uniform, range or both")
        );
        assert!(load_error("group.coordinator.rebalance.protocols = 'consumer'").contains("must include classic"));
    }
}
