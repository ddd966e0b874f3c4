//! The caps on what administrators store in the metadata log.

use std::sync::Arc;

use crate::metrics::{Cap, Caps};
use crate::settings::Settings;

#[derive(Clone)]
pub struct MetadataCaps {
    pub acls: Arc<Cap>,
    pub scram_credentials: Arc<Cap>,
    pub quota_entities: Arc<Cap>,
    pub configured_groups: Arc<Cap>,
}

impl MetadataCaps {
    /// Registers caps that have no room yet. Their limits are known only once the metadata log has been read, since
    /// that log holds the dynamic settings.
    pub(super) fn register(caps: &Caps) -> Self {
        Self {
            acls: caps.register("max.acls", 0),
            scram_credentials: caps.register("max.scram.credentials", 0),
            quota_entities: caps.register("max.quota.entities", 0),
            configured_groups: caps.register("max.configured.groups", 0),
        }
    }

    pub(super) fn set_limits(&self, settings: &Settings) {
        self.acls.set_limit(settings.max_acls);
        self.scram_credentials.set_limit(settings.max_scram_credentials);
        self.quota_entities.set_limit(settings.max_quota_entities);
        self.configured_groups.set_limit(settings.max_configured_groups);
    }
}
