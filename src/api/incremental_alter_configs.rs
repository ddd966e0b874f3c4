//! IncrementalAlterConfigs edits a resource's settings: a setting that the request does not name stays as it is. All
//! versions mean the same.

use super::alter_configs::{RequestedChange, alter, require_value};
use super::common::config_resource::is_kept_by_leader;
use super::common::{ApiError, Context, code_and_message};
use crate::protocol::Str;
use crate::protocol::messages::incremental_alter_configs::*;
use crate::security::Access;
use crate::settings::Edit;

// These are the values of `config_operation`.
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    mut request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let forwarded = forward_to_leader(cx, &mut request).await;
    let changes = request.resources.iter().map(requested_change).collect();
    let results = alter(cx, access, changes, request.validate_only).await;

    let responses = request.resources.into_iter().zip(results).map(|(resource, result)| {
        let (error_code, error_message) = code_and_message(&result);
        let AlterConfigsResource { resource_type, resource_name, .. } = resource;
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    IncrementalAlterConfigsResponse { responses: responses.chain(forwarded).collect(), ..Default::default() }
}

/// Has the leader answer for the resources that it keeps, and takes those out of the request if it does.
async fn forward_to_leader(
    cx: &Context<'_>,
    request: &mut IncrementalAlterConfigsRequest,
) -> Vec<AlterConfigsResourceResponse> {
    let is_for_leader =
        |resource: &AlterConfigsResource| is_kept_by_leader(resource.resource_type, &resource.resource_name);
    if cx.check_leader().is_ok() || !request.resources.iter().any(is_for_leader) {
        return Vec::new();
    }

    let mut part = request.clone();
    part.resources.retain(is_for_leader);
    let Some(IncrementalAlterConfigsResponse { responses, .. }) = cx.forward(&part).await else { return Vec::new() };
    request.resources.retain(|resource| !is_for_leader(resource));
    responses
}

fn requested_change(resource: &AlterConfigsResource) -> RequestedChange {
    RequestedChange {
        resource_type: resource.resource_type,
        resource_name: resource.resource_name.clone(),
        resets_others: false,
        edits: resource.configs.iter().map(parse_edit).collect(),
    }
}

fn parse_edit(config: &AlterableConfig) -> Result<(Str, Edit), ApiError> {
    let value = || require_value(&config.name, config.value.as_ref());
    let edit = match config.config_operation {
        SET => Edit::Set(value()?),
        DELETE => Edit::Unset,
        APPEND => Edit::Append(value()?),
        SUBTRACT => Edit::Subtract(value()?),
        other => return Err(ApiError::invalid_request(format!("There is no operation {other} on settings."))),
    };
    Ok((config.name.clone(), edit))
}
