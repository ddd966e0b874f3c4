//! Client quotas, as they are set and kept.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use super::meter::Buckets;
use super::{MAX_ENTRIES, MAX_NAME_BYTES, SecurityError};
use crate::metadata::{Entity, MetadataLog, MetadataRecord, Rates};
use crate::protocol::{Str, owned};
use crate::settings::QuotaWindows;

pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";
pub const IP: &str = "ip";

/// For one entity: each quota with its new rate, or with none to remove it.
pub struct QuotaUpdate {
    pub entity: Entity,
    pub rates: Vec<(Str, Option<f64>)>,
}

pub struct Quotas {
    metadata: MetadataLog,
    all: RwLock<BTreeMap<Entity, Rates>>,
    /// Rises with each change. It is 0 until there has been a quota.
    version: AtomicU64,
    pub(super) windows: QuotaWindows,
    pub(super) buckets: Buckets,
}

impl Quotas {
    pub fn new(metadata: MetadataLog, all: BTreeMap<Entity, Rates>, windows: QuotaWindows) -> Self {
        let version = u64::from(!all.is_empty()).into();
        Self { metadata, all: RwLock::new(all), version, windows, buckets: Buckets::default() }
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// If not, nothing has to be metered.
    pub fn are_set(&self) -> bool {
        self.version() > 0
    }

    pub(super) fn rate(&self, entity: &Entity, name: &'static str) -> Option<f64> {
        self.all.read().get(entity)?.get(&Str::from_static(name)).copied()
    }

    pub fn find(&self, wanted: impl Fn(&Entity) -> bool) -> Vec<(Entity, Rates)> {
        let all = self.all.read();
        all.iter().filter(|(entity, _)| wanted(entity)).map(|(entity, rates)| (entity.clone(), rates.clone())).collect()
    }

    /// Each entity is named once. Blocks, and only one caller may be in here.
    pub fn alter(&self, updates: &[QuotaUpdate], validate_only: bool) -> Vec<Result<(), SecurityError>> {
        let mut room = MAX_ENTRIES.saturating_sub(self.all.read().len());
        let mut changes = Vec::new();
        let mut plan = |update: &QuotaUpdate| {
            let before = self.all.read().get(&update.entity).cloned();
            let after = update.applied_to(before.clone().unwrap_or_default())?;
            if before.is_none() && !after.is_empty() {
                room = room.checked_sub(1).ok_or(SecurityError::Full("entities with quotas"))?;
            }
            let entity = update.entity.iter().map(|(kind, name)| (owned(kind), name.as_deref().map(owned)));
            changes.push((entity.collect::<Entity>(), Some(after).filter(|rates| !rates.is_empty())));
            Ok(())
        };
        let outcomes: Vec<_> = updates.iter().map(&mut plan).collect();
        if validate_only {
            return outcomes;
        }
        let stored =
            self.metadata.commit(changes.iter().cloned().map(|(entity, rates)| MetadataRecord::Quota(entity, rates)));
        if stored.is_ok() {
            let mut all = self.all.write();
            for (entity, rates) in changes {
                match rates {
                    Some(rates) => all.insert(entity, rates),
                    None => all.remove(&entity),
                };
            }
            self.version.fetch_add(1, Ordering::Release);
        }
        SecurityError::unless_stored(outcomes, stored)
    }
}

impl QuotaUpdate {
    fn applied_to(&self, mut rates: Rates) -> Result<Rates, SecurityError> {
        check_entity(&self.entity).map_err(SecurityError::InvalidQuota)?;
        let mut seen = HashSet::new();
        for (name, rate) in &self.rates {
            let invalid = SecurityError::InvalidQuota;
            if !seen.insert(name) {
                return Err(invalid(format!("Duplicate quota key {name} not updating quota for this entity")));
            }
            match rate {
                Some(rate) => {
                    check_rate(name, *rate, self.entity.contains_key(&Str::from(IP))).map_err(invalid)?;
                    rates.insert(owned(name), *rate)
                }
                None => rates.remove(name),
            };
        }
        Ok(rates)
    }
}

fn check_entity(entity: &Entity) -> Result<(), String> {
    if entity.is_empty() {
        return Err("Invalid empty client quota entity".into());
    }
    entity.iter().try_for_each(|(kind, name)| match (&**kind, name.as_deref()) {
        (USER | CLIENT_ID | IP, Some("")) => Err(format!("Empty {kind} not supported")),
        (IP, _) if entity.len() > 1 => Err("An IP entity cannot be combined with a user or a client id".into()),
        (IP, Some(address)) if address.parse::<IpAddr>().is_err() => Err(format!("{address} is not an IP address")),
        (USER | CLIENT_ID, Some(name)) if name.len() > MAX_NAME_BYTES => {
            Err(format!("A {kind} with a quota has at most {MAX_NAME_BYTES} bytes"))
        }
        (USER | CLIENT_ID | IP, _) => Ok(()),
        _ => Err(format!("Unhandled client quota entity type: {kind}")),
    })
}

fn check_rate(name: &str, rate: f64, of_address: bool) -> Result<(), String> {
    let (whole, max) = match (name, of_address) {
        ("producer_byte_rate" | "consumer_byte_rate", false) => (true, i64::MAX as f64),
        ("request_percentage" | "controller_mutation_rate", false) => (false, f64::MAX),
        ("connection_creation_rate", true) => (true, i32::MAX.into()),
        _ => return Err(format!("Invalid configuration key {name}")),
    };
    match rate {
        _ if rate.is_nan() || rate <= 0.0 => Err(format!("Quota {name} must be greater than 0")),
        _ if rate > max => Err(format!("Proposed value for {name} is too large")),
        _ if whole && rate.fract() != 0.0 => Err(format!("{name} cannot be a fractional value.")),
        _ => Ok(()),
    }
}
