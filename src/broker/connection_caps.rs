//! The caps on open connections, as the metrics show them. The network layer enforces them and keeps their use.

use std::sync::Arc;

use super::Broker;
use crate::disk::Disk;
use crate::disk::platform::descriptor_limit;
use crate::metrics::{Cap, Caps};
use crate::settings::NetworkSettings;

/// A fifth of the descriptors, but no more than this, is reserved for files that are open only for a moment:
/// directories, indexes and the checkpoint.
const MAX_RESERVED_DESCRIPTORS: usize = 512;

#[derive(Clone)]
pub struct ConnectionCaps {
    /// The limit of this cap is `max.connections`, or `max_descriptors` if that is less.
    pub total: Arc<Cap>,
    /// The use of this cap is the most connections that one address has.
    pub per_ip: Arc<Cap>,
    /// The number of descriptors that are left for connections.
    pub max_descriptors: usize,
}

impl Broker {
    /// Returns the caps on connections. The first call, which the network layer makes as it starts, registers them.
    pub fn connection_caps(&self) -> &ConnectionCaps {
        let register = || ConnectionCaps::new(&self.log_manager.caps, &self.config.current().network);
        self.clients.connection_caps.get_or_init(register)
    }
}

impl ConnectionCaps {
    fn new(caps: &Caps, network: &NetworkSettings) -> Self {
        let reserved_descriptors = (descriptor_limit() / 5).min(MAX_RESERVED_DESCRIPTORS);
        let file_descriptors = Disk::default().max_open_files() + reserved_descriptors;
        let connection_caps = Self {
            total: caps.register("max.connections", 0),
            per_ip: caps.register("max.connections.per.ip", 0),
            max_descriptors: descriptor_limit().saturating_sub(file_descriptors),
        };
        connection_caps.set_limits(network);
        connection_caps
    }

    /// Follows a change of the dynamic settings.
    pub(super) fn set_limits(&self, network: &NetworkSettings) {
        self.total.set_limit(network.max_connections.min(self.max_descriptors));
        self.per_ip.set_limit(network.max_connections_per_ip);
    }
}
