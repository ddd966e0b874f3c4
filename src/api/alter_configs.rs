//! AlterConfigs: what it does not name goes back to the default. All versions mean the same.

use super::describe_configs::{Subject, guard};
use super::{ApiError, Context, on_accepted, repeated};
use crate::broker::ReadOnly;
use crate::metadata::Edits;
use crate::protocol::Str;
use crate::protocol::messages::alter_configs::*;
use crate::security::{Access, Operation};
use crate::settings::Edit;
use crate::topics::Alteration;

/// One resource's part of either request that alters settings.
pub(super) struct Asked {
    pub resource_type: i8,
    pub name: Str,
    pub resets_others: bool,
    pub edits: Result<Vec<(Str, Edit)>, ApiError>,
}

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| {
        let edit = |config: &AlterableConfig| Ok((config.name.clone(), Edit::Set(value(&config.name, &config.value)?)));
        let (name, edits) = (resource.resource_name.clone(), resource.configs.iter().map(edit).collect());
        Asked { resource_type: resource.resource_type, name, resets_others: true, edits }
    });
    let outcomes = alter(cx, access, asked.collect(), request.validate_only).await;
    let response = |(resource, outcome): (AlterConfigsResource, _)| {
        let (error_code, error_message) = ApiError::fields(&outcome);
        let AlterConfigsResource { resource_type, resource_name, .. } = resource;
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    };
    let responses = request.resources.into_iter().zip(outcomes).map(response).collect();
    AlterConfigsResponse { responses, ..Default::default() }
}

pub(super) fn value(name: &str, value: &Option<Str>) -> Result<String, ApiError> {
    let null = || ApiError::invalid_request(format!("The value of {name:.200} is null."));
    value.as_ref().map(Str::to_string).ok_or_else(null)
}

/// Gives an outcome for each resource, in order.
pub(super) async fn alter(
    cx: &Context<'_>,
    access: Access<'_>,
    asked: Vec<Asked>,
    dry_run: bool,
) -> Vec<Result<(), ApiError>> {
    let twice = repeated(asked.iter().map(|asked| (asked.resource_type, asked.name.clone())));
    let check = |Asked { resource_type, name, resets_others, edits }| {
        if twice.contains(&(resource_type, name.clone())) {
            return Err(ApiError::invalid_request("The request names this resource more than once."));
        }
        let by_name = edits?;
        if let Some(setting) = repeated(by_name.iter().map(|(setting, _)| &**setting)).iter().next() {
            return Err(ApiError::invalid_request(format!("The request names {setting:.200} more than once.")));
        }
        access.check(Operation::AlterConfigs, guard(resource_type, &name)?)?;
        Ok((Subject::named(cx, resource_type, &name)?, Edits { resets_others, by_name, dry_run }))
    };
    on_accepted(asked.into_iter().map(check).collect(), async |wanted| carry_out(cx, wanted, dry_run).await).await
}

/// The topics go last and together, so that they share one sync.
async fn carry_out(cx: &Context<'_>, wanted: Vec<(Subject, Edits)>, dry_run: bool) -> Vec<Result<(), ApiError>> {
    let (broker, mut topics, mut outcomes) = (cx.broker, Vec::new(), Vec::new());
    let lane = &broker.pools.metadata;
    for (subject, edits) in wanted {
        outcomes.push(match subject {
            Subject::Node(scope) => Some(lane.run(|| Ok(broker.configure(scope, &edits)?)).await),
            Subject::Group(id) => Some(lane.run(|| Ok(broker.configure_group(&id, &edits)?)).await),
            Subject::Loggers => Some(broker.loggers.configure(&edits).map_err(ApiError::from)),
            Subject::Topic(_) if broker.is_mirror() => Some(Err(ReadOnly.into())),
            Subject::Topic(topic) => {
                topics.push(Alteration { topic, resets_others: edits.resets_others, edits: edits.by_name });
                None
            }
        });
    }
    let of_topics = broker.configure_topics(&topics, dry_run).await;
    let mut of_topics = of_topics.into_iter().map(|outcome| outcome.map(drop).map_err(ApiError::from));
    outcomes.into_iter().filter_map(|outcome| outcome.or_else(|| of_topics.next())).collect()
}
