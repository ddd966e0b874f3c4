//! Fetch reads records, and waits for them if there are too few. v7 adds sessions, v9 the leader epoch and v11 the
//! consumer's rack. v12 adds the check for a diverging log, v13 names topics by id, and v16 names the leader in an error.

use super::common::{ApiError, Context, Endpoint, ReplicaFetch, isolation_level};
use crate::fetch::{
    FetchError, FetchLimits, FetchPartitionResult, FetchReplicas, FetchSession, FetchSessionError, Fetched, LongPoll,
    RequestedPartition,
};
use crate::log::{AbortedTxn, IsolationLevel, LogOffsetSnapshot};
use crate::protocol::messages::fetch::*;
use crate::protocol::{ErrorCode, Offset, Records, Str, Uuid, owned};
use crate::security::{Access, Operation, QuotaType, Resource};
use crate::topics::TopicRef;

const STORAGE_ERROR_SINCE: i16 = 6;
const TOPIC_IDS_SINCE: i16 = 13;
const LEADER_HINTS_SINCE: i16 = 16;

/// A request with this session epoch names all its partitions, and asks for a new session.
const INITIAL_EPOCH: i32 = 0;
/// A request with this session epoch names all its partitions, and wants no session.
const FINAL_EPOCH: i32 = -1;
const NO_SESSION_ID: i32 = 0;

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: FetchRequest) -> FetchResponse {
    let is_from_follower = request.replica_id >= 0 || request.replica_state.replica_id >= 0;
    if is_from_follower {
        return reject_follower(access, request);
    }

    if let Some(node) = &cx.broker.replica {
        // A node that does not lead after the wait may still serve the fetch as a standby.
        let _ = node.check_leader_after_promotion().await;
    }
    let replica_fetch = cx.broker.replica.as_ref().map(|node| ReplicaFetch::new(cx, node, &request.rack_id));
    let sessions = &cx.broker.fetch_sessions;
    let FetchRequest { session_id, session_epoch, min_bytes, max_bytes, max_wait_ms, .. } = request;
    let isolation = isolation_level(request.isolation_level);
    let mut session = match take_session(cx, session_id, session_epoch) {
        Ok(session) => session,
        Err(error) => return FetchResponse { error_code: error.into(), ..Default::default() },
    };
    update_session(cx, &mut session, request);
    let session_id = match session_epoch {
        INITIAL_EPOCH => sessions.open(&cx.requester(), &mut session, uses_topic_ids(cx)),
        FINAL_EPOCH => None,
        _ => Some(session_id),
    };

    let poll = LongPoll {
        topics: &cx.broker.topics,
        access,
        read_pool: &cx.broker.pools.read,
        memory: &cx.broker.clients.memory,
        limits: fetch_limits(cx, isolation, min_bytes, max_bytes, max_wait_ms),
        keeps_session: session_id.is_some(),
        replicas: replica_fetch.as_ref().map(|fetch| fetch as &dyn FetchReplicas),
        remote: cx.broker.remote_reader(),
    };
    let held_bytes = session.uncached_bytes();
    let timeout = |wait_ms| end_of_wait(cx, replica_fetch.as_ref(), wait_ms, held_bytes);
    let results = poll.run(&mut session, timeout).await;
    if let Some(id) = session_id {
        sessions.put_back(id, session);
    }

    let responses = topic_responses(cx, results, isolation);
    cx.charge(QuotaType::FetchedBytes, fetched_bytes(&responses));
    let mut response =
        FetchResponse { session_id: session_id.unwrap_or(NO_SESSION_ID), responses, ..Default::default() };
    if replica_fetch.is_some() && cx.version() >= LEADER_HINTS_SINCE {
        add_leader_hints(cx, &mut response);
    }
    response
}

/// Completes when the fetch has waited long enough, or when this node of a replica set may not serve it any more.
async fn end_of_wait(cx: &Context<'_>, replica_fetch: Option<&ReplicaFetch<'_>>, max_wait_ms: i32, held_bytes: usize) {
    let timeout = cx.long_poll_timeout(max_wait_ms, held_bytes);
    let Some(replica_fetch) = replica_fetch else { return timeout.await };
    tokio::select! {
        () = timeout => {}
        () = replica_fetch.until_refused() => {}
    }
}

/// Names the leader in the errors that send the client to it, which saves the client a Metadata request (KIP-951).
fn add_leader_hints(cx: &Context<'_>, response: &mut FetchResponse) {
    let needs_hint = |data: &PartitionData| {
        matches!(data.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH)
    };
    if !response.responses.iter().flat_map(|topic| &topic.partitions).any(needs_hint) {
        return;
    }
    let Some(hint) = cx.leader_hint() else { return };

    for topic in &mut response.responses {
        let Some(leader_epoch) = hint.leader_epoch(&TopicRef::Id(topic.topic_id)) else { continue };
        for data in topic.partitions.iter_mut().filter(|data| needs_hint(data)) {
            data.current_leader = LeaderIdAndEpoch { leader_id: hint.endpoint.node_id, leader_epoch };
        }
    }
    let Endpoint { node_id, host, port, rack } = hint.endpoint;
    response.node_endpoints = vec![NodeEndpoint { node_id, host, port: port.into(), rack }];
}

fn uses_topic_ids(cx: &Context<'_>) -> bool {
    cx.version() >= TOPIC_IDS_SINCE
}

/// Takes the session of an incremental fetch out of the cache. A full fetch closes the session that it names, and
/// starts from an empty one.
fn take_session(cx: &Context<'_>, session_id: i32, epoch: i32) -> Result<FetchSession, FetchSessionError> {
    let sessions = &cx.broker.fetch_sessions;
    let is_incremental = !matches!(epoch, INITIAL_EPOCH | FINAL_EPOCH);
    if is_incremental {
        return sessions.take(session_id, epoch, uses_topic_ids(cx));
    }
    if session_id != NO_SESSION_ID {
        sessions.close(session_id);
    }
    Ok(FetchSession::default())
}

/// Adds the request's partitions to the session, and removes those that it forgets. This consumes the request, so that
/// its frame is free during the wait.
fn update_session(cx: &Context<'_>, session: &mut FetchSession, request: FetchRequest) {
    for topic in &request.topics {
        let topic_ref = cx.topic_ref(TOPIC_IDS_SINCE, &owned(&topic.topic), topic.topic_id);
        for partition in &topic.partitions {
            let requested = RequestedPartition {
                offset: partition.fetch_offset,
                max_bytes: partition.partition_max_bytes.max(0) as usize,
                current_leader_epoch: partition.current_leader_epoch,
                last_fetched_epoch: partition.last_fetched_epoch,
            };
            session.add_or_update_partition(&topic_ref, partition.partition, requested);
        }
    }

    for topic in &request.forgotten_topics_data {
        let topic_ref = cx.topic_ref(TOPIC_IDS_SINCE, &topic.topic, topic.topic_id);
        for partition in &topic.partitions {
            session.forget_partition(&topic_ref, *partition);
        }
    }
}

fn fetch_limits(
    cx: &Context<'_>,
    isolation: IsolationLevel,
    min_bytes: i32,
    max_bytes: i32,
    max_wait_ms: i32,
) -> FetchLimits {
    let max_bytes = cx.max_fetch_bytes(max_bytes);
    // A fetch does not wait for more bytes than it may return. It can always wait for one, as it always gets one batch.
    let min_bytes = (min_bytes.max(0) as usize).min(max_bytes.max(1));
    FetchLimits { isolation, min_bytes, max_bytes, max_wait_ms }
}

/// Groups consecutive partitions by topic. The order is kept, so a topic can appear more than once.
fn topic_responses(
    cx: &Context<'_>,
    results: Vec<FetchPartitionResult>,
    isolation: IsolationLevel,
) -> Vec<FetchableTopicResponse> {
    let mut responses: Vec<FetchableTopicResponse> = Vec::new();
    for result in results {
        let mut topic = Str::new();
        let mut topic_id = Uuid::nil();
        match &result.topic {
            TopicRef::Name(name) => topic = name.clone(),
            TopicRef::Id(id) => topic_id = *id,
        }

        let data = partition_response(cx, result, isolation);
        match responses.last_mut() {
            Some(last) if last.topic == topic && last.topic_id == topic_id => last.partitions.push(data),
            _ => responses.push(FetchableTopicResponse { topic, topic_id, partitions: vec![data] }),
        }
    }
    responses
}

fn partition_response(cx: &Context<'_>, result: FetchPartitionResult, isolation: IsolationLevel) -> PartitionData {
    if let Err(FetchError::Epoch(error)) = &result.result {
        cx.warn_if_epoch_is_foreign(error);
    }

    let partition = result.partition;
    match result.result {
        Ok(Fetched::Records(read)) => {
            partition_data(partition, read.offset_snapshot, read.records, read.aborted_txns, isolation)
        }
        Ok(Fetched::Downloading { offsets }) => {
            partition_data(partition, offsets, Records::default(), Vec::new(), isolation)
        }
        Ok(Fetched::Diverged { offsets, epoch, end }) => PartitionData {
            diverging_epoch: EpochEndOffset { epoch: epoch.0, end_offset: end },
            ..partition_data(partition, offsets, Records::default(), Vec::new(), isolation)
        },
        Ok(Fetched::Redirected { offsets, node_id }) => PartitionData {
            preferred_read_replica: node_id,
            ..partition_data(partition, offsets, Records::default(), Vec::new(), isolation)
        },
        Err(error) => match ApiError::from(error).code {
            // Older clients do not know KAFKA_STORAGE_ERROR, and retry on NOT_LEADER_OR_FOLLOWER.
            ErrorCode::KAFKA_STORAGE_ERROR if cx.version() < STORAGE_ERROR_SINCE => {
                partition_error(partition, ErrorCode::NOT_LEADER_OR_FOLLOWER)
            }
            code => partition_error(partition, code),
        },
    }
}

fn partition_data(
    partition_index: i32,
    offsets: LogOffsetSnapshot,
    records: Records,
    aborted: Vec<AbortedTxn>,
    isolation: IsolationLevel,
) -> PartitionData {
    let aborted_transactions = match isolation {
        IsolationLevel::Committed => Some(aborted.into_iter().map(aborted_transaction).collect()),
        IsolationLevel::Uncommitted => None,
    };
    PartitionData {
        partition_index,
        high_watermark: offsets.high_watermark,
        last_stable_offset: offsets.last_stable_offset,
        log_start_offset: offsets.log_start_offset,
        aborted_transactions,
        records: Some(records),
        ..Default::default()
    }
}

fn aborted_transaction(txn: AbortedTxn) -> AbortedTransaction {
    AbortedTransaction { producer_id: txn.producer_id, first_offset: txn.first_offset }
}

fn partition_error(partition_index: i32, error_code: ErrorCode) -> PartitionData {
    // The records are empty and never null, since some clients fail on null.
    let records = Some(Records::default());
    PartitionData { partition_index, error_code, high_watermark: Offset::NONE, records, ..Default::default() }
}

fn fetched_bytes(responses: &[FetchableTopicResponse]) -> usize {
    let partitions = responses.iter().flat_map(|topic| &topic.partitions);
    partitions.filter_map(|data| data.records.as_ref()).map(Records::len).sum()
}

/// Fails every partition of a fetch from another broker, since the nodes of a replica set do not copy by Fetch.
fn reject_follower(access: Access<'_>, request: FetchRequest) -> FetchResponse {
    let code = match access.check(Operation::ClusterAction, Resource::Cluster) {
        Ok(()) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        Err(_) => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
    };
    let responses = request.topics.into_iter().map(|topic| FetchableTopicResponse {
        partitions: topic.partitions.iter().map(|requested| partition_error(requested.partition, code)).collect(),
        topic: topic.topic,
        topic_id: topic.topic_id,
    });
    FetchResponse { responses: responses.collect(), ..Default::default() }
}
