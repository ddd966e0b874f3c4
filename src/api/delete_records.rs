//! DeleteRecords advances the log start offset of partitions. Segments that hold only deleted records are gone when the
//! response is sent. All versions mean the same.

use super::common::{ApiError, Context, apply_to_valid};
use crate::log::{LogError, NotLeader};
use crate::protocol::messages::delete_records::*;
use crate::protocol::{ErrorCode, Offset};
use crate::security::{Access, Operation, Resource};
use crate::topics::{RecordDeletion, TopicError};

/// This offset asks to delete all records below the high watermark.
const HIGH_WATERMARK: Offset = Offset(-1);

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let mut checked = Vec::new();
    for topic in &request.topics {
        for partition in &topic.partitions {
            checked.push(check_partition(cx, access, &topic.name, partition));
        }
    }
    let results = apply_to_valid(checked, async |deletions| delete(cx, deletions).await).await;

    let mut results = results.into_iter();
    let mut topics = Vec::new();
    for topic in request.topics {
        let partitions = topic.partitions.iter().zip(&mut results);
        let partitions = partitions.map(|(partition, result)| partition_result(partition.partition_index, result));
        topics.push(DeleteRecordsTopicResult { name: topic.name, partitions: partitions.collect() });
    }
    DeleteRecordsResponse { topics, ..Default::default() }
}

fn check_partition(
    cx: &Context<'_>,
    access: Access<'_>,
    topic: &str,
    requested: &DeleteRecordsPartition,
) -> Result<RecordDeletion, ApiError> {
    access.check(Operation::Delete, Resource::Topic(topic))?;
    cx.check_leader()?;
    cx.broker.check_not_mirror()?;
    let topic = cx.broker.topics.get_by_name(topic)?;
    let offsets = topic.partition(requested.partition_index)?.offset_snapshot();
    if topic.is_internal() {
        return Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, "the topic is internal"));
    }
    if topic.settings.compact && !topic.settings.delete {
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, "the topic's cleanup.policy does not allow deletion"));
    }

    let offset = if requested.offset == HIGH_WATERMARK { offsets.high_watermark } else { requested.offset };
    if !(Offset(0)..=offsets.high_watermark).contains(&offset) {
        let error = LogError::OutOfRange { offset, start: offsets.log_start_offset, end: offsets.high_watermark };
        return Err(error.into());
    }
    Ok(RecordDeletion { topic, partition: requested.partition_index, before: offset })
}

/// Deletes the records, and returns the new log start offset of each partition.
async fn delete(cx: &Context<'_>, deletions: Vec<RecordDeletion>) -> Vec<Result<Offset, ApiError>> {
    let stored = cx.broker.pools.metadata.run(|| cx.broker.topics.delete_records(&deletions)).await;
    cx.broker.pools.write.run(|| delete_segments(&deletions)).await;

    let log_start_offsets = deletions.iter().map(|RecordDeletion { topic, partition, .. }| {
        stored.clone().map_err(deletion_error)?;
        Ok(topic.partition(*partition)?.offset_snapshot().log_start_offset)
    });
    log_start_offsets.collect()
}

/// The log start offsets are stored in the metadata log, but a client sends this request to the partition's leader.
fn deletion_error(error: TopicError) -> ApiError {
    match error {
        TopicError::Storage(cause) if cause.is_refusal_of_set() => NotLeader.into(),
        other => other.into(),
    }
}

/// Deletes the segments that lie below the new log start offsets. This blocks on the disk.
fn delete_segments(deletions: &[RecordDeletion]) {
    for RecordDeletion { topic, partition, .. } in deletions {
        let Ok(log) = topic.partition(*partition) else { continue };
        if let Err(error @ LogError::Io(_)) = log.delete_segments_before_start() {
            tracing::error!(partition = log.name(), "deleted records keep their space for now: {error}");
        }
    }
}

fn partition_result(partition_index: i32, result: Result<Offset, ApiError>) -> DeleteRecordsPartitionResult {
    match result {
        Ok(low_watermark) => {
            DeleteRecordsPartitionResult { partition_index, error_code: ErrorCode::NONE, low_watermark }
        }
        Err(error) => {
            DeleteRecordsPartitionResult { partition_index, error_code: error.code, low_watermark: Offset::NONE }
        }
    }
}
