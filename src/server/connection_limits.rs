//! Counts the open connections, in total and for each IP address, and refuses those that exceed a limit.
//!
//! One address cannot take all connections, because the last few are kept for addresses that have few. That reserve is
//! small, since behind a proxy all clients share one address. It does not apply to an address for which the operator
//! has set a limit.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::block_in_place;

use crate::broker::ConnectionCaps;
use crate::settings::NetworkSettings;

/// The last of this many parts of the connections is kept for addresses that have few.
const PARTS_PER_RESERVE: usize = 20;
/// The reserve is no larger than this, which is enough for ten addresses.
const MAX_RESERVED_CONNECTIONS: usize = 100;
/// An address with fewer connections than this may use that reserve. This is enough for a few clients.
const FEW_CONNECTIONS: usize = 10;
/// This value of `max.connections.per.ip`, which is its default, means that there is no limit.
const NO_LIMIT_PER_IP: usize = i32::MAX as usize;

/// The limit that a new connection would exceed. Each variant holds the number of connections that count toward it.
#[derive(Debug, thiserror::Error)]
pub(super) enum TooManyConnections {
    #[error("there are {0} connections already, which is max.connections")]
    Total(usize),
    #[error("there are {0} connections already, and the other descriptors are kept for files; raise `ulimit -n`")]
    Descriptors(usize),
    #[error("that address has {0} connections already, which is max.connections.per.ip or its override")]
    PerIp(usize),
    #[error(
        "that address has {0} connections already, and the rest are kept for other addresses; \
         raise max.connections, or set max.connections.per.ip"
    )]
    ShareOfTotal(usize),
    #[error(
        "that address has {0} connections already, and the other descriptors are kept for files and other addresses; \
         raise `ulimit -n`"
    )]
    ShareOfDescriptors(usize),
}

#[derive(Default)]
struct ConnectionCounts {
    total: usize,
    /// An address without connections has no entry.
    by_ip: HashMap<IpAddr, usize>,
    /// For each count in `by_ip`, this is the number of addresses that have it.
    addresses_by_count: BTreeMap<usize, usize>,
}

impl ConnectionCounts {
    fn open_from(&self, ip: IpAddr) -> usize {
        self.by_ip.get(&ip).copied().unwrap_or(0)
    }

    /// Changes the number of connections from `ip`, and shows the new counts in `caps`.
    fn set(&mut self, ip: IpAddr, count: usize, caps: &ConnectionCaps) {
        if let Some(old_count) = self.by_ip.remove(&ip) {
            self.total -= old_count;
            let addresses = self.addresses_by_count.entry(old_count).or_default();
            *addresses -= 1;
            if *addresses == 0 {
                self.addresses_by_count.remove(&old_count);
            }
        }
        if count > 0 {
            self.total += count;
            self.by_ip.insert(ip, count);
            *self.addresses_by_count.entry(count).or_default() += 1;
        }

        caps.total.set_used(self.total);
        caps.per_ip.set_used(self.addresses_by_count.keys().next_back().copied().unwrap_or(0));
    }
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
    caps: ConnectionCaps,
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
    pub fn new(caps: ConnectionCaps, network: &NetworkSettings) -> Self {
        Self {
            caps,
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
        let open_from_ip = counts.open_from(ip);
        if let Err(error) = self.check_total(counts.total, network) {
            self.caps.total.refusals.add(1);
            return Err(error);
        }
        if let Some(max_from_ip) = max_from_ip {
            if open_from_ip >= max_from_ip {
                self.caps.per_ip.refusals.add(1);
                return Err(TooManyConnections::PerIp(open_from_ip));
            }
        } else if let Err(error) = self.check_reserve(counts.total, open_from_ip, network) {
            self.caps.total.refusals.add(1);
            return Err(error);
        }

        counts.set(ip, open_from_ip + 1, &self.caps);
        Ok(ConnectionPermit { limits: self.clone(), ip })
    }

    /// Fails if there is no room beside `total` open connections.
    fn check_total(&self, total: usize, network: &NetworkSettings) -> Result<(), TooManyConnections> {
        if total >= network.max_connections {
            return Err(TooManyConnections::Total(total));
        }
        if total >= self.caps.max_descriptors {
            return Err(TooManyConnections::Descriptors(total));
        }
        Ok(())
    }

    /// Fails if only the reserve is left, and an address with `open_from_ip` connections may not use it.
    fn check_reserve(
        &self,
        total: usize,
        open_from_ip: usize,
        network: &NetworkSettings,
    ) -> Result<(), TooManyConnections> {
        let limit = network.max_connections.min(self.caps.max_descriptors);
        let reserve = (limit / PARTS_PER_RESERVE).min(MAX_RESERVED_CONNECTIONS);
        if total < limit - reserve || open_from_ip < FEW_CONNECTIONS {
            Ok(())
        } else if limit == network.max_connections {
            Err(TooManyConnections::ShareOfTotal(open_from_ip))
        } else {
            Err(TooManyConnections::ShareOfDescriptors(open_from_ip))
        }
    }

    /// Returns the limit for `ip`, if the operator has set one. If the overrides have changed since the last call, they
    /// are resolved again first.
    async fn max_connections_from(&self, ip: IpAddr, network: &NetworkSettings) -> Option<usize> {
        let mut overrides = self.overrides.lock().await;
        if overrides.setting != network.per_ip_overrides {
            *overrides = block_in_place(|| PerIpOverrides::resolve(&network.per_ip_overrides));
        }
        let limit_for_all = Some(network.max_connections_per_ip).filter(|limit| *limit != NO_LIMIT_PER_IP);
        overrides.limits.get(&ip).copied().or(limit_for_all)
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut counts = self.limits.counts.lock();
        let open_from_ip = counts.open_from(self.ip);
        counts.set(self.ip, open_from_ip - 1, &self.limits.caps);
    }
}
