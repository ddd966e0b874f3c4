//! Serves, on the leader of a replica set, a request that a standby has forwarded for its client.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::common::{ApiError, Context, Peer, RequestMemory};
use super::run_handler;
use super::table::Api;
use crate::broker::ConnectionInfo;
use crate::protocol::{Frame, Reader, RequestHeader, owned};
use crate::replication::Node;
use crate::replication::messages::{ForwardRequest, ForwardResponse};
use crate::security::{Principal, SaslAuthenticator};

/// Runs the request's handler as if the client were connected to this node. `standby` is the standby's own request.
pub(super) async fn serve(
    standby: &Context<'_>,
    node: &Node,
    forwarded: ForwardRequest,
) -> Result<ForwardResponse, ApiError> {
    let mut reader = Reader::new(forwarded.request.clone());
    let header = RequestHeader::read(&mut reader).map_err(ApiError::invalid_request)?;
    let api = Api::find(header.api_key).filter(|api| api.may_be_forwarded() && api.versions.contains(&header.version));
    let api = api.ok_or_else(|| ApiError::invalid_request("the leader serves no such forwarded request"))?;

    let principal = Principal::user(owned(&forwarded.user));
    let client = client_of_standby(standby, node, &forwarded, principal.clone())?;
    client.request_memory.begin_request(forwarded.request.len());

    node.check_leader_after_promotion().await?;
    let cx = Context::new(standby.broker, &client, header, principal);
    // Only a node that does not lead forwards, so this check also keeps a request from being forwarded twice.
    cx.check_leader()?;

    let handler = pin!(run_handler(&cx, api, reader));
    let reply = cx.charge_request_time(handler).await.map_err(ApiError::invalid_request)?;
    standby.broker.log_manager.wait_durable(reply.ticket.without_min_in_sync()).await;
    Ok(ForwardResponse {
        client_throttle_ms: cx.throttle_ms.load(Ordering::Relaxed),
        response: reply.frame.map(Frame::into_bytes_without_size).unwrap_or_default(),
        ..Default::default()
    })
}

/// Returns the state that the client's connection would have here.
fn client_of_standby(
    standby: &Context<'_>,
    node: &Node,
    forwarded: &ForwardRequest,
    principal: Principal,
) -> Result<Peer, ApiError> {
    let address = forwarded.client_address.parse().map_err(ApiError::invalid_request)?;
    let advertised = node.advertised_address(&forwarded.listener);
    Ok(Peer {
        info: Arc::new(ConnectionInfo::new(standby.peer.info.number, address, owned(&forwarded.listener))),
        realm: None,
        authenticator: Mutex::new(SaslAuthenticator::authenticated_as(principal)),
        meter: Mutex::default(),
        broker_host: advertised.host.as_str().into(),
        broker_port: advertised.port,
        can_reach_advertised_address: true,
        closing: standby.peer.closing.child_token(),
        request_memory: RequestMemory::new(standby.broker.clients.memory.clone()),
        has_share_sessions: AtomicBool::new(false),
        replication_session: Mutex::default(),
    })
}
