//! Reads the settings of the source's topics, and decides which of them each copy gets.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::source::{SourceCluster, topic_name};
use super::{MirrorContext, MirrorError};
use crate::protocol::messages::describe_configs::*;
use crate::protocol::messages::metadata::MetadataResponseTopic;
use crate::protocol::{ErrorCode, Str};
use crate::settings::{ConfigSource, DescribedSetting, Settings, TopicOverrides};

const DESCRIBE_CONFIGS_VERSIONS: RangeInclusive<i16> = 1..=4;
const TOPIC_RESOURCE: i8 = 2;
const TOPICS_PER_REQUEST: usize = 100;

/// These settings decide which records a topic accepts and keeps. They are therefore copied even if they are only
/// defaults at the source, unless the mirror has the same default.
const SETTINGS_WITH_COPIED_DEFAULTS: [&str; 9] = [
    "cleanup.policy",
    "compression.type",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
];

/// Returns the overrides for a topic whose settings are not known. The copy then deletes nothing by itself, but its
/// log start offsets still follow the source's.
pub(super) fn unlimited_retention() -> TopicOverrides {
    let overrides = [("cleanup.policy", "delete"), ("retention.bytes", "-1"), ("retention.ms", "-1")];
    overrides.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// Returns the overrides that each copy must have, by topic name. A topic that the source does not describe has no
/// entry.
pub(super) async fn fetch_topic_overrides(
    context: &MirrorContext,
    source: &mut SourceCluster,
    topics: &[&MetadataResponseTopic],
) -> Result<HashMap<Str, TopicOverrides>, MirrorError> {
    let local_settings = context.broker.config.current();
    let local_defaults = local_settings.describe_topic(&TopicOverrides::new());

    let mut overrides_by_name = HashMap::new();
    for chunk in topics.chunks(TOPICS_PER_REQUEST) {
        let response: DescribeConfigsResponse =
            source.call_any(DESCRIBE_CONFIGS_VERSIONS, &build_request(chunk)).await?;
        for result in response.results {
            match result.error_code {
                ErrorCode::NONE => {
                    let overrides = select_overrides(context, &local_settings, &local_defaults, &result);
                    overrides_by_name.insert(result.resource_name, overrides);
                }
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {}
                _ => report_error(context, chunk, &result),
            }
        }
    }
    Ok(overrides_by_name)
}

fn build_request(topics: &[&MetadataResponseTopic]) -> DescribeConfigsRequest {
    let resources = topics.iter().map(|topic| DescribeConfigsResource {
        resource_type: TOPIC_RESOURCE,
        resource_name: topic_name(topic).into(),
        configuration_keys: None,
    });
    DescribeConfigsRequest { resources: resources.collect(), ..Default::default() }
}

fn report_error(context: &MirrorContext, requested: &[&MetadataResponseTopic], result: &DescribeConfigsResult) {
    let name = &*result.resource_name;
    let Some(topic) = requested.iter().find(|topic| topic_name(topic) == name) else { return };
    let code = result.error_code;
    let reason =
        format!("the source answers {code:?} for the settings of topic {name:?}, so only its records are copied");
    context.status.set_topic_error(topic.topic_id, reason);
}

/// Returns the settings of one topic that its copy gets. A setting that is not valid here is left out with a warning.
fn select_overrides(
    context: &MirrorContext,
    local_settings: &Settings,
    local_defaults: &[DescribedSetting],
    result: &DescribeConfigsResult,
) -> TopicOverrides {
    let mut overrides = TopicOverrides::new();
    for config in &result.configs {
        let name = &*config.name;
        let Some(value) = config.value.as_deref() else { continue };
        let is_topic_override = config.config_source == ConfigSource::Topic as i8;
        if !is_topic_override && !is_default_to_copy(local_defaults, name, value) {
            continue;
        }
        // The source's tiering is about the source's disks and store.
        if Settings::is_for_tiering(name) {
            if name == "remote.storage.enable" && value == "true" {
                let topic = &*result.resource_name;
                context.status.caveat(format!("topic {topic:?} is tiered at the source, and its copy is not"));
            }
            continue;
        }

        overrides.insert(name.into(), value.into());
        if let Err(error) = local_settings.resolve_topic(&overrides) {
            overrides.remove(name);
            context.status.caveat(format!("a setting of topic {:?} is not copied: {error}", &*result.resource_name));
        }
    }
    overrides
}

/// Returns whether a default of the source has to become an override of the copy.
fn is_default_to_copy(local_defaults: &[DescribedSetting], name: &str, source_value: &str) -> bool {
    SETTINGS_WITH_COPIED_DEFAULTS.contains(&name)
        && local_defaults.iter().any(|local| local.name == name && local.value.as_deref() != Some(source_value))
}
