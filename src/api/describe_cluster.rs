//! DescribeCluster lists the brokers of the cluster. v1 lets a client ask for the controllers, which have no listener
//! here, and v2 for the brokers that are fenced.

use super::common::{ApiError, Cluster, Context, Endpoint, NO_NODE};
use crate::protocol::ErrorCode;
use crate::protocol::messages::describe_cluster::*;
use crate::security::{Access, Operation, Resource};

// These are the values of `endpoint_type`.
const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

/// A response has this in place of the authorized operations if the request did not ask for them.
const OPERATIONS_OMITTED: i32 = i32::MIN;
const NO_OPERATIONS: i32 = 0;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if let Err(ApiError { code, message }) = check_endpoint_type(request.endpoint_type) {
        return DescribeClusterResponse { error_code: code, error_message: Some(message), ..Default::default() };
    }

    let cluster = cx.cluster_with_leader().await;
    let mut brokers = describe_brokers(&cluster);
    if !request.include_fenced_brokers {
        brokers.retain(|broker| !broker.is_fenced);
    }
    DescribeClusterResponse {
        cluster_id: cx.broker.cluster_id.clone(),
        controller_id: cluster.leader().map_or(NO_NODE, |leader| leader.node_id),
        brokers,
        cluster_authorized_operations: cluster_operations(access, request.include_cluster_authorized_operations),
        ..Default::default()
    }
}

/// Describes the nodes that have the client's listener. A node that is not known to be live counts as fenced.
fn describe_brokers(cluster: &Cluster) -> Vec<DescribeClusterBroker> {
    let brokers = cluster.nodes.iter().filter_map(|node| {
        let Endpoint { node_id, host, port, rack } = node.endpoint.clone()?;
        Some(DescribeClusterBroker {
            broker_id: node_id,
            host,
            port: port.into(),
            rack,
            is_fenced: !node.state.is_live,
        })
    });
    brokers.collect()
}

fn check_endpoint_type(endpoint_type: i8) -> Result<(), ApiError> {
    match endpoint_type {
        BROKERS => Ok(()),
        CONTROLLERS => Err(ApiError::new(
            ErrorCode::MISMATCHED_ENDPOINT_TYPE,
            "The request was sent to an endpoint of type BROKER, but we wanted an endpoint of type CONTROLLER",
        )),
        other => Err(ApiError::new(ErrorCode::UNSUPPORTED_ENDPOINT_TYPE, format!("Unsupported endpoint type {other}"))),
    }
}

/// Returns the `cluster_authorized_operations` field of DescribeCluster and Metadata.
pub(super) fn cluster_operations(access: Access<'_>, is_requested: bool) -> i32 {
    if !is_requested {
        return OPERATIONS_OMITTED;
    }
    if access.check(Operation::Describe, Resource::Cluster).is_err() {
        return NO_OPERATIONS;
    }
    access.authorized_operations(Resource::Cluster)
}
