//! The broker as a whole, and its clients.

use serde_json::{Value, json};

use super::routes::{Asked, Problem};
use crate::api;
use crate::broker::{Broker, MirrorState};
use crate::protocol::Message;
use crate::protocol::messages::fetch::FetchRequest;
use crate::protocol::messages::produce::ProduceRequest;
use crate::security::{Operation, Resource};

/// Its figures only rise, and the page makes rates of them.
pub(super) fn overview(asked: &Asked<'_>) -> Result<Value, Problem> {
    let Asked { broker, access, site, .. } = asked;
    access.check(Operation::Describe, Resource::Cluster)?;
    let (topics, of) = (broker.topics.all(), |key| broker.traffic.as_ref().map(|it| it.of(key)).unwrap_or_default());
    let logs = || topics.iter().flat_map(|topic| &topic.partitions);
    let (disk_bytes, free_bytes) = broker.log_manager.disk().space(broker.log_manager.root()).unwrap_or_default();
    let syncs = broker.log_manager.stats.sync_times.spread();
    Ok(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cluster": *broker.cluster_id,
        "node": broker.settings.node_id,
        "durability": broker.live.current().topic_defaults.durability.to_string(),
        "seconds": site.started.elapsed().as_secs_f64(),
        "topics": topics.len(),
        "partitions": logs().count(),
        "groups": broker.groups().inspect(|groups, _| groups.count()),
        "connections": broker.clients.count(),
        "stored": logs().map(|log| log.size()).sum::<u64>(),
        "disk": disk_bytes,
        "free": free_bytes,
        "produced": of(ProduceRequest::KEY).received_bytes,
        "fetched": of(FetchRequest::KEY).sent_bytes,
        "requests": api::served().map(|(key, _)| of(key).times.count()).sum::<u64>(),
        "mirror": broker.mirror_state().map(|state| mirror(broker, state)),
        "syncs": syncs.count(),
        "syncSeconds": syncs.seconds(),
    }))
}

fn mirror(broker: &Broker, state: MirrorState) -> Value {
    let (state, why) = match state {
        MirrorState::Starting => ("starting", None),
        MirrorState::Running => ("following", None),
        MirrorState::Retrying(why) => ("held up", Some(why)),
        MirrorState::Stopped(why) => ("stopped", Some(why)),
    };
    json!({ "state": state, "why": why, "lag": broker.mirror_lag() })
}

pub(super) fn clients(Asked { broker, access, query, .. }: &Asked<'_>) -> Result<Value, Problem> {
    access.check(Operation::Describe, Resource::Cluster)?;
    let (mut all, finds) = (broker.clients.all(), query.finder());
    all.retain(|it| {
        let names = [it.client_id.get(), it.software.get(), it.principal.get().map(|it| it.name())];
        finds(&it.address.to_string()) || names.into_iter().flatten().any(|name| finds(name))
    });
    query.page(all, |it| {
        json!({
            "address": it.address,
            "listener": *it.listener,
            "user": it.principal.get().map(|it| &**it.name()),
            "client": it.client_id.get().map(|it| &**it),
            "software": it.software.get().map(|it| &**it),
            "requests": it.requests.get(),
            "seconds": it.since.elapsed().as_secs(),
        })
    })
}
