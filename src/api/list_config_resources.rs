//! ListConfigResources. v0 asks only for subscriptions to client metrics, of which there are none.

use super::describe_configs::{BROKER, CLIENT_METRICS, GROUP, LOGGERS, TOPIC};
use super::{ApiError, Context, dedup_by};
use crate::protocol::messages::list_config_resources::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};

const ALL: [i8; 5] = [GROUP, CLIENT_METRICS, LOGGERS, BROKER, TOPIC];

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let mut types = match request.resource_types {
        _ if cx.version() == 0 => vec![CLIENT_METRICS],
        types if types.is_empty() => ALL.to_vec(),
        types => types,
    };
    if !types.iter().all(|asked| ALL.contains(asked)) {
        return ListConfigResourcesResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, ..Default::default() };
    }
    dedup_by(&mut types, |asked| *asked);
    let resources = |resource_type| {
        names(cx, access, resource_type)
            .into_iter()
            .map(move |resource_name| ConfigResource { resource_name, resource_type })
    };
    ListConfigResourcesResponse {
        config_resources: types.into_iter().flat_map(resources).collect(),
        ..Default::default()
    }
}

fn names(cx: &Context<'_>, access: Access<'_>, resource_type: i8) -> Vec<Str> {
    let is_known = |name: &Str| {
        [Operation::Describe, Operation::DescribeConfigs].into_iter().any(|it| access.allows(it, Resource::Topic(name)))
    };
    match resource_type {
        TOPIC => cx.broker.topics.all().iter().map(|topic| topic.name.clone()).filter(is_known).collect(),
        BROKER | LOGGERS => vec![cx.node_id().to_string().into()],
        GROUP => cx.broker.live.group_ids().into_iter().map(Str::from).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn refuse(_: ListConfigResourcesRequest, refusal: ApiError) -> ListConfigResourcesResponse {
    ListConfigResourcesResponse { error_code: refusal.code, ..Default::default() }
}
