//! IncrementalAlterConfigs edits a resource's settings: a setting that the request does not name stays as it is. All
//! versions mean the same.

use super::alter_configs::{RequestedChange, alter, require_value};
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
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let changes = request.resources.iter().map(requested_change).collect();
    let results = alter(cx, access, changes, request.validate_only).await;

    let responses = request.resources.into_iter().zip(results).map(|(resource, result)| {
        let (error_code, error_message) = code_and_message(&result);
        let AlterConfigsResource { resource_type, resource_name, .. } = resource;
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    IncrementalAlterConfigsResponse { responses: responses.collect(), ..Default::default() }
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
