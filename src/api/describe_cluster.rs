//! DescribeCluster lists the brokers of the cluster. v1 lets a client ask for the controllers, which have no listener
//! here.

use super::common::{ApiError, Context};
use crate::protocol::messages::describe_cluster::*;
use crate::protocol::{ErrorCode, Str};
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

    let broker = DescribeClusterBroker {
        broker_id: cx.node_id(),
        host: cx.peer.broker_host.clone(),
        port: cx.peer.broker_port.into(),
        rack: cx.broker.settings.rack.as_ref().map(Str::from),
        is_fenced: false,
    };
    DescribeClusterResponse {
        cluster_id: cx.broker.cluster_id.clone(),
        controller_id: cx.node_id(),
        brokers: vec![broker],
        cluster_authorized_operations: cluster_operations(access, request.include_cluster_authorized_operations),
        ..Default::default()
    }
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
