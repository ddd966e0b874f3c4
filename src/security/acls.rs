//! Creates, finds and deletes ACLs. A change is first made durable, and then replaces the index that checks read.
//!
//! Checks take no lock, so the index that they read must not change. There are therefore two indexes, which take turns:
//! a change is applied to the spare one, and the two are swapped. The next change first catches up with this one.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::access::DenialLog;
use super::acl_index::AclIndex;
use super::binding::{self, AclFilter};
use super::{SecurityError, check_room, fail_accepted_changes};
use crate::metadata::{Acl, MetadataLog, MetadataRecord};
use crate::metrics::Cap;
use crate::protocol::owned;
use crate::settings::AuthorizerSettings;

/// The most comparisons of a filter with an ACL in one deletion. A deletion holds up all other metadata changes.
const MAX_COMPARISONS: usize = 100_000_000;
/// The most ACLs that one deletion reports, unless twice the number of ACLs is more. An ACL counts once for each
/// filter that matches it.
const MAX_MATCHES: usize = 40_000;

enum AclChange {
    Create(Acl),
    Delete(Acl),
}

impl AclChange {
    fn to_record(&self) -> MetadataRecord {
        match self {
            Self::Create(acl) => MetadataRecord::Acl(acl.clone(), true),
            Self::Delete(acl) => MetadataRecord::Acl(acl.clone(), false),
        }
    }

    fn apply_to(&self, index: &mut AclIndex) {
        match self {
            Self::Create(acl) => index.insert(acl),
            Self::Delete(acl) => index.remove(acl),
        }
    }
}

/// The index that checks read before the last change.
struct SpareAclIndex {
    index: Arc<AclIndex>,
    missing_changes: Vec<AclChange>,
}

/// The broker's ACLs, together with the authorizer's settings.
pub struct Acls {
    metadata: MetadataLog,
    pub(super) settings: AuthorizerSettings,
    pub(super) index: ArcSwap<AclIndex>,
    spare: Mutex<SpareAclIndex>,
    pub(super) denial_log: DenialLog,
}

impl Acls {
    /// Indexes the `stored` ACLs. Returns `None` if no authorizer is configured.
    pub fn new(settings: Option<&AuthorizerSettings>, metadata: MetadataLog, stored: BTreeSet<Acl>) -> Option<Self> {
        metadata.caps.acls.set_used(stored.len());
        let Some(settings) = settings else {
            if !stored.is_empty() {
                tracing::warn!(
                    "there are ACLs, but authorizer.class.name is not set, so every client may do everything"
                );
            }
            return None;
        };
        let index = Arc::new(AclIndex::new(stored));
        Some(Self {
            metadata,
            settings: settings.clone(),
            index: ArcSwap::new(index.clone()),
            spare: Mutex::new(SpareAclIndex { index, missing_changes: Vec::new() }),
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
        Ok(filter.candidates(&index.acls).into_iter().filter(|acl| filter.matches(acl)).cloned().collect())
    }

    /// Creates the `requested` ACLs, and returns a result for each. An ACL that already exists is not an error.
    ///
    /// This blocks on the disk. Only one caller at a time may be in `create` or `delete`.
    pub fn create(&self, requested: &[Acl]) -> Vec<Result<(), SecurityError>> {
        let mut created = BTreeSet::new();
        let mut results = Vec::with_capacity(requested.len());
        for acl in requested {
            results.push(stage_creation(acl, &self.index.load().acls, &mut created, &self.metadata.caps.acls));
        }

        self.commit(created.into_iter().map(AclChange::Create).collect(), &mut results);
        results
    }

    /// Deletes the ACLs that match any of `filters`, and returns the matches of each filter.
    ///
    /// This blocks on the disk. Only one caller at a time may be in `create` or `delete`.
    pub fn delete(&self, filters: &[AclFilter]) -> Vec<Result<Vec<Acl>, SecurityError>> {
        let mut results = find_for_deletion(filters, &self.index.load().acls);

        // An ACL that several filters match is deleted once.
        let deleted: BTreeSet<&Acl> = results.iter().flatten().flatten().collect();
        let changes = deleted.into_iter().cloned().map(AclChange::Delete).collect();
        self.commit(changes, &mut results);
        results
    }

    /// Writes `changes` to the metadata log, and then puts them into effect. If the write fails, the successes in
    /// `results` become errors.
    fn commit<T>(&self, changes: Vec<AclChange>, results: &mut [Result<T, SecurityError>]) {
        if changes.is_empty() {
            return;
        }
        match self.metadata.commit(changes.iter().map(AclChange::to_record)) {
            Ok(()) => self.apply(changes),
            Err(error) => fail_accepted_changes(results, error),
        }
    }

    fn apply(&self, changes: Vec<AclChange>) {
        let spare = &mut *self.spare.lock();
        // This copies the index only at the first change, or if a check from before the last change is still running.
        let index = Arc::make_mut(&mut spare.index);
        for change in spare.missing_changes.iter().chain(&changes) {
            change.apply_to(index);
        }
        self.metadata.caps.acls.set_used(index.acls.len());
        spare.index = self.index.swap(spare.index.clone());
        spare.missing_changes = changes;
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
