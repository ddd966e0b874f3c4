//! DescribeConfigs, for topics, the broker, the cluster's defaults, groups and log levels. v3 adds each setting's type and help.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{ApiError, Context, dedup_by};
use crate::protocol::messages::describe_configs::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{Access, Operation, Resource};
use crate::settings::{Described, Scope, Source};

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const LOGGERS: i8 = 8;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;
/// A few bytes of request can ask for hundreds of settings. This is enough for all those of 12,000 topics.
const MAX_SETTINGS_PER_REPLY: usize = 400_000;
/// With synonyms or help, a setting takes about this many times the memory.
const VERBOSE_WEIGHT: usize = 4;
const LIGHT_RESOURCES: usize = 100;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    dedup_by(&mut request.resources, |resource| (resource.resource_type, resource.resource_name.clone()));
    let _turn = if request.resources.len() > LIGHT_RESOURCES { cx.peer.turn.take().await } else { None };
    let weight = if request.include_synonyms || request.include_documentation { VERBOSE_WEIGHT } else { 1 };
    let (mut results, mut total) = (Vec::new(), 0);
    for resource in &request.resources {
        let described = match total {
            ..MAX_SETTINGS_PER_REPLY => describe(cx, access, resource),
            _ => {
                Err(ApiError::new(ErrorCode::POLICY_VIOLATION, "The reply is full; ask for fewer resources at a time."))
            }
        };
        let (error_code, error_message) = ApiError::fields(&described);
        let keys: HashSet<&str> = resource.configuration_keys.iter().flatten().map(|key| &**key).collect();
        let wanted = described.into_iter().flatten().filter(|setting| keys.is_empty() || keys.contains(&*setting.name));
        let mut configs: Vec<_> = wanted.map(|setting| entry(setting, &request)).collect();
        configs.shrink_to_fit();
        total += configs.len() * weight;
        let (resource_type, resource_name) = (resource.resource_type, resource.resource_name.clone());
        results.push(DescribeConfigsResult { error_code, error_message, resource_type, resource_name, configs });
        tokio::task::coop::consume_budget().await;
    }
    DescribeConfigsResponse { results, ..Default::default() }
}

/// The resource whose ACLs decide about these settings.
pub(super) fn guard(resource_type: i8, name: &str) -> Result<Resource<'_>, ApiError> {
    match resource_type {
        TOPIC => Ok(Resource::Topic(name)),
        GROUP => Ok(Resource::Group(name)),
        BROKER | LOGGERS | CLIENT_METRICS => Ok(Resource::Cluster),
        other => Err(ApiError::invalid_request(format!("Unsupported resource type: {other}"))),
    }
}

/// What has settings.
pub(super) enum Subject {
    Topic(Str),
    Node(Scope),
    Group(Str),
    Loggers,
}

impl Subject {
    pub fn named(cx: &Context<'_>, resource_type: i8, name: &Str) -> Result<Self, ApiError> {
        let node = cx.node_id();
        let problem = match resource_type {
            TOPIC => return Ok(Self::Topic(name.clone())),
            BROKER if name.is_empty() => return Ok(Self::Node(Scope::Cluster)),
            BROKER if name.parse() == Ok(node) => return Ok(Self::Node(Scope::Broker)),
            LOGGERS if name.parse() == Ok(node) => return Ok(Self::Loggers),
            GROUP if !name.is_empty() => return Ok(Self::Group(name.clone())),
            BROKER => format!("Unexpected broker id, expected {node} or empty string, but received {name:.200}"),
            LOGGERS => format!("Unexpected broker id, expected {node} but received {name:.200}"),
            GROUP => "Group name must not be empty".into(),
            other => format!("Unsupported resource type: {other}"),
        };
        Err(ApiError::invalid_request(problem))
    }
}

fn describe(
    cx: &Context<'_>,
    access: Access<'_>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, ApiError> {
    access.check(Operation::DescribeConfigs, guard(resource.resource_type, &resource.resource_name)?)?;
    let settings = cx.broker.live.current();
    Ok(match Subject::named(cx, resource.resource_type, &resource.resource_name)? {
        Subject::Topic(name) => settings.describe_topic(&cx.broker.topics.validly_named(&name)?.overrides),
        Subject::Node(Scope::Broker) => settings.describe_broker(),
        Subject::Node(Scope::Cluster) => settings.describe_cluster_defaults(),
        Subject::Group(id) => settings.describe_group(&cx.broker.live.group_overrides(&id)),
        Subject::Loggers => cx.broker.loggers.describe(),
    })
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
