//! Creates, finds and deletes ACLs. A change is first made durable, and then replaces the index that checks read.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::access::DenialLog;
use super::binding::{self, AclFilter};
use super::{AclStore, SecurityError, check_room, fail_accepted_changes};
use crate::metadata::{Acl, AclChanges, MetadataDelta, MetadataLog};
use crate::metrics::Cap;
use crate::protocol::owned;
use crate::settings::AuthorizerSettings;

/// The most comparisons of a filter with an ACL in one deletion. A deletion holds up all other metadata changes.
const MAX_COMPARISONS: usize = 100_000_000;
/// The most ACLs that one deletion reports, unless twice the number of ACLs is more. An ACL counts once for each
/// filter that matches it.
const MAX_MATCHES: usize = 40_000;

/// The broker's ACLs, together with the authorizer's settings.
pub struct Acls {
    metadata: MetadataLog,
    pub(super) settings: AuthorizerSettings,
    pub(super) store: Arc<AclStore>,
    pub(super) denial_log: DenialLog,
}

impl Acls {
    /// Returns the authorizer for the ACLs in `store`, or `None` if no authorizer is configured.
    pub fn new(settings: Option<&AuthorizerSettings>, metadata: MetadataLog, store: Arc<AclStore>) -> Option<Self> {
        let Some(settings) = settings else {
            if !store.index.load().acls.is_empty() {
                tracing::warn!(
                    "there are ACLs, but authorizer.class.name is not set, so every client may do everything"
                );
            }
            return None;
        };
        Some(Self { metadata, settings: settings.clone(), store, denial_log: DenialLog::default() })
    }

    /// Returns a number that rises with each change of the ACLs.
    pub fn version(&self) -> u64 {
        self.store.index.load().version
    }

    /// Returns the ACLs that match `filter`. The ACLs of one resource pattern are next to each other.
    pub fn find(&self, filter: &AclFilter) -> Result<Vec<Acl>, SecurityError> {
        filter.validate()?;
        let index = self.store.index.load();
        Ok(filter.candidates(&index.acls).into_iter().filter(|acl| filter.matches(acl)).cloned().collect())
    }

    /// Creates the `requested` ACLs, and returns a result for each. An ACL that already exists is not an error.
    ///
    /// This blocks on the disk. Only one caller at a time may be in `create` or `delete`.
    pub fn create(&self, requested: &[Acl]) -> Vec<Result<(), SecurityError>> {
        let mut created = BTreeSet::new();
        let mut results = Vec::with_capacity(requested.len());
        for acl in requested {
            results.push(stage_creation(acl, &self.store.index.load().acls, &mut created, &self.metadata.caps.acls));
        }

        self.commit(created.into_iter().map(|acl| (acl, true)).collect(), &mut results);
        results
    }

    /// Deletes the ACLs that match any of `filters`, and returns the matches of each filter.
    ///
    /// This blocks on the disk. Only one caller at a time may be in `create` or `delete`.
    pub fn delete(&self, filters: &[AclFilter]) -> Vec<Result<Vec<Acl>, SecurityError>> {
        let mut results = find_for_deletion(filters, &self.store.index.load().acls);

        // An ACL that several filters match is deleted once.
        let deleted: BTreeSet<&Acl> = results.iter().flatten().flatten().collect();
        let changes = deleted.into_iter().map(|acl| (acl.clone(), false)).collect();
        self.commit(changes, &mut results);
        results
    }

    /// Writes `changes` to the metadata log, and then puts them into effect. If the write fails, the successes in
    /// `results` become errors.
    fn commit<T>(&self, changes: AclChanges, results: &mut [Result<T, SecurityError>]) {
        let delta = MetadataDelta { acls: changes, ..MetadataDelta::default() };
        match self.metadata.commit(delta.records_without_topics()) {
            Ok(()) => self.store.apply(delta.acls),
            Err(error) => fail_accepted_changes(results, error),
        }
    }
}

impl AclStore {
    /// Creates and deletes ACLs as a mirror's source has, and returns those for which that fails. This needs no
    /// authorizer. It blocks on the disk, and must not run beside another change of the ACLs.
    pub fn store_copies(&self, metadata: &MetadataLog, changes: AclChanges) -> Vec<(Acl, SecurityError)> {
        // If there is no room for all, the ACLs that deny get it first.
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_key(|(acl, _)| acl.permission != binding::DENY);

        let mut delta = MetadataDelta::default();
        let mut created = BTreeSet::new();
        let mut failures = Vec::new();
        for (acl, exists) in changes {
            if !exists {
                delta.acls.insert(acl, false);
            } else if let Err(error) = stage_creation(&acl, &self.index.load().acls, &mut created, &metadata.caps.acls)
            {
                failures.push((acl, error));
            }
        }
        delta.acls.extend(created.into_iter().map(|acl| (acl, true)));

        match metadata.commit(delta.records_without_topics()) {
            Ok(()) => self.apply(delta.acls),
            Err(error) => {
                let error = SecurityError::Storage(Arc::new(error));
                failures.extend(delta.acls.into_keys().map(|acl| (acl, error.clone())));
            }
        }
        failures
    }
}

/// Returns the matches of each filter. A filter fails once the earlier ones have reached `MAX_COMPARISONS`, or if it
/// would exceed `MAX_MATCHES`.
fn find_for_deletion(filters: &[AclFilter], acls: &BTreeSet<Acl>) -> Vec<Result<Vec<Acl>, SecurityError>> {
    let mut comparisons = 0;
    let mut match_count = 0;
    let find = |filter: &AclFilter| {
        filter.validate()?;
        if comparisons >= MAX_COMPARISONS {
            return Err(SecurityError::TooManyFilters);
        }

        let mut matches = filter.candidates(acls);
        comparisons += matches.len();
        matches.retain(|acl| filter.matches(acl));
        if match_count + matches.len() > MAX_MATCHES.max(2 * acls.len()) {
            return Err(SecurityError::TooManyFilters);
        }
        match_count += matches.len();
        Ok(matches.into_iter().cloned().collect())
    };
    filters.iter().map(find).collect()
}

/// Validates `acl`, and adds it to `created` unless it is among the `existing` ACLs.
fn stage_creation(
    acl: &Acl,
    existing: &BTreeSet<Acl>,
    created: &mut BTreeSet<Acl>,
    cap: &Cap,
) -> Result<(), SecurityError> {
    binding::validate(acl).map_err(SecurityError::InvalidAcl)?;
    if existing.contains(acl) || created.contains(acl) {
        return Ok(());
    }
    check_room(cap, created.len(), "a new ACL")?;

    // The strings are copied so that the stored ACL does not keep the request in memory.
    created.insert(Acl { name: owned(&acl.name), principal: owned(&acl.principal), host: owned(&acl.host), ..*acl });
    Ok(())
}
