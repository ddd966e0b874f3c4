//! Serves the requests that the nodes of a replica set, and `kbroker cluster`, send to a node.
//!
//! These are not Kafka's requests, so they are not in the table that ApiVersions lists. No quota applies to them, and they
//! never wait for the memory budget: every write waits for the standbys, so a client must not be able to hold those up. A
//! set has few sessions, and each has one response of a limited size at a time. A forwarded request is
//! the exception: it counts as its client's while it is served.

use std::sync::Arc;

use super::common::{ApiError, CloseReason, Context, Reply};
use super::forwarded;
use crate::broker::SetHealth;
use crate::protocol::{ErrorCode, Message, Reader, Str, response_frame};
use crate::replication::messages::*;
use crate::replication::{Node, OperationError, SessionError};
use crate::security::{Access, Operation, Resource};

pub(super) const API_NAME: &str = "a request of a replica set";
const MAX_DECODED_BYTES: usize = 4 << 10;
/// This is enough for a standby to report over a million logs.
const MAX_DECODED_SESSION_BYTES: usize = 64 << 20;

/// Why a request failed, as every response of this file says it.
struct Refusal {
    code: ErrorCode,
    message: Str,
}

impl From<ApiError> for Refusal {
    fn from(ApiError { code, message }: ApiError) -> Self {
        Self { code, message }
    }
}

impl From<SessionError> for Refusal {
    fn from(error: SessionError) -> Self {
        Self { code: error.code(), message: error.to_string().into() }
    }
}

impl From<OperationError> for Refusal {
    fn from(error: OperationError) -> Self {
        let code = match error {
            OperationError::NotLeader(_) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
            _ => ErrorCode::INVALID_REQUEST,
        };
        Self { code, message: error.to_string().into() }
    }
}

/// Returns whether this file serves the API key.
pub(super) fn serves(api_key: i16) -> bool {
    (StartReplicationRequest::KEY..=ForwardRequest::KEY).contains(&api_key)
}

pub(super) async fn handle(cx: &Context<'_>, reader: Reader) -> Result<Reply, CloseReason> {
    // Decodes the request, runs its handler, and puts a refusal into the two fields that every response has for it.
    macro_rules! serve {
        ($handler:ident, $response:ident) => {{
            let response = $handler(cx, decode(cx, reader)?).await.unwrap_or_else(|refusal| {
                let mut response = $response::default();
                response.error_code = refusal.code;
                response.error_message = Some(refusal.message);
                response
            });
            Ok(Reply::immediate($response::KEY, response_frame(cx.header.correlation_id, &response, cx.version())))
        }};
    }

    match cx.header.api_key {
        StartReplicationRequest::KEY => serve!(start_replication, StartReplicationResponse),
        ReplicateRequest::KEY => serve!(replicate, ReplicateResponse),
        DescribeNodeRequest::KEY => serve!(describe_node, DescribeNodeResponse),
        SwitchoverRequest::KEY => serve!(switch_over, SwitchoverResponse),
        RemoveNodeRequest::KEY => serve!(remove_node, RemoveNodeResponse),
        ForceLeaderRequest::KEY => serve!(force_leader, ForceLeaderResponse),
        ForwardRequest::KEY => serve!(forward, ForwardResponse),
        key => Err(CloseReason::UnknownApi { client: cx.header.client_id.clone(), key }),
    }
}

fn decode<M: Message>(cx: &Context<'_>, reader: Reader) -> Result<M, CloseReason> {
    let client = cx.header.client_id.clone();
    let version = cx.version();
    if !M::VERSIONS.contains(&version) {
        let min = *M::VERSIONS.start();
        let max = *M::VERSIONS.end();
        return Err(CloseReason::UnknownVersion { client, api: API_NAME, version, min, max });
    }

    // Only a session reports logs, of which there can be many. A forwarded request is not copied when it is
    // decoded. Anybody else's request has to be small.
    let has_session = cx.peer.replication_session.lock().is_some();
    let may_be_large = has_session || M::KEY == ForwardRequest::KEY;
    let budget_bytes = if may_be_large { MAX_DECODED_SESSION_BYTES } else { MAX_DECODED_BYTES };
    match cx.header.body_within(&reader, budget_bytes) {
        Ok((request, _)) => Ok(request),
        Err(error) => Err(CloseReason::Malformed { client, api: API_NAME, version, error }),
    }
}

/// Returns this broker's node, if the client may do `operation` on the cluster.
fn authorized_node<'a>(cx: &'a Context<'_>, operation: Operation) -> Result<&'a Arc<Node>, Refusal> {
    let access = Access::new(cx.broker.acls.as_deref(), &cx.principal, cx.peer.info.address.ip(), API_NAME);
    if access.awaits_acls() {
        let message = format!("it has not copied the ACLs yet, and {} is not among its super.users", cx.principal);
        return Err(Refusal { code: ErrorCode::CLUSTER_AUTHORIZATION_FAILED, message: message.into() });
    }
    // A node of the set may do all that an operator may, since it can copy or lead the whole set anyway.
    let is_node = access.allows(Operation::ClusterAction, Resource::Cluster);
    if !is_node && access.check(operation, Resource::Cluster).is_err() {
        let message = format!("{} lacks the right {operation:?} on the cluster", cx.principal);
        return Err(Refusal { code: ErrorCode::CLUSTER_AUTHORIZATION_FAILED, message: message.into() });
    }

    if is_node {
        cx.peer.info.set_only_for_nodes(false);
    }
    cx.broker.replica.as_ref().ok_or_else(|| Refusal {
        code: ErrorCode::NOT_LEADER_OR_FOLLOWER,
        message: "it is a single node, since it has no replication.etcd.endpoints".into(),
    })
}

/// Returns this broker's node, if the client is another node. Such a client can read everything and act for any user, so
/// it has to come through the listener that the nodes use.
fn node_for_another_node<'a>(cx: &'a Context<'_>) -> Result<&'a Arc<Node>, Refusal> {
    let node = authorized_node(cx, Operation::ClusterAction)?;
    if let Some(replication) = &cx.broker.settings.replication
        && *replication.inter_broker.listener != *cx.peer.info.listener
    {
        let message = format!("it serves other nodes only on its listener {}", replication.inter_broker.listener);
        return Err(Refusal { code: ErrorCode::CLUSTER_AUTHORIZATION_FAILED, message: message.into() });
    }
    Ok(node)
}

async fn start_replication(
    cx: &Context<'_>,
    request: StartReplicationRequest,
) -> Result<StartReplicationResponse, Refusal> {
    let session = node_for_another_node(cx)?.start_session(&request).await?;
    let earlier_session = cx.peer.replication_session.lock().replace(Box::new(session));
    drop(earlier_session);
    Ok(StartReplicationResponse::default())
}

async fn replicate(cx: &Context<'_>, request: ReplicateRequest) -> Result<ReplicateResponse, Refusal> {
    authorized_node(cx, Operation::ClusterAction)?;

    // The session is put back only after a success, since it cannot go on after anything else.
    let session = cx.peer.replication_session.lock().take();
    let mut session = session.ok_or(SessionError::NotStarted)?;
    let response = cx.peer.closing.run_until_cancelled(session.replicate(request)).await;
    let response = response.ok_or(SessionError::NotStarted)??;
    *cx.peer.replication_session.lock() = Some(session);
    Ok(response)
}

async fn describe_node(cx: &Context<'_>, _: DescribeNodeRequest) -> Result<DescribeNodeResponse, Refusal> {
    let node = authorized_node(cx, Operation::Describe)?;
    let (mut response, health) = cx.broker.pools.health.run(|| (node.describe(), cx.broker.set_health())).await;
    response.warnings = health.iter().flat_map(SetHealth::warnings).map(|warning| warning.to_string().into()).collect();
    Ok(response)
}

async fn switch_over(cx: &Context<'_>, request: SwitchoverRequest) -> Result<SwitchoverResponse, Refusal> {
    let successor_id = Some(request.successor_id).filter(|id| *id >= 0);
    authorized_node(cx, Operation::Alter)?.switch_over(successor_id).await?;
    Ok(SwitchoverResponse::default())
}

async fn remove_node(cx: &Context<'_>, request: RemoveNodeRequest) -> Result<RemoveNodeResponse, Refusal> {
    authorized_node(cx, Operation::Alter)?.remove_node(request.node_id).await?;
    Ok(RemoveNodeResponse::default())
}

async fn force_leader(cx: &Context<'_>, _: ForceLeaderRequest) -> Result<ForceLeaderResponse, Refusal> {
    authorized_node(cx, Operation::Alter)?.force_leader(&cx.broker.cluster_id).await?;
    Ok(ForceLeaderResponse::default())
}

async fn forward(cx: &Context<'_>, request: ForwardRequest) -> Result<ForwardResponse, Refusal> {
    let node = node_for_another_node(cx)?;
    Ok(forwarded::serve(cx, node, request).await?)
}
