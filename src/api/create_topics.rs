//! CreateTopics creates topics. v4 takes -1 for the broker's defaults, v5 returns each topic's settings, v6 can be
//! rejected for the client's quota, and v7 returns each topic's id.

use std::collections::HashSet;
use std::sync::Arc;

use super::common::config_resource::setting_name;
use super::common::topic_creation::{
    check_may_create, check_partitions_per_request, check_replica_count, check_replicas, check_replication_factor,
    log_refusal,
};
use super::common::{ApiError, Context, OverQuota, apply_to_valid, code_and_message, dedup_by_key, duplicates};
use crate::protocol::messages::create_topics::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Denied, Operation, Resource};
use crate::settings::TopicOverrides;
use crate::topics::{NewTopic, Topic, TopicError, name};

const SETTINGS_IN_RESPONSE_SINCE: i16 = 5;
const QUOTA_ERROR_SINCE: i16 = 6;

// A request gives these to get the broker's defaults, or because it assigns the replicas itself.
const NO_NUM_PARTITIONS: i32 = -1;
const NO_REPLICATION_FACTOR: i16 = -1;

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut topics = request.topics;
    let duplicate_names = duplicates(topics.iter().map(|topic| topic.name.clone()));
    dedup_by_key(&mut topics, |topic| topic.name.clone());

    let checked = check_topics(cx, access, &topics, &duplicate_names);
    let create = async |new_topics| {
        cx.broker.pools.metadata.run(|| cx.broker.topics.create(new_topics, request.validate_only)).await
    };
    let results = apply_to_valid(checked, create).await;
    for (topic, result) in topics.iter().zip(&results) {
        if let Err(error) = result {
            log_refusal(cx, "create", &topic.name, error);
        }
    }

    let topics = topics.into_iter().zip(results).map(|(topic, result)| topic_result(cx, access, topic.name, result));
    CreateTopicsResponse { topics: topics.collect(), ..Default::default() }
}

/// Returns, for each topic, what to create or why not.
fn check_topics(
    cx: &Context<'_>,
    access: Access<'_>,
    topics: &[CreatableTopic],
    duplicate_names: &HashSet<Str>,
) -> Vec<Result<NewTopic, ApiError>> {
    // Only the topics that pass the first checks count toward the limit of one request.
    let mut first_checks = Vec::new();
    let mut total_partitions = 0;
    for topic in topics {
        let first_check = check_name_and_rights(access, &topic.name, duplicate_names);
        if first_check.is_ok() {
            total_partitions += partition_count(cx, topic).max(1) as usize;
        }
        first_checks.push(first_check);
    }
    let size_check = check_partitions_per_request(total_partitions);

    let checked = topics.iter().zip(first_checks).map(|(topic, first_check)| {
        first_check?;
        size_check.clone()?;
        check_topic(cx, topic)
    });
    checked.collect()
}

fn check_name_and_rights(access: Access<'_>, topic: &Str, duplicate_names: &HashSet<Str>) -> Result<(), ApiError> {
    if duplicate_names.contains(topic) {
        return Err(ApiError::invalid_request("Duplicate topic name."));
    }
    if *topic == name::RESERVED {
        return Err(TopicError::Reserved(name::RESERVED).into());
    }
    Ok(check_may_create(access, topic)?)
}

/// Checks one topic, and charges its partitions to the client's quota. The checks are in Kafka's order, which decides
/// the error of a topic with several faults.
fn check_topic(cx: &Context<'_>, topic: &CreatableTopic) -> Result<NewTopic, ApiError> {
    cx.check_controller()?;
    cx.broker.topics.check_new_name(&topic.name)?;
    cx.broker.check_not_mirror()?;
    let overrides = parse_overrides(&topic.configs)?;
    // The replication factor has no bearing on whether the settings are valid.
    if cx.broker.topics.resolve_settings(&overrides, None)?.remote.is_enabled {
        let was_tiered = false;
        cx.broker.config.current().check_tiering(&overrides, was_tiered).map_err(TopicError::from)?;
    }

    let partitions = partition_count(cx, topic);
    if topic.assignments.is_empty() {
        check_counts(cx, partitions, replication_factor(cx, topic))?;
    } else {
        check_assignments(cx, topic)?;
    }

    cx.charge_mutations(partitions as usize, OverQuota::RejectSince(QUOTA_ERROR_SINCE))?;
    Ok(NewTopic {
        name: topic.name.to_string(),
        partition_count: partitions as usize,
        replication_factor: replication_factor(cx, topic),
        overrides,
    })
}

fn parse_overrides(configs: &[CreatableTopicConfig]) -> Result<TopicOverrides, ApiError> {
    let mut overrides = TopicOverrides::new();
    for CreatableTopicConfig { name, value } in configs {
        let Some(value) = value else {
            let message = format!("Null value not supported for topic configs: {name}");
            return Err(ApiError::new(ErrorCode::INVALID_CONFIG, message));
        };
        overrides.insert(name.to_string(), value.to_string());
    }
    Ok(overrides)
}

fn partition_count(cx: &Context<'_>, topic: &CreatableTopic) -> i32 {
    if !topic.assignments.is_empty() {
        return topic.assignments.len() as i32;
    }
    match topic.num_partitions {
        NO_NUM_PARTITIONS => cx.broker.settings.num_partitions,
        count => count,
    }
}

/// Returns the factor that the topic is created with. Of an assignment only the length is kept, because every node
/// holds every partition.
fn replication_factor(cx: &Context<'_>, topic: &CreatableTopic) -> Option<i16> {
    if let Some(assignment) = topic.assignments.first() {
        return assignment.broker_ids.len().try_into().ok();
    }
    match topic.replication_factor {
        NO_REPLICATION_FACTOR => cx.broker.settings.default_replication_factor,
        factor => Some(factor),
    }
}

/// Checks a topic that leaves the assignment of replicas to the broker. If neither count is positive, the error is
/// about the replication factor.
fn check_counts(cx: &Context<'_>, partitions: i32, replication_factor: Option<i16>) -> Result<(), ApiError> {
    if partitions <= 0 && replication_factor.is_none_or(|factor| factor > 0) {
        let message = "Number of partitions was set to an invalid non-positive value.";
        return Err(ApiError::new(ErrorCode::INVALID_PARTITIONS, message));
    }
    check_replication_factor(cx, replication_factor)
}

/// Checks a topic that lists the replicas of each partition.
fn check_assignments(cx: &Context<'_>, topic: &CreatableTopic) -> Result<(), ApiError> {
    let must_be_unset = |field: &str| {
        ApiError::invalid_request(format!(
            "A manual partition assignment was specified, but {field} was not set to -1."
        ))
    };
    if topic.replication_factor != NO_REPLICATION_FACTOR {
        return Err(must_be_unset("replication factor"));
    }
    if topic.num_partitions != NO_NUM_PARTITIONS {
        return Err(must_be_unset("numPartitions"));
    }
    for assignment in &topic.assignments {
        check_replicas(cx, &assignment.broker_ids)?;
        check_replica_count(&assignment.broker_ids, topic.assignments[0].broker_ids.len())?;
    }

    let mut indexes: Vec<_> = topic.assignments.iter().map(|assignment| assignment.partition_index).collect();
    indexes.sort_unstable();
    let is_consecutive = indexes.iter().copied().eq(0..indexes.len() as i32);
    if !is_consecutive {
        let message = "partitions should be a consecutive 0-based integer sequence";
        return Err(ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
    }
    Ok(())
}

fn topic_result(
    cx: &Context<'_>,
    access: Access<'_>,
    name: Str,
    result: Result<Arc<Topic>, ApiError>,
) -> CreatableTopicResult {
    let (error_code, error_message) = code_and_message(&result);
    let mut response = CreatableTopicResult { name, error_code, error_message, ..Default::default() };
    let Ok(topic) = result else { return response };

    response.topic_id = topic.id;
    if !access.allows(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
        response.topic_config_error_code = Denied::Topic.into();
        return response;
    }

    response.num_partitions = topic.partitions.len() as i32;
    response.replication_factor = cx.broker.replica_count(&topic) as i16;
    if cx.version() >= SETTINGS_IN_RESPONSE_SINCE {
        response.configs = Some(describe_settings(cx, &topic));
    }
    response
}

fn describe_settings(cx: &Context<'_>, topic: &Topic) -> Vec<CreatableTopicConfigs> {
    let settings = cx.broker.config.current().describe_topic(&topic.overrides);
    let configs = settings.into_iter().map(|setting| CreatableTopicConfigs {
        name: setting_name(setting.name),
        value: setting.value.map(Str::from),
        read_only: setting.read_only,
        config_source: setting.source as i8,
        is_sensitive: setting.sensitive,
    });
    configs.collect()
}
