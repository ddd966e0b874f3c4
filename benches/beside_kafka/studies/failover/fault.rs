//! Lists what can happen to a node in a trial, and makes it happen.

use anyhow::Result;

use crate::broker::Stop;
use crate::replica_set::ReplicaSet;

/// A frozen node closes no connection, so only a timeout tells a client of it. librdkafka's default is a minute.
const SHORT_TIMEOUTS: [(&str, &str); 2] = [("request.timeout.ms", "2000"), ("socket.timeout.ms", "2000")];

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    LeaderStopped,
    LeaderSwitchedOver,
    LeaderKilled,
    LeaderFrozen,
    StandbyKilled,
    StandbyFrozen,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::LeaderStopped,
        Self::LeaderSwitchedOver,
        Self::LeaderKilled,
        Self::LeaderFrozen,
        Self::StandbyKilled,
        Self::StandbyFrozen,
    ];

    /// Returns the name that the report shows.
    pub fn name(self) -> &'static str {
        match self {
            Self::LeaderStopped => "leader stopped",
            Self::LeaderSwitchedOver => "leader switched over",
            Self::LeaderKilled => "leader killed",
            Self::LeaderFrozen => "leader frozen",
            Self::StandbyKilled => "standby killed",
            Self::StandbyFrozen => "standby frozen",
        }
    }

    /// Returns the settings of librdkafka that this fault's producer has, and the others do not.
    pub fn client_settings(self) -> &'static [(&'static str, &'static str)] {
        if self == Self::LeaderFrozen { &SHORT_TIMEOUTS } else { &[] }
    }

    /// Returns the node to which the fault is to happen.
    pub fn victim_id(self, set: &ReplicaSet) -> i32 {
        match self {
            Self::LeaderStopped | Self::LeaderSwitchedOver | Self::LeaderKilled | Self::LeaderFrozen => set.leader_id(),
            Self::StandbyKilled | Self::StandbyFrozen => set.standby_id(),
        }
    }

    pub fn inject(self, set: &mut ReplicaSet, victim_id: i32) -> Result<()> {
        match self {
            Self::LeaderStopped => set.node(victim_id).stop(Stop::Clean),
            Self::LeaderSwitchedOver => set.switch_over(),
            Self::LeaderKilled | Self::StandbyKilled => set.node(victim_id).stop(Stop::Kill),
            Self::LeaderFrozen | Self::StandbyFrozen => set.node(victim_id).process.freeze(),
        }
    }

    /// Lets the victim run again, without waiting until it is in sync.
    pub fn undo(self, set: &mut ReplicaSet, victim_id: i32) -> Result<()> {
        match self {
            Self::LeaderStopped | Self::LeaderKilled | Self::StandbyKilled => set.node(victim_id).start_again(),
            Self::LeaderSwitchedOver => Ok(()),
            Self::LeaderFrozen | Self::StandbyFrozen => set.node(victim_id).process.thaw(),
        }
    }
}
