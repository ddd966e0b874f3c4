//! The times after which the nodes of a set act. All of them follow from `replica.lag.time.max.ms`.

use std::time::Duration;

/// A standby waits this much longer for its leader than the leader does for the standby.
const FAILOVER_MARGIN: Duration = Duration::from_secs(1);
const HEARTBEATS_PER_MAX_LAG: u32 = 5;
const MAX_LAG_FOR_STORE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub struct ReplicationTimeouts {
    /// A leader that has nothing to send answers a standby after this time.
    pub heartbeat: Duration,
    /// The leader drops a standby that is silent for this long, or that takes this long to copy a round.
    pub max_lag: Duration,
    /// A standby tries to replace a leader that is silent for this long. It is longer than `max_lag`, so that a broken
    /// link between two nodes costs the set the standby and not the leader.
    pub failover: Duration,
}

impl ReplicationTimeouts {
    pub fn new(max_lag: Duration) -> Self {
        Self { heartbeat: max_lag / HEARTBEATS_PER_MAX_LAG, max_lag, failover: max_lag + FAILOVER_MARGIN }
    }

    /// Returns the timeouts with which a node joins its set and reads etcd. They do not grow beyond the defaults, so that
    /// patience with slow standbys does not slow down a start.
    pub fn for_store(self) -> Self {
        if self.max_lag <= MAX_LAG_FOR_STORE { self } else { Self::new(MAX_LAG_FOR_STORE) }
    }
}
