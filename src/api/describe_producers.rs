//! DescribeProducers lists the idempotent and transactional producers that each partition knows.

use std::collections::HashSet;
use std::sync::Arc;

use super::common::{ApiError, Context, code_and_message};
use crate::log::ProducerInfo;
use crate::protocol::Offset;
use crate::protocol::messages::describe_producers::*;
use crate::security::{Access, Operation, Resource};
use crate::topics::{Topic, name};

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    // Each partition is answered once. Otherwise a short request could ask for a response of any size.
    let mut answered = HashSet::new();
    let mut topics = Vec::new();
    for requested in &request.topics {
        let topic = find_readable_topic(cx, access, &requested.name);
        let mut partitions = Vec::new();
        for &index in &requested.partition_indexes {
            if answered.insert((&requested.name, index)) {
                partitions.push(partition_response(&topic, index));
            }
        }
        topics.push(TopicResponse { name: requested.name.clone(), partitions });
    }
    DescribeProducersResponse { topics, ..Default::default() }
}

fn find_readable_topic(cx: &Context<'_>, access: Access<'_>, topic: &str) -> Result<Arc<Topic>, ApiError> {
    name::validate(topic)?;
    access.check(Operation::Read, Resource::Topic(topic))?;
    cx.check_leader()?;
    Ok(cx.broker.topics.get_by_name(topic)?)
}

fn partition_response(topic: &Result<Arc<Topic>, ApiError>, partition_index: i32) -> PartitionResponse {
    let producers = match topic {
        Ok(topic) => topic.partition(partition_index).map(|log| log.producers()).map_err(ApiError::from),
        Err(error) => Err(error.clone()),
    };
    let (error_code, error_message) = code_and_message(&producers);
    let active_producers = producers.unwrap_or_default().into_iter().map(producer_state).collect();
    PartitionResponse { partition_index, error_code, error_message, active_producers }
}

fn producer_state(producer: ProducerInfo) -> ProducerState {
    ProducerState {
        producer_id: producer.id,
        producer_epoch: producer.epoch.into(),
        last_sequence: producer.last_sequence,
        last_timestamp: producer.last_timestamp,
        coordinator_epoch: producer.coordinator_epoch,
        current_txn_start_offset: producer.current_txn_first_offset.unwrap_or(Offset::NONE),
    }
}
