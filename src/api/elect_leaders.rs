//! ElectLeaders. Every partition has its preferred leader already.

use super::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::protocol::messages::elect_leaders::*;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub(super) async fn handle(cx: &Context<'_>, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let known_type = matches!(request.election_type, PREFERRED | UNCLEAN);
    let not_needed = ApiError::new(ErrorCode::ELECTION_NOT_NEEDED, "Leader election not needed for topic partition.");
    let unknown_type = ApiError::invalid_request(format!("Unknown election type {}", request.election_type));
    let result = |TopicPartitions { topic, partitions }| {
        let partition = |partition_id| {
            let ApiError { code, message } = match known_type {
                true => cx.check_partition(&topic, partition_id).err().unwrap_or_else(|| not_needed.clone()),
                false => unknown_type.clone(),
            };
            PartitionResult { partition_id, error_code: code, error_message: Some(message) }
        };
        ReplicaElectionResult { partition_result: partitions.into_iter().map(partition).collect(), topic }
    };
    // When all are asked for, the partitions that need no election are left out.
    let every_topic = || {
        let topics = cx.broker.topics.all().into_iter().filter(|_| known_type);
        topics.map(|topic| TopicPartitions { topic: topic.name.clone(), partitions: Vec::new() }).collect()
    };
    ElectLeadersResponse {
        error_code: if known_type { ErrorCode::NONE } else { unknown_type.code },
        replica_election_results: request
            .topic_partitions
            .unwrap_or_else(every_topic)
            .into_iter()
            .map(result)
            .collect(),
        ..Default::default()
    }
}

pub(super) fn refuse(request: ElectLeadersRequest, ApiError { code, message }: ApiError) -> ElectLeadersResponse {
    let partition =
        |partition_id| PartitionResult { partition_id, error_code: code, error_message: Some(message.clone()) };
    let topic = |TopicPartitions { topic, partitions }| ReplicaElectionResult {
        topic,
        partition_result: partitions.into_iter().map(partition).collect(),
    };
    let replica_election_results = request.topic_partitions.into_iter().flatten().map(topic).collect();
    ElectLeadersResponse { error_code: code, replica_election_results, ..Default::default() }
}
