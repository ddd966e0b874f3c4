//! FindCoordinator. v1 adds the kind of key, and v4 asks for many keys at once. This node coordinates them all.
//!
//! librdkafka compresses with LZ4 only if v0 is advertised.

use super::Context;
use crate::protocol::messages::find_coordinator::*;
use crate::protocol::{ErrorCode, Str};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) async fn handle(cx: &Context<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let topic = match request.key_type {
        GROUP => Some(&cx.broker.groups.topic),
        TRANSACTION => Some(&cx.broker.transactions.topic),
        _ => None,
    };
    let (error_code, node_id, host, port) = match topic {
        Some(topic) if cx.broker.prepare(topic).await.is_some() => {
            (ErrorCode::NONE, cx.node_id(), cx.peer.broker_host.clone(), cx.peer.broker_port.into())
        }
        Some(_) => (ErrorCode::COORDINATOR_NOT_AVAILABLE, -1, Str::new(), -1),
        None => (ErrorCode::INVALID_REQUEST, -1, Str::new(), -1),
    };
    let coordinator = |key| Coordinator { key, node_id, host: host.clone(), port, error_code, error_message: None };
    let coordinators = request.coordinator_keys.into_iter().map(coordinator).collect();
    FindCoordinatorResponse { throttle_time_ms: 0, error_code, error_message: None, node_id, host, port, coordinators }
}
