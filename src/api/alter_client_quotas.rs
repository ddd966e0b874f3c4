//! AlterClientQuotas. Each entity succeeds or fails as a whole.

use super::{ApiError, Context, dedup_by, on_accepted, repeated};
use crate::metadata::Entity;
use crate::protocol::messages::alter_client_quotas::*;
use crate::security::QuotaUpdate;

pub(super) async fn handle(cx: &Context<'_>, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let update = |EntryData { entity, ops }| QuotaUpdate {
        entity: entity.into_iter().map(|part| (part.entity_type, part.entity_name)).collect(),
        rates: ops.into_iter().map(|OpData { key, value, remove }| (key, (!remove).then_some(value))).collect(),
    };
    let mut updates: Vec<_> = request.entries.into_iter().map(update).collect();
    let twice = repeated(updates.iter().map(|update| update.entity.clone()));
    dedup_by(&mut updates, |update| update.entity.clone());
    let entities: Vec<_> = updates.iter().map(|update| update.entity.clone()).collect();
    let checked = updates.into_iter().map(|update| match twice.contains(&update.entity) {
        true => Err(ApiError::invalid_request("The entity is named twice.")),
        false => Ok(update),
    });
    let alter = async |updates: Vec<_>| {
        cx.broker.pools.metadata.run(|| cx.broker.quotas.alter(&updates, request.validate_only)).await
    };
    let outcomes = on_accepted(checked.collect(), alter).await;
    let entry = |(entity, outcome): (Entity, _)| {
        let (error_code, error_message) = ApiError::fields(&outcome);
        let entity =
            entity.into_iter().map(|(entity_type, entity_name)| ResponseEntityData { entity_type, entity_name });
        ResponseEntryData { error_code, error_message, entity: entity.collect() }
    };
    AlterClientQuotasResponse { entries: entities.into_iter().zip(outcomes).map(entry).collect(), ..Default::default() }
}

pub(super) fn refuse(
    request: AlterClientQuotasRequest,
    ApiError { code, message }: ApiError,
) -> AlterClientQuotasResponse {
    let part = |EntityData { entity_type, entity_name }| ResponseEntityData { entity_type, entity_name };
    let entry = |asked: EntryData| ResponseEntryData {
        error_code: code,
        error_message: Some(message.clone()),
        entity: asked.entity.into_iter().map(part).collect(),
    };
    AlterClientQuotasResponse { entries: request.entries.into_iter().map(entry).collect(), ..Default::default() }
}
