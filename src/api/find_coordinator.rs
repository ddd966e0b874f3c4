//! FindCoordinator names the coordinator of a group or a transactional id, which is always the leader. v1 adds the type
//! of key, and v4 asks for many keys at once.
//!
//! v0 must stay advertised, since librdkafka compresses with LZ4 only if it is.

use super::common::{Context, Endpoint, NO_NODE};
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

    let may_use_coordinator = checks.iter().any(Result::is_ok);
    let endpoint = if may_use_coordinator { find_coordinator(cx, request.key_type).await } else { None };

    let coordinators = keys.into_iter().zip(checks).map(|(key, check)| match (check, &endpoint) {
        (Ok(()), Some(endpoint)) => coordinator(key, endpoint),
        (Ok(()), None) => no_coordinator(key, ErrorCode::COORDINATOR_NOT_AVAILABLE),
        (Err(code), _) => no_coordinator(key, code),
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

/// Returns where the coordinator is, if it is available. The leader creates the coordinator's topic on first use.
async fn find_coordinator(cx: &Context<'_>, key_type: i8) -> Option<Endpoint> {
    let leader = cx.cluster_with_leader().await.leader()?.clone();
    if leader.node_id == cx.node_id() {
        let coordinators = cx.broker.coordinators().ok()?;
        let state_topic = if key_type == GROUP { &coordinators.groups.topic } else { &coordinators.transactions.topic };
        state_topic.ensure_created().await?;
    }
    Some(leader)
}

fn coordinator(key: Str, endpoint: &Endpoint) -> Coordinator {
    Coordinator {
        key,
        node_id: endpoint.node_id,
        host: endpoint.host.clone(),
        port: endpoint.port.into(),
        error_code: ErrorCode::NONE,
        error_message: None,
    }
}

fn no_coordinator(key: Str, error_code: ErrorCode) -> Coordinator {
    Coordinator { key, node_id: NO_NODE, host: Str::new(), port: -1, error_code, error_message: None }
}
