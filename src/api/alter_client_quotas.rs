//! AlterClientQuotas sets and removes quotas. Each entity succeeds or fails as a whole.

use super::common::{ApiError, Context, apply_to_valid, code_and_message, dedup_by_key, duplicates};
use crate::metadata::QuotaEntity;
use crate::protocol::messages::alter_client_quotas::*;
use crate::security::QuotaUpdate;

pub(super) async fn handle(cx: &Context<'_>, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let mut updates: Vec<_> = request.entries.into_iter().map(quota_update).collect();
    let duplicate_entities = duplicates(updates.iter().map(|update| update.entity.clone()));
    dedup_by_key(&mut updates, |update| update.entity.clone());
    let entities: Vec<_> = updates.iter().map(|update| update.entity.clone()).collect();

    let check = |update: QuotaUpdate| {
        if duplicate_entities.contains(&update.entity) {
            return Err(ApiError::invalid_request("The entity is named twice."));
        }
        Ok(update)
    };
    let checked = updates.into_iter().map(check).collect();
    let alter = async |updates: Vec<_>| {
        cx.broker.pools.metadata.run(|| cx.broker.quotas.alter(&updates, request.validate_only)).await
    };
    let results = apply_to_valid(checked, alter).await;

    let entries = entities.into_iter().zip(results).map(|(entity, result)| entry_response(entity, &result)).collect();
    AlterClientQuotasResponse { entries, ..Default::default() }
}

fn quota_update(entry: EntryData) -> QuotaUpdate {
    let entity = entry.entity.into_iter().map(|part| (part.entity_type, part.entity_name));
    let rates = entry.ops.into_iter().map(|op| {
        let rate = if op.remove { None } else { Some(op.value) };
        (op.key, rate)
    });
    QuotaUpdate { entity: entity.collect(), rates: rates.collect() }
}

fn entry_response(entity: QuotaEntity, result: &Result<(), ApiError>) -> ResponseEntryData {
    let (error_code, error_message) = code_and_message(result);
    let parts = entity.into_iter().map(|(entity_type, entity_name)| ResponseEntityData { entity_type, entity_name });
    ResponseEntryData { error_code, error_message, entity: parts.collect() }
}

pub(super) fn error_response(request: AlterClientQuotasRequest, error: ApiError) -> AlterClientQuotasResponse {
    let echo = |EntityData { entity_type, entity_name }| ResponseEntityData { entity_type, entity_name };
    let entries = request.entries.into_iter().map(|entry| ResponseEntryData {
        error_code: error.code,
        error_message: Some(error.message.clone()),
        entity: entry.entity.into_iter().map(echo).collect(),
    });
    AlterClientQuotasResponse { entries: entries.collect(), ..Default::default() }
}
