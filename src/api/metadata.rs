//! Metadata. In v0 an empty list means all topics; before v4 unknown topics are always created; v12 takes ids.

use std::collections::HashMap;
use std::sync::Arc;

use super::create_topics::{MAX_PARTITIONS_PER_REQUEST, check_creator, check_replication_factor};
use super::describe_cluster::cluster_operations;
use super::{ApiError, Context, dedup_by};
use crate::protocol::messages::metadata::*;
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::security::{Access, Denied, Operation, Resource};
use crate::topics::{Topic, TopicError, TopicRef, name};

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: MetadataRequest) -> MetadataResponse {
    let mut topics = match request.topics.filter(|asked| cx.version() > 0 || !asked.is_empty()) {
        None => {
            let is_visible = |topic: &Arc<Topic>| access.allows(Operation::Describe, Resource::Topic(&topic.name));
            cx.broker.topics.all().into_iter().filter(is_visible).map(|topic| described(cx, &topic)).collect()
        }
        Some(asked) if asked.iter().any(|topic| !topic.topic_id.is_nil() || topic.name.is_none()) => {
            by_id(cx, access, asked)
        }
        Some(asked) => {
            let names = asked.into_iter().filter_map(|topic| topic.name).collect();
            let creates = cx.broker.settings.auto_create_topics && !cx.broker.is_mirror();
            by_name(cx, access, names, request.allow_auto_topic_creation && creates).await
        }
    };
    for topic in topics.iter_mut().filter(|_| request.include_topic_authorized_operations) {
        if let Some(name) = topic.name.as_ref().filter(|_| topic.error_code != Denied::Topic.into()) {
            topic.topic_authorized_operations = access.operations(Resource::Topic(name));
        }
    }
    let (host, port, rack) =
        (cx.peer.broker_host.clone(), cx.peer.broker_port.into(), cx.broker.settings.rack.as_ref());
    MetadataResponse {
        brokers: vec![MetadataResponseBroker { node_id: cx.node_id(), host, port, rack: rack.map(Str::from) }],
        cluster_id: Some(cx.broker.cluster_id.clone()),
        controller_id: cx.node_id(),
        topics,
        cluster_authorized_operations: cluster_operations(access, request.include_cluster_authorized_operations),
        ..Default::default()
    }
}

/// Once a request has any id, Kafka ignores its names.
fn by_id(cx: &Context<'_>, access: Access<'_>, mut asked: Vec<MetadataRequestTopic>) -> Vec<MetadataResponseTopic> {
    if cx.version() < 12 {
        return asked.into_iter().map(|topic| failed(topic.name, topic.topic_id, ErrorCode::INVALID_REQUEST)).collect();
    }
    dedup_by(&mut asked, |topic| topic.topic_id);
    let answer = |id| match access.find_topic(Operation::Describe, &cx.broker.topics, &TopicRef::Id(id)) {
        Ok(Ok(topic)) => described(cx, &topic),
        Ok(Err(error)) => failed(None, id, ApiError::from(error).code),
        Err(denied) => failed(None, id, denied.into()),
    };
    asked.iter().map(|topic| topic.topic_id).filter(|id| !id.is_nil()).map(answer).collect()
}

async fn by_name(
    cx: &Context<'_>,
    access: Access<'_>,
    mut names: Vec<Str>,
    create: bool,
) -> Vec<MetadataResponseTopic> {
    dedup_by(&mut names, Str::clone);
    let mut hidden = Vec::new();
    names.retain(|name| {
        let refuse = |denied: Denied| MetadataResponseTopic {
            error_code: denied.into(),
            name: Some(name.clone()),
            ..Default::default()
        };
        access.check(Operation::Describe, Resource::Topic(name)).map_err(|denied| hidden.push(refuse(denied))).is_ok()
    });
    let refusals = if create { create_missing(cx, access, &names).await } else { HashMap::new() };
    let answer = |name: &Str| match cx.broker.topics.validly_named(name) {
        Ok(topic) => described(cx, &topic),
        Err(error) => {
            failed(Some(name.clone()), Uuid::nil(), *refusals.get(name).unwrap_or(&ApiError::from(error).code))
        }
    };
    names.iter().map(answer).chain(hidden).collect()
}

/// Gives the errors. Names past the limit of one request stay unknown, and are created when the client asks again.
async fn create_missing<'a>(cx: &Context<'_>, access: Access<'_>, names: &'a [Str]) -> HashMap<&'a Str, ErrorCode> {
    let (topics, settings) = (&cx.broker.topics, &cx.broker.settings);
    let mut refusals = HashMap::new();
    let missing = names.iter().filter(|name| topics.named(name).is_err());
    let missing: Vec<_> = missing
        .filter(|name| check_creator(access, name).map_err(|it| refusals.insert(*name, it.into())).is_ok())
        .collect();
    let missing = missing.into_iter().filter(|name| matches!(topics.validly_named(name), Err(TopicError::Unknown)));
    let missing: Vec<_> =
        missing.take((MAX_PARTITIONS_PER_REQUEST / settings.num_partitions as usize).max(1)).collect();
    let plan = |name: &&Str| {
        check_replication_factor(settings.default_replication_factor)?;
        cx.mutate(settings.num_partitions as usize, i16::MAX).map(|()| cx.broker.default_topic(name))
    };
    let create = async |wanted| cx.broker.pools.metadata.run(|| topics.create(wanted, false)).await;
    let outcomes = super::on_accepted(missing.iter().map(plan).collect(), create).await;
    refusals.extend(missing.into_iter().zip(outcomes).filter_map(|(name, outcome)| Some((name, outcome.err()?.code))));
    refusals
}

fn described(cx: &Context<'_>, topic: &Topic) -> MetadataResponseTopic {
    let partition = |partition_index| MetadataResponsePartition {
        partition_index,
        leader_id: cx.node_id(),
        leader_epoch: topic.leader_epoch,
        replica_nodes: vec![cx.node_id()],
        isr_nodes: vec![cx.node_id()],
        ..Default::default()
    };
    MetadataResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: (0..topic.partitions.len() as i32).map(partition).collect(),
        ..Default::default()
    }
}

fn failed(name: Option<Str>, topic_id: Uuid, error_code: ErrorCode) -> MetadataResponseTopic {
    let is_internal = name.as_deref().is_some_and(name::is_internal);
    MetadataResponseTopic { error_code, name, topic_id, is_internal, ..Default::default() }
}
