//! Serves Kafka's requests. Each request has one file, whose handler calls the modules below and builds the response.
//! The differences between API versions end here.
//!
//! A handler does its work and returns. If the handler wrote to a log, its reply carries a ticket, and the connection
//! sends the reply when the ticket is complete. Meanwhile the connection may handle the next request, if
//! [`may_overlap`] allows that.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod admission;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod alter_share_group_offsets;
mod alter_user_scram_credentials;
mod api_versions;
mod backup;
mod common;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_share_group_offsets;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_share_group_offsets;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod forwarded;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod mirror;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod pending_produce;
mod private_requests;
mod produce;
mod replica_set;
mod sasl_authenticate;
mod sasl_handshake;
mod share_acknowledge;
mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;
mod sync_group;
mod table;
mod txn_offset_commit;
mod update_features;
mod write_txn_markers;

use std::pin::pin;
use std::time::Instant;

use bytes::Bytes;
pub use common::{AfterReply, CloseReason, Peer, Reply, RequestMemory, close_share_sessions};
use common::{Context, login};
use table::Api;
#[cfg(feature = "unstable")]
pub use table::reencode_request;

use crate::broker::Broker;
use crate::fetch::FetchBudget;
use crate::protocol::messages::api_versions::ApiVersionsRequest;
use crate::protocol::messages::fetch::FetchRequest;
use crate::protocol::messages::produce::ProduceRequest;
use crate::protocol::messages::share_fetch::ShareFetchRequest;
use crate::protocol::{Message, Reader, RequestHeader, owned};
use crate::security::{AuthState, QuotaType};

/// Returns whether the request in this frame may be handled while earlier replies are still to be sent. Any other
/// request sees all that its connection did before, as with Kafka, which handles one request at a time.
pub fn may_overlap(frame: &[u8]) -> bool {
    let Some(key) = frame.first_chunk() else { return false };
    Api::find(i16::from_be_bytes(*key)).is_some_and(|api| api.may_overlap)
}

/// Handles one request, given without its size prefix. An error means that the connection must be closed.
pub async fn handle(broker: &Broker, peer: &Peer, frame: Bytes) -> Result<Reply, CloseReason> {
    peer.request_memory.begin_request(frame.len());
    let auth_state = peer.authenticator.lock().auth_state(Instant::now);
    if let AuthState::Exchanging { uses_raw_tokens: true } = auth_state {
        return Box::pin(login::handle_bare_token(broker, peer, frame)).await;
    }

    let frame_bytes = frame.len();
    let mut reader = Reader::new(frame);
    let mut header = RequestHeader::read(&mut reader).map_err(CloseReason::Header)?;
    let Some(api) = Api::find(header.api_key) else {
        if !private_requests::serves(header.api_key) {
            return Err(CloseReason::UnknownApi { client: header.client_id, key: header.api_key });
        }
        let principal = login::require_authenticated(auth_state, header.api_key, private_requests::API_NAME)?;
        return Box::pin(private_requests::handle(&Context::new(broker, peer, header, principal), reader)).await;
    };
    let principal = login::require_authenticated(auth_state, api.key, api.name)?;
    if !api.versions.contains(&header.version) {
        return reject_version(header, api);
    }

    if !api.may_overlap {
        // The request may wait for long, and a slice would keep the whole read buffer alive.
        header.client_id = owned(&header.client_id);
    }
    tracing::trace!(peer = %peer.info.address, principal = ?principal.name(), "{} v{}", api.name, header.version);
    if let Some(node) = &broker.replica {
        admission::admit(broker, node, peer, api, &principal).await?;
    }
    let cx = Context::new(broker, peer, header, principal);
    cx.track_client();
    if api.key == ProduceRequest::KEY {
        cx.charge(QuotaType::ProducedBytes, frame_bytes);
    }
    if matches!(api.key, FetchRequest::KEY | ShareFetchRequest::KEY) {
        FetchBudget::wait_for_room(&broker.clients.memory).await;
    }

    let handler = pin!(run_handler(&cx, api, reader));
    let mut result = cx.charge_request_time(handler).await;
    match &mut result {
        Ok(reply) => peer.request_memory.end_request(reply),
        Err(_) => peer.request_memory.release(),
    }
    result
}

/// Runs the request's handler. The size of a response is known only once it is built, so a response that has no room in
/// memory is dropped if it can be built again, and its request waits for that much room.
async fn run_handler(cx: &Context<'_>, api: &Api, reader: Reader) -> Result<Reply, CloseReason> {
    if !api.is_read_only {
        return (api.handle)(cx, reader).await;
    }

    let memory = &cx.peer.request_memory;
    let reply = (api.handle)(cx, reader.clone()).await?;
    let response_bytes = reply.field_bytes();
    if memory.try_charge_response(response_bytes) {
        return Ok(reply);
    }

    drop(reply);
    memory.release();
    Box::pin(memory.charge_response(response_bytes)).await;
    (api.handle)(cx, reader).await
}

/// Rejects a request whose version is not served. Only ApiVersions has a response for that.
fn reject_version(header: RequestHeader, api: &Api) -> Result<Reply, CloseReason> {
    if api.key == ApiVersionsRequest::KEY {
        return Ok(api_versions::unsupported_version_reply(&header, api));
    }
    Err(CloseReason::UnknownVersion {
        client: header.client_id,
        api: api.name,
        version: header.version,
        min: *api.versions.start(),
        max: *api.versions.end(),
    })
}

/// Returns the key and the name of each request that is served.
pub fn served() -> impl Iterator<Item = (i16, &'static str)> {
    table::APIS.iter().map(|api| (api.key, api.name))
}
