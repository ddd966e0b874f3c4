//! FindCoordinator names the coordinator of a group or a transactional id, which is always this node. v1 adds the type
//! of key, and v4 asks for many keys at once.
//!
//! v0 must stay advertised, since librdkafka compresses with LZ4 only if it is.

use super::common::Context;
use crate::protocol::messages::find_coordinator::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};

const MANY_KEYS_SINCE: i16 = 4;
const SHARE_KEYS_SINCE: i16 = 6;

// These are the values of `key_type`.
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let keys = if cx.version() >= MANY_KEYS_SINCE { request.coordinator_keys } else { vec![request.key] };
    let checks: Vec<_> = keys.iter().map(|key| check_key(cx, access, request.key_type, key)).collect();

    // The coordinator's topic is created on first use, and only for a client that may use the coordinator.
    let state_topic =
        if request.key_type == GROUP { &cx.broker.groups().topic } else { &cx.broker.transactions().topic };
    let is_available = checks.iter().any(Result::is_ok) && state_topic.ensure_created().await.is_some();

    let coordinators = keys.into_iter().zip(checks).map(|(key, check)| match check {
        Ok(()) if is_available => this_node(cx, key),
        Ok(()) => no_coordinator(key, ErrorCode::COORDINATOR_NOT_AVAILABLE),
        Err(code) => no_coordinator(key, code),
    });
    let coordinators: Vec<_> = coordinators.collect();

    // The versions that ask for one key have its coordinator in the fields of the response itself.
    let Coordinator { error_code, node_id, host, port, .. } = coordinators.first().cloned().unwrap_or_default();
    FindCoordinatorResponse { throttle_time_ms: 0, error_code, error_message: None, node_id, host, port, coordinators }
}

fn check_key(cx: &Context<'_>, access: Access<'_>, key_type: i8, key: &str) -> Result<(), ErrorCode> {
    match key_type {
        GROUP => Ok(access.check(Operation::Describe, Resource::Group(key))?),
        TRANSACTION => Ok(access.check(Operation::Describe, Resource::TransactionalId(key))?),
        // Only another broker would look for the share coordinator, whose requests are not served.
        SHARE if cx.version() >= SHARE_KEYS_SINCE => {
            access.check(Operation::ClusterAction, Resource::Cluster)?;
            Err(ErrorCode::INVALID_REQUEST)
        }
        _ => Err(ErrorCode::INVALID_REQUEST),
    }
}

fn this_node(cx: &Context<'_>, key: Str) -> Coordinator {
    Coordinator {
        key,
        node_id: cx.node_id(),
        host: cx.peer.broker_host.clone(),
        port: cx.peer.broker_port.into(),
        error_code: ErrorCode::NONE,
        error_message: None,
    }
}

fn no_coordinator(key: Str, error_code: ErrorCode) -> Coordinator {
    Coordinator { key, node_id: -1, host: Str::new(), port: -1, error_code, error_message: None }
}
