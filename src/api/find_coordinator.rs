//! FindCoordinator. v1 adds the kind of key, and v4 asks for many keys at once. This node coordinates them all.
//!
//! librdkafka compresses with LZ4 only if v0 is advertised.

use super::Context;
use crate::protocol::messages::find_coordinator::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let check = |key: &Str| match request.key_type {
        GROUP => Ok(access.check(Operation::Describe, Resource::Group(key))?),
        TRANSACTION => Ok(access.check(Operation::Describe, Resource::TransactionalId(key))?),
        SHARE if cx.version() >= 6 => {
            access.check(Operation::ClusterAction, Resource::Cluster)?;
            Err(ErrorCode::INVALID_REQUEST)
        }
        _ => Err(ErrorCode::INVALID_REQUEST),
    };
    let keys = if cx.version() < 4 { vec![request.key] } else { request.coordinator_keys };
    let checked: Vec<_> = keys.iter().map(check).collect();
    let topic = if request.key_type == GROUP { &cx.broker.groups().topic } else { &cx.broker.transactions().topic };
    let is_ready = checked.iter().any(Result::is_ok) && topic.ensure_created().await.is_some();
    let coordinator = |(key, checked): (Str, Result<(), ErrorCode>)| {
        let (error_code, node_id, host, port) = match checked {
            Ok(()) if is_ready => {
                (ErrorCode::NONE, cx.node_id(), cx.peer.broker_host.clone(), cx.peer.broker_port.into())
            }
            failed => (failed.err().unwrap_or(ErrorCode::COORDINATOR_NOT_AVAILABLE), -1, Str::new(), -1),
        };
        Coordinator { key, node_id, host, port, error_code, error_message: None }
    };
    let coordinators: Vec<_> = keys.into_iter().zip(checked).map(coordinator).collect();
    let Coordinator { error_code, node_id, host, port, .. } = coordinators.first().cloned().unwrap_or_default();
    FindCoordinatorResponse { throttle_time_ms: 0, error_code, error_message: None, node_id, host, port, coordinators }
}
