//! DescribeConfigs, for topics and the broker. v3 adds each setting's type and help.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{Context, Refusal, dedup_by};
use crate::protocol::messages::describe_configs::*;
use crate::protocol::{ErrorCode, Str};
use crate::settings::{Described, Source};

pub(super) const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// A few bytes of request can ask for hundreds of settings. This is enough for all those of 12,000 topics.
const MAX_SETTINGS_PER_REPLY: usize = 400_000;

pub(super) async fn handle(cx: &Context<'_>, mut request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    dedup_by(&mut request.resources, |resource| (resource.resource_type, resource.resource_name.clone()));
    let (mut results, mut total) = (Vec::new(), 0);
    for resource in &request.resources {
        let described = match total {
            ..MAX_SETTINGS_PER_REPLY => describe(cx, resource),
            _ => {
                Err(Refusal::new(ErrorCode::POLICY_VIOLATION, "The reply is full; ask for fewer resources at a time."))
            }
        };
        let (error_code, error_message) = Refusal::fields(&described);
        let keys: HashSet<&str> = resource.configuration_keys.iter().flatten().map(|key| &**key).collect();
        let wanted = described.into_iter().flatten().filter(|setting| keys.is_empty() || keys.contains(&*setting.name));
        let configs: Vec<_> = wanted.map(|setting| entry(setting, &request)).collect();
        total += configs.len();
        let (resource_type, resource_name) = (resource.resource_type, resource.resource_name.clone());
        results.push(DescribeConfigsResult { error_code, error_message, resource_type, resource_name, configs });
        tokio::task::coop::consume_budget().await;
    }
    DescribeConfigsResponse { results, ..Default::default() }
}

fn describe(cx: &Context<'_>, resource: &DescribeConfigsResource) -> Result<Vec<Described>, Refusal> {
    let (settings, name) = (&cx.broker.settings, &*resource.resource_name);
    match resource.resource_type {
        TOPIC => Ok(settings.describe_topic(&cx.broker.topics.validly_named(name)?.overrides)),
        // The cluster's defaults are only those that were set while it ran.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == cx.node_id().to_string() => Ok(settings.describe_broker()),
        BROKER => {
            let message =
                format!("Unexpected broker id, expected {} or empty string, but received {name}", cx.node_id());
            Err(Refusal::invalid_request(message))
        }
        other => Err(Refusal::invalid_request(format!("Unsupported resource type: {other}"))),
    }
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms =
        setting.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| DescribeConfigsSynonym {
            name: text(synonym.name),
            value: synonym.value.map(Str::from),
            source: synonym.source as i8,
        });
    DescribeConfigsResourceResult {
        name: text(setting.name),
        value: setting.value.map(Str::from),
        read_only: setting.read_only,
        is_default: setting.source == Source::Default,
        config_source: setting.source as i8,
        is_sensitive: setting.sensitive,
        synonyms: synonyms.collect(),
        config_type: setting.kind as i8,
        documentation: request.include_documentation.then(|| Str::from_static(setting.help)),
    }
}

pub(super) fn text(name: Cow<'static, str>) -> Str {
    match name {
        Cow::Borrowed(name) => Str::from_static(name),
        Cow::Owned(name) => name.into(),
    }
}
