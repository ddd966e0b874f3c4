//! Metadata describes the brokers and topics, and can create the topics that are missing. No list of topics means all
//! topics. Before v4 a client cannot decline their creation, and v12 takes topic ids.

use std::collections::HashMap;

use super::common::topic_creation::{
    MAX_PARTITIONS_PER_REQUEST, check_may_create, check_replication_factor, log_refusal,
};
use super::common::{ApiError, Cluster, Context, Endpoint, HandlerOutcome, OverQuota, apply_to_valid, dedup_by_key};
use super::describe_cluster::cluster_operations;
use crate::protocol::messages::metadata::*;
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::security::{Access, Operation, Resource};
use crate::topics::{NewTopic, Topic, TopicError, TopicRef, name};

/// Before this version the list of topics cannot be null, and an empty list means all topics.
const NULLABLE_TOPICS_SINCE: i16 = 1;
const LISTENER_NOT_FOUND_SINCE: i16 = 6;
const TOPIC_IDS_SINCE: i16 = 12;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: MetadataRequest,
) -> HandlerOutcome<MetadataResponse> {
    let cluster = cx.cluster_with_leader().await;
    let requested = request.topics.filter(|topics| !topics.is_empty() || cx.version() >= NULLABLE_TOPICS_SINCE);
    let mut topics = match requested {
        None => match cx.check_knows_topics(&cluster) {
            Ok(()) => describe_all(cx, &cluster, access),
            Err(reason) => return HandlerOutcome::Close(reason),
        },
        Some(topics) if topics.iter().any(is_given_by_id) => describe_by_id(cx, &cluster, access, topics),
        Some(topics) => describe_by_name(cx, &cluster, access, topics, request.allow_auto_topic_creation).await,
    };
    if request.include_topic_authorized_operations {
        add_authorized_operations(access, &mut topics);
    }

    let response = MetadataResponse {
        brokers: cluster.brokers().map(describe_broker).collect(),
        cluster_id: Some(cx.broker.cluster_id.clone()),
        // Admin clients send nothing to a controller until one is named, and `kafka-topics.sh` asks it for reassignments
        // before it shows that partitions are unavailable.
        controller_id: cluster.leader().map_or(cx.node_id(), |leader| leader.node_id),
        topics,
        cluster_authorized_operations: cluster_operations(access, request.include_cluster_authorized_operations),
        ..Default::default()
    };
    response.into()
}

fn describe_broker(endpoint: &Endpoint) -> MetadataResponseBroker {
    let Endpoint { node_id, host, port, rack } = endpoint.clone();
    MetadataResponseBroker { node_id, host, port: port.into(), rack }
}

fn is_given_by_id(topic: &MetadataRequestTopic) -> bool {
    !topic.topic_id.is_nil() || topic.name.is_none()
}

/// Describes every topic that the client may describe.
fn describe_all(cx: &Context<'_>, cluster: &Cluster, access: Access<'_>) -> Vec<MetadataResponseTopic> {
    let topics = cx.broker.topics.all().into_iter();
    let visible = topics.filter(|topic| access.allows(Operation::Describe, Resource::Topic(&topic.name)));
    visible.map(|topic| describe_topic(cx, cluster, &topic)).collect()
}

/// Describes the topics that the request gives by id. Once a request has any id, Kafka ignores its names.
fn describe_by_id(
    cx: &Context<'_>,
    cluster: &Cluster,
    access: Access<'_>,
    mut requested: Vec<MetadataRequestTopic>,
) -> Vec<MetadataResponseTopic> {
    if cx.version() < TOPIC_IDS_SINCE {
        let invalid = |topic: MetadataRequestTopic| topic_error(topic.name, topic.topic_id, ErrorCode::INVALID_REQUEST);
        return requested.into_iter().map(invalid).collect();
    }

    dedup_by_key(&mut requested, |topic| topic.topic_id);
    let describe = |id| match access.find_topic(Operation::Describe, &cx.broker.topics, &TopicRef::Id(id)) {
        Ok(Ok(topic)) => describe_topic(cx, cluster, &topic),
        Ok(Err(error)) => topic_error(None, id, cluster.missing_topic_code(error)),
        Err(denied) => topic_error(None, id, denied.into()),
    };
    requested.iter().map(|topic| topic.topic_id).filter(|id| !id.is_nil()).map(describe).collect()
}

/// Describes the topics that the request names, after creating the missing ones if that is allowed. The topics that
/// the client may not describe come last.
async fn describe_by_name(
    cx: &Context<'_>,
    cluster: &Cluster,
    access: Access<'_>,
    requested: Vec<MetadataRequestTopic>,
    client_allows_creation: bool,
) -> Vec<MetadataResponseTopic> {
    let mut names: Vec<_> = requested.into_iter().filter_map(|topic| topic.name).collect();
    dedup_by_key(&mut names, Str::clone);

    let mut visible_names = Vec::with_capacity(names.len());
    let mut denied_topics = Vec::new();
    for name in names {
        match access.check(Operation::Describe, Resource::Topic(&name)) {
            Ok(()) => visible_names.push(name),
            Err(denied) => denied_topics.push(MetadataResponseTopic {
                error_code: denied.into(),
                name: Some(name),
                ..Default::default()
            }),
        }
    }

    let may_create = client_allows_creation && cx.broker.settings.auto_create_topics && !cx.broker.is_mirror();
    let mut creation_errors = HashMap::new();
    if may_create && cx.check_leader().is_ok() {
        creation_errors = create_missing(cx, access, &visible_names).await;
    } else if may_create && cluster.leader_id.is_some() {
        creation_errors = create_missing_on_leader(cx, &visible_names).await;
    }

    let describe = |name: &Str| match cx.broker.topics.get_by_validated_name(name) {
        Ok(topic) => describe_topic(cx, cluster, &topic),
        Err(error) => {
            let code = creation_errors.get(name).copied().unwrap_or_else(|| cluster.missing_topic_code(error));
            topic_error(Some(name.clone()), Uuid::nil(), code)
        }
    };
    visible_names.iter().map(describe).chain(denied_topics).collect()
}

/// Creates the topics that do not exist, and returns the errors of those that could not be created. Names past the
/// limit of one request stay unknown, and are created when the client asks again.
async fn create_missing<'a>(cx: &Context<'_>, access: Access<'_>, names: &'a [Str]) -> HashMap<&'a Str, ErrorCode> {
    let topics = &cx.broker.topics;
    let max_new_topics = (MAX_PARTITIONS_PER_REQUEST / cx.broker.settings.num_partitions as usize).max(1);

    let mut errors = HashMap::new();
    let mut missing = Vec::new();
    for name in names {
        if topics.get_by_name(name).is_ok() {
            continue;
        }
        if let Err(denied) = check_may_create(access, name) {
            log_refusal(cx, "auto-create", name, &denied.into());
            errors.insert(name, denied.into());
            continue;
        }
        if missing.len() < max_new_topics && matches!(topics.get_by_validated_name(name), Err(TopicError::Unknown)) {
            missing.push(name);
        }
    }

    let checked = missing.iter().map(|name| check_default_topic(cx, name)).collect();
    let dry_run = false;
    let create = async |new_topics| cx.broker.pools.metadata.run(|| topics.create(new_topics, dry_run)).await;
    let results = apply_to_valid(checked, create).await;

    for (name, result) in missing.into_iter().zip(results) {
        if let Err(error) = result {
            log_refusal(cx, "auto-create", name, &error);
            // Clients do not expect NOT_CONTROLLER in this response.
            let has_lost_lead = error.code == ErrorCode::NOT_CONTROLLER;
            errors.insert(name, if has_lost_lead { ErrorCode::LEADER_NOT_AVAILABLE } else { error.code });
        }
    }
    errors
}

/// Does what `create_missing` does, on a standby. An in-sync standby has the new topics when the leader answers.
async fn create_missing_on_leader<'a>(cx: &Context<'_>, names: &'a [Str]) -> HashMap<&'a Str, ErrorCode> {
    let is_missing = |name: &&Str| matches!(cx.broker.topics.get_by_validated_name(name), Err(TopicError::Unknown));
    let mut errors: HashMap<_, _> =
        names.iter().filter(is_missing).map(|name| (name, ErrorCode::LEADER_NOT_AVAILABLE)).collect();
    if errors.is_empty() {
        return errors;
    }

    let topics = errors.keys().map(|name| MetadataRequestTopic { name: Some(Str::clone(name)), ..Default::default() });
    let request =
        MetadataRequest { topics: Some(topics.collect()), allow_auto_topic_creation: true, ..Default::default() };
    let Some(MetadataResponse { topics, .. }) = cx.forward(&request).await else { return errors };
    for topic in topics {
        if topic.error_code != ErrorCode::NONE
            && let Some(code) = topic.name.and_then(|name| errors.get_mut(&name))
        {
            *code = topic.error_code;
        }
    }
    errors
}

/// Checks that a topic can be created with the broker's defaults, and charges its partitions to the client's quota.
fn check_default_topic(cx: &Context<'_>, name: &str) -> Result<NewTopic, ApiError> {
    let topic = cx.broker.default_topic(name);
    // A coordinator creates its topic however few nodes have joined, so asking for that topic does too.
    if !name::is_internal(name) {
        check_replication_factor(cx, topic.replication_factor)?;
    }
    cx.charge_mutations(cx.broker.settings.num_partitions as usize, OverQuota::Throttle)?;
    Ok(topic)
}

fn add_authorized_operations(access: Access<'_>, topics: &mut [MetadataResponseTopic]) {
    for topic in topics {
        if let Some(name) = &topic.name
            && topic.error_code != ErrorCode::TOPIC_AUTHORIZATION_FAILED
        {
            topic.topic_authorized_operations = access.authorized_operations(Resource::Topic(name));
        }
    }
}

fn describe_topic(cx: &Context<'_>, cluster: &Cluster, topic: &Topic) -> MetadataResponseTopic {
    let state = cx.partition_state(cluster, topic);
    let error_code = match state.error_code {
        ErrorCode::LISTENER_NOT_FOUND if cx.version() < LISTENER_NOT_FOUND_SINCE => ErrorCode::LEADER_NOT_AVAILABLE,
        code => code,
    };
    let partitions = (0..topic.partitions.len() as i32).map(|partition_index| MetadataResponsePartition {
        error_code,
        partition_index,
        leader_id: state.leader_id,
        leader_epoch: state.leader_epoch,
        replica_nodes: state.replicas.all.clone(),
        isr_nodes: state.replicas.in_sync.clone(),
        offline_replicas: state.replicas.offline.clone(),
    });
    MetadataResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

fn topic_error(name: Option<Str>, topic_id: Uuid, error_code: ErrorCode) -> MetadataResponseTopic {
    let is_internal = name.as_deref().is_some_and(name::is_internal);
    MetadataResponseTopic { error_code, name, topic_id, is_internal, ..Default::default() }
}
