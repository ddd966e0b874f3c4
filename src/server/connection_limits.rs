//! Counts the open connections, in total and for each IP address, and refuses those that exceed a limit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::block_in_place;

use crate::disk::Disk;
use crate::disk::platform::descriptor_limit;
use crate::settings::NetworkSettings;

/// A fifth of the descriptors, but no more than this, is reserved for files that are open only for a moment:
/// directories, indexes and the checkpoint.
const MAX_RESERVED_DESCRIPTORS: usize = 512;

/// The limit that a new connection would exceed. Each variant holds the number of connections that count toward it.
#[derive(Debug, thiserror::Error)]
pub(super) enum TooManyConnections {
    #[error("there are {0} connections already, which is max.connections")]
    Total(usize),
    #[error("there are {0} connections already, and the other descriptors are kept for files; raise `ulimit -n`")]
    Descriptors(usize),
    #[error("that address has {0} connections already, which is max.connections.per.ip or its override")]
    PerIp(usize),
}

#[derive(Default)]
struct ConnectionCounts {
    total: usize,
    /// An address without connections has no entry.
    by_ip: HashMap<IpAddr, usize>,
}

/// `max.connections.per.ip.overrides`, with its host names resolved.
struct PerIpOverrides {
    /// The value of the setting from which `limits` was made.
    setting: Vec<(String, usize)>,
    limits: HashMap<IpAddr, usize>,
}

impl PerIpOverrides {
    /// Resolves the hosts in `setting`. This blocks on the name server.
    fn resolve(setting: &[(String, usize)]) -> Self {
        let mut limits = HashMap::new();
        for (host, limit) in setting {
            match (host.as_str(), 0).to_socket_addrs() {
                Ok(addresses) => limits.extend(addresses.map(|address| (address.ip().to_canonical(), *limit))),
                Err(error) => tracing::warn!("max.connections.per.ip.overrides has no effect for {host:?}: {error}"),
            }
        }
        Self { setting: setting.to_vec(), limits }
    }
}

/// Enforces `max.connections`, `max.connections.per.ip` and the process's limit on descriptors.
pub(super) struct ConnectionLimits {
    /// The number of descriptors that are left for connections.
    max_descriptors: usize,
    /// The lock is asynchronous because its holder may be waiting for a name server.
    overrides: tokio::sync::Mutex<PerIpOverrides>,
    counts: Mutex<ConnectionCounts>,
}

/// Keeps one connection counted until the permit is dropped.
pub(super) struct ConnectionPermit {
    limits: Arc<ConnectionLimits>,
    ip: IpAddr,
}

impl ConnectionLimits {
    pub fn new(network: &NetworkSettings) -> Self {
        let reserved_descriptors = (descriptor_limit() / 5).min(MAX_RESERVED_DESCRIPTORS);
        let file_descriptors = Disk::default().max_open_files() + reserved_descriptors;
        Self {
            max_descriptors: descriptor_limit().saturating_sub(file_descriptors),
            overrides: tokio::sync::Mutex::new(PerIpOverrides::resolve(&network.per_ip_overrides)),
            counts: Mutex::default(),
        }
    }

    /// Counts a new connection from `ip`, or fails if that would exceed a limit.
    ///
    /// Only new connections are checked, so lowering a limit closes no connection that is open.
    pub async fn acquire(
        self: &Arc<Self>,
        ip: IpAddr,
        network: &NetworkSettings,
    ) -> Result<ConnectionPermit, TooManyConnections> {
        let max_from_ip = self.max_connections_from(ip, network).await;

        let mut counts = self.counts.lock();
        if counts.total >= network.max_connections {
            return Err(TooManyConnections::Total(counts.total));
        }
        if counts.total >= self.max_descriptors {
            return Err(TooManyConnections::Descriptors(counts.total));
        }
        let open_from_ip = counts.by_ip.get(&ip).copied().unwrap_or(0);
        if open_from_ip >= max_from_ip {
            return Err(TooManyConnections::PerIp(open_from_ip));
        }

        counts.total += 1;
        counts.by_ip.insert(ip, open_from_ip + 1);
        Ok(ConnectionPermit { limits: self.clone(), ip })
    }

    /// Returns the limit for `ip`. If the overrides have changed since the last call, they are resolved again first.
    async fn max_connections_from(&self, ip: IpAddr, network: &NetworkSettings) -> usize {
        let mut overrides = self.overrides.lock().await;
        if overrides.setting != network.per_ip_overrides {
            *overrides = block_in_place(|| PerIpOverrides::resolve(&network.per_ip_overrides));
        }
        overrides.limits.get(&ip).copied().unwrap_or(network.max_connections_per_ip)
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut counts = self.limits.counts.lock();
        counts.total -= 1;
        if let Entry::Occupied(mut open_from_ip) = counts.by_ip.entry(self.ip) {
            *open_from_ip.get_mut() -= 1;
            if *open_from_ip.get() == 0 {
                open_from_ip.remove();
            }
        }
    }
}
