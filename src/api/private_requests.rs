//! Decodes and answers the requests that only kbroker has: those between the nodes of a replica set, and those of the
//! `kbroker` commands.
//!
//! They are not in the table that ApiVersions lists. No quota applies to them, and they never wait for the memory budget:
//! every write waits for the standbys, so a client must not be able to hold those up. A set has few sessions, and each has
//! one response of a limited size at a time. A forwarded request is the exception: it counts as its client's while it is
//! served.

use super::common::{ApiError, CloseReason, Context, Reply};
use super::{backup, mirror, replica_set};
use crate::backup::messages::*;
use crate::mirror::messages::*;
use crate::protocol::{ErrorCode, Message, Reader, Str, response_frame};
use crate::replication::messages::*;
use crate::security::{Access, Operation, Resource};

pub(super) const API_NAME: &str = "a request of kbroker's own";
const MAX_DECODED_BYTES: usize = 4 << 10;
/// This is enough for a standby to report over a million logs.
const MAX_DECODED_SESSION_BYTES: usize = 64 << 20;

/// Why a request failed, as each of these responses says it.
pub(super) struct Refusal {
    pub code: ErrorCode,
    pub message: Str,
}

impl From<ApiError> for Refusal {
    fn from(ApiError { code, message }: ApiError) -> Self {
        Self { code, message }
    }
}

/// Returns whether this file serves the API key.
pub(super) fn serves(api_key: i16) -> bool {
    (StartReplicationRequest::KEY..=DescribePromotionRequest::KEY).contains(&api_key)
}

pub(super) async fn handle(cx: &Context<'_>, reader: Reader) -> Result<Reply, CloseReason> {
    // Decodes the request, runs its handler, and puts a refusal into the two fields that every response has for it.
    macro_rules! serve {
        ($handler:path, $response:ident) => {{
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
        StartReplicationRequest::KEY => serve!(replica_set::start_replication, StartReplicationResponse),
        ReplicateRequest::KEY => serve!(replica_set::replicate, ReplicateResponse),
        DescribeNodeRequest::KEY => serve!(replica_set::describe_node, DescribeNodeResponse),
        SwitchoverRequest::KEY => serve!(replica_set::switch_over, SwitchoverResponse),
        RemoveNodeRequest::KEY => serve!(replica_set::remove_node, RemoveNodeResponse),
        ForceLeaderRequest::KEY => serve!(replica_set::force_leader, ForceLeaderResponse),
        ForwardRequest::KEY => serve!(replica_set::forward, ForwardResponse),
        BackUpRequest::KEY => serve!(backup::back_up, BackUpResponse),
        DescribeBackupRequest::KEY => serve!(backup::describe_backup, DescribeBackupResponse),
        CheckMirrorRequest::KEY => serve!(mirror::check_mirror, CheckMirrorResponse),
        PromoteMirrorRequest::KEY => serve!(mirror::promote_mirror, PromoteMirrorResponse),
        DescribePromotionRequest::KEY => serve!(mirror::describe_promotion, DescribePromotionResponse),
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

/// Checks that the client may do `operation` on the cluster.
pub(super) fn authorize(cx: &Context<'_>, operation: Operation) -> Result<(), Refusal> {
    let access = Access::new(cx.broker.acls.as_deref(), &cx.principal, cx.peer.info.address.ip(), API_NAME);
    if access.awaits_acls() {
        let message = format!("it has not copied the ACLs yet, and {} is not among its super.users", cx.principal);
        return Err(Refusal { code: ErrorCode::CLUSTER_AUTHORIZATION_FAILED, message: message.into() });
    }
    // A node of the set may do all that an operator may, since it can copy or lead the whole set anyway.
    let is_node = cx.broker.replica.is_some() && access.allows(Operation::ClusterAction, Resource::Cluster);
    if !is_node && access.check(operation, Resource::Cluster).is_err() {
        let message = format!("{} lacks the right {operation:?} on the cluster", cx.principal);
        return Err(Refusal { code: ErrorCode::CLUSTER_AUTHORIZATION_FAILED, message: message.into() });
    }

    if is_node {
        cx.peer.info.set_only_for_nodes(false);
    }
    Ok(())
}
