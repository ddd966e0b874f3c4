//! Produce. v7 allows zstd, v8 names the records that were refused, and v13 names topics by id.
//!
//! acks of 1 and of all mean the same on one node: the reply waits for what the topic's durability promises.

use super::common::produce_transaction::{Gate, records};
use super::{ApiError, CloseReason, Context, Outcome};
use crate::log::{Appended, Ticket};
use crate::protocol::messages::produce::*;
use crate::protocol::{ErrorCode, Offset};
use crate::record::{
    BatchError, BatchHeader, Compression, MAX_BLAMED, RecordError, ValidationRules, now_ms, validate_batch,
};
use crate::security::{Access, Operation};
use crate::topics::Topic;
use crate::transactions::TransactionGuard;

/// After checking this much, a request lets other connections have the worker.
const TURN_BYTES: usize = 1 << 20;

struct Failure {
    refusal: ApiError,
    blamed: Vec<RecordError>,
}

impl<E: Into<ApiError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { refusal: error.into(), blamed: Vec::new() }
    }
}

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: ProduceRequest) -> Outcome<ProduceResponse> {
    let gate = Gate::open(cx, access, &request).await;
    let (mut ticket, mut last_failure, mut checked_bytes) =
        (gate.held().map_or(Ticket::DONE, TransactionGuard::ticket), None, 0);
    let (mut blame_left, mut woke_readers) = (MAX_BLAMED, false);
    let mut responses = Vec::with_capacity(request.topic_data.len());
    for data in request.topic_data {
        let named = cx.topic_ref(13, &data.name, data.topic_id);
        let topic = match gate.check().and_then(|()| access.find_topic(Operation::Write, &cx.broker.topics, &named)) {
            Err(denied) => Err(denied.into()),
            Ok(found) if (-1..=1).contains(&request.acks) => found.map_err(ApiError::from),
            _ => Err(ApiError::new(ErrorCode::INVALID_REQUIRED_ACKS, "acks must be 0, 1 or -1")),
        };
        let mut partition_responses = Vec::with_capacity(data.partition_data.len());
        for partition in &data.partition_data {
            let result = match &topic {
                Ok(topic) => append(cx, &gate, topic, partition, &mut checked_bytes).await,
                Err(refusal) => Err(refusal.clone().into()),
            };
            partition_responses.push(match result {
                Ok((appended, log_append_time_ms)) => {
                    (ticket, woke_readers) = (ticket.max(appended.ticket), woke_readers || appended.woke_readers);
                    let (index, base_offset, log_start_offset) =
                        (partition.index, appended.base_offset, appended.log_start);
                    PartitionProduceResponse {
                        index,
                        base_offset,
                        log_append_time_ms,
                        log_start_offset,
                        ..Default::default()
                    }
                }
                Err(mut failure) => {
                    failure.blamed.truncate(blame_left);
                    blame_left -= failure.blamed.len();
                    last_failure = Some(failure.refusal.message.clone());
                    refused(cx, partition.index, failure)
                }
            });
            if checked_bytes > TURN_BYTES {
                checked_bytes = 0;
                tokio::task::yield_now().await;
            }
        }
        responses.push(TopicProduceResponse { name: data.name, topic_id: data.topic_id, partition_responses });
    }
    if woke_readers {
        // They are next on this thread, and their records should not wait for the sending of this reply.
        tokio::task::yield_now().await;
    }
    match (request.acks, last_failure) {
        (0, None) => Outcome::Silent(ticket),
        (0, Some(message)) => Outcome::Hangup(CloseReason::UnacknowledgedFailure(message)),
        _ => Outcome::After(ticket, ProduceResponse { responses, ..Default::default() }),
    }
}

/// Also gives the time of the append, if the topic records that, and otherwise -1.
async fn append(
    cx: &Context<'_>,
    gate: &Gate<'_>,
    topic: &Topic,
    data: &PartitionProduceData,
    checked_bytes: &mut usize,
) -> Result<(Appended, i64), Failure> {
    let log = topic.partition(data.index)?;
    cx.broker.check_not_mirror()?;
    if topic.is_internal() {
        let message = format!("Cannot append to internal topic {}", topic.name);
        return Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message).into());
    }
    let bytes = records(data);
    if cx.version() < 7 && BatchHeader::parse(bytes).and_then(|header| header.codec()) == Ok(Compression::Zstd) {
        return Err(ApiError::new(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce v7 or later").into());
    }
    let rules = ValidationRules { topic: &topic.settings, now_ms: now_ms() };
    let admitted = cx.broker.pools.compute.attempt(|on| validate_batch(bytes, &rules, on)).await.map_err(|error| {
        // How far it was inflated is not known, so it counts as a whole turn.
        *checked_bytes += TURN_BYTES;
        Failure {
            refusal: ApiError::from(&error),
            blamed: if let BatchError::Refused(all) = error { all } else { Vec::new() },
        }
    })?;
    *checked_bytes += admitted.inflated_bytes;
    if admitted.batch.header.has(BatchHeader::TRANSACTIONAL) {
        gate.admit(cx, topic, data.index, log, &admitted.batch.header).await?;
    }
    let appended = cx.broker.pools.write.attempt(|on| log.append(&admitted.batch, rules.now_ms, on)).await?;
    let time = if topic.settings.log_append_time { appended.max_timestamp } else { -1 };
    Ok((appended, time))
}

fn refused(cx: &Context<'_>, index: i32, failure: Failure) -> PartitionProduceResponse {
    let error_code = match failure.refusal.code {
        // Older clients do not know the code, and retry on this one.
        ErrorCode::KAFKA_STORAGE_ERROR if cx.version() < 4 => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        code => code,
    };
    // For the other errors Kafka sends no text, and clients print their own, which users know and search for.
    let explained =
        matches!(error_code, ErrorCode::INVALID_RECORD | ErrorCode::INVALID_TIMESTAMP | ErrorCode::POLICY_VIOLATION);
    let blame = |blame: RecordError| BatchIndexAndErrorMessage {
        batch_index: blame.index,
        batch_index_error_message: Some(blame.reason.into()),
    };
    PartitionProduceResponse {
        index,
        error_code,
        base_offset: Offset::NONE,
        record_errors: failure.blamed.into_iter().map(blame).collect(),
        error_message: Some(failure.refusal.message).filter(|_| explained),
        ..Default::default()
    }
}
