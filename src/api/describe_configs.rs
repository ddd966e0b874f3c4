//! DescribeConfigs lists the settings of topics, the broker, the cluster's defaults, groups and loggers. v3 adds each
//! setting's type and documentation.

use std::collections::HashMap;

use super::common::config_resource::{ConfigTarget, acl_resource, is_kept_by_leader, setting_name};
use super::common::{ApiError, Context, code_and_message, dedup_by_key};
use crate::protocol::messages::describe_configs::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation};
use crate::settings::{ConfigSource, DescribedSetting, DynamicScope};

/// A few bytes of request can ask for hundreds of settings. This limit is enough for all settings of 12,000 topics.
const MAX_SETTINGS_PER_RESPONSE: usize = 400_000;
/// With synonyms or documentation, a setting takes about this many times the memory.
const VERBOSE_WEIGHT: usize = 4;
/// A request for more resources than this counts as a large request.
const MAX_RESOURCES_OF_SMALL_REQUEST: usize = 100;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    dedup_by_key(&mut request.resources, |resource| (resource.resource_type, resource.resource_name.clone()));
    let mut results = forward_to_leader(cx, &mut request).await;
    if request.resources.len() > MAX_RESOURCES_OF_SMALL_REQUEST {
        cx.peer.request_memory.charge_large_request().await;
    }
    let setting_weight = if request.include_synonyms || request.include_documentation { VERBOSE_WEIGHT } else { 1 };

    let in_sync = cx.check_in_sync();
    let mut total_weight = 0;
    for resource in &request.resources {
        let settings = if total_weight < MAX_SETTINGS_PER_RESPONSE {
            describe_resource(cx, access, resource, &in_sync)
        } else {
            Err(ApiError::new(ErrorCode::POLICY_VIOLATION, "The reply is full; ask for fewer resources at a time."))
        };
        let result = resource_result(&request, resource, settings);
        total_weight += result.configs.len() * setting_weight;
        results.push(result);
        tokio::task::coop::consume_budget().await;
    }
    DescribeConfigsResponse { results, ..Default::default() }
}

/// Has the leader answer for the resources that it keeps, and takes those out of the request if it does.
async fn forward_to_leader(cx: &Context<'_>, request: &mut DescribeConfigsRequest) -> Vec<DescribeConfigsResult> {
    let is_for_leader =
        |resource: &DescribeConfigsResource| is_kept_by_leader(resource.resource_type, &resource.resource_name);
    if cx.check_in_sync().is_ok() || !request.resources.iter().any(is_for_leader) {
        return Vec::new();
    }

    let mut part = request.clone();
    part.resources.retain(is_for_leader);
    let Some(DescribeConfigsResponse { results, .. }) = cx.forward(&part).await else { return Vec::new() };
    request.resources.retain(|resource| !is_for_leader(resource));
    results
}

/// Returns all settings of a resource.
fn describe_resource(
    cx: &Context<'_>,
    access: Access<'_>,
    resource: &DescribeConfigsResource,
    in_sync: &Result<(), ApiError>,
) -> Result<Vec<DescribedSetting>, ApiError> {
    access.check(Operation::DescribeConfigs, acl_resource(resource.resource_type, &resource.resource_name)?)?;
    if is_kept_by_leader(resource.resource_type, &resource.resource_name) {
        in_sync.clone()?;
    }
    let settings = cx.broker.config.current();
    let described = match ConfigTarget::parse(cx, resource.resource_type, &resource.resource_name)? {
        ConfigTarget::Topic(name) => settings.describe_topic(&cx.broker.topics.get_by_validated_name(&name)?.overrides),
        ConfigTarget::Broker(DynamicScope::Broker) => settings.describe_broker(),
        ConfigTarget::Broker(DynamicScope::Cluster) => settings.describe_cluster_defaults(),
        ConfigTarget::Group(id) => settings.describe_group(&cx.broker.config.group_overrides(&id)),
        ConfigTarget::Loggers => cx.broker.loggers.describe(),
    };
    Ok(described)
}

/// Builds the result of a resource from the settings that the request asks for. No keys means all settings.
fn resource_result(
    request: &DescribeConfigsRequest,
    resource: &DescribeConfigsResource,
    settings: Result<Vec<DescribedSetting>, ApiError>,
) -> DescribeConfigsResult {
    let (error_code, error_message) = code_and_message(&settings);
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    let mut settings = settings.unwrap_or_default();
    if !keys.is_empty() {
        settings = select_in_order(settings, keys);
    }

    let mut configs: Vec<_> = settings.into_iter().map(|setting| setting_result(request, setting)).collect();
    configs.shrink_to_fit();

    DescribeConfigsResult {
        error_code,
        error_message,
        resource_type: resource.resource_type,
        resource_name: resource.resource_name.clone(),
        configs,
    }
}

/// Returns the settings that `keys` names, each once, in the order of `keys`.
fn select_in_order(settings: Vec<DescribedSetting>, keys: &[Str]) -> Vec<DescribedSetting> {
    let mut by_name: HashMap<_, _> = settings.into_iter().map(|setting| (setting.name.clone(), setting)).collect();
    keys.iter().filter_map(|key| by_name.remove(&**key)).collect()
}

fn setting_result(request: &DescribeConfigsRequest, setting: DescribedSetting) -> DescribeConfigsResourceResult {
    let synonyms = if request.include_synonyms { setting.synonyms } else { Vec::new() };
    let synonyms = synonyms.into_iter().map(|synonym| DescribeConfigsSynonym {
        name: setting_name(synonym.name),
        value: synonym.value.map(Str::from),
        source: synonym.source as i8,
    });
    DescribeConfigsResourceResult {
        name: setting_name(setting.name),
        value: setting.value.map(Str::from),
        read_only: setting.read_only,
        is_default: setting.source == ConfigSource::Default,
        config_source: setting.source as i8,
        is_sensitive: setting.sensitive,
        synonyms: synonyms.collect(),
        config_type: setting.config_type as i8,
        documentation: request.include_documentation.then(|| Str::from_static(setting.help)),
    }
}
