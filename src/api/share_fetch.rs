//! ShareFetch acknowledges records, and then acquires more. v2 adds renewing locks, and acquiring no more records than
//! were asked for.
//!
//! The request is answered as soon as there is a record, whatever `min_bytes` says, since waiting for more would use up
//! that record's lock.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::common::{
    AcknowledgedRange, AcknowledgementsByPartition, ApiError, Context, Endpoint, HandlerOutcome, code_and_message,
    share_session_key,
};
use crate::groups::partitions_of_topic;
use crate::log::{NotLeader, Ticket};
use crate::protocol::messages::share_fetch::*;
use crate::protocol::{ErrorCode, Records, TopicIdPartition};
use crate::remote::RemoteReads;
use crate::security::{Access, QuotaType};
use crate::shares::{
    self, AcquireLimits, Delivery, FINAL_EPOCH, INITIAL_EPOCH, ShareCoordinator, ShareError, ShareFetch,
    ShareFetchError, ShareSessionKey,
};
use crate::topics::TopicRef;

/// In this `share_acquire_mode`, a fetch acquires no more than `max_records`, even if that splits a batch.
const RECORD_LIMIT_MODE: i8 = 1;
/// A waiting fetch holds about this much for each partition of its session, and for each one in its response.
const PARKED_BYTES_PER_PARTITION: usize = 160;

/// The member's share session, after the request has updated it.
struct UpdatedSession {
    member: ShareSessionKey,
    /// The partitions that the request names and the client may read.
    added: Vec<TopicIdPartition>,
    /// All partitions of the session.
    partitions: Vec<TopicIdPartition>,
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ShareFetchRequest,
) -> HandlerOutcome<ShareFetchResponse> {
    let ShareFetchRequest { share_session_epoch, max_wait_ms, max_bytes, max_records, .. } = request;
    let Ok(coordinator) = cx.share_coordinator() else {
        let response = refuse_partitions(cx, access, &request).unwrap_or_else(failure);
        drop(request);
        delay_refusal(cx, &response, max_wait_ms).await;
        return response.into();
    };
    let limits = AcquireLimits {
        max_records: max_records.into(),
        is_strict: request.share_acquire_mode == RECORD_LIMIT_MODE,
        batch_size: request.batch_size.into(),
    };

    let mut responses = PartitionResponses::default();
    let session = match update_session(cx, coordinator, access, &request, &mut responses) {
        Ok(session) => session,
        Err(error) => {
            drop(request);
            // A client that gets this error asks again at once, so the response is delayed.
            if error.code == ErrorCode::SHARE_SESSION_LIMIT_REACHED {
                cx.long_poll_timeout(max_wait_ms, responses.by_partition.len() * PARKED_BYTES_PER_PARTITION).await;
            }
            return failure(error).into();
        }
    };
    let settings = cx.broker.config.share_settings(&session.member.group_id);
    let ticket = acknowledge(cx, access, &session.member, request, &mut responses).await;

    let mut fetch = ShareFetch {
        coordinator,
        access,
        memory: &cx.broker.clients.memory,
        member: &session.member,
        settings,
        limits,
        max_bytes: cx.max_fetch_bytes(max_bytes),
        ticket,
        remote_reads: cx.broker.remote_reader().map(RemoteReads::new),
    };
    fetch.initialize_partitions(&session.added).await;
    if share_session_epoch == FINAL_EPOCH {
        coordinator.close_session(&session.member).await;
    } else if max_records > 0 && max_bytes > 0 {
        let may_wait = !responses.has_fetch_error() && !session.partitions.is_empty();
        let parked_bytes = (session.partitions.len() + responses.by_partition.len()) * PARKED_BYTES_PER_PARTITION;
        let timeout = cx.long_poll_timeout(if may_wait { max_wait_ms } else { 0 }, parked_bytes);
        for (partition, result) in fetch.run(session.partitions, timeout).await {
            responses.set_fetch_result(partition, result.map_err(|error| fetch_error(cx, error)));
        }
    }

    cx.charge(QuotaType::FetchedBytes, responses.record_bytes());
    let response = ShareFetchResponse {
        acquisition_lock_timeout_ms: settings.record_lock_duration_ms,
        responses: responses.into_topics(),
        ..Default::default()
    };
    if cx.broker.replica.is_some() {
        delay_refusal(cx, &response, max_wait_ms).await;
    }
    HandlerOutcome::RespondAfter(fetch.ticket, response)
}

/// Answers for a node that does not lead. It has no sessions, so it can refuse only the partitions that the request
/// names. A member that names none is made to open a new session, in which it names them all.
fn refuse_partitions(
    cx: &Context<'_>,
    access: Access<'_>,
    request: &ShareFetchRequest,
) -> Result<ShareFetchResponse, ApiError> {
    share_session_key(access, request.group_id.as_ref(), request.member_id.as_ref())?;

    let mut responses = PartitionResponses::default();
    for (partition, acknowledgements) in requested_partitions(request) {
        let error = cx.check_share_partition(access, partition).err().unwrap_or_else(|| NotLeader.into());
        if !acknowledgements.is_empty() {
            responses.set_acknowledge_result(partition, &Err(error.clone()));
        }
        responses.set_fetch_result(partition, Err(error));
    }
    if responses.by_partition.is_empty() {
        return Err(ShareError::NoSession.into());
    }
    let mut response = ShareFetchResponse { responses: responses.into_topics(), ..Default::default() };
    add_leader_hints(cx, &mut response);
    Ok(response)
}

/// Waits if the response refuses partitions and names no other leader, because the member would ask again at once.
async fn delay_refusal(cx: &Context<'_>, response: &ShareFetchResponse, max_wait_ms: i32) {
    let partitions = || response.responses.iter().flat_map(|topic| &topic.partitions);
    let refuses_all = partitions().all(|partition| partition.error_code == ErrorCode::NOT_LEADER_OR_FOLLOWER);
    let partition_count = partitions().count();
    if refuses_all && partition_count > 0 && response.node_endpoints.is_empty() {
        cx.long_poll_timeout(max_wait_ms, partition_count * PARKED_BYTES_PER_PARTITION).await;
    }
}

/// Returns the error for a partition from which nothing could be acquired. In a replica set, the coordinator is
/// unavailable while too few nodes are in sync, and Java's share consumer would not try again after that error.
fn fetch_error(cx: &Context<'_>, error: ShareFetchError) -> ApiError {
    match error {
        ShareFetchError::Share(ShareError::Unavailable) if cx.broker.replica.is_some() => NotLeader.into(),
        other => other.into(),
    }
}

/// Opens or advances the member's share session. A partition that cannot be read does not enter the session, and gets
/// its error in `responses`.
fn update_session(
    cx: &Context<'_>,
    coordinator: &ShareCoordinator,
    access: Access<'_>,
    request: &ShareFetchRequest,
    responses: &mut PartitionResponses,
) -> Result<UpdatedSession, ApiError> {
    let member = share_session_key(access, request.group_id.as_ref(), request.member_id.as_ref())?;
    if request.is_renew_ack && asks_for_records(request) {
        return Err(ApiError::invalid_request("A request that renews locks must not ask for records."));
    }
    let epoch = request.share_session_epoch;
    if epoch == INITIAL_EPOCH {
        open_session(cx, coordinator, &member, request)?;
    }

    let mut added = Vec::new();
    if epoch != FINAL_EPOCH {
        for (partition, _) in requested_partitions(request) {
            match cx.check_share_partition(access, partition) {
                Ok(()) => added.push(partition),
                Err(error) => responses.set_fetch_result(partition, Err(error)),
            }
        }
    }
    let forgotten: Vec<_> = request
        .forgotten_topics_data
        .iter()
        .flat_map(|topic| partitions_of_topic(topic.topic_id, &topic.partitions))
        .collect();
    let partitions = coordinator.sessions.advance(&member, epoch, &added, &forgotten)?;

    // The first response of a session lists every partition, even one that has no records.
    if epoch == INITIAL_EPOCH {
        for partition in &added {
            responses.get_or_insert(*partition);
        }
    }
    Ok(UpdatedSession { member, added, partitions })
}

fn asks_for_records(request: &ShareFetchRequest) -> bool {
    request.max_bytes != 0 || request.min_bytes != 0 || request.max_records != 0 || request.max_wait_ms != 0
}

fn open_session(
    cx: &Context<'_>,
    coordinator: &ShareCoordinator,
    member: &ShareSessionKey,
    request: &ShareFetchRequest,
) -> Result<(), ApiError> {
    if requested_partitions(request).any(|(_, batches)| !batches.is_empty()) {
        return Err(ApiError::invalid_request("The request that opens a share session cannot acknowledge."));
    }
    cx.peer.has_share_sessions.store(true, Ordering::Relaxed);
    coordinator.sessions.open(member, cx.peer.info.number)?;
    Ok(())
}

/// Returns each partition that the request names, with its acknowledgements.
fn requested_partitions(
    request: &ShareFetchRequest,
) -> impl Iterator<Item = (TopicIdPartition, &[AcknowledgementBatch])> {
    request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|requested| {
            let partition = TopicIdPartition::new(topic.topic_id, requested.partition_index);
            (partition, requested.acknowledgement_batches.as_slice())
        })
    })
}

/// Applies the request's acknowledgements, and returns the ticket for which the response must wait. This consumes the
/// request, so that its frame is free during the wait for records.
async fn acknowledge(
    cx: &Context<'_>,
    access: Access<'_>,
    member: &ShareSessionKey,
    request: ShareFetchRequest,
    responses: &mut PartitionResponses,
) -> Ticket {
    let mut acknowledgements = AcknowledgementsByPartition::new();
    for (partition, batches) in requested_partitions(&request) {
        for batch in batches {
            acknowledgements.entry(partition).or_default().push(AcknowledgedRange {
                first_offset: batch.first_offset,
                last_offset: batch.last_offset,
                types: &batch.acknowledge_types,
            });
        }
    }

    let (ticket, results) = cx.acknowledge(access, member, acknowledgements, request.is_renew_ack).await;
    for (partition, result) in results {
        responses.set_acknowledge_result(partition, &result);
    }
    ticket
}

/// Names the leader in each partition that was refused because this node does not lead.
fn add_leader_hints(cx: &Context<'_>, response: &mut ShareFetchResponse) {
    let Some(hint) = cx.leader_hint() else { return };
    let mut names_leader = false;
    for topic in &mut response.responses {
        let Some(leader_epoch) = hint.leader_epoch(&TopicRef::Id(topic.topic_id)) else { continue };
        for partition in &mut topic.partitions {
            if partition.error_code == ErrorCode::NOT_LEADER_OR_FOLLOWER {
                partition.current_leader = LeaderIdAndEpoch { leader_id: hint.endpoint.node_id, leader_epoch };
                names_leader = true;
            }
        }
    }
    if names_leader {
        let Endpoint { node_id, host, port, rack } = hint.endpoint;
        response.node_endpoints.push(NodeEndpoint { node_id, host, port: port.into(), rack });
    }
}

fn failure(error: ApiError) -> ShareFetchResponse {
    ShareFetchResponse { error_code: error.code, error_message: Some(error.message), ..Default::default() }
}

/// The response while it is built. One entry holds the results of both acknowledging and fetching in a partition.
#[derive(Default)]
struct PartitionResponses {
    by_partition: BTreeMap<TopicIdPartition, PartitionData>,
}

impl PartitionResponses {
    fn get_or_insert(&mut self, partition: TopicIdPartition) -> &mut PartitionData {
        self.by_partition.entry(partition).or_insert_with(|| PartitionData {
            partition_index: partition.partition,
            records: Some(Records::default()),
            ..Default::default()
        })
    }

    fn set_acknowledge_result(&mut self, partition: TopicIdPartition, result: &Result<(), ApiError>) {
        let (code, message) = code_and_message(result);
        let data = self.get_or_insert(partition);
        data.acknowledge_error_code = code;
        data.acknowledge_error_message = message;
    }

    fn set_fetch_result(&mut self, partition: TopicIdPartition, result: Result<Delivery, ApiError>) {
        let (code, message) = code_and_message(&result);
        let data = self.get_or_insert(partition);
        data.error_code = code;
        data.error_message = message;
        if let Ok(delivery) = result {
            data.records = Some(delivery.records);
            data.acquired_records = delivery.acquired.into_iter().map(acquired_records).collect();
        }
    }

    fn has_fetch_error(&self) -> bool {
        self.by_partition.values().any(|data| data.error_code != ErrorCode::NONE)
    }

    fn record_bytes(&self) -> usize {
        self.by_partition.values().filter_map(|data| data.records.as_ref()).map(Records::len).sum()
    }

    fn into_topics(self) -> Vec<ShareFetchableTopicResponse> {
        let mut topics: Vec<ShareFetchableTopicResponse> = Vec::new();
        for (TopicIdPartition { topic_id, .. }, data) in self.by_partition {
            match topics.last_mut() {
                Some(last) if last.topic_id == topic_id => last.partitions.push(data),
                _ => topics.push(ShareFetchableTopicResponse { topic_id, partitions: vec![data] }),
            }
        }
        topics
    }
}

fn acquired_records(acquired: shares::AcquiredRecords) -> AcquiredRecords {
    AcquiredRecords {
        first_offset: acquired.offsets.start,
        last_offset: acquired.offsets.end.previous(),
        delivery_count: acquired.delivery_count,
    }
}
