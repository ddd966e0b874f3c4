//! Creates, finds and deletes ACLs. A change is first made durable, and then replaces the index that checks read.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::access::DenialLog;
use super::acl_index::AclIndex;
use super::binding::{self, AclFilter};
use super::{MAX_ENTRIES, SecurityError, fail_accepted_changes};
use crate::metadata::{Acl, MetadataLog, MetadataRecord};
use crate::protocol::owned;
use crate::settings::AuthorizerSettings;

/// The most comparisons of a filter with an ACL in one deletion. A deletion holds up all other metadata changes.
const MAX_COMPARISONS: usize = 100_000_000;
/// The most ACLs that one deletion reports. An ACL counts once for each filter that matches it.
const MAX_MATCHES: usize = 2 * MAX_ENTRIES;

/// The broker's ACLs, together with the authorizer's settings.
pub struct Acls {
    metadata: MetadataLog,
    pub(super) settings: AuthorizerSettings,
    pub(super) index: ArcSwap<AclIndex>,
    pub(super) denial_log: DenialLog,
}

impl Acls {
    /// Indexes the `stored` ACLs. Returns `None` if no authorizer is configured.
    pub fn new(settings: Option<&AuthorizerSettings>, metadata: MetadataLog, stored: BTreeSet<Acl>) -> Option<Self> {
        let Some(settings) = settings else {
            if !stored.is_empty() {
                tracing::warn!(
                    "there are ACLs, but authorizer.class.name is not set, so every client may do everything"
                );
            }
            return None;
        };
        Some(Self {
            metadata,
            settings: settings.clone(),
            index: ArcSwap::from_pointee(AclIndex::new(stored, 0)),
            denial_log: DenialLog::default(),
        })
    }

    /// Returns a number that rises with each change of the ACLs.
    pub fn version(&self) -> u64 {
        self.index.load().version
    }

    /// Returns the ACLs that match `filter`. The ACLs of one resource pattern are next to each other.
    pub fn find(&self, filter: &AclFilter) -> Result<Vec<Acl>, SecurityError> {
        filter.validate()?;
        let index = self.index.load();
        Ok(index.acls.iter().filter(|acl| filter.matches(acl)).cloned().collect())
    }

    /// Creates the `requested` ACLs, and returns a result for each. An ACL that already exists is not an error.
    ///
    /// This blocks on the disk. Only one caller at a time may be in `create` or `delete`.
    pub fn create(&self, requested: &[Acl]) -> Vec<Result<(), SecurityError>> {
        let mut acls = self.index.load().acls.clone();
        let mut records = Vec::new();
        let mut results = Vec::with_capacity(requested.len());
        for acl in requested {
            results.push(stage_creation(acl, &mut acls, &mut records));
        }

        self.commit(acls, records, &mut results);
        results
    }

    /// Deletes the ACLs that match any of `filters`, and returns the matches of each filter.
    ///
    /// This blocks on the disk. Only one caller at a time may be in `create` or `delete`.
    pub fn delete(&self, filters: &[AclFilter]) -> Vec<Result<Vec<Acl>, SecurityError>> {
        let mut acls = self.index.load().acls.clone();
        let mut results = self.find_for_deletion(filters, acls.len());

        let mut records = Vec::new();
        for result in &results {
            let Ok(matches) = result else { continue };
            for acl in matches {
                // An ACL that several filters match is deleted once.
                if acls.remove(acl) {
                    records.push(MetadataRecord::Acl(acl.clone(), false));
                }
            }
        }

        self.commit(acls, records, &mut results);
        results
    }

    /// Returns the matches of each filter. A filter fails if it could exceed `MAX_COMPARISONS` or `MAX_MATCHES`.
    fn find_for_deletion(&self, filters: &[AclFilter], acl_count: usize) -> Vec<Result<Vec<Acl>, SecurityError>> {
        let mut comparisons = 0;
        let mut match_count = 0;
        let mut results = Vec::with_capacity(filters.len());
        for filter in filters {
            comparisons += acl_count;
            if comparisons > MAX_COMPARISONS || match_count + acl_count > MAX_MATCHES {
                results.push(Err(SecurityError::TooManyFilters));
                continue;
            }

            let result = self.find(filter);
            if let Ok(matches) = &result {
                match_count += matches.len();
            }
            results.push(result);
        }
        results
    }

    /// Writes `records` to the metadata log, and then makes `acls` the current ACLs. If the write fails, the successes
    /// in `results` become errors.
    fn commit<T>(&self, acls: BTreeSet<Acl>, records: Vec<MetadataRecord>, results: &mut [Result<T, SecurityError>]) {
        if records.is_empty() {
            return;
        }
        match self.metadata.commit(records) {
            Ok(()) => self.index.store(Arc::new(AclIndex::new(acls, self.version() + 1))),
            Err(error) => fail_accepted_changes(results, error),
        }
    }
}

/// Validates `acl`. If it is new, this adds it to `acls`, and adds the record that creates it to `records`.
fn stage_creation(acl: &Acl, acls: &mut BTreeSet<Acl>, records: &mut Vec<MetadataRecord>) -> Result<(), SecurityError> {
    binding::validate(acl).map_err(SecurityError::InvalidAcl)?;
    if acls.contains(acl) {
        return Ok(());
    }
    if acls.len() >= MAX_ENTRIES {
        return Err(SecurityError::TooManyEntries("ACLs"));
    }

    // The strings are copied so that the stored ACL does not keep the request in memory.
    let acl = Acl { name: owned(&acl.name), principal: owned(&acl.principal), host: owned(&acl.host), ..*acl };
    acls.insert(acl.clone());
    records.push(MetadataRecord::Acl(acl, true));
    Ok(())
}
