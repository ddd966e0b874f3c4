//! The settings of a share group as typed fields.

use super::error::SettingsError;
use super::group_coordinator::{BoundedSetting, InternalTopicSettings, NO_COMPRESSION};
use super::layers::Layers;
use super::replication::number_in_replica_set;
use super::value::{Value, parse_by_duration_ms};

/// Names the broker setting `group.share.<name>` and the two settings that bound it.
macro_rules! bounded_setting {
    ($name:literal) => {
        BoundedSetting {
            name: concat!("group.share.", $name),
            min: concat!("group.share.min.", $name),
            max: concat!("group.share.max.", $name),
        }
    };
}

const ASSIGNORS: &str = "group.share.assignors";
const HEARTBEAT_INTERVAL: BoundedSetting = bounded_setting!("heartbeat.interval.ms");
const SESSION_TIMEOUT: BoundedSetting = bounded_setting!("session.timeout.ms");
const ASSIGNMENT_INTERVAL: BoundedSetting = bounded_setting!("assignment.interval.ms");
const RECORD_LOCK_DURATION: BoundedSetting = bounded_setting!("record.lock.duration.ms");
const DELIVERY_COUNT_LIMIT: BoundedSetting = bounded_setting!("delivery.count.limit");
const MAX_RECORD_LOCKS: BoundedSetting = bounded_setting!("partition.max.record.locks");

/// Where a share group starts in a partition that it has not read before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    /// The group starts this many milliseconds before the current time.
    ByDuration(i64),
}

/// The broker's settings for share groups, possibly with the overrides of one group applied.
#[derive(Clone, Copy, Debug)]
pub struct ShareSettings {
    pub heartbeat_interval_ms: i32,
    pub session_timeout_ms: i32,
    /// The shortest time between two assignments of a large group.
    pub assignment_interval_ms: i64,
    /// The duration of a member's acquisition lock on a record.
    pub record_lock_duration_ms: i32,
    /// The number of deliveries after which a record is archived.
    pub delivery_count_limit: i16,
    /// The limit on the in-flight offsets of one partition.
    pub max_in_flight: i64,
    pub auto_offset_reset: OffsetReset,
    /// Whether `share.isolation.level` is `read_committed`.
    pub read_committed: bool,
    /// Whether members may renew their acquisition locks.
    pub renew_enabled: bool,
    /// The limit on the members of one group. A group cannot override it.
    pub max_members: usize,
    /// The limit on the broker's share sessions. A group cannot override it.
    pub max_sessions: usize,
    /// The limit on the partitions in all share sessions. A group cannot override it.
    pub max_session_partitions: usize,
    /// The limit on the delivery state of all groups. A group cannot override it.
    pub max_state_entries: usize,
}

impl ShareSettings {
    /// Returns the settings of a share group without overrides.
    pub(super) fn read(layers: &Layers) -> Result<Self, SettingsError> {
        if !is_only_the_simple_assignor(layers.value(ASSIGNORS).items()) {
            return Err(layers.error(ASSIGNORS, "must be simple."));
        }

        let settings = Self {
            heartbeat_interval_ms: HEARTBEAT_INTERVAL.read(layers)?,
            session_timeout_ms: SESSION_TIMEOUT.read(layers)?,
            assignment_interval_ms: ASSIGNMENT_INTERVAL.read(layers)?.into(),
            record_lock_duration_ms: RECORD_LOCK_DURATION.read(layers)?,
            delivery_count_limit: DELIVERY_COUNT_LIMIT.read(layers)? as i16,
            max_in_flight: MAX_RECORD_LOCKS.read(layers)?.into(),
            // The broker has no setting for the next three fields. Only a group's overrides change them.
            auto_offset_reset: OffsetReset::Latest,
            read_committed: false,
            renew_enabled: true,
            max_members: layers.number("group.share.max.size"),
            max_sessions: layers.number("group.share.max.share.sessions"),
            max_session_partitions: layers.number("group.share.max.session.partitions"),
            max_state_entries: layers.number("group.share.max.state.entries"),
        };
        if settings.heartbeat_interval_ms >= settings.session_timeout_ms {
            return Err(layers.error(HEARTBEAT_INTERVAL.name, format!("must be less than {}.", SESSION_TIMEOUT.name)));
        }
        Ok(settings)
    }

    /// Applies a group's overrides. `override_of` returns only values that are valid and within the broker's bounds, so
    /// the casts below lose nothing.
    pub(super) fn apply_overrides(&mut self, override_of: impl Fn(&str) -> Option<Value>) {
        let integer = |name| override_of(name).map(|value| value.integer());

        // If the two times contradict each other, the group gets the broker's values for both.
        let heartbeat_ms = integer("share.heartbeat.interval.ms").map_or(self.heartbeat_interval_ms, |ms| ms as i32);
        let session_ms = integer("share.session.timeout.ms").map_or(self.session_timeout_ms, |ms| ms as i32);
        if heartbeat_ms < session_ms {
            self.heartbeat_interval_ms = heartbeat_ms;
            self.session_timeout_ms = session_ms;
        }

        if let Some(interval_ms) = integer("share.assignment.interval.ms") {
            self.assignment_interval_ms = interval_ms;
        }
        if let Some(duration_ms) = integer("share.record.lock.duration.ms") {
            self.record_lock_duration_ms = duration_ms as i32;
        }
        if let Some(limit) = integer("share.delivery.count.limit") {
            self.delivery_count_limit = limit as i16;
        }
        if let Some(limit) = integer("share.partition.max.record.locks") {
            self.max_in_flight = limit;
        }
        if let Some(strategy) = override_of("share.auto.offset.reset") {
            self.auto_offset_reset = OffsetReset::from_strategy(strategy.text());
        }
        if let Some(level) = override_of("share.isolation.level") {
            self.read_committed = level.text() == "read_committed";
        }
        if let Some(enabled) = override_of("share.renew.acknowledge.enable") {
            self.renew_enabled = enabled.is_true();
        }
    }
}

impl OffsetReset {
    /// Converts a validated value of `share.auto.offset.reset`.
    fn from_strategy(strategy: &str) -> Self {
        if strategy == "earliest" {
            return Self::Earliest;
        }
        parse_by_duration_ms(strategy).map_or(Self::Latest, Self::ByDuration)
    }
}

/// Kafka accepts the assignor's name or the name of its Java class.
fn is_only_the_simple_assignor(assignors: &[String]) -> bool {
    matches!(assignors, [name] if name == "simple" || name.ends_with(".assignor.SimpleAssignor"))
}

/// Returns the settings for creating `__share_group_state`.
pub(super) fn read_state_topic_settings(layers: &Layers) -> InternalTopicSettings {
    InternalTopicSettings {
        partitions: layers.number("share.coordinator.state.topic.num.partitions"),
        segment_bytes: layers.number("share.coordinator.state.topic.segment.bytes"),
        codec: NO_COMPRESSION,
        replication_factor: number_in_replica_set(layers, "share.coordinator.state.topic.replication.factor"),
        min_in_sync: number_in_replica_set(layers, "share.coordinator.state.topic.min.isr"),
    }
}
