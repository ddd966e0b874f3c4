//! Turns the settings and the bound listeners into a node of a replica set, and has that node join.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;

use super::Error;
use crate::broker::{DataDir, SetMembership};
use crate::client::TlsClient;
use crate::replication::{
    self, Address, Etcd, JoiningDir, MembershipFile, NodeSetup, ReplicationTimeouts, TcpNetwork, machine_name,
};
use crate::server::Endpoint;
use crate::settings::{ReplicationSettings, Settings};

/// Registers the node in etcd, and gives a new data directory the set's cluster id. The node's clients that use
/// TLS are added to `tls_clients`.
pub(super) async fn join(
    settings: &Settings,
    replication: &ReplicationSettings,
    sockets: &[(Endpoint, TcpListener)],
    dir: &mut DataDir,
    tls_clients: &mut Vec<TlsClient>,
) -> Result<SetMembership, Error> {
    let setup = node_setup(settings, replication, sockets, tls_clients)?;
    tracing::info!("joining the replica set {} as node {}", replication.name, settings.node_id);

    let joining_dir = JoiningDir {
        disk: dir.disk(),
        path: dir.path(),
        is_new: dir.is_new(),
        cluster_id: dir.cluster_id(),
        may_change_cluster_id: dir.is_new() && settings.cluster_id.is_none(),
    };
    let (file, cluster_id) = replication::join(&setup, &joining_dir).await.map_err(Error::new)?;
    dir.adopt_cluster_id(cluster_id);
    Ok(SetMembership { setup: Arc::new(setup), file: Arc::new(file) })
}

/// Checks that a single node may start on the directory. If the directory's set can go on without it, both would take writes
/// from the same clients.
pub(super) fn check_may_leave(dir: &DataDir) -> Result<(), Error> {
    match MembershipFile::open(dir.disk(), dir.path()).map_err(Error::new)? {
        Some(membership) if !membership.is_only_in_sync_node() => Err(Error::new(format!(
            "the data directory belongs to node {} of a replica set that may be running without it; set \
             replication.etcd.endpoints again, or set replication.force.leave=true to make this a single node for good",
            membership.node_id()
        ))),
        _ => Ok(()),
    }
}

fn node_setup(
    settings: &Settings,
    replication: &ReplicationSettings,
    sockets: &[(Endpoint, TcpListener)],
    tls_clients: &mut Vec<TlsClient>,
) -> Result<NodeSetup, Error> {
    let mut listeners = BTreeMap::new();
    for (endpoint, _) in sockets {
        listeners.entry(endpoint.listener.to_string()).or_insert_with(|| advertised_address(endpoint));
    }
    let inter_broker = &replication.inter_broker;
    let inter_broker_address = listeners.get(&inter_broker.listener).cloned();

    let timeouts = ReplicationTimeouts::new(replication.max_lag);
    let etcd = Etcd::new(replication).map_err(Error::new)?;
    let network = TcpNetwork::new(inter_broker, timeouts.failover).map_err(Error::new)?;
    tls_clients.extend(etcd.tls().cloned());
    tls_clients.extend(network.tls().cloned());
    Ok(NodeSetup {
        node_id: settings.node_id,
        rack: settings.rack.clone(),
        inter_broker: inter_broker_address.ok_or_else(|| Error::new("inter.broker.listener.name names no listener"))?,
        listeners,
        timeouts,
        store: Arc::new(etcd),
        network: Arc::new(network),
    })
}

/// Returns the address under which the other nodes, and their clients, know a listener. For one that listens on every
/// interface and advertises no host, that is the machine's name, as in Kafka.
fn advertised_address(endpoint: &Endpoint) -> Address {
    let bound_ip = endpoint.address.ip();
    let host = match endpoint.fixed_advertised_host() {
        Some(host) => host.to_owned(),
        None if bound_ip.is_unspecified() => machine_name(),
        None => bound_ip.to_string(),
    };
    Address { host, port: endpoint.advertised_port() }
}
