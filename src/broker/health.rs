//! Decides whether the broker is healthy, for `/health`, `kbroker health` and the metrics.

use super::{Broker, MirrorState, SetHealth};
use crate::log::StorageHealthError;
use crate::replication::Problem;

/// Why the health check fails. It is shown without a login, so no message may contain a path.
#[derive(Debug, thiserror::Error)]
pub enum HealthError {
    #[error(transparent)]
    Disk(#[from] StorageHealthError),
    #[error("the mirror has stopped following its source; the log says why")]
    MirrorStopped,
    /// The mirror itself works, and a restart would not help.
    #[error("the mirror's source does not answer, so the lag is not known")]
    SourceSilent,
    /// The broker itself works, but it is neither a serving leader nor an in-sync standby.
    #[error(transparent)]
    ReplicaSet(#[from] Problem),
}

pub struct Health {
    /// A fault of the broker itself comes before a problem in its set.
    pub error: Option<HealthError>,
    /// This is `None` on a single node.
    pub set: Option<SetHealth>,
}

impl Health {
    /// Returns whether the broker itself works, whatever the state of its replica set or of its source is.
    pub fn is_live(&self) -> bool {
        matches!(self.error, None | Some(HealthError::ReplicaSet(_) | HealthError::SourceSilent))
    }
}

impl Broker {
    /// Checks that the disk takes writes, that a mirror still follows its source, and that a node does its part.
    pub async fn check_health(&self) -> Health {
        let (storage, set) = self.pools.health.run(|| (self.log_manager.check_writable(), self.set_health())).await;

        let error = if let Err(error) = storage {
            Some(error.into())
        } else if let Some(MirrorState::Stopped(_)) = self.mirror_state() {
            Some(HealthError::MirrorStopped)
        } else if self.is_mirror() && self.mirror.progress.is_source_silent() {
            Some(HealthError::SourceSilent)
        } else {
            set.as_ref().and_then(|set| set.view.problem).map(HealthError::from)
        };
        Health { error, set }
    }
}
