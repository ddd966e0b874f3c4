//! The checks of the requests that create topics or partitions, or that assign replicas.

use std::collections::HashSet;
use std::time::Instant;

use super::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::security::{Access, Denied, Operation, Resource};

/// One request may create this many partitions, as with Kafka.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;
/// A log line quotes this much of a name or a reason.
const MAX_LOGGED_BYTES: usize = 500;

// The refusals that `accept.any.replication.factor` lifts have one of these in their messages.
const TOO_FEW_NODES: &str = "Unable to replicate the partition";
const UNKNOWN_NODE: &str = "no such broker is registered";

/// Logs why a topic was not created or grown, since many clients retry without showing the reason. `action` completes
/// the words "refused to …". Clients create their topics at each start, so it is no news that a topic exists.
/// Nor is it news that the leader of a replica set is changing.
pub fn log_refusal(cx: &Context<'_>, action: &str, topic: &str, error: &ApiError) {
    if matches!(error.code, ErrorCode::TOPIC_ALREADY_EXISTS | ErrorCode::NOT_CONTROLLER) {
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
        let advice = if lacks_nodes(error) && !cx.broker.settings.accepts_any_replication_factor {
            "; accept.any.replication.factor=true accepts such a topic without making more copies"
        } else {
            ""
        };
        tracing::warn!("refused to {action} topic {topic:?} for {address} with {:?}: {reason:?}{advice}", error.code);
    }
}

/// Returns whether the request was refused for asking for nodes that the cluster does not have.
fn lacks_nodes(error: &ApiError) -> bool {
    match error.code {
        ErrorCode::INVALID_REPLICATION_FACTOR => error.message.contains(TOO_FEW_NODES),
        ErrorCode::INVALID_REPLICA_ASSIGNMENT => error.message.contains(UNKNOWN_NODE),
        _ => false,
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

/// Checks that the cluster has enough nodes for the replication factor. `None`, which means every node, always passes.
pub fn check_replication_factor(cx: &Context<'_>, factor: Option<i16>) -> Result<(), ApiError> {
    let Some(factor) = factor else { return Ok(()) };
    let invalid = |message: &str| ApiError::new(ErrorCode::INVALID_REPLICATION_FACTOR, message);
    if factor <= 0 {
        return Err(invalid("Replication factor must be larger than 0, or -1 to use the default value."));
    }

    let node_count = cx.broker.node_ids().len();
    if factor as usize > node_count && !cx.broker.settings.accepts_any_replication_factor {
        return Err(invalid(&format!(
            "{TOO_FEW_NODES} {factor} time(s): The target replication factor of {factor} cannot be reached because \
             only {node_count} broker(s) are registered or some brokers have all their log directories cordoned."
        )));
    }
    Ok(())
}

/// Checks that a partition's list of replicas names nodes of the cluster, each once. With
/// `accept.any.replication.factor`, it may name any id that a node could have.
pub fn check_replicas(cx: &Context<'_>, replicas: &[i32]) -> Result<(), ApiError> {
    let node_ids = cx.broker.node_ids();
    let accepts_any = cx.broker.settings.accepts_any_replication_factor;
    let is_accepted = |id: i32| node_ids.contains(&id) || (accepts_any && id >= 0);
    if let Some(unknown) = replicas.iter().find(|replica| !is_accepted(**replica)) {
        return Err(invalid_assignment(&format!("broker {unknown}, but {UNKNOWN_NODE}")));
    }
    if replicas.is_empty() {
        return Err(invalid_assignment("an empty replica list"));
    }
    if replicas.len() > i16::MAX as usize {
        return Err(invalid_assignment(&format!("a partition with more than {} replicas", i16::MAX)));
    }

    let mut seen = HashSet::new();
    if let Some(repeated) = replicas.iter().find(|replica| !seen.insert(**replica)) {
        return Err(invalid_assignment(&format!("the broker {repeated} more than once")));
    }
    Ok(())
}

/// Checks that a partition has as many replicas as the other partitions of its topic.
pub fn check_replica_count(replicas: &[i32], replication_factor: usize) -> Result<(), ApiError> {
    if replicas.len() != replication_factor {
        return Err(invalid_assignment(&format!(
            "a partition with {} replica(s), but this is not consistent with previous partitions, which have \
             {replication_factor} replica(s)",
            replicas.len()
        )));
    }
    Ok(())
}

fn invalid_assignment(fault: &str) -> ApiError {
    ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, format!("The manual partition assignment includes {fault}."))
}
