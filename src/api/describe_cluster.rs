//! DescribeCluster. v1 lets a client ask for controllers, which have no listener here.

use super::Context;
use crate::protocol::messages::describe_cluster::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let refuse = |error_code, message: String| DescribeClusterResponse {
        error_code,
        error_message: Some(message.into()),
        ..Default::default()
    };
    match request.endpoint_type {
        BROKERS => {}
        CONTROLLERS => {
            let message =
                "The request was sent to an endpoint of type BROKER, but we wanted an endpoint of type CONTROLLER";
            return refuse(ErrorCode::MISMATCHED_ENDPOINT_TYPE, message.into());
        }
        other => return refuse(ErrorCode::UNSUPPORTED_ENDPOINT_TYPE, format!("Unsupported endpoint type {other}")),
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

pub(super) fn cluster_operations(access: Access<'_>, asked: bool) -> i32 {
    match asked {
        true => {
            access.check(Operation::Describe, Resource::Cluster).map_or(0, |()| access.operations(Resource::Cluster))
        }
        false => i32::MIN,
    }
}
