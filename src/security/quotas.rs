//! Validates and stores the client quotas that AlterClientQuotas sets.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use super::quota_limits::QuotaBuckets;
use super::{MAX_NAME_BYTES, SecurityError, check_room, fail_accepted_changes};
use crate::metadata::{MetadataDelta, MetadataLog, QuotaChanges, QuotaEntity, QuotaRates};
use crate::protocol::{Str, owned};
use crate::settings::QuotaWindows;

/// The entity type of a quota on a user.
pub const USER: &str = "user";
/// The entity type of a quota on a client id.
pub const CLIENT_ID: &str = "client-id";
/// The entity type of a quota on an IP address.
pub const IP: &str = "ip";

// These are Kafka's quota keys. The last one is for IP addresses, and the others are for users and client ids.
pub(super) const PRODUCER_BYTE_RATE: &str = "producer_byte_rate";
pub(super) const CONSUMER_BYTE_RATE: &str = "consumer_byte_rate";
pub(super) const REQUEST_PERCENTAGE: &str = "request_percentage";
pub(super) const CONTROLLER_MUTATION_RATE: &str = "controller_mutation_rate";
pub(super) const CONNECTION_CREATION_RATE: &str = "connection_creation_rate";

/// A client's request to change the quotas of one entity.
pub struct QuotaUpdate {
    pub entity: QuotaEntity,
    /// Each entry is a quota key with its new rate, or with `None` to remove that quota.
    pub rates: Vec<(Str, Option<f64>)>,
}

/// An update that has been validated and can be stored.
struct QuotaChange {
    entity: QuotaEntity,
    /// All quotas of the entity after the update, or `None` if it has none left.
    rates: Option<QuotaRates>,
}

/// All client quotas, and the token buckets that enforce them.
pub struct Quotas {
    metadata: MetadataLog,
    by_entity: RwLock<BTreeMap<QuotaEntity, QuotaRates>>,
    /// This number rises with each change. It is 0 until there has been a quota.
    version: AtomicU64,
    pub(super) windows: QuotaWindows,
    pub(super) buckets: QuotaBuckets,
}

impl Quotas {
    /// Starts with the quotas that were loaded from `metadata`.
    pub fn new(metadata: MetadataLog, stored: BTreeMap<QuotaEntity, QuotaRates>, windows: QuotaWindows) -> Self {
        metadata.caps.quota_entities.set_used(stored.len());
        let version = if stored.is_empty() { 0 } else { 1 };
        Self {
            metadata,
            by_entity: RwLock::new(stored),
            version: AtomicU64::new(version),
            windows,
            buckets: QuotaBuckets::default(),
        }
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Returns whether there may be a quota. While this is false, no usage has to be measured.
    pub fn may_have_quotas(&self) -> bool {
        self.version() > 0
    }

    /// Returns the rate that exactly this entity has for the quota `key`.
    pub(super) fn rate(&self, entity: &QuotaEntity, key: &'static str) -> Option<f64> {
        self.by_entity.read().get(entity)?.get(&Str::from_static(key)).copied()
    }

    /// Returns the entities for which `is_wanted` is true, each with its quotas.
    pub fn find(&self, is_wanted: impl Fn(&QuotaEntity) -> bool) -> Vec<(QuotaEntity, QuotaRates)> {
        let by_entity = self.by_entity.read();
        let wanted = by_entity.iter().filter(|(entity, _)| is_wanted(entity));
        wanted.map(|(entity, rates)| (entity.clone(), rates.clone())).collect()
    }

    /// Applies the valid `updates`, and returns a result for each update. No entity may appear twice.
    ///
    /// This blocks on the disk. Only one caller at a time may be in this function.
    pub fn alter(&self, updates: &[QuotaUpdate], validate_only: bool) -> Vec<Result<(), SecurityError>> {
        let mut new_entries = 0;
        let mut delta = MetadataDelta::default();
        let mut results = Vec::with_capacity(updates.len());
        for update in updates {
            match self.validate_update(update, &mut new_entries) {
                Ok(change) => {
                    delta.quotas.insert(change.entity, change.rates);
                    results.push(Ok(()));
                }
                Err(error) => results.push(Err(error)),
            }
        }
        if validate_only {
            return results;
        }

        match self.metadata.commit(delta.records_without_topics()) {
            Ok(()) => self.apply(delta.quotas),
            Err(error) => fail_accepted_changes(&mut results, error),
        }
        results
    }

    /// Works out the entity's quotas after `update`. A new entity is counted in `new_entries`.
    fn validate_update(&self, update: &QuotaUpdate, new_entries: &mut usize) -> Result<QuotaChange, SecurityError> {
        let old_rates = self.by_entity.read().get(&update.entity).cloned();
        let had_quotas = old_rates.is_some();
        let new_rates = update.apply_to(old_rates.unwrap_or_default()).map_err(SecurityError::InvalidQuota)?;

        if !had_quotas && !new_rates.is_empty() {
            check_room(&self.metadata.caps.quota_entities, *new_entries, "a quota for a new entity")?;
            *new_entries += 1;
        }

        // The strings are copied so that the stored entity does not keep the request in memory.
        let parts = update.entity.iter();
        let entity = parts.map(|(entity_type, name)| (owned(entity_type), name.as_deref().map(owned))).collect();
        let rates = if new_rates.is_empty() { None } else { Some(new_rates) };
        Ok(QuotaChange { entity, rates })
    }

    /// Puts changes that are durable into effect.
    pub fn apply(&self, changes: QuotaChanges) {
        // A version above 0 makes every request measure its usage.
        if changes.is_empty() {
            return;
        }

        let mut by_entity = self.by_entity.write();
        for (entity, rates) in changes {
            if let Some(rates) = rates {
                by_entity.insert(entity, rates);
            } else {
                by_entity.remove(&entity);
            }
        }
        self.metadata.caps.quota_entities.set_used(by_entity.len());
        self.version.fetch_add(1, Ordering::Release);
    }
}

impl QuotaUpdate {
    /// Validates this update, and returns `rates` with the update applied. The error is the message for the client.
    fn apply_to(&self, mut rates: QuotaRates) -> Result<QuotaRates, String> {
        validate_entity(&self.entity)?;

        let mut seen_keys = HashSet::new();
        for (key, rate) in &self.rates {
            if !seen_keys.insert(key) {
                return Err(format!("Duplicate quota key {key} not updating quota for this entity"));
            }
            if let Some(rate) = *rate {
                validate_rate(&self.entity, key, rate)?;
                rates.insert(owned(key), rate);
            } else {
                rates.remove(key);
            }
        }
        Ok(rates)
    }
}

fn validate_entity(entity: &QuotaEntity) -> Result<(), String> {
    if entity.is_empty() {
        return Err("Invalid empty client quota entity".into());
    }

    for (entity_type, name) in entity {
        let entity_type: &str = entity_type;
        if !matches!(entity_type, USER | CLIENT_ID | IP) {
            return Err(format!("Unhandled client quota entity type: {entity_type}"));
        }
        if name.as_deref() == Some("") {
            return Err(format!("Empty {entity_type} not supported"));
        }
        if entity_type == IP && entity.len() > 1 {
            return Err("An IP entity cannot be combined with a user or a client id".into());
        }

        // A part without a name is the default of its type.
        let Some(name) = name else { continue };
        if entity_type == IP {
            if name.parse::<IpAddr>().is_err() {
                return Err(format!("{name} is not an IP address"));
            }
        } else if name.len() > MAX_NAME_BYTES {
            return Err(format!("A {entity_type} with a quota has at most {MAX_NAME_BYTES} bytes"));
        }
    }
    Ok(())
}

fn validate_rate(entity: &QuotaEntity, key: &str, rate: f64) -> Result<(), String> {
    let is_ip_entity = entity.contains_key(&Str::from_static(IP));
    // The maximum is that of the Java type in which Kafka keeps the quota.
    let max_rate = match key {
        PRODUCER_BYTE_RATE | CONSUMER_BYTE_RATE if !is_ip_entity => i64::MAX as f64,
        REQUEST_PERCENTAGE | CONTROLLER_MUTATION_RATE if !is_ip_entity => f64::MAX,
        CONNECTION_CREATION_RATE if is_ip_entity => f64::from(i32::MAX),
        _ => return Err(format!("Invalid configuration key {key}")),
    };

    if rate.is_nan() || rate <= 0.0 {
        return Err(format!("Quota {key} must be greater than 0"));
    }
    if rate > max_rate {
        return Err(format!("Proposed value for {key} is too large"));
    }
    let may_be_fractional = matches!(key, REQUEST_PERCENTAGE | CONTROLLER_MUTATION_RATE);
    if !may_be_fractional && rate.fract() != 0.0 {
        return Err(format!("{key} cannot be a fractional value."));
    }
    Ok(())
}
