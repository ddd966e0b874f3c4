//! Writes the metrics that only a node of a replica set has. A value that the node does not know has no series.

use std::fmt;

use prometheus_client::encoding::EncodeGaugeValue;
use prometheus_client::metrics::MetricType;

use super::encode::MetricsWriter;
use crate::broker::SetHealth;
use crate::replication::{Node, NodeView};

pub(super) fn write_replica_set(out: &mut MetricsWriter<'_>, own_node: &Node, set: &SetHealth) -> fmt::Result {
    let view = &set.view;
    out.gauge("kbroker_replication_leader", "1 if this node serves as the leader.", u64::from(set.is_leader))?;
    let help = "1 if this node's last request to etcd was answered.";
    out.gauge("kbroker_replication_etcd_reachable", help, u64::from(view.reaches_etcd))?;

    if let Some(epoch) = set.epoch {
        out.gauge("kbroker_replication_epoch", "Every change of the leader raises this.", i64::from(epoch.0))?;
        out.gauge("kbroker_replication_registered_nodes", "Nodes of the set, running or not.", view.nodes.len())?;
    }
    if let Some(count) = set.in_sync_count {
        out.gauge("kbroker_replication_in_sync_nodes", "Nodes that have every acknowledged write.", count)?;
    }
    if let Some(partitions) = set.partitions {
        let help = "Partitions with fewer nodes in sync than their replication factor.";
        out.gauge("kbroker_replication_under_replicated_partitions", help, partitions.under_replicated)?;
        let help = "Partitions with fewer nodes in sync than their min.insync.replicas.";
        out.gauge("kbroker_replication_under_min_isr_partitions", help, partitions.under_min_isr)?;
    }

    let is_in_sync = |node: &NodeView| set.is_in_sync(node).map(u64::from);
    write_node_gauge(out, set, "kbroker_replication_node_in_sync", "1 if the node is in sync.", is_in_sync)?;
    let is_live = |node: &NodeView| set.is_live(node).map(u64::from);
    write_node_gauge(out, set, "kbroker_replication_node_live", "1 if the leader is in contact with it.", is_live)?;
    let lag_offsets = |node: &NodeView| own_node.lag_offsets(node.id());
    write_node_gauge(out, set, "kbroker_replication_node_lag", "Offsets that it lacks.", lag_offsets)?;
    let lag_seconds = |node: &NodeView| node.lag_time.map(|lag| lag.as_secs_f64());
    write_node_gauge(out, set, "kbroker_replication_node_lag_seconds", "Time since it had everything.", lag_seconds)
}

/// Writes a family that has one series for each node whose value is known.
fn write_node_gauge<Value: EncodeGaugeValue>(
    out: &mut MetricsWriter<'_>,
    set: &SetHealth,
    name: &str,
    help: &str,
    value_of: impl Fn(&NodeView) -> Option<Value>,
) -> fmt::Result {
    let mut family = out.family(name, help, MetricType::Gauge)?;
    for node in &set.view.nodes {
        if let Some(value) = value_of(node) {
            family.encode_family(&[("node", node.id())])?.encode_gauge(&value)?;
        }
    }
    Ok(())
}
