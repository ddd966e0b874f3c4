//! The settings of a share group as typed fields.

use super::broker::number;
use super::error::SettingsError;
use super::group_coordinator::{InternalTopicSettings, bounded};
use super::layers::Layers;
use super::value::{Value, duration_ms};

/// Where a share group begins in a partition that is new to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    /// This many milliseconds back.
    Ago(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct ShareSettings {
    pub heartbeat_interval_ms: i32,
    pub session_timeout_ms: i32,
    pub assignment_interval_ms: i64,
    pub lock_ms: i32,
    pub delivery_limit: i16,
    /// Offsets of one partition.
    pub max_in_flight: i64,
    pub reset: OffsetReset,
    pub reads_committed: bool,
    pub renews: bool,
    /// These two are the broker's alone.
    pub max_members: usize,
    pub max_sessions: usize,
}

macro_rules! bounded {
    ($layers:ident, $name:literal) => {
        bounded(
            $layers,
            [concat!("group.share.min.", $name), concat!("group.share.", $name), concat!("group.share.max.", $name)],
        )?
    };
}

impl ShareSettings {
    pub(super) fn read(layers: &Layers) -> Result<Self, SettingsError> {
        const ASSIGNORS: &str = "group.share.assignors";
        if !matches!(layers.value(ASSIGNORS).items(), [name] if name == "simple" || name.ends_with(".assignor.SimpleAssignor"))
        {
            return Err(layers.error(ASSIGNORS, "must be simple."));
        }
        let settings = Self {
            heartbeat_interval_ms: bounded!(layers, "heartbeat.interval.ms"),
            session_timeout_ms: bounded!(layers, "session.timeout.ms"),
            assignment_interval_ms: bounded!(layers, "assignment.interval.ms").into(),
            lock_ms: bounded!(layers, "record.lock.duration.ms"),
            delivery_limit: bounded!(layers, "delivery.count.limit") as i16,
            max_in_flight: bounded!(layers, "partition.max.record.locks").into(),
            reset: OffsetReset::Latest,
            reads_committed: false,
            renews: true,
            max_members: number(layers, "group.share.max.size"),
            max_sessions: number(layers, "group.share.max.share.sessions"),
        };
        if settings.heartbeat_interval_ms >= settings.session_timeout_ms {
            return Err(
                layers.error("group.share.heartbeat.interval.ms", "must be less than group.share.session.timeout.ms.")
            );
        }
        Ok(settings)
    }

    /// With a group's own values, which are valid.
    pub(super) fn with(self, own: impl Fn(&str) -> Option<Value>) -> Self {
        let number = |name, otherwise: i64| own(name).map_or(otherwise, |value| value.integer());
        let heartbeat_ms = number("share.heartbeat.interval.ms", self.heartbeat_interval_ms.into()) as i32;
        let session_ms = number("share.session.timeout.ms", self.session_timeout_ms.into()) as i32;
        let (heartbeat_interval_ms, session_timeout_ms) = if heartbeat_ms < session_ms {
            (heartbeat_ms, session_ms)
        } else {
            (self.heartbeat_interval_ms, self.session_timeout_ms)
        };
        let reset = own("share.auto.offset.reset").unwrap_or_default();
        Self {
            heartbeat_interval_ms,
            session_timeout_ms,
            assignment_interval_ms: number("share.assignment.interval.ms", self.assignment_interval_ms),
            lock_ms: number("share.record.lock.duration.ms", self.lock_ms.into()) as i32,
            delivery_limit: number("share.delivery.count.limit", self.delivery_limit.into()) as i16,
            max_in_flight: number("share.partition.max.record.locks", self.max_in_flight),
            reset: match reset.text() {
                "earliest" => OffsetReset::Earliest,
                text => text.strip_prefix("by_duration:").and_then(duration_ms).map_or(self.reset, OffsetReset::Ago),
            },
            reads_committed: own("share.isolation.level").is_some_and(|level| level.text() == "read_committed"),
            renews: own("share.renew.acknowledge.enable").is_none_or(|value| value.is_true()),
            ..self
        }
    }
}

pub(super) fn state_topic(layers: &Layers) -> InternalTopicSettings {
    InternalTopicSettings {
        partitions: number(layers, "share.coordinator.state.topic.num.partitions"),
        segment_bytes: number(layers, "share.coordinator.state.topic.segment.bytes"),
        codec: 0,
    }
}
