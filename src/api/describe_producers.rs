//! DescribeProducers.

use std::collections::HashSet;

use super::{ApiError, Context};
use crate::log::ProducerInfo;
use crate::protocol::Offset;
use crate::protocol::messages::describe_producers::*;
use crate::security::{Access, Operation, Resource};
use crate::topics::name;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    // A partition is answered once, or a short request could ask for a reply of any size.
    let (mut seen, mut topics) = (HashSet::new(), Vec::new());
    for asked in &request.topics {
        let topic = name::validate(&asked.name).map_err(ApiError::from).and_then(|()| {
            access.check(Operation::Read, Resource::Topic(&asked.name))?;
            Ok(cx.broker.topics.named(&asked.name)?)
        });
        let partition = |&partition_index: &i32| {
            let producers = topic.clone().and_then(|topic| Ok(topic.partition(partition_index)?.producers()));
            let (error_code, error_message) = ApiError::fields(&producers);
            let active_producers = producers.into_iter().flatten().map(state).collect();
            PartitionResponse { partition_index, error_code, error_message, active_producers }
        };
        let new = asked.partition_indexes.iter().filter(|index| seen.insert((&asked.name, **index)));
        topics.push(TopicResponse { name: asked.name.clone(), partitions: new.map(partition).collect() });
    }
    DescribeProducersResponse { topics, ..Default::default() }
}

fn state(producer: ProducerInfo) -> ProducerState {
    ProducerState {
        producer_id: producer.id,
        producer_epoch: producer.epoch.into(),
        last_sequence: producer.last_sequence,
        last_timestamp: producer.last_timestamp,
        coordinator_epoch: producer.coordinator_epoch,
        current_txn_start_offset: producer.open_since.unwrap_or(Offset::NONE),
    }
}
