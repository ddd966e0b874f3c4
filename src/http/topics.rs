//! Topics, their partitions and their settings.

use std::sync::Arc;

use serde_json::{Value, json};

use super::routes::{Asked, Problem};
use crate::log::Log;
use crate::security::{Operation, Resource};
use crate::settings::Source;
use crate::topics::Topic;

impl Asked<'_> {
    pub(super) fn may_see(&self, topic: &str) -> bool {
        self.access.allows(Operation::Describe, Resource::Topic(topic))
    }

    /// By name.
    pub(super) fn visible_topics(&self) -> Vec<Arc<Topic>> {
        self.broker.topics.all().into_iter().filter(|topic| self.may_see(&topic.name)).collect()
    }

    pub(super) fn topic(&self, operation: Operation) -> Result<Arc<Topic>, Problem> {
        let name = self.query.text("topic");
        self.access.check(operation, Resource::Topic(name))?;
        Ok(self.broker.topics.named(name)?)
    }
}

fn summary(topic: &Topic) -> Value {
    let span = |log: &Arc<Log>| Some(log.offset_snapshot()).map_or(0, |it| it.high_watermark - it.log_start_offset);
    json!({
        "name": *topic.name,
        "partitions": topic.partitions.len(),
        "offsets": topic.partitions.iter().map(span).sum::<i64>(),
        "size": topic.partitions.iter().map(|log| log.size()).sum::<u64>(),
        "isInternal": topic.is_internal(),
        "isCompacted": topic.settings.compact,
        "retentionMs": topic.settings.retention_ms.filter(|_| topic.settings.delete),
    })
}

pub(super) fn list(asked: &Asked<'_>) -> Result<Value, Problem> {
    let (mut topics, finds) = (asked.visible_topics(), asked.query.finder());
    topics.retain(|topic| finds(&topic.name));
    topics.sort_by_key(|topic| topic.is_internal());
    asked.query.page(topics, |topic| summary(&topic))
}

pub(super) fn partitions(asked: &Asked<'_>) -> Result<Value, Problem> {
    let topic = asked.topic(Operation::Describe)?;
    let mut page = asked.query.page(topic.partitions.iter().enumerate().collect(), |(index, log)| {
        let bounds = log.offset_snapshot();
        json!({ "partition": index, "start": bounds.log_start_offset.0, "stable": bounds.last_stable_offset.0, "end": bounds.high_watermark.0, "size": log.size() })
    })?;
    page["topic"] = summary(&topic);
    Ok(page)
}

pub(super) fn settings(asked: &Asked<'_>) -> Result<Value, Problem> {
    let topic = asked.topic(Operation::DescribeConfigs)?;
    let (mut all, finds) = (asked.broker.live.current().describe_topic(&topic.overrides), asked.query.finder());
    all.retain(|setting| finds(&setting.name));
    all.sort_by_key(|setting| (setting.source != Source::Topic, setting.name.clone()));
    asked.query.page(
        all,
        |it| json!({ "name": it.name, "value": it.value, "isOwn": it.source == Source::Topic, "help": it.help }),
    )
}
