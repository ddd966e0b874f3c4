//! CreatePartitions adds partitions to topics. v3 can be rejected for the client's quota.

use super::common::topic_creation::{check_partitions_per_request, check_replica_count, check_replicas, log_refusal};
use super::common::{ApiError, Context, OverQuota, apply_to_valid, code_and_message, dedup_by_key, duplicates};
use crate::protocol::ErrorCode;
use crate::protocol::messages::create_partitions::*;
use crate::security::{Access, Operation, Resource};
use crate::topics::{PartitionIncrease, Topics};

const QUOTA_ERROR_SINCE: i16 = 3;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut topics = request.topics;
    let duplicate_names = duplicates(topics.iter().map(|topic| topic.name.clone()));
    dedup_by_key(&mut topics, |topic| topic.name.clone());

    let mut total_added = 0;
    let mut checked = Vec::new();
    for topic in &topics {
        if duplicate_names.contains(&topic.name) {
            checked.push(Err(ApiError::invalid_request("Duplicate topic name.")));
        } else {
            checked.push(check_topic(cx, access, topic, &mut total_added));
        }
    }

    let grow = async |increases: Vec<_>| {
        cx.broker.pools.metadata.run(|| cx.broker.topics.create_partitions(&increases, request.validate_only)).await
    };
    let results = apply_to_valid(checked, grow).await;
    for (topic, result) in topics.iter().zip(&results) {
        if let Err(error) = result {
            log_refusal(cx, "add partitions to", &topic.name, error);
        }
    }

    let results = topics.into_iter().zip(results).map(|(topic, result)| {
        let (error_code, error_message) = code_and_message(&result);
        CreatePartitionsTopicResult { name: topic.name, error_code, error_message }
    });
    CreatePartitionsResponse { results: results.collect(), ..Default::default() }
}

/// Checks one topic, and counts its new partitions in `total_added` and in the client's quota.
fn check_topic(
    cx: &Context<'_>,
    access: Access<'_>,
    requested: &CreatePartitionsTopic,
    total_added: &mut usize,
) -> Result<PartitionIncrease, ApiError> {
    access.check(Operation::Alter, Resource::Topic(&requested.name))?;
    cx.check_controller()?;
    cx.broker.check_not_mirror()?;
    let topic = cx.broker.topics.get_by_name(&requested.name)?;
    let added = Topics::check_partition_increase(&topic, requested.count)? - topic.partitions.len();
    if let Some(assignments) = &requested.assignments {
        check_assignments(cx, assignments, added, cx.broker.replica_count(&topic))?;
    }
    check_partitions_per_request(*total_added + added)?;
    cx.charge_mutations(added, OverQuota::RejectSince(QUOTA_ERROR_SINCE))?;

    *total_added += added;
    Ok(PartitionIncrease { topic_id: topic.id, new_count: requested.count })
}

fn check_assignments(
    cx: &Context<'_>,
    assignments: &[CreatePartitionsAssignment],
    added: usize,
    replication_factor: usize,
) -> Result<(), ApiError> {
    let given = assignments.len();
    if given != added {
        let message =
            format!("Attempted to add {added} additional partition(s), but only {given} assignment(s) were specified.");
        return Err(ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
    }
    for assignment in assignments {
        check_replicas(cx, &assignment.broker_ids)?;
        check_replica_count(&assignment.broker_ids, replication_factor)?;
    }
    Ok(())
}
