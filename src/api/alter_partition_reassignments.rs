//! AlterPartitionReassignments moves partitions between brokers. Every node holds every partition, so nothing ever moves,
//! and there is never a reassignment to cancel. In a replica set, new lists of replicas that all have another length change
//! the topic's replication factor. v1 lets a client forbid that.

use std::collections::{HashMap, HashSet};

use super::common::topic_creation::{check_replica_count, check_replicas};
use super::common::{ApiError, Cluster, Context, code_and_message, duplicates};
use crate::protocol::messages::alter_partition_reassignments::*;
use crate::protocol::{ErrorCode, Str};
use crate::topics::Topic;

pub(super) async fn handle(
    cx: &Context<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let may_change_factors = request.allow_replication_factor_change;
    let factor_changes = if may_change_factors && cx.broker.replica.is_some() {
        change_replication_factors(cx, &request.topics).await
    } else {
        HashMap::new()
    };

    // All partitions share this message, so that a large request does not allocate one for each.
    let nothing_to_cancel =
        ApiError::new(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS, "No partition reassignment is in progress.");
    let cluster = cx.cluster();
    let responses = topic_responses(request.topics, |name, partition| {
        if let Some(result) = factor_changes.get(name) {
            return result.clone();
        }
        let topic = cx.broker.topics.get_by_name(name)?;
        topic.partition(partition.partition_index)?;
        match &partition.replicas {
            Some(replicas) => check_changes_nothing(cx, &cluster, &topic, replicas, may_change_factors),
            // No list of replicas asks to cancel a reassignment.
            None => Err(nothing_to_cancel.clone()),
        }
    });
    AlterPartitionReassignmentsResponse {
        allow_replication_factor_change: may_change_factors,
        error_message: None,
        responses,
        ..Default::default()
    }
}

/// Changes the factors of the topics for which the request asks that, and returns the result for each of them by name.
async fn change_replication_factors(
    cx: &Context<'_>,
    requested: &[ReassignableTopic],
) -> HashMap<Str, Result<(), ApiError>> {
    let repeated_names = duplicates(requested.iter().map(|topic| &topic.name));
    let named_once = requested.iter().filter(|topic| !repeated_names.contains(&topic.name));
    let factors: Vec<_> =
        named_once.filter_map(|topic| Some((topic.name.clone(), new_replication_factor(cx, topic)?))).collect();
    if factors.is_empty() {
        return HashMap::new();
    }

    let results = cx.broker.pools.metadata.run(|| cx.broker.topics.set_replication_factors(&factors)).await;
    let results = results.into_iter().map(|result| result.map(drop).map_err(ApiError::from));
    factors.into_iter().map(|(name, _)| name).zip(results).collect()
}

/// Returns the topic's new factor, if each of its partitions is given a valid list of that many replicas. Every node that
/// such a list names holds the partition, whichever nodes Metadata lists afterwards.
fn new_replication_factor(cx: &Context<'_>, requested: &ReassignableTopic) -> Option<i16> {
    let topic = cx.broker.topics.get_by_name(&requested.name).ok()?;
    let factor = requested.partitions.first()?.replicas.as_ref()?.len();

    let mut indexes = HashSet::new();
    for partition in &requested.partitions {
        topic.partition(partition.partition_index).ok()?;
        let replicas = partition.replicas.as_ref().filter(|replicas| replicas.len() == factor)?;
        check_replicas(cx, replicas).ok()?;
        indexes.insert(partition.partition_index);
    }
    let has_every_partition = indexes.len() == topic.partitions.len();
    (has_every_partition && factor != cx.broker.replica_count(&topic)).then_some(factor as i16)
}

/// Checks that a partition has these replicas already.
fn check_changes_nothing(
    cx: &Context<'_>,
    cluster: &Cluster,
    topic: &Topic,
    replicas: &[i32],
    may_change_factor: bool,
) -> Result<(), ApiError> {
    check_replicas(cx, replicas)?;
    let factor = cx.broker.replica_count(topic);
    if cx.broker.replica.is_none() {
        return check_replica_count(replicas, factor);
    }

    if replicas.len() != factor {
        let reason = if may_change_factor {
            "All partitions of a topic have the same factor, so give each of them that many replicas in one request."
        } else {
            "The request does not allow that."
        };
        let message = format!("The replication factor is changed from {factor} to {}. {reason}", replicas.len());
        return Err(ApiError::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
    }
    // With this setting the lists are those of another cluster, and only their length means anything here.
    if cx.broker.settings.accepts_any_replication_factor {
        return Ok(());
    }

    let current = cx.replicas(cluster, topic).all;
    let refusal = if !replicas.iter().all(|id| current.contains(id)) {
        "Every node of a replica set holds every partition, so none can be moved. `kbroker cluster remove` removes a node."
    } else if replicas.first() != current.first() {
        "One node of a replica set leads every partition, and is listed first. `kbroker cluster switchover` changes it."
    } else {
        return Ok(());
    };
    Err(ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, refusal))
}

pub(super) fn error_response(
    request: AlterPartitionReassignmentsRequest,
    error: ApiError,
) -> AlterPartitionReassignmentsResponse {
    let responses = topic_responses(request.topics, |_, _| Err(error.clone()));
    AlterPartitionReassignmentsResponse {
        error_code: error.code,
        error_message: Some(error.message),
        responses,
        ..Default::default()
    }
}

/// Answers each partition with what `result_of` returns for its topic's name and for the partition.
fn topic_responses(
    topics: Vec<ReassignableTopic>,
    result_of: impl Fn(&str, &ReassignablePartition) -> Result<(), ApiError>,
) -> Vec<ReassignableTopicResponse> {
    let mut responses = Vec::new();
    for topic in topics {
        let partitions = topic.partitions.iter().map(|partition| {
            let (error_code, error_message) = code_and_message(&result_of(&topic.name, partition));
            ReassignablePartitionResponse { partition_index: partition.partition_index, error_code, error_message }
        });
        responses.push(ReassignableTopicResponse { partitions: partitions.collect(), name: topic.name });
    }
    responses
}
