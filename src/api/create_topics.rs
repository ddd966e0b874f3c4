//! CreateTopics. v4 takes -1 for the broker's defaults, v5 returns the topic's settings, and v7 its id.

use super::{ApiError, Context, dedup_by, on_accepted, repeated};
use crate::protocol::messages::create_topics::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Denied, Operation, Resource};
use crate::settings::TopicOverrides;
use crate::topics::{NewTopic, Topic, TopicError, name};

/// Kafka's limit.
pub(super) const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut wanted = request.topics;
    let twice = repeated(wanted.iter().map(|topic| topic.name.clone()));
    dedup_by(&mut wanted, |topic| topic.name.clone());
    let admit = |topic: &CreatableTopic| match &topic.name {
        name if twice.contains(name) => Err(ApiError::invalid_request("Duplicate topic name.")),
        name if *name == name::RESERVED => Err(TopicError::Reserved(name::RESERVED).into()),
        name => Ok(check_creator(access, name)?),
    };
    let admitted: Vec<_> = wanted.iter().map(admit).collect();
    let counts = wanted.iter().zip(&admitted).filter(|(_, it)| it.is_ok()).map(|(it, _)| partition_count(cx, it));
    let in_all = check_request_size(counts.map(|count| count.max(1) as usize).sum());
    let plan =
        |(topic, admitted): (_, Result<(), ApiError>)| admitted.and(in_all.clone()).and_then(|()| check(cx, topic));
    let create =
        async |topics| cx.broker.pools.metadata.run(|| cx.broker.topics.create(topics, request.validate_only)).await;
    let outcomes = on_accepted(wanted.iter().zip(admitted).map(plan).collect(), create).await;
    let result = |(asked, outcome): (CreatableTopic, Result<std::sync::Arc<Topic>, _>)| {
        let (error_code, error_message) = ApiError::fields(&outcome);
        let rest = outcome.map(|topic| created(cx, access, &topic)).unwrap_or_default();
        CreatableTopicResult { name: asked.name, error_code, error_message, ..rest }
    };
    CreateTopicsResponse { topics: wanted.into_iter().zip(outcomes).map(result).collect(), ..Default::default() }
}

pub(super) fn check_creator(access: Access<'_>, topic: &str) -> Result<(), Denied> {
    match access.allows(Operation::Create, Resource::Cluster) {
        true => Ok(()),
        false => access.check(Operation::Create, Resource::Topic(topic)),
    }
}

fn partition_count(cx: &Context<'_>, topic: &CreatableTopic) -> i32 {
    match topic.num_partitions {
        _ if !topic.assignments.is_empty() => topic.assignments.len() as i32,
        -1 => cx.broker.settings.num_partitions,
        count => count,
    }
}

/// In Kafka's order, which decides the error of a topic with several faults.
fn check(cx: &Context<'_>, topic: &CreatableTopic) -> Result<NewTopic, ApiError> {
    cx.broker.topics.check_new_name(&topic.name)?;
    cx.broker.check_not_mirror()?;
    let mut overrides = TopicOverrides::new();
    for CreatableTopicConfig { name, value } in &topic.configs {
        let null =
            || ApiError::new(ErrorCode::INVALID_CONFIG, format!("Null value not supported for topic configs: {name}"));
        overrides.insert(name.to_string(), value.as_ref().ok_or_else(null)?.to_string());
    }
    cx.broker.topics.resolve(&overrides)?;
    let count = partition_count(cx, topic);
    let factor = match topic.replication_factor {
        -1 => cx.broker.settings.default_replication_factor,
        factor => factor,
    };
    if !topic.assignments.is_empty() {
        check_assignments(cx, topic)?;
    } else if count <= 0 && factor > 0 {
        let message = "Number of partitions was set to an invalid non-positive value.";
        return Err(ApiError::new(ErrorCode::INVALID_PARTITIONS, message));
    } else {
        check_replication_factor(factor)?;
    }
    cx.mutate(count as usize, 6)?;
    Ok(NewTopic { name: topic.name.to_string(), partitions: count as usize, overrides })
}

fn check_assignments(cx: &Context<'_>, topic: &CreatableTopic) -> Result<(), ApiError> {
    for (field, given) in
        [("replication factor", topic.replication_factor.into()), ("numPartitions", topic.num_partitions)]
    {
        if given != -1 {
            let message = format!("A manual partition assignment was specified, but {field} was not set to -1.");
            return Err(ApiError::invalid_request(message));
        }
    }
    topic.assignments.iter().try_for_each(|assignment| check_replicas(cx, &assignment.broker_ids))?;
    let mut indexes: Vec<_> = topic.assignments.iter().map(|assignment| assignment.partition_index).collect();
    indexes.sort_unstable();
    if !indexes.iter().copied().eq(0..indexes.len() as i32) {
        let message = "partitions should be a consecutive 0-based integer sequence";
        return Err(ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
    }
    Ok(())
}

pub(super) fn check_request_size(partitions: usize) -> Result<(), ApiError> {
    if partitions > MAX_PARTITIONS_PER_REQUEST {
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, "Excessively large number of partitions per request."));
    }
    Ok(())
}

pub(super) fn check_replication_factor(factor: i16) -> Result<(), ApiError> {
    let message = match factor {
        1 => return Ok(()),
        ..=0 => "Replication factor must be larger than 0, or -1 to use the default value.".to_owned(),
        2.. => format!(
            "Unable to replicate the partition {factor} time(s): The target replication factor of {factor} cannot be \
             reached because only 1 broker(s) are registered or some brokers have all their log directories cordoned."
        ),
    };
    Err(ApiError::new(ErrorCode::INVALID_REPLICATION_FACTOR, message))
}

/// The only list that can be met is this node alone.
pub(super) fn check_replicas(cx: &Context<'_>, replicas: &[i32]) -> Result<(), ApiError> {
    let node = cx.node_id();
    let fault = match (replicas.len(), replicas.iter().find(|replica| **replica != node)) {
        (_, Some(other)) => format!("broker {other}, but no such broker is registered"),
        (0, _) => "an empty replica list".to_owned(),
        (1, _) => return Ok(()),
        _ => format!("the broker {node} more than once"),
    };
    Err(ApiError::new(
        ErrorCode::INVALID_REPLICA_ASSIGNMENT,
        format!("The manual partition assignment includes {fault}."),
    ))
}

fn created(cx: &Context<'_>, access: Access<'_>, topic: &Topic) -> CreatableTopicResult {
    if !access.allows(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
        let topic_config_error_code = Denied::Topic.into();
        return CreatableTopicResult { topic_id: topic.id, topic_config_error_code, ..Default::default() };
    }
    let described =
        if cx.version() >= 5 { cx.broker.live.current().describe_topic(&topic.overrides) } else { Vec::new() };
    let configs = described.into_iter().map(|setting| CreatableTopicConfigs {
        name: super::describe_configs::text(setting.name),
        value: setting.value.map(Str::from),
        read_only: setting.read_only,
        config_source: setting.source as i8,
        is_sensitive: setting.sensitive,
    });
    CreatableTopicResult {
        topic_id: topic.id,
        num_partitions: topic.partitions.len() as i32,
        replication_factor: 1,
        configs: Some(configs.collect()),
        ..Default::default()
    }
}
