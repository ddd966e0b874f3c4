//! CreatePartitions. All versions mean the same.

use super::create_topics::{check_replicas, check_request_size};
use super::{ApiError, Context, dedup_by, on_accepted, repeated};
use crate::protocol::messages::create_partitions::*;
use crate::protocol::{ErrorCode, Uuid};
use crate::security::{Access, Operation, Resource};
use crate::topics::Topics;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut wanted = request.topics;
    let twice = repeated(wanted.iter().map(|topic| topic.name.clone()));
    dedup_by(&mut wanted, |topic| topic.name.clone());
    let mut added = 0;
    let plan = |topic: &CreatePartitionsTopic| match twice.contains(&topic.name) {
        true => Err(ApiError::invalid_request("Duplicate topic name.")),
        false => check(cx, access, topic, &mut added),
    };
    let grow = async |topics: Vec<_>| {
        cx.broker.pools.metadata.run(|| cx.broker.topics.grow(&topics, request.validate_only)).await
    };
    let outcomes = on_accepted(wanted.iter().map(plan).collect(), grow).await;
    let result = |(topic, outcome): (CreatePartitionsTopic, _)| {
        let (error_code, error_message) = ApiError::fields(&outcome);
        CreatePartitionsTopicResult { name: topic.name, error_code, error_message }
    };
    CreatePartitionsResponse { results: wanted.into_iter().zip(outcomes).map(result).collect(), ..Default::default() }
}

fn check(
    cx: &Context<'_>,
    access: Access<'_>,
    asked: &CreatePartitionsTopic,
    added_in_all: &mut usize,
) -> Result<(Uuid, i32), ApiError> {
    access.check(Operation::Alter, Resource::Topic(&asked.name))?;
    cx.broker.check_not_mirror()?;
    let topic = cx.broker.topics.named(&asked.name)?;
    let added = Topics::check_growth(&topic, asked.count)? - topic.partitions.len();
    if let Some(assignments) = &asked.assignments {
        if assignments.len() != added {
            let given = assignments.len();
            let message = format!(
                "Attempted to add {added} additional partition(s), but only {given} assignment(s) were specified."
            );
            return Err(ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
        }
        assignments.iter().try_for_each(|assignment| check_replicas(cx, &assignment.broker_ids))?;
    }
    check_request_size(*added_in_all + added)?;
    cx.mutate(added, 3)?;
    *added_in_all += added;
    Ok((topic.id, asked.count))
}
