//! The health checks. They all have the same body, and differ in what they ask of the broker for a status of 200.

use hyper::StatusCode;
use serde_json::{Value, json};

use crate::broker::{Broker, SetHealth};

#[derive(Clone, Copy)]
pub(super) enum HealthCheck {
    /// The broker works, and does its part in its replica set.
    Healthy,
    /// The broker works. A node that waits for a leader or fills itself passes this, so that nothing restarts it.
    Live,
    /// The broker takes writes. A load balancer finds the leader with this.
    Leader,
}

impl HealthCheck {
    pub fn for_path(path: &str) -> Option<Self> {
        match path {
            "/health" => Some(Self::Healthy),
            "/health/live" => Some(Self::Live),
            "/health/leader" => Some(Self::Leader),
            _ => None,
        }
    }

    pub async fn run(self, broker: &Broker) -> (StatusCode, Value) {
        let health = broker.check_health().await;
        let is_healthy = health.error.is_none();
        let may_write = health.set.as_ref().map_or(!broker.is_mirror(), |set| set.is_leader);
        let is_writable = may_write && health.is_live();

        let mut body = json!({ "healthy": is_healthy, "writable": is_writable });
        if let Some(error) = &health.error {
            body["reason"] = error.to_string().into();
        } else if broker.is_mirror() {
            body["reason"] = "a read-only mirror".into();
        }
        if let Some(set) = &health.set {
            body["role"] = set.role().into();
            body["leader"] = set.view.leader_id.into();
        }
        // A store that is down is only a warning, because restarting the broker would not help.
        if health.set.is_some() || broker.remote.is_some() {
            let set_warnings = health.set.iter().flat_map(SetHealth::warnings).map(|warning| warning.to_string());
            let backup_warning = broker.remote.as_ref().and_then(|remote| remote.backup.warning());
            body["warnings"] = set_warnings.chain(backup_warning.map(|warning| warning.to_string())).collect();
        }

        if broker.is_mirror() && is_healthy && broker.mirror_lag().is_none() {
            let mut warnings = body["warnings"].as_array().cloned().unwrap_or_default();
            warnings.push("the mirror's lag is not known; `kbroker mirror status` says why".into());
            body["warnings"] = warnings.into();
        }

        let passes = match self {
            Self::Healthy => is_healthy,
            Self::Live => health.is_live(),
            Self::Leader => is_writable,
        };
        (if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, body)
    }
}
