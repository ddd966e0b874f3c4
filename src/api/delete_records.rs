//! DeleteRecords. All versions mean the same. Segments that have no other records are gone by the reply.

use std::sync::Arc;

use super::{ApiError, Context, on_accepted};
use crate::log::LogError;
use crate::protocol::messages::delete_records::*;
use crate::protocol::{ErrorCode, Offset};
use crate::security::{Access, Operation, Resource};
use crate::topics::Topic;

const HIGH_WATERMARK: Offset = Offset(-1);

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let checked = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|asked| check(cx, access, &topic.name, asked)));
    let delete = async |wanted: Vec<(Arc<Topic>, i32, Offset)>| {
        let done = cx.broker.pools.metadata.run(|| cx.broker.topics.delete_records(&wanted)).await;
        let drop_segments = || {
            for log in wanted.iter().filter_map(|(topic, index, _)| topic.partition(*index).ok()) {
                if let Err(error @ LogError::Io(_)) = log.drop_deleted_records() {
                    tracing::error!(partition = log.name(), "deleted records keep their space for now: {error}");
                }
            }
        };
        cx.broker.pools.write.run(drop_segments).await;
        let start = |(topic, index, _): &(Arc<Topic>, _, _)| {
            done.clone().and(topic.partition(*index)).map(|log| log.offset_snapshot().log_start_offset)
        };
        wanted.iter().map(start).collect()
    };
    let mut outcomes = on_accepted(checked.collect(), delete).await.into_iter();
    let result = |(asked, outcome): (&DeleteRecordsPartition, Result<Offset, ApiError>)| DeleteRecordsPartitionResult {
        partition_index: asked.partition_index,
        error_code: ApiError::fields(&outcome).0,
        low_watermark: outcome.unwrap_or(Offset::NONE),
    };
    let topics = request.topics.iter().map(|topic| DeleteRecordsTopicResult {
        name: topic.name.clone(),
        partitions: topic.partitions.iter().zip(&mut outcomes).map(result).collect(),
    });
    DeleteRecordsResponse { topics: topics.collect(), ..Default::default() }
}

fn check(
    cx: &Context<'_>,
    access: Access<'_>,
    topic: &str,
    asked: &DeleteRecordsPartition,
) -> Result<(Arc<Topic>, i32, Offset), ApiError> {
    access.check(Operation::Delete, Resource::Topic(topic))?;
    cx.broker.check_not_mirror()?;
    let topic = cx.broker.topics.named(topic)?;
    let bounds = topic.partition(asked.partition_index)?.offset_snapshot();
    if topic.is_internal() {
        return Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, "the topic is internal"));
    }
    if topic.settings.compact && !topic.settings.delete {
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, "the topic's cleanup.policy does not allow deletion"));
    }
    let offset = if asked.offset == HIGH_WATERMARK { bounds.high_watermark } else { asked.offset };
    if !(Offset(0)..=bounds.high_watermark).contains(&offset) {
        return Err(LogError::OutOfRange { offset, start: bounds.log_start_offset, end: bounds.high_watermark }.into());
    }
    Ok((topic, asked.partition_index, offset))
}
