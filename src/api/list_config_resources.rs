//! ListConfigResources lists the resources that have settings. No types means all types.

use super::common::config_resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use super::common::{ApiError, Context, dedup_by_key};
use crate::protocol::messages::list_config_resources::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};

/// Before this version, the request asks only for subscriptions to client metrics, of which there are none.
const RESOURCE_TYPES_SINCE: i16 = 1;

const ALL_TYPES: [i8; 5] = [GROUP, CLIENT_METRICS, BROKER_LOGGER, BROKER, TOPIC];

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let mut types = requested_types(cx, request);
    if types.iter().any(|resource_type| !ALL_TYPES.contains(resource_type)) {
        return ListConfigResourcesResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, ..Default::default() };
    }
    dedup_by_key(&mut types, |resource_type| *resource_type);

    let mut config_resources = Vec::new();
    for resource_type in types {
        for resource_name in resource_names(cx, access, resource_type) {
            config_resources.push(ConfigResource { resource_name, resource_type });
        }
    }
    ListConfigResourcesResponse { config_resources, ..Default::default() }
}

fn requested_types(cx: &Context<'_>, request: ListConfigResourcesRequest) -> Vec<i8> {
    if cx.version() < RESOURCE_TYPES_SINCE {
        return vec![CLIENT_METRICS];
    }
    if request.resource_types.is_empty() {
        return ALL_TYPES.to_vec();
    }
    request.resource_types
}

fn resource_names(cx: &Context<'_>, access: Access<'_>, resource_type: i8) -> Vec<Str> {
    let is_visible_topic = |name: &Str| {
        access.allows(Operation::Describe, Resource::Topic(name))
            || access.allows(Operation::DescribeConfigs, Resource::Topic(name))
    };
    match resource_type {
        TOPIC => cx.broker.topics.all().iter().map(|topic| topic.name.clone()).filter(is_visible_topic).collect(),
        BROKER | BROKER_LOGGER => vec![cx.node_id().to_string().into()],
        GROUP => cx.broker.config.group_ids().into_iter().map(Str::from).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn error_response(_: ListConfigResourcesRequest, error: ApiError) -> ListConfigResourcesResponse {
    ListConfigResourcesResponse { error_code: error.code, ..Default::default() }
}
