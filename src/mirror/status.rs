//! Combines the errors of single topics and partitions into the mirror's state, and logs that state and the lag.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::broker::{Broker, MirrorState};
use crate::protocol::{TopicIdPartition, Uuid};

/// An error expires after this long. An error that persists is reported again within this time.
const ERROR_LIFETIME: Duration = Duration::from_secs(15);
const LAG_LOG_INTERVAL: Duration = Duration::from_secs(10);
/// `warn_once` remembers this many warnings, and drops all further ones.
const MAX_WARNINGS: usize = 1000;
/// The error of a whole topic is stored under this partition index.
const WHOLE_TOPIC: i32 = -1;

struct ReportedError {
    /// The state is `Retrying` or `Stopped`, and has the reason.
    state: MirrorState,
    reported_at: Instant,
}

struct LoggedLag {
    lag: i64,
    logged_at: Instant,
}

/// Collects errors from the fetchers and the refresh task.
#[derive(Default)]
pub(super) struct StatusReporter {
    errors: Mutex<BTreeMap<TopicIdPartition, ReportedError>>,
    logged_warnings: Mutex<HashSet<String>>,
    last_logged_lag: Mutex<Option<LoggedLag>>,
}

impl StatusReporter {
    pub fn set_partition_error(&self, partition: TopicIdPartition, state: MirrorState) {
        self.errors.lock().insert(partition, ReportedError { state, reported_at: Instant::now() });
    }

    pub fn clear_partition_error(&self, partition: TopicIdPartition) {
        self.errors.lock().remove(&partition);
    }

    /// Reports a retriable error of a whole topic. Such an error is never cleared, and only expires.
    pub fn set_topic_error(&self, topic_id: Uuid, reason: String) {
        self.set_partition_error(TopicIdPartition::new(topic_id, WHOLE_TOPIC), MirrorState::Retrying(reason));
    }

    /// Logs a warning, unless the same text was logged before.
    pub fn warn_once(&self, warning: String) {
        let mut logged = self.logged_warnings.lock();
        if logged.len() < MAX_WARNINGS && logged.insert(warning.clone()) {
            tracing::warn!("mirror: {warning}");
        }
    }

    /// Sets the mirror's state to the worst among `refresh_state`, which is the outcome of the last refresh, and the
    /// current errors. A change of the state is logged.
    pub fn publish(&self, broker: &Broker, refresh_state: MirrorState) {
        let state = self.worst_state(refresh_state);
        let previous = std::mem::replace(&mut *broker.mirror.state.lock(), state.clone());
        if state != previous {
            match &state {
                MirrorState::Stopped(reason) => tracing::error!("mirror: stopped, since {reason}"),
                MirrorState::Retrying(reason) => tracing::warn!("mirror: {reason}; trying again"),
                MirrorState::Running | MirrorState::Starting => tracing::info!("mirror: following the source"),
            }
        }

        let knows_lag = !broker.mirror.source_offsets.is_empty();
        if state == MirrorState::Running && knows_lag {
            self.log_lag_if_due(broker);
        }
    }

    /// Drops the expired errors, and returns the worst state. Among equally bad states, the first one wins.
    fn worst_state(&self, refresh_state: MirrorState) -> MirrorState {
        let mut errors = self.errors.lock();
        errors.retain(|_, error| error.reported_at.elapsed() < ERROR_LIFETIME);

        let mut worst = &refresh_state;
        for error in errors.values() {
            if severity(&error.state) > severity(worst) {
                worst = &error.state;
            }
        }
        worst.clone()
    }

    /// Logs the lag at most once an interval, and not while the lag stays at zero.
    fn log_lag_if_due(&self, broker: &Broker) {
        let mut last_logged = self.last_logged_lag.lock();
        let lag = broker.mirror_lag();
        if let Some(last) = &*last_logged {
            let is_still_caught_up = lag == 0 && last.lag == 0;
            if is_still_caught_up || last.logged_at.elapsed() < LAG_LOG_INTERVAL {
                return;
            }
        }
        tracing::info!("mirror: the lag is {lag} offsets");
        *last_logged = Some(LoggedLag { lag, logged_at: Instant::now() });
    }
}

fn severity(state: &MirrorState) -> u8 {
    match state {
        MirrorState::Running => 0,
        MirrorState::Starting | MirrorState::Retrying(_) => 1,
        MirrorState::Stopped(_) => 2,
    }
}
