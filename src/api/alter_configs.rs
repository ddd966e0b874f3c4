//! AlterConfigs, for topics: what it does not name goes back to the default. All versions mean the same.

use super::describe_configs::TOPIC;
use super::{Context, Refusal, on_accepted, repeated};
use crate::protocol::Str;
use crate::protocol::messages::alter_configs::*;
use crate::settings::Edit;
use crate::topics::Alteration;

/// One resource's part of either request that alters settings.
pub(super) struct Asked {
    pub resource_type: i8,
    pub name: Str,
    pub resets_others: bool,
    pub edits: Result<Vec<(Str, Edit)>, Refusal>,
}

pub(super) async fn handle(cx: &Context<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| {
        let edit = |config: &AlterableConfig| Ok((config.name.clone(), Edit::Set(value(&config.name, &config.value)?)));
        let (name, edits) = (resource.resource_name.clone(), resource.configs.iter().map(edit).collect());
        Asked { resource_type: resource.resource_type, name, resets_others: true, edits }
    });
    let outcomes = alter(cx, asked.collect(), request.validate_only).await;
    let response = |(resource, outcome): (AlterConfigsResource, _)| {
        let (error_code, error_message) = Refusal::fields(&outcome);
        let AlterConfigsResource { resource_type, resource_name, .. } = resource;
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    };
    let responses = request.resources.into_iter().zip(outcomes).map(response).collect();
    AlterConfigsResponse { responses, ..Default::default() }
}

pub(super) fn value(name: &str, value: &Option<Str>) -> Result<String, Refusal> {
    let null = || Refusal::invalid_request(format!("The value of {name:.200} is null."));
    value.as_ref().map(Str::to_string).ok_or_else(null)
}

/// Gives an outcome for each resource, in order.
pub(super) async fn alter(cx: &Context<'_>, asked: Vec<Asked>, dry_run: bool) -> Vec<Result<(), Refusal>> {
    let twice = repeated(asked.iter().map(|asked| (asked.resource_type, asked.name.clone())));
    let check = |Asked { resource_type, name, resets_others, edits }| {
        if twice.contains(&(resource_type, name.clone())) {
            return Err(Refusal::invalid_request("The request names this resource more than once."));
        }
        if resource_type != TOPIC {
            let message =
                format!("Only topics can be altered while kbroker runs, not resources of type {resource_type}.");
            return Err(Refusal::invalid_request(message));
        }
        let edits = edits?;
        if let Some(setting) = repeated(edits.iter().map(|(setting, _)| &**setting)).iter().next() {
            return Err(Refusal::invalid_request(format!("The request names {setting:.200} more than once.")));
        }
        Ok(Alteration { topic: name, resets_others, edits })
    };
    let configure =
        async |wanted: Vec<_>| cx.broker.lanes.metadata.run(|| cx.broker.topics.configure(&wanted, dry_run)).await;
    let outcomes = on_accepted(asked.into_iter().map(check).collect(), configure).await;
    outcomes.into_iter().map(|outcome| outcome.map(drop)).collect()
}
