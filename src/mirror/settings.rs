//! The settings that each copy has to have.

use std::collections::HashMap;

use super::source::{Cluster, name_of};
use super::{MirrorError, Shared};
use crate::broker::MirrorState;
use crate::protocol::messages::describe_configs::*;
use crate::protocol::messages::metadata::MetadataResponseTopic;
use crate::protocol::{ErrorCode, Str};
use crate::settings::{Source, TopicOverrides};

const TOPIC: i8 = 2;
const TOPICS_PER_REQUEST: usize = 100;
/// These decide what a topic keeps and takes. So a default of the source counts too, where it is not the mirror's.
const DECISIVE: [&str; 9] = [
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

/// For a topic whose settings are not known. Its start still follows the source's.
pub(super) fn keeping_everything() -> TopicOverrides {
    [("cleanup.policy", "delete"), ("retention.bytes", "-1"), ("retention.ms", "-1")]
        .map(|(name, value)| (name.into(), value.into()))
        .into()
}

/// By the topics' names. One that the source does not describe is missing.
pub(super) async fn of(
    shared: &Shared,
    cluster: &mut Cluster,
    topics: &[&MetadataResponseTopic],
) -> Result<HashMap<Str, TopicOverrides>, MirrorError> {
    let (own, mut wanted) = (shared.broker.live.current(), HashMap::new());
    let defaults: HashMap<_, _> =
        own.describe_topic(&TopicOverrides::new()).into_iter().map(|it| (it.name, it.value)).collect();
    for topics in topics.chunks(TOPICS_PER_REQUEST) {
        let resource = |topic| DescribeConfigsResource {
            resource_type: TOPIC,
            resource_name: name_of(topic).into(),
            configuration_keys: None,
        };
        let request =
            DescribeConfigsRequest { resources: topics.iter().copied().map(resource).collect(), ..Default::default() };
        for result in cluster.ask_any::<_, DescribeConfigsResponse>(1..=4, &request).await?.results {
            let (name, mut overrides) = (&result.resource_name, TopicOverrides::new());
            match (result.error_code, topics.iter().find(|topic| name_of(topic) == &**name)) {
                (ErrorCode::NONE, _) => {}
                (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, _) | (_, None) => continue,
                (code, Some(topic)) => {
                    let why = format!(
                        "the source answers {code:?} for the settings of topic {:?}, so only its records are copied",
                        &**name
                    );
                    shared.report.note((topic.topic_id, -1), MirrorState::Retrying(why));
                    continue;
                }
            }
            for config in &result.configs {
                let Some(value) = config.value.as_deref() else { continue };
                let is_other_default = || defaults.get(&*config.name).is_some_and(|own| own.as_deref() != Some(value));
                if config.config_source == Source::Topic as i8
                    || (DECISIVE.contains(&&*config.name) && is_other_default())
                {
                    overrides.insert(config.name.to_string(), value.into());
                    if let Err(error) = own.topic(&overrides) {
                        overrides.remove(&*config.name);
                        shared.report.once(format!("a setting of topic {:?} is not copied: {error}", &**name));
                    }
                }
            }
            wanted.insert(result.resource_name, overrides);
        }
    }
    Ok(wanted)
}
