//! Holds the ACLs that the metadata log has, whether or not an authorizer enforces them.
//!
//! Checks take no lock, so the index that they read must not change. There are therefore two indexes, which take turns:
//! a change is applied to the spare one, and the two are swapped. The next change first catches up with this one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::acl_index::AclIndex;
use crate::metadata::{Acl, AclChanges, MetadataLog};
use crate::metrics::Cap;

/// The index that checks read before the last change.
struct SpareAclIndex {
    index: Arc<AclIndex>,
    missing_changes: AclChanges,
}

/// All stored ACLs.
pub struct AclStore {
    pub(super) index: ArcSwap<AclIndex>,
    spare: Mutex<SpareAclIndex>,
    cap: Arc<Cap>,
    is_complete: AtomicBool,
}

impl AclStore {
    /// Indexes the ACLs that were loaded from `metadata`.
    pub fn new(metadata: &MetadataLog, stored: BTreeSet<Acl>) -> Self {
        let cap = metadata.caps.acls.clone();
        cap.set_used(stored.len());
        let index = Arc::new(AclIndex::new(stored));
        Self {
            index: ArcSwap::new(index.clone()),
            spare: Mutex::new(SpareAclIndex { index, missing_changes: AclChanges::new() }),
            cap,
            is_complete: AtomicBool::new(true),
        }
    }

    /// Returns whether these are the cluster's ACLs. They are not on a new node of a replica set that has reached no leader.
    pub(super) fn is_complete(&self) -> bool {
        self.is_complete.load(Ordering::Acquire)
    }

    pub fn set_complete(&self, is_complete: bool) {
        self.is_complete.store(is_complete, Ordering::Release);
    }

    /// Returns all ACLs.
    pub fn all(&self) -> BTreeSet<Acl> {
        self.index.load().acls.clone()
    }

    /// Puts changes that are durable into effect.
    pub fn apply(&self, changes: AclChanges) {
        if changes.is_empty() {
            return;
        }

        let spare = &mut *self.spare.lock();
        // This copies the index only at the first change, or if a check from before the last change is still running.
        let index = Arc::make_mut(&mut spare.index);
        for (acl, exists) in spare.missing_changes.iter().chain(&changes) {
            if *exists {
                index.insert(acl);
            } else {
                index.remove(acl);
            }
        }
        self.cap.set_used(index.acls.len());
        spare.index = self.index.swap(spare.index.clone());
        spare.missing_changes = changes;
    }
}
