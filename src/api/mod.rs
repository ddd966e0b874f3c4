//! Requests: one file for each, which calls down and shapes the reply. What differs between versions ends here.
//!
//! A handler does its work and returns. If it changed a log, its reply carries a ticket, and the connection sends it
//! when that is complete; meanwhile the next request may already be handled, if it is one that `may_overlap`.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod alter_share_group_offsets;
mod alter_user_scram_credentials;
mod api_versions;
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
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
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

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use bytes::Bytes;
use common::refusal::ApiError;
pub use common::share_session::end_sessions;
pub use common::turn::LargeRequestPermit;
use parking_lot::Mutex;
use table::Api;
#[cfg(feature = "unstable")]
pub use table::reencode_request;
use tokio_util::sync::CancellationToken;

use crate::broker::{Broker, ConnectionInfo};
use crate::fetch::ResponseMemory;
use crate::log::Ticket;
use crate::protocol::messages::produce::ProduceRequest;
use crate::protocol::{DecodeError, Frame, Message, Reader, RequestHeader, Str, Uuid, owned};
use crate::security::{AuthState, Meter, Principal, Realm, SaslAuthenticator, Usage};
use crate::topics::TopicRef;
use crate::transactions::RequestOrigin;

/// The client at the other end of a connection.
pub struct Peer {
    pub info: Arc<ConnectionInfo>,
    /// `None` on a listener without SASL.
    pub realm: Option<Arc<ArcSwap<Realm>>>,
    pub login: Mutex<SaslAuthenticator>,
    pub meter: Mutex<Meter>,
    /// Where this client is told to find the broker.
    pub broker_host: Str,
    pub broker_port: u16,
    /// Whether it is sure to be able to reach that.
    pub came_as_advertised: bool,
    /// Cancelled when the connection is about to end. A request that waits is then answered at once.
    pub closing: CancellationToken,
    pub backlog: Arc<ResponseMemory>,
    pub turn: LargeRequestPermit,
    pub has_share_sessions: AtomicBool,
}

static CONNECTIONS: AtomicU64 = AtomicU64::new(0);

impl Peer {
    pub fn next_number() -> u64 {
        CONNECTIONS.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// The size of the largest request that it may send before its login, while it has not logged in.
    pub fn limit_before_login(&self) -> Option<usize> {
        let realm = self.realm.as_ref().filter(|_| !self.login.lock().has_ever_succeeded())?;
        Some(realm.load().settings.max_frame_bytes)
    }

    fn origin(&self) -> RequestOrigin {
        RequestOrigin { connection: self.info.number, newest_connection: CONNECTIONS.load(Ordering::Relaxed) }
    }
}

pub struct Reply {
    /// Of its API.
    pub key: i16,
    pub frame: Option<Frame>,
    pub ticket: Ticket,
    pub then: Then,
}

/// What the connection does after a reply.
pub enum Then {
    GoOn,
    /// It handles no request for this long, as the client is over a quota.
    Rest(Duration),
    HangUp(Box<CloseReason>),
}

impl Reply {
    fn at_once(key: i16, frame: Frame) -> Self {
        Self { key, frame: Some(frame), ticket: Ticket::DONE, then: Then::GoOn }
    }
}

/// Why a request ends its connection: the protocol has no way to answer it.
#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    #[error("a request's header is malformed: {0}")]
    Header(DecodeError),
    #[error("client {client:?} sent a request with API key {key}, which kbroker does not serve")]
    UnknownApi { client: Str, key: i16 },
    #[error("client {client:?} sent {api} v{version}, and kbroker serves v{min} to v{max}; {}", advice(version < min))]
    UnknownVersion { client: Str, api: &'static str, version: i16, min: i16, max: i16 },
    #[error("client {client:?} sent a malformed {api} v{version}: {error}")]
    Malformed { client: Str, api: &'static str, version: i16, error: DecodeError },
    #[error("it sent {0} without a login, and this listener needs SASL")]
    NotLoggedIn(&'static str),
    #[error("its login failed: {0}")]
    Login(String),
    #[error("it did not log in again within connections.max.reauth.ms")]
    Expired,
    #[error("a produce with acks=0 failed, which only closing can tell the client: {0:?}")]
    UnacknowledgedFailure(Str),
}

fn advice(too_old: bool) -> &'static str {
    match too_old {
        true => "upgrade the client, or set its Kafka version to 0.11 or later",
        false => "let the client ask for the broker's versions, or set its Kafka version to 4.4 or earlier",
    }
}

struct Context<'a> {
    broker: &'a Broker,
    peer: &'a Peer,
    header: RequestHeader,
    principal: Principal,
    throttle_ms: AtomicI32,
}

impl Context<'_> {
    fn principal(&self) -> &Principal {
        &self.principal
    }

    fn version(&self) -> i16 {
        self.header.version
    }

    fn node_id(&self) -> i32 {
        self.broker.settings.node_id
    }

    fn check_partition(&self, topic: &str, index: i32) -> Result<(), ApiError> {
        Ok(self.broker.topics.named(topic)?.partition(index).map(drop)?)
    }

    /// For the requests that name topics by id from some version on.
    fn topic_ref(&self, ids_from: i16, name: &Str, id: Uuid) -> TopicRef {
        if self.version() >= ids_from { TopicRef::Id(id) } else { TopicRef::Name(name.clone()) }
    }
}

/// What a handler returns, unless it is just the response.
enum Outcome<R> {
    /// To be sent once the ticket is complete.
    After(Ticket, R),
    /// The request gets no response.
    Silent(Ticket),
    /// The connection ends after this response.
    Last(R, CloseReason),
    Hangup(CloseReason),
}

impl<R> From<R> for Outcome<R> {
    fn from(response: R) -> Self {
        Self::After(Ticket::DONE, response)
    }
}

/// Whether the request in this frame may be handled while earlier replies are still to be sent. Any other sees all
/// that its connection did before, as with Kafka, which handles one request at a time.
pub fn may_overlap(frame: &[u8]) -> bool {
    frame.first_chunk().and_then(|key| Api::find(i16::from_be_bytes(*key))).is_some_and(|api| api.overlaps)
}

pub async fn handle(broker: &Broker, peer: &Peer, frame: Bytes) -> Result<Reply, CloseReason> {
    peer.turn.begin_request();
    let (standing, frame_bytes) = (peer.login.lock().standing(Instant::now), frame.len());
    if let AuthState::Exchanging { is_bare: true } = standing {
        return Box::pin(common::login::bare_token(broker, peer, frame)).await;
    }
    let mut reader = Reader::new(frame);
    let mut header = RequestHeader::read(&mut reader).map_err(CloseReason::Header)?;
    let (client, key, version) = (|| header.client_id.clone(), header.api_key, header.version);
    let api = Api::find(key).ok_or_else(|| CloseReason::UnknownApi { client: client(), key })?;
    let principal = common::login::require_authenticated(standing, key, api.name)?;
    if !api.versions.contains(&version) {
        let (min, max) = api.versions.clone().into_inner();
        let hangup = || CloseReason::UnknownVersion { client: client(), api: api.name, version, min, max };
        return api_versions::renegotiate(&header, api).ok_or_else(hangup);
    }
    if !api.overlaps {
        // The request may wait for long, and a slice would keep the whole read buffer alive.
        header.client_id = owned(&header.client_id);
    }
    tracing::trace!(peer = %peer.info.address, principal = ?principal.name(), "{} v{version}", api.name);
    let cx = Context { broker, peer, header, principal, throttle_ms: 0.into() };
    cx.note_visit();
    if key == ProduceRequest::KEY {
        cx.charge(Usage::ProducedBytes, frame_bytes);
    }
    cx.timed((api.handle)(&cx, reader)).await
}

/// The key and the name of each request that is served.
pub fn served() -> impl Iterator<Item = (i16, &'static str)> {
    table::APIS.iter().map(|api| (api.key, api.name))
}

/// The keys that occur more than once.
fn repeated<K: Hash + Eq + Clone>(keys: impl IntoIterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    keys.into_iter().filter(|key| !seen.insert(key.clone())).collect()
}

/// Keeps the first item of each key.
fn dedup_by<T, K: Hash + Eq>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
}

/// Runs a batch operation on the items that passed their checks, and puts its outcomes in their places.
async fn on_accepted<T, U, E: Into<ApiError>>(
    checked: Vec<Result<T, ApiError>>,
    operation: impl AsyncFnOnce(Vec<T>) -> Vec<Result<U, E>>,
) -> Vec<Result<U, ApiError>> {
    let mut accepted = Vec::new();
    let places: Vec<_> = checked.into_iter().map(|item| item.map(|item| accepted.push(item))).collect();
    let mut outcomes = if accepted.is_empty() { Vec::new() } else { operation(accepted).await }.into_iter();
    let fill = |place: Result<(), ApiError>| match place {
        Ok(()) => outcomes.next().map(|outcome| outcome.map_err(E::into)),
        Err(refusal) => Some(Err(refusal)),
    };
    places.into_iter().filter_map(fill).collect()
}
