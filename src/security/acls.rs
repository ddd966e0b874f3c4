//! The ACLs, as they are set and kept. A change is made durable and then replaces the rules that checks read.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::access::DenialLog;
use super::binding::{self, AclFilter};
use super::rules::Rules;
use super::{MAX_ENTRIES, SecurityError};
use crate::metadata::{Acl, MetadataLog, MetadataRecord};
use crate::protocol::owned;
use crate::settings::AuthorizerSettings;

/// Of filters with ACLs, in one deletion. It holds up other changes of the metadata.
const MAX_COMPARISONS: usize = 100_000_000;
/// Each filter of a deletion reports what it found, whether or not another found it too.
const MAX_MATCHES: usize = 2 * MAX_ENTRIES;

pub struct Acls {
    metadata: MetadataLog,
    pub(super) settings: AuthorizerSettings,
    pub(super) rules: ArcSwap<Rules>,
    pub(super) denials: DenialLog,
}

impl Acls {
    /// `None` without an authorizer.
    pub fn new(settings: Option<&AuthorizerSettings>, metadata: MetadataLog, all: BTreeSet<Acl>) -> Option<Self> {
        if settings.is_none() && !all.is_empty() {
            tracing::warn!("there are ACLs, but authorizer.class.name is not set, so every client may do everything");
        }
        let settings = settings?.clone();
        Some(Self {
            metadata,
            settings,
            rules: ArcSwap::from_pointee(Rules::new(all, 0)),
            denials: DenialLog::default(),
        })
    }

    /// Rises after each change.
    pub fn version(&self) -> u64 {
        self.rules.load().version
    }

    /// Those of one pattern are next to each other.
    pub fn find(&self, filter: &AclFilter) -> Result<Vec<Acl>, SecurityError> {
        filter.check()?;
        Ok(self.rules.load().acls.iter().filter(|acl| filter.matches(acl)).cloned().collect())
    }

    /// One that is there already is no error. Blocks, and only one caller may be in here or in `delete`.
    pub fn create(&self, wanted: &[Acl]) -> Vec<Result<(), SecurityError>> {
        let mut all = self.rules.load().acls.clone();
        let mut changes = Vec::new();
        let add = |acl: &Acl| {
            binding::check(acl)?;
            if !all.contains(acl) {
                if all.len() >= MAX_ENTRIES {
                    return Err(SecurityError::Full("ACLs"));
                }
                let acl =
                    Acl { name: owned(&acl.name), principal: owned(&acl.principal), host: owned(&acl.host), ..*acl };
                all.insert(acl.clone());
                changes.push(MetadataRecord::Acl(acl, true));
            }
            Ok(())
        };
        let outcomes = wanted.iter().map(add).collect();
        self.store(all, changes, outcomes)
    }

    /// Gives what each filter found. Blocks, like `create`.
    pub fn delete(&self, filters: &[AclFilter]) -> Vec<Result<Vec<Acl>, SecurityError>> {
        let mut all = self.rules.load().acls.clone();
        let (mut comparisons, mut matches) = (0, 0);
        let find = |filter| {
            comparisons += all.len();
            if comparisons > MAX_COMPARISONS || matches + all.len() > MAX_MATCHES {
                return Err(SecurityError::TooManyFilters);
            }
            self.find(filter).inspect(|found| matches += found.len())
        };
        let outcomes: Vec<_> = filters.iter().map(find).collect();
        let gone = outcomes.iter().flatten().flatten().filter(|acl| all.remove(*acl));
        let changes = gone.map(|acl| MetadataRecord::Acl(acl.clone(), false)).collect();
        self.store(all, changes, outcomes)
    }

    fn store<T>(
        &self,
        all: BTreeSet<Acl>,
        changes: Vec<MetadataRecord>,
        outcomes: Vec<Result<T, SecurityError>>,
    ) -> Vec<Result<T, SecurityError>> {
        if changes.is_empty() {
            return outcomes;
        }
        let stored = self.metadata.commit(changes);
        if stored.is_ok() {
            self.rules.store(Arc::new(Rules::new(all, self.version() + 1)));
        }
        SecurityError::unless_stored(outcomes, stored)
    }
}
