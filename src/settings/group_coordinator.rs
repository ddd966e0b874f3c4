//! The group coordinator's settings as typed fields.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::broker::number;
use super::error::SettingsError;
use super::layers::Layers;
use super::share::{self, ShareSettings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }
}

/// How an internal topic is created.
#[derive(Clone, Debug)]
pub struct InternalTopicSettings {
    pub partitions: usize,
    pub segment_bytes: u32,
    /// Kafka's number of the codec.
    pub codec: i16,
}

#[derive(Clone, Debug)]
pub struct GroupSettings {
    pub initial_rebalance_delay_ms: i32,
    /// What a classic member may ask for.
    pub session_timeout_ms: RangeInclusive<i32>,
    pub max_classic_size: usize,
    pub consumer_protocol: bool,
    /// The first is the default.
    pub assignors: Vec<Assignor>,
    pub consumer_heartbeat_interval_ms: i32,
    pub consumer_session_timeout_ms: i32,
    pub max_consumer_size: usize,
    pub assignment_interval_ms: i64,
    /// Whether a live group may go from the classic protocol to the consumer protocol, and back.
    pub upgrades: bool,
    pub downgrades: bool,
    pub max_metadata_bytes: usize,
    pub offsets_retention_ms: i64,
    pub offsets_check_interval: Duration,
    pub topic: InternalTopicSettings,
    pub share: ShareSettings,
    pub share_topic: InternalTopicSettings,
}

/// A value that has to lie between two other settings.
pub(super) fn bounded(layers: &Layers, [min, name, max]: [&'static str; 3]) -> Result<i32, SettingsError> {
    let (value, allowed) = (number(layers, name), number(layers, min)..=number(layers, max));
    if allowed.contains(&value) {
        return Ok(value);
    }
    Err(layers.error(name, format!("must lie between {min} ({}) and {max} ({}).", allowed.start(), allowed.end())))
}

impl GroupSettings {
    pub(super) fn read(layers: &Layers) -> Result<Self, SettingsError> {
        const HEARTBEAT: &str = "group.consumer.heartbeat.interval.ms";
        const SESSION: &str = "group.consumer.session.timeout.ms";
        const INTERVAL: &str = "group.consumer.assignment.interval.ms";
        const PROTOCOLS: &str = "group.coordinator.rebalance.protocols";
        let heartbeat =
            ["group.consumer.min.heartbeat.interval.ms", HEARTBEAT, "group.consumer.max.heartbeat.interval.ms"];
        let session = ["group.consumer.min.session.timeout.ms", SESSION, "group.consumer.max.session.timeout.ms"];
        let interval =
            ["group.consumer.min.assignment.interval.ms", INTERVAL, "group.consumer.max.assignment.interval.ms"];
        let (heartbeat_ms, session_ms) = (bounded(layers, heartbeat)?, bounded(layers, session)?);
        if heartbeat_ms >= session_ms {
            return Err(layers.error(HEARTBEAT, format!("must be less than {SESSION}.")));
        }
        let serves = |protocol: &str| layers.value(PROTOCOLS).items().iter().any(|item| item == protocol);
        if !serves("classic") {
            return Err(layers.error(PROTOCOLS, "must include classic."));
        }
        let policy = layers.value("group.consumer.migration.policy").text().to_ascii_lowercase();
        Ok(Self {
            initial_rebalance_delay_ms: number(layers, "group.initial.rebalance.delay.ms"),
            session_timeout_ms: number(layers, "group.min.session.timeout.ms")
                ..=number(layers, "group.max.session.timeout.ms"),
            max_classic_size: number(layers, "group.max.size"),
            consumer_protocol: serves("consumer"),
            assignors: assignors(layers)?,
            consumer_heartbeat_interval_ms: heartbeat_ms,
            consumer_session_timeout_ms: session_ms,
            max_consumer_size: number(layers, "group.consumer.max.size"),
            assignment_interval_ms: bounded(layers, interval)?.into(),
            upgrades: matches!(&*policy, "upgrade" | "bidirectional"),
            downgrades: matches!(&*policy, "downgrade" | "bidirectional"),
            max_metadata_bytes: number(layers, "offset.metadata.max.bytes"),
            offsets_retention_ms: number::<i64>(layers, "offsets.retention.minutes") * 60_000,
            offsets_check_interval: Duration::from_millis(number(layers, "offsets.retention.check.interval.ms")),
            topic: InternalTopicSettings {
                partitions: number(layers, "offsets.topic.num.partitions"),
                segment_bytes: number(layers, "offsets.topic.segment.bytes"),
                codec: number(layers, "offsets.topic.compression.codec"),
            },
            share: ShareSettings::read(layers)?,
            share_topic: share::state_topic(layers),
        })
    }
}

/// Kafka also takes its assignors' class names.
fn assignors(layers: &Layers) -> Result<Vec<Assignor>, SettingsError> {
    const NAME: &str = "group.consumer.assignors";
    let parse = |item: &String| {
        let class = item
            .strip_prefix("org.apache.kafka.coordinator.group.assignor.")
            .and_then(|it| it.strip_suffix("Assignor"));
        Assignor::named(&class.unwrap_or(item).to_ascii_lowercase())
    };
    let parsed: Option<Vec<_>> = layers.value(NAME).items().iter().map(parse).collect();
    parsed.filter(|all| !all.is_empty()).ok_or_else(|| layers.error(NAME, "must list uniform, range or both."))
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::error;

    #[test]
    fn settings_that_contradict_each_other_or_name_a_plug_in_stop_the_start() {
        assert!(
            error("group.consumer.session.timeout.ms = 1000").contains("group.consumer.min.session.timeout.ms (45000)")
        );
        assert!(error("group.consumer.assignors = 'com.example.Mine'").contains("must list uniform, range or both"));
        assert!(error("group.coordinator.rebalance.protocols = 'consumer'").contains("must include classic"));
    }
}
