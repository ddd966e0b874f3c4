//! IncrementalAlterConfigs: what it does not name stays as it is. All versions mean the same.

use super::alter_configs::{Asked, alter, value};
use super::{ApiError, Context};
use crate::protocol::Str;
use crate::protocol::messages::incremental_alter_configs::*;
use crate::security::Access;
use crate::settings::Edit;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| {
        let (name, edits) = (resource.resource_name.clone(), resource.configs.iter().map(edit).collect());
        Asked { resource_type: resource.resource_type, name, resets_others: false, edits }
    });
    let outcomes = alter(cx, access, asked.collect(), request.validate_only).await;
    let response = |(resource, outcome): (AlterConfigsResource, _)| {
        let (error_code, error_message) = ApiError::fields(&outcome);
        let AlterConfigsResource { resource_type, resource_name, .. } = resource;
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    };
    let responses = request.resources.into_iter().zip(outcomes).map(response).collect();
    IncrementalAlterConfigsResponse { responses, ..Default::default() }
}

fn edit(config: &AlterableConfig) -> Result<(Str, Edit), ApiError> {
    let value = || value(&config.name, &config.value);
    let edit = match config.config_operation {
        SET => Edit::Set(value()?),
        DELETE => Edit::Unset,
        APPEND => Edit::Append(value()?),
        SUBTRACT => Edit::Subtract(value()?),
        other => return Err(ApiError::invalid_request(format!("There is no operation {other} on settings."))),
    };
    Ok((config.name.clone(), edit))
}
