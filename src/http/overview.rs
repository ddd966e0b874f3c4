//! The console's routes for the broker as a whole and for its clients.

use serde_json::{Value, json};

use super::request::{HttpError, RequestContext};
use crate::api;
use crate::backup::{Backup, BackupState};
use crate::broker::{Broker, ConnectionInfo, MirrorState, Warning};
use crate::disk::DiskSpace;
use crate::protocol::Message;
use crate::protocol::messages::fetch::FetchRequest;
use crate::protocol::messages::produce::ProduceRequest;
use crate::replication::NodeView;
use crate::security::{Operation, Resource};

/// Serves `/api/overview`. The figures for traffic and syncs are running totals, from which the console computes rates.
pub(super) fn overview(context: &RequestContext<'_>) -> Result<Value, HttpError> {
    let RequestContext { broker, access, server, .. } = context;
    access.check(Operation::Describe, Resource::Cluster)?;

    let topics = broker.topics.all();
    let logs = || topics.iter().flat_map(|topic| &topic.partitions);
    let totals_of = |api_key| broker.traffic.as_ref().map(|metrics| metrics.totals(api_key)).unwrap_or_default();
    let DiskSpace { total_bytes: disk_bytes, free_bytes } =
        broker.log_manager.disk().space(broker.log_manager.root()).unwrap_or_default();
    let syncs = broker.log_manager.stats.sync_times.snapshot();
    // Only the leader of a replica set knows the groups.
    let group_count =
        broker.coordinators().ok().map(|coordinators| coordinators.groups.inspect(|groups, _| groups.count()));
    Ok(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cluster": *broker.cluster_id,
        "node": broker.settings.node_id,
        "durability": broker.config.current().topic_defaults.durability.to_string(),
        "seconds": server.started.elapsed().as_secs_f64(),
        "topics": topics.len(),
        "partitions": logs().count(),
        "groups": group_count,
        "connections": broker.clients.count(),
        "stored": logs().map(|log| log.size()).sum::<u64>(),
        "disk": disk_bytes,
        "free": free_bytes,
        "produced": totals_of(ProduceRequest::KEY).received_bytes,
        "fetched": totals_of(FetchRequest::KEY).sent_bytes,
        "requests": api::served().map(|(api_key, _)| totals_of(api_key).durations.count()).sum::<u64>(),
        "mirror": broker.mirror_state().map(|state| mirror_summary(broker, state)),
        "replicaSet": replica_set_summary(broker),
        "backup": broker.remote.as_ref().map(|remote| backup_summary(&remote.backup)),
        "syncs": syncs.count(),
        "syncSeconds": syncs.sum_seconds(),
    }))
}

fn mirror_summary(broker: &Broker, state: MirrorState) -> Value {
    let label = match state {
        MirrorState::Starting => "starting",
        MirrorState::Running => "following",
        MirrorState::Retrying(_) => "held up",
        MirrorState::Stopped(_) => "stopped",
    };
    let reason = match state {
        MirrorState::Starting | MirrorState::Running => None,
        MirrorState::Retrying(reason) | MirrorState::Stopped(reason) => Some(reason),
    };
    let report = broker.mirror.progress.report();
    json!({
        "state": label,
        "why": reason,
        "lag": broker.mirror_lag(),
        "notCopied": first_lines(report.not_copied),
        "caveats": first_lines(report.caveats),
    })
}

/// Shortens one list of a mirror's report to what the console has room for.
fn first_lines(mut lines: Vec<String>) -> Vec<String> {
    const MAX_LINES: usize = 10;

    if lines.len() > MAX_LINES {
        lines.truncate(MAX_LINES);
        lines.push("and more, which `kbroker mirror status` lists".into());
    }
    lines
}

fn backup_summary(backup: &Backup) -> Value {
    let status = backup.status();
    let cause = match &status.state {
        BackupState::Failing(cause) | BackupState::Refused(cause) => Some(cause),
        _ => None,
    };
    json!({
        "state": status.state.name(),
        "ageSeconds": status.age().map(|age| age.as_secs()),
        "warning": backup.warning().map(|warning| warning.to_string()),
        "why": cause,
    })
}

/// Returns `None` on a single node. In the summary, null stands for what this node does not know.
fn replica_set_summary(broker: &Broker) -> Option<Value> {
    let own_node = broker.replica.as_ref()?;
    let set = broker.set_health()?;
    let node_row = |node: &NodeView| {
        let role = match set.is_live(node) {
            _ if set.view.leader_id == Some(node.id()) => Some("leader"),
            Some(true) => Some("standby"),
            Some(false) => Some("down"),
            None => None,
        };
        json!({
            "id": node.id(),
            "address": node.registration.inter_broker.to_string(),
            "rack": node.registration.rack,
            "role": role,
            "isInSync": set.is_in_sync(node),
            "lagOffsets": own_node.lag_offsets(node.id()),
            "lagSeconds": node.lag_time.map(|lag| lag.as_secs()),
        })
    };
    Some(json!({
        "name": broker.settings.replication.as_ref().map(|replication| &replication.name),
        "node": broker.settings.node_id,
        "epoch": set.epoch.map(|epoch| epoch.0),
        "leader": set.view.leader_id,
        "problem": set.view.problem.map(|problem| problem.to_string()),
        "warnings": set.warnings().iter().map(Warning::to_string).collect::<Value>(),
        "nodes": set.view.nodes.iter().map(node_row).collect::<Value>(),
    }))
}

/// Serves `/api/clients`, which lists the open connections.
pub(super) fn clients(context: &RequestContext<'_>) -> Result<Value, HttpError> {
    context.access.check(Operation::Describe, Resource::Cluster)?;

    let matches_search = context.query.search_filter();
    let mut connections = context.broker.clients.all();
    connections.retain(|connection| {
        matches_search(&connection.address.to_string())
            || connection.client_id.get().is_some_and(|client_id| matches_search(client_id))
            || connection.software.get().is_some_and(|software| matches_search(software))
            || connection.principal.get().is_some_and(|principal| matches_search(principal.name()))
    });
    context.query.paginate(connections, |connection| connection_row(&connection))
}

fn connection_row(connection: &ConnectionInfo) -> Value {
    json!({
        "address": connection.address,
        "listener": *connection.listener,
        "user": connection.principal.get().map(|principal| &**principal.name()),
        "client": connection.client_id.get().map(|client_id| &**client_id),
        "software": connection.software.get().map(|software| &**software),
        "requests": connection.requests.get(),
        "seconds": connection.since.elapsed().as_secs(),
    })
}
