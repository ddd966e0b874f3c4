//! The console's routes for topics, their partitions and their settings.

use std::sync::Arc;

use serde_json::{Value, json};

use super::request::{HttpError, RequestContext};
use crate::log::Log;
use crate::security::{Operation, Resource};
use crate::settings::ConfigSource;
use crate::topics::Topic;

impl RequestContext<'_> {
    pub(super) fn may_describe_topic(&self, name: &str) -> bool {
        self.access.allows(Operation::Describe, Resource::Topic(name))
    }

    /// Returns the topics that the user may describe, ordered by name.
    pub(super) fn visible_topics(&self) -> Vec<Arc<Topic>> {
        self.broker.topics.all().into_iter().filter(|topic| self.may_describe_topic(&topic.name)).collect()
    }

    /// Returns the topic that the `topic` parameter names, if the user is allowed the operation on it.
    pub(super) fn requested_topic(&self, operation: Operation) -> Result<Arc<Topic>, HttpError> {
        let name = self.query.text("topic");
        self.access.check(operation, Resource::Topic(name))?;
        Ok(self.broker.topics.get_by_name(name)?)
    }
}

/// Serves `/api/topics`. The internal topics come last.
pub(super) fn list(context: &RequestContext<'_>) -> Result<Value, HttpError> {
    let matches_search = context.query.search_filter();
    let mut topics = context.visible_topics();
    topics.retain(|topic| matches_search(&topic.name));
    topics.sort_by_key(|topic| topic.is_internal());
    context.query.paginate(topics, |topic| topic_summary(&topic))
}

/// Serves `/api/partitions`, which lists the partitions of one topic.
pub(super) fn partitions(context: &RequestContext<'_>) -> Result<Value, HttpError> {
    let topic = context.requested_topic(Operation::Describe)?;
    let partitions = topic.partitions.iter().enumerate().collect();
    let mut page = context.query.paginate(partitions, |(index, log)| partition_row(index, log))?;
    page["topic"] = topic_summary(&topic);
    Ok(page)
}

/// Serves `/api/settings`, which lists the settings of one topic. The topic's overrides come first.
pub(super) fn settings(context: &RequestContext<'_>) -> Result<Value, HttpError> {
    let topic = context.requested_topic(Operation::DescribeConfigs)?;
    let matches_search = context.query.search_filter();
    let mut settings = context.broker.config.current().describe_topic(&topic.overrides);
    settings.retain(|setting| matches_search(&setting.name));
    settings.sort_by_key(|setting| (setting.source != ConfigSource::Topic, setting.name.clone()));

    context.query.paginate(settings, |setting| {
        let is_override = setting.source == ConfigSource::Topic;
        json!({ "name": setting.name, "value": setting.value, "isOwn": is_override, "help": setting.help })
    })
}

fn topic_summary(topic: &Topic) -> Value {
    // The retention time has no effect unless the cleanup policy includes `delete`.
    let retention_ms = if topic.settings.delete { topic.settings.retention_ms } else { None };
    json!({
        "name": *topic.name,
        "partitions": topic.partitions.len(),
        "offsets": topic.partitions.iter().map(|log| readable_offset_count(log)).sum::<i64>(),
        "size": topic.partitions.iter().map(|log| log.size()).sum::<u64>(),
        "remoteSize": topic.partitions.iter().map(|log| log.remote_size()).sum::<u64>(),
        "isInternal": topic.is_internal(),
        "isCompacted": topic.settings.compact,
        "retentionMs": retention_ms,
    })
}

fn readable_offset_count(log: &Log) -> i64 {
    let offsets = log.offset_snapshot();
    offsets.high_watermark - offsets.log_start_offset
}

fn partition_row(index: usize, log: &Log) -> Value {
    let offsets = log.offset_snapshot();
    json!({
        "partition": index,
        "start": offsets.log_start_offset.0,
        "stable": offsets.last_stable_offset.0,
        "end": offsets.high_watermark.0,
        "size": log.size(),
        "remoteSize": log.remote_size(),
    })
}
