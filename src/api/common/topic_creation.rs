//! The checks of the requests that create topics or partitions, or that assign replicas.

use super::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::security::{Access, Denied, Operation, Resource};

/// One request may create this many partitions, as with Kafka.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;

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
