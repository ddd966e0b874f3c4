//! Serves the requests that the nodes of a replica set, and `kbroker cluster`, send to a node.

use std::sync::Arc;

use super::common::Context;
use super::forwarded;
use super::private_requests::{Refusal, authorize};
use crate::broker::SetHealth;
use crate::protocol::ErrorCode;
use crate::replication::messages::*;
use crate::replication::{Node, OperationError, SessionError};
use crate::security::Operation;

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

/// Returns this broker's node, if the client may do `operation` on the cluster.
fn authorized_node<'a>(cx: &'a Context<'_>, operation: Operation) -> Result<&'a Arc<Node>, Refusal> {
    authorize(cx, operation)?;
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

pub(super) async fn start_replication(
    cx: &Context<'_>,
    request: StartReplicationRequest,
) -> Result<StartReplicationResponse, Refusal> {
    let session = node_for_another_node(cx)?.start_session(&request).await?;
    let earlier_session = cx.peer.replication_session.lock().replace(Box::new(session));
    drop(earlier_session);
    Ok(StartReplicationResponse::default())
}

pub(super) async fn replicate(cx: &Context<'_>, request: ReplicateRequest) -> Result<ReplicateResponse, Refusal> {
    authorized_node(cx, Operation::ClusterAction)?;

    // The session is put back only after a success, since it cannot go on after anything else.
    let session = cx.peer.replication_session.lock().take();
    let mut session = session.ok_or(SessionError::NotStarted)?;
    let response = cx.peer.closing.run_until_cancelled(session.replicate(request)).await;
    let response = response.ok_or(SessionError::NotStarted)??;
    *cx.peer.replication_session.lock() = Some(session);
    Ok(response)
}

pub(super) async fn describe_node(cx: &Context<'_>, _: DescribeNodeRequest) -> Result<DescribeNodeResponse, Refusal> {
    let node = authorized_node(cx, Operation::Describe)?;
    let (mut response, health) = cx.broker.pools.health.run(|| (node.describe(), cx.broker.set_health())).await;
    response.warnings = health.iter().flat_map(SetHealth::warnings).map(|warning| warning.to_string().into()).collect();
    Ok(response)
}

pub(super) async fn switch_over(cx: &Context<'_>, request: SwitchoverRequest) -> Result<SwitchoverResponse, Refusal> {
    let successor_id = Some(request.successor_id).filter(|id| *id >= 0);
    authorized_node(cx, Operation::Alter)?.switch_over(successor_id).await?;
    Ok(SwitchoverResponse::default())
}

pub(super) async fn remove_node(cx: &Context<'_>, request: RemoveNodeRequest) -> Result<RemoveNodeResponse, Refusal> {
    authorized_node(cx, Operation::Alter)?.remove_node(request.node_id).await?;
    Ok(RemoveNodeResponse::default())
}

pub(super) async fn force_leader(cx: &Context<'_>, _: ForceLeaderRequest) -> Result<ForceLeaderResponse, Refusal> {
    authorized_node(cx, Operation::Alter)?.force_leader(&cx.broker.cluster_id).await?;
    Ok(ForceLeaderResponse::default())
}

pub(super) async fn forward(cx: &Context<'_>, request: ForwardRequest) -> Result<ForwardResponse, Refusal> {
    let node = node_for_another_node(cx)?;
    Ok(forwarded::serve(cx, node, request).await?)
}
