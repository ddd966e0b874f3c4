//! Counts connections, in all and for each address, and refuses those over a limit.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::block_in_place;

use crate::disk::Disk;
use crate::disk::platform::descriptor_limit;
use crate::settings::NetworkSettings;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refused {
    #[error("there are {0} connections already, which is max.connections")]
    Total(usize),
    #[error("there are {0} connections already, and the other descriptors are kept for files; raise `ulimit -n`")]
    Descriptors(usize),
    #[error("that address has {0} connections already, which is its limit")]
    Address(usize),
}

#[derive(Default)]
struct Counts {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// `max.connections.per.ip.overrides` as it was last seen, and the addresses that it stands for.
#[derive(Default)]
struct Exceptions {
    written: Vec<(String, usize)>,
    limits: HashMap<IpAddr, usize>,
}

impl Exceptions {
    /// Blocks.
    fn resolve(written: &[(String, usize)]) -> Self {
        let mut limits = HashMap::new();
        for (host, limit) in written {
            match (host.as_str(), 0).to_socket_addrs() {
                Ok(addresses) => limits.extend(addresses.map(|address| (address.ip().to_canonical(), *limit))),
                Err(error) => tracing::warn!("max.connections.per.ip.overrides has no effect for {host:?}: {error}"),
            }
        }
        Self { written: written.to_vec(), limits }
    }
}

pub(super) struct Admission {
    max_by_descriptors: usize,
    /// Its holder may be waiting for a name server.
    exceptions: tokio::sync::Mutex<Exceptions>,
    counts: Mutex<Counts>,
}

/// A connection's place, given back when it is dropped.
pub(super) struct Seat {
    admission: Arc<Admission>,
    address: IpAddr,
}

impl Admission {
    pub fn new(network: &NetworkSettings) -> Self {
        // The reserve is for what is open only for a moment: directories, indexes, the checkpoint.
        let reserve = (descriptor_limit() / 5).min(512);
        Self {
            max_by_descriptors: descriptor_limit().saturating_sub(Disk::default().max_open_files() + reserve),
            exceptions: Exceptions::resolve(&network.per_ip_overrides).into(),
            counts: Mutex::default(),
        }
    }

    async fn limit_of(&self, address: IpAddr, network: &NetworkSettings) -> usize {
        let mut exceptions = self.exceptions.lock().await;
        if exceptions.written != network.per_ip_overrides {
            *exceptions = block_in_place(|| Exceptions::resolve(&network.per_ip_overrides));
        }
        exceptions.limits.get(&address).copied().unwrap_or(network.max_connections_per_ip)
    }

    /// A lowered limit closes no connection that is open.
    pub async fn admit(self: &Arc<Self>, address: IpAddr, network: &NetworkSettings) -> Result<Seat, Refused> {
        let max_from_there = self.limit_of(address, network).await;
        let mut counts = self.counts.lock();
        let from_there = counts.by_address.get(&address).copied().unwrap_or(0);
        if counts.total >= network.max_connections {
            return Err(Refused::Total(counts.total));
        }
        if counts.total >= self.max_by_descriptors {
            return Err(Refused::Descriptors(counts.total));
        }
        if from_there >= max_from_there {
            return Err(Refused::Address(from_there));
        }
        counts.total += 1;
        counts.by_address.insert(address, from_there + 1);
        Ok(Seat { admission: self.clone(), address })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut counts = self.admission.counts.lock();
        counts.total -= 1;
        if let Some(left @ 2..) = counts.by_address.remove(&self.address) {
            counts.by_address.insert(self.address, left - 1);
        }
    }
}
