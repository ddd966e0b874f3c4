//! The checks of the requests that create topics or partitions, or that assign replicas.

use std::time::Instant;

use super::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::security::{Access, Denied, Operation, Resource};

/// One request may create this many partitions, as with Kafka.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;
/// A log line quotes this much of a name or a reason.
const MAX_LOGGED_BYTES: usize = 500;

/// Logs why a topic was not created or grown, since many clients retry without showing the reason. `action` completes
/// the words "refused to …". Clients create their topics at each start, so it is no news that a topic exists.
pub fn log_refusal(cx: &Context<'_>, action: &str, topic: &str, error: &ApiError) {
    if error.code == ErrorCode::TOPIC_ALREADY_EXISTS {
        return;
    }
    let allowance = cx.broker.topics.refusal_lines.count_line(Instant::now());
    if allowance.suppressed_before > 0 {
        tracing::warn!("{} more refusals of topics or partitions were not logged", allowance.suppressed_before);
    }
    if allowance.may_log {
        // The reason can quote the request, so it is cut and escaped like the name.
        let topic = &topic[..topic.floor_char_boundary(MAX_LOGGED_BYTES)];
        let reason = &error.message[..error.message.floor_char_boundary(MAX_LOGGED_BYTES)];
        let address = cx.peer.info.address;
        tracing::warn!("refused to {action} topic {topic:?} for {address} with {:?}: {reason:?}", error.code);
    }
}

/// Checks that the client has the right to create, on the cluster or on this topic.
pub fn check_may_create(access: Access<'_>, topic: &str) -> Result<(), Denied> {
    if access.allows(Operation::Create, Resource::Cluster) {
        return Ok(());
    }
    access.check(Operation::Create, Resource::Topic(topic))
}

/// Checks the number of partitions that one request would create in all.
pub fn check_partitions_per_request(partitions: usize) -> Result<(), ApiError> {
    if partitions > MAX_PARTITIONS_PER_REQUEST {
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, "Excessively large number of partitions per request."));
    }
    Ok(())
}

/// Checks that the replication factor is 1, which is all that a single node can give.
pub fn check_replication_factor(factor: i16) -> Result<(), ApiError> {
    let invalid = |message: &str| ApiError::new(ErrorCode::INVALID_REPLICATION_FACTOR, message);
    if factor <= 0 {
        return Err(invalid("Replication factor must be larger than 0, or -1 to use the default value."));
    }
    if factor > 1 {
        return Err(invalid(&format!(
            "Unable to replicate the partition {factor} time(s): The target replication factor of {factor} cannot be \
             reached because only 1 broker(s) are registered or some brokers have all their log directories cordoned."
        )));
    }
    Ok(())
}

/// Checks that a partition's list of replicas holds this node and nothing else.
pub fn check_replicas(cx: &Context<'_>, replicas: &[i32]) -> Result<(), ApiError> {
    let invalid = |fault: &str| {
        let message = format!("The manual partition assignment includes {fault}.");
        ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message)
    };
    let node_id = cx.node_id();
    if let Some(other) = replicas.iter().find(|replica| **replica != node_id) {
        return Err(invalid(&format!("broker {other}, but no such broker is registered")));
    }
    if replicas.is_empty() {
        return Err(invalid("an empty replica list"));
    }
    if replicas.len() > 1 {
        return Err(invalid(&format!("the broker {node_id} more than once")));
    }
    Ok(())
}
