//! AlterConfigs replaces a resource's settings: a setting that the request does not name goes back to its default. All
//! versions mean the same. IncrementalAlterConfigs makes its changes through this file too.

use super::common::config_resource::{ConfigTarget, acl_resource, is_kept_by_leader};
use super::common::{ApiError, Context, apply_to_valid, code_and_message, duplicates};
use crate::broker::ReadOnly;
use crate::metadata::Edits;
use crate::protocol::Str;
use crate::protocol::messages::alter_configs::*;
use crate::security::{Access, Operation};
use crate::settings::Edit;
use crate::topics::TopicAlteration;

/// What AlterConfigs or IncrementalAlterConfigs asks for one resource.
pub(super) struct RequestedChange {
    pub resource_type: i8,
    pub resource_name: Str,
    /// Whether the settings that have no edit go back to their defaults.
    pub resets_others: bool,
    /// The edit of each setting, or the error of the first edit that is malformed.
    pub edits: Result<Vec<(Str, Edit)>, ApiError>,
}

/// A change that the client may make. The values of its settings are yet to be validated.
struct AuthorizedChange {
    target: ConfigTarget,
    edits: Edits,
}

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let forwarded = forward_to_leader(cx, &mut request).await;
    let changes = request.resources.iter().map(requested_change).collect();
    let results = alter(cx, access, changes, request.validate_only).await;

    let responses = request.resources.into_iter().zip(results).map(|(resource, result)| {
        let (error_code, error_message) = code_and_message(&result);
        let AlterConfigsResource { resource_type, resource_name, .. } = resource;
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    AlterConfigsResponse { responses: responses.chain(forwarded).collect(), ..Default::default() }
}

/// Has the leader answer for the resources that it keeps, and takes those out of the request if it does.
async fn forward_to_leader(cx: &Context<'_>, request: &mut AlterConfigsRequest) -> Vec<AlterConfigsResourceResponse> {
    let is_for_leader =
        |resource: &AlterConfigsResource| is_kept_by_leader(resource.resource_type, &resource.resource_name);
    if cx.check_leader().is_ok() || !request.resources.iter().any(is_for_leader) {
        return Vec::new();
    }

    let mut part = request.clone();
    part.resources.retain(is_for_leader);
    let Some(AlterConfigsResponse { responses, .. }) = cx.forward(&part).await else { return Vec::new() };
    request.resources.retain(|resource| !is_for_leader(resource));
    responses
}

fn requested_change(resource: &AlterConfigsResource) -> RequestedChange {
    RequestedChange {
        resource_type: resource.resource_type,
        resource_name: resource.resource_name.clone(),
        resets_others: true,
        edits: resource.configs.iter().map(parse_edit).collect(),
    }
}

fn parse_edit(config: &AlterableConfig) -> Result<(Str, Edit), ApiError> {
    let value = require_value(&config.name, config.value.as_ref())?;
    Ok((config.name.clone(), Edit::Set(value)))
}

/// Returns the value that a request gives to a setting, which must not be null.
pub(super) fn require_value(name: &str, value: Option<&Str>) -> Result<String, ApiError> {
    match value {
        Some(value) => Ok(value.to_string()),
        None => Err(ApiError::invalid_request(format!("The value of {name:.200} is null."))),
    }
}

/// Checks and makes the changes. Returns a result for each, in order.
pub(super) async fn alter(
    cx: &Context<'_>,
    access: Access<'_>,
    changes: Vec<RequestedChange>,
    dry_run: bool,
) -> Vec<Result<(), ApiError>> {
    let resource_of = |change: &RequestedChange| (change.resource_type, change.resource_name.clone());
    let duplicate_resources = duplicates(changes.iter().map(resource_of));
    let check = |change: RequestedChange| {
        if duplicate_resources.contains(&resource_of(&change)) {
            return Err(ApiError::invalid_request("The request names this resource more than once."));
        }
        check_change(cx, access, change, dry_run)
    };
    let checked = changes.into_iter().map(check).collect();
    apply_to_valid(checked, async |changes| apply(cx, changes, dry_run).await).await
}

fn check_change(
    cx: &Context<'_>,
    access: Access<'_>,
    change: RequestedChange,
    dry_run: bool,
) -> Result<AuthorizedChange, ApiError> {
    let by_name = change.edits?;
    let duplicate_settings = duplicates(by_name.iter().map(|(setting, _)| &**setting));
    if let Some(setting) = duplicate_settings.iter().next() {
        return Err(ApiError::invalid_request(format!("The request names {setting:.200} more than once.")));
    }
    access.check(Operation::AlterConfigs, acl_resource(change.resource_type, &change.resource_name)?)?;
    let target = ConfigTarget::parse(cx, change.resource_type, &change.resource_name)?;
    if is_kept_by_leader(change.resource_type, &change.resource_name) {
        cx.check_controller()?;
    }
    Ok(AuthorizedChange { target, edits: Edits { resets_others: change.resets_others, by_name, dry_run } })
}

/// Makes the changes, and returns a result for each, in order. The topics are changed last and together, so that they
/// share one sync.
async fn apply(cx: &Context<'_>, changes: Vec<AuthorizedChange>, dry_run: bool) -> Vec<Result<(), ApiError>> {
    let broker = cx.broker;
    let pool = &broker.pools.metadata;
    let mut results = Vec::new();
    let mut topic_changes = Vec::new();
    let mut topic_positions = Vec::new();
    for AuthorizedChange { target, edits } in changes {
        let result = match target {
            ConfigTarget::Broker(scope) => pool.run(|| Ok(broker.configure(scope, &edits)?)).await,
            ConfigTarget::Group(id) => pool.run(|| Ok(broker.configure_group(&id, &edits)?)).await,
            ConfigTarget::Loggers => broker.loggers.configure(&edits).map_err(ApiError::from),
            ConfigTarget::Topic(_) if broker.is_mirror() => Err(ReadOnly.into()),
            ConfigTarget::Topic(topic) => {
                topic_changes.push(TopicAlteration { topic, resets_others: edits.resets_others, edits: edits.by_name });
                topic_positions.push(results.len());
                // This result is replaced below if the change fails.
                Ok(())
            }
        };
        results.push(result);
    }

    let topic_results = broker.configure_topics(&topic_changes, dry_run).await;
    for (position, result) in topic_positions.into_iter().zip(topic_results) {
        if let Err(error) = result {
            results[position] = Err(error.into());
        }
    }
    results
}
