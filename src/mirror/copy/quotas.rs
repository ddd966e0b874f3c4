//! Copies the client quotas.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::findings::Findings;
use super::merge::{Changes, ItemKind, Items, Merger, StoredItem};
use crate::broker::Broker;
use crate::metadata::QuotaEntity;
use crate::mirror::MirrorError;
use crate::mirror::source::SourceCluster;
use crate::protocol::messages::describe_client_quotas::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::QuotaUpdate;

const DESCRIBE_CLIENT_QUOTAS_VERSIONS: RangeInclusive<i16> = 0..=1;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QuotaKey {
    entity: QuotaEntity,
    /// The name of the quota, such as `producer_byte_rate`.
    name: Str,
}

pub(super) struct Quotas;

impl ItemKind for Quotas {
    type Key = QuotaKey;
    type Value = f64;
    const NAME: &str = "quotas";
    const FILE_NAME: &str = "mirror-quotas.json";

    fn to_stored(key: &QuotaKey, rate: &f64) -> StoredItem {
        let mut parts = Vec::new();
        for (entity_type, entity_name) in &key.entity {
            parts.push(entity_type.to_string());
            // No entity has an empty name, so that stands for the default.
            parts.push(entity_name.as_deref().unwrap_or_default().to_string());
        }
        parts.push(key.name.to_string());
        parts.push(rate.to_string());
        parts
    }

    fn describe(key: &QuotaKey) -> String {
        let describe_part = |(entity_type, entity_name): (&Str, &Option<Str>)| match entity_name.as_deref() {
            Some(name) => format!("{} {name:?}", entity_type.escape_debug()),
            None => format!("the default {}", entity_type.escape_debug()),
        };
        let parts: Vec<String> = key.entity.iter().map(describe_part).collect();
        format!("the quota {:?} of {}", &*key.name, parts.join(" with "))
    }

    fn local_items(broker: &Broker) -> Items<Self> {
        let mut items = BTreeMap::new();
        for (entity, rates) in broker.quotas.find(|_| true) {
            for (name, rate) in rates {
                items.insert(QuotaKey { entity: entity.clone(), name }, rate);
            }
        }
        items
    }

    fn apply(broker: &Broker, changes: Changes<Self>, findings: &mut Findings) {
        let mut rates_by_entity: BTreeMap<QuotaEntity, Vec<_>> = BTreeMap::new();
        for (QuotaKey { entity, name }, rate) in changes {
            rates_by_entity.entry(entity).or_default().push((name, rate));
        }
        let updates: Vec<_> =
            rates_by_entity.into_iter().map(|(entity, rates)| QuotaUpdate { entity, rates }).collect();

        let validate_only = false;
        let results = broker.quotas.alter(&updates, validate_only);
        for (update, result) in updates.into_iter().zip(results) {
            let Err(error) = result else { continue };
            for (name, _) in update.rates {
                let quota = Self::describe(&QuotaKey { entity: update.entity.clone(), name });
                findings.not_copied(format!("{quota} is not as at the source: {:?}", error.to_string()));
            }
        }
    }
}

pub(super) async fn copy(
    broker: &Broker,
    source: &mut SourceCluster,
    merger: &mut Merger<Quotas>,
    findings: &mut Findings,
) -> Result<(), MirrorError> {
    // A filter without components that is not strict matches every entity.
    let request = DescribeClientQuotasRequest { components: Vec::new(), strict: false };
    let response: DescribeClientQuotasResponse = source.call_any(DESCRIBE_CLIENT_QUOTAS_VERSIONS, &request).await?;
    match response.error_code {
        ErrorCode::NONE => {
            let source_quotas = quotas_in(response.entries.unwrap_or_default());
            merger.merge(broker, &source_quotas, |_| true, findings).await;
        }
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED => findings.not_copied(
            "the source's quotas are not copied, because the mirror's user lacks DescribeConfigs on the cluster",
        ),
        code => findings.not_copied(format!("the source answers {code:?} for its quotas")),
    }
    Ok(())
}

fn quotas_in(entries: Vec<EntryData>) -> Items<Quotas> {
    let mut quotas = BTreeMap::new();
    for entry in entries {
        let entity: QuotaEntity = entry.entity.into_iter().map(|part| (part.entity_type, part.entity_name)).collect();
        for ValueData { key: name, value } in entry.values {
            quotas.insert(QuotaKey { entity: entity.clone(), name }, value);
        }
    }
    quotas
}
