//! Produce appends one record batch to each partition. v7 allows zstd, v8 names the records that were rejected, and v13
//! names topics by id.
//!
//! On one node, acks=1 and acks=all mean the same: the response waits for what the topic's durability promises. In a
//! replica set both also wait for every in-sync node, but only acks=all needs `min.insync.replicas` of those.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::common::{
    ApiError, CloseReason, Context, Endpoint, HandlerOutcome, PRODUCE_TOPIC_IDS_SINCE, TxnVerification, record_bytes,
};
use super::pending_produce::PendingProduce;
use crate::blocking::WouldBlock;
use crate::broker::ConnectionInfo;
use crate::log::{Appended, ProducingClient};
use crate::protocol::messages::produce::*;
use crate::protocol::{ErrorCode, Offset};
use crate::rate_limit::LogRateLimiter;
use crate::record::{
    BatchError, BatchHeader, Compression, MAX_RECORD_ERRORS, RecordError, ValidationRules, WorkClass, now_ms,
    run_within_budget, validate_batch,
};
use crate::security::{Access, Operation};
use crate::topics::Topic;

const STORAGE_ERROR_SINCE: i16 = 4;
const ZSTD_SINCE: i16 = 7;

const ACKS_NONE: i16 = 0;
const ACKS_LEADER: i16 = 1;
const ACKS_ALL: i16 = -1;

/// This is the `log_append_time_ms` of a topic that keeps the producer's timestamps.
const NO_TIMESTAMP: i64 = -1;
/// After validating this many bytes, a request lets other connections have the worker thread.
const YIELD_AFTER_BYTES: usize = 1 << 20;

static REFUSAL_LOG_LIMITER: LogRateLimiter = LogRateLimiter::new(20, Duration::from_secs(10));

/// A batch that was appended.
struct ProducedBatch {
    appended: Appended,
    log_append_time_ms: i64,
}

/// Why a batch was not appended.
struct ProduceError {
    error: ApiError,
    /// The records that made the batch invalid, if single records did.
    record_errors: Vec<RecordError>,
}

impl<E: Into<ApiError>> From<E> for ProduceError {
    fn from(error: E) -> Self {
        Self { error: error.into(), record_errors: Vec::new() }
    }
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ProduceRequest,
) -> HandlerOutcome<ProduceResponse> {
    let verification = TxnVerification::begin(cx, access, &request).await;
    let mut ticket = verification.ticket();
    let mut woke_readers = false;
    let mut last_error_message = None;
    let mut record_errors_left = MAX_RECORD_ERRORS;
    let mut bytes_since_yield = 0;
    let mut pending = cx.broker.replica.as_ref().map(|_| PendingProduce::new(cx.version(), request.timeout_ms));
    let mut position = 0;

    let mut responses = Vec::with_capacity(request.topic_data.len());
    for topic_data in request.topic_data {
        let topic = find_writable_topic(cx, access, &verification, &topic_data, request.acks);
        let mut partition_responses = Vec::with_capacity(topic_data.partition_data.len());
        for data in &topic_data.partition_data {
            let result = match &topic {
                Ok(topic) => append(cx, &verification, topic, data, request.acks, &mut bytes_since_yield).await,
                Err(error) => Err(error.clone().into()),
            };
            match result {
                Ok(batch) => {
                    ticket = ticket.max(batch.appended.ticket);
                    if let Some(pending) = &mut pending {
                        pending.add(position, batch.appended.ticket.max(verification.ticket()));
                    }
                    woke_readers = woke_readers || batch.appended.woke_readers;
                    partition_responses.push(partition_response(data.index, &batch));
                }
                Err(mut failure) => {
                    if let Ok(topic) = &topic {
                        log_refusal(cx, topic, data.index, &failure);
                    }
                    failure.record_errors.truncate(record_errors_left);
                    record_errors_left -= failure.record_errors.len();
                    last_error_message = Some(failure.error.message.clone());
                    partition_responses.push(partition_error(cx, data.index, failure));
                }
            }
            position += 1;

            if bytes_since_yield > YIELD_AFTER_BYTES {
                bytes_since_yield = 0;
                tokio::task::yield_now().await;
            }
        }
        let TopicProduceData { name, topic_id, .. } = topic_data;
        responses.push(TopicProduceResponse { name, topic_id, partition_responses });
    }

    if woke_readers {
        // The readers run next on this thread, and their records should not wait until this response is sent.
        tokio::task::yield_now().await;
    }

    if request.acks != ACKS_ALL {
        ticket = ticket.without_min_in_sync();
    }
    if request.acks != ACKS_NONE {
        let mut response = ProduceResponse { responses, ..Default::default() };
        if last_error_message.is_some() {
            add_leader_hints(cx, &mut response);
        }
        return match pending {
            Some(pending) => HandlerOutcome::RespondAfterReplication(ticket, response, pending),
            None => HandlerOutcome::RespondAfter(ticket, response),
        };
    }
    match last_error_message {
        None => HandlerOutcome::NoResponse(ticket),
        Some(message) => HandlerOutcome::Close(CloseReason::UnacknowledgedFailure(message)),
    }
}

/// Makes the checks that hold for all partitions of a topic. A denial comes first, then invalid acks, then a node that
/// does not lead, and only then an unknown topic.
fn find_writable_topic(
    cx: &Context<'_>,
    access: Access<'_>,
    verification: &TxnVerification<'_>,
    topic_data: &TopicProduceData,
    acks: i16,
) -> Result<Arc<Topic>, ApiError> {
    verification.check_authorized()?;
    let topic_ref = cx.topic_ref(PRODUCE_TOPIC_IDS_SINCE, &topic_data.name, topic_data.topic_id);
    let found = access.find_topic(Operation::Write, &cx.broker.topics, &topic_ref)?;
    if !matches!(acks, ACKS_NONE | ACKS_LEADER | ACKS_ALL) {
        return Err(ApiError::new(ErrorCode::INVALID_REQUIRED_ACKS, "acks must be 0, 1 or -1"));
    }
    cx.check_leader()?;
    Ok(found?)
}

/// Validates one partition's batch and appends it. The work of validating is added to `bytes_since_yield`.
async fn append(
    cx: &Context<'_>,
    verification: &TxnVerification<'_>,
    topic: &Topic,
    data: &PartitionProduceData,
    acks: i16,
    bytes_since_yield: &mut usize,
) -> Result<ProducedBatch, ProduceError> {
    let log = topic.partition(data.index)?;
    cx.check_takes_records()?;
    if topic.is_internal() {
        let message = format!("Cannot append to internal topic {}", topic.name);
        return Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message).into());
    }
    if acks == ACKS_ALL {
        log.check_min_in_sync()?;
    }
    let bytes = record_bytes(data);
    if cx.version() < ZSTD_SINCE && is_zstd(bytes) {
        return Err(ApiError::new(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce v7 or later").into());
    }

    let rules = ValidationRules { topic: &topic.settings, now_ms: now_ms() };
    let validate = |class| validate_batch(bytes, &rules, class);
    let result = match validate(WorkClass::Inline) {
        Err(error) if error.would_block() => {
            let mut memory = cx.decompression_memory();
            // A request that has the memory may be waiting for this transactional id, so the lock's holder cannot wait.
            if verification.holds_lock() {
                memory.may_wait = false;
            }
            // This future and the next are boxed, so that they do not enlarge the future of every Produce.
            Box::pin(run_within_budget(&cx.broker.pools.compute, memory, validate)).await
        }
        result => result,
    };
    let validated = match result {
        Ok(validated) => validated,
        Err(error) => {
            // How far the batch was decompressed is not known, so it counts as the most that runs without a yield.
            *bytes_since_yield += YIELD_AFTER_BYTES;
            return Err(invalid_batch(error));
        }
    };
    *bytes_since_yield += validated.decompressed_bytes;

    let batch = &validated.batch;
    if batch.header.has_flag(BatchHeader::TRANSACTIONAL) {
        Box::pin(verification.verify_batch(cx, topic, data.index, log, &batch.header)).await?;
    }

    let connection = &cx.peer.info;
    let client = ProducingClient {
        connection: connection.number,
        address: connection.address.ip(),
        principal: cx.principal.name(),
    };
    let append = |blocking| log.append_from_client(client, batch, rules.now_ms, blocking);
    let appended = cx.broker.pools.write.try_inline_then_run(append).await?;
    let log_append_time_ms = if topic.settings.log_append_time { appended.max_timestamp } else { NO_TIMESTAMP };
    Ok(ProducedBatch { appended, log_append_time_ms })
}

fn is_zstd(batch: &[u8]) -> bool {
    BatchHeader::parse(batch).and_then(|header| header.codec()) == Ok(Compression::Zstd)
}

fn invalid_batch(cause: BatchError) -> ProduceError {
    let error = ApiError::from(&cause);
    let record_errors = match cause {
        BatchError::InvalidRecords(record_errors) => record_errors,
        _ => Vec::new(),
    };
    ProduceError { error, record_errors }
}

/// Tells the operator why a batch was refused, since many clients show only the error code.
#[cold]
fn log_refusal(cx: &Context<'_>, topic: &Topic, partition: i32, failure: &ProduceError) {
    // The first two errors are part of ordinary transactions and failovers, and the third is logged with its cause.
    if matches!(
        failure.error.code,
        ErrorCode::CONCURRENT_TRANSACTIONS | ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::KAFKA_STORAGE_ERROR
    ) {
        return;
    }
    let allowance = REFUSAL_LOG_LIMITER.count_line(Instant::now());
    if allowance.suppressed_before > 0 {
        tracing::warn!("{} more refused batches were not logged", allowance.suppressed_before);
    }
    if allowance.begins_suppression {
        tracing::warn!("further refused batches are not logged for some seconds");
    }
    if !allowance.may_log {
        return;
    }

    let client_id = ConnectionInfo::truncate_name(&cx.header.client_id);
    let address = cx.peer.info.address;
    let reason = &failure.error.message;
    let hint = failure.record_errors.first().map(|record| format!(" (see the topic's {})", record.setting));
    // Both texts are escaped, because a reason can quote the client too.
    tracing::warn!(
        "refused a batch for {}-{partition} from client {client_id:?} at {address}: {reason:?}{}",
        topic.name,
        hint.unwrap_or_default()
    );
}

fn partition_response(index: i32, batch: &ProducedBatch) -> PartitionProduceResponse {
    PartitionProduceResponse {
        index,
        base_offset: batch.appended.base_offset,
        log_append_time_ms: batch.log_append_time_ms,
        log_start_offset: batch.appended.log_start_offset,
        ..Default::default()
    }
}

fn partition_error(cx: &Context<'_>, index: i32, failure: ProduceError) -> PartitionProduceResponse {
    let error_code = match failure.error.code {
        // Older clients do not know KAFKA_STORAGE_ERROR, and retry on NOT_LEADER_OR_FOLLOWER.
        ErrorCode::KAFKA_STORAGE_ERROR if cx.version() < STORAGE_ERROR_SINCE => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        code => code,
    };
    let error_message = match error_code {
        ErrorCode::INVALID_RECORD | ErrorCode::INVALID_TIMESTAMP | ErrorCode::POLICY_VIOLATION => {
            Some(failure.error.message)
        }
        // For the other errors Kafka sends no text. Clients then print their own, which users know and search for.
        _ => None,
    };
    let record_errors = failure.record_errors.into_iter().map(|record| BatchIndexAndErrorMessage {
        batch_index: record.index,
        batch_index_error_message: Some(record.reason.into()),
    });
    PartitionProduceResponse {
        index,
        error_code,
        base_offset: Offset::NONE,
        record_errors: record_errors.collect(),
        error_message,
        ..Default::default()
    }
}

/// Names the leader in each partition that was refused because this node does not lead.
fn add_leader_hints(cx: &Context<'_>, response: &mut ProduceResponse) {
    let Some(hint) = cx.leader_hint() else { return };
    let mut names_leader = false;
    for topic in &mut response.responses {
        let Some(leader_epoch) = hint.leader_epoch(&cx.topic_ref(PRODUCE_TOPIC_IDS_SINCE, &topic.name, topic.topic_id))
        else {
            continue;
        };
        for partition in &mut topic.partition_responses {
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
