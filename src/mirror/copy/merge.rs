//! Merges the source's ACLs, quotas or group settings with those of the mirror.
//!
//! An item is a key with a value. It counts as copied while it has the value that the mirror gave it. Any other item was
//! set by an operator, and is neither changed nor deleted.

use std::collections::{BTreeMap, BTreeSet};

use super::copied_file::CopiedFile;
use super::findings::Findings;
use crate::broker::Broker;

/// The parts of an item's key, followed by its value, as the file of copied items has them.
pub(super) type StoredItem = Vec<String>;
pub(super) type Items<K> = BTreeMap<<K as ItemKind>::Key, <K as ItemKind>::Value>;
/// The new value of each key that changes. `None` deletes the item.
pub(super) type Changes<K> = BTreeMap<<K as ItemKind>::Key, Option<<K as ItemKind>::Value>>;

pub(super) trait ItemKind: Sized {
    type Key: Ord + Clone;
    type Value: PartialEq + Clone;
    /// The name of the items in a sentence, in the plural.
    const NAME: &str;
    const FILE_NAME: &str;

    fn to_stored(key: &Self::Key, value: &Self::Value) -> StoredItem;

    /// Names an item in a sentence.
    fn describe(key: &Self::Key) -> String;

    /// Returns the items that the mirror has.
    fn local_items(broker: &Broker) -> Items<Self>;

    /// Makes the changes, and reports those that fail. This blocks on the disk.
    fn apply(broker: &Broker, changes: Changes<Self>, findings: &mut Findings);
}

pub(super) struct Merger<K: ItemKind> {
    copied: CopiedFile<BTreeSet<StoredItem>>,
    /// The copied items that the source's last answer lacked.
    missing_keys: BTreeSet<K::Key>,
}

impl<K: ItemKind> Merger<K> {
    /// This blocks on the disk.
    pub fn load(broker: &Broker) -> Self {
        Self { copied: CopiedFile::load(broker, K::FILE_NAME), missing_keys: BTreeSet::new() }
    }

    pub fn is_copied(&self, key: &K::Key, value: &K::Value) -> bool {
        self.copied.items().contains(&K::to_stored(key, value))
    }

    /// Brings the copied items in line with `source_items`. Those must be all items of the source for whose keys
    /// `is_known` is true. The items with other keys stay as they are.
    pub async fn merge(
        &mut self,
        broker: &Broker,
        source_items: &Items<K>,
        is_known: impl Fn(&K::Key) -> bool,
        findings: &mut Findings,
    ) {
        let changes = broker.pools.read.run(|| self.plan(broker, source_items, is_known, findings)).await;
        if changes.is_empty() {
            return;
        }

        // The file lists the old values and the new ones while they change, so that no crash disowns an item.
        let mut old_and_new = self.copied.items().clone();
        old_and_new.extend(changes.iter().filter_map(|(key, value)| Some(K::to_stored(key, value.as_ref()?))));
        if !self.copied.store(broker, old_and_new, findings).await {
            return;
        }
        broker.pools.metadata.run(|| K::apply(broker, changes, findings)).await;

        let mut still_copied: BTreeSet<StoredItem> =
            K::local_items(broker).iter().map(|(key, value)| K::to_stored(key, value)).collect();
        still_copied.retain(|item| self.copied.items().contains(item));
        self.copied.store(broker, still_copied, findings).await;
    }

    /// Returns the changes to make now, and reports the mirror's own items that differ from the source's.
    fn plan(
        &mut self,
        broker: &Broker,
        source_items: &Items<K>,
        is_known: impl Fn(&K::Key) -> bool,
        findings: &mut Findings,
    ) -> Changes<K> {
        let local_items = K::local_items(broker);
        let mut changes = Changes::<K>::new();
        for (key, value) in source_items {
            if is_known(key) && !local_items.contains_key(key) {
                changes.insert(key.clone(), Some(value.clone()));
            }
        }

        let missing_before = std::mem::take(&mut self.missing_keys);
        let mut own_keys = Vec::new();
        for (key, value) in &local_items {
            let source_value = source_items.get(key);
            if !is_known(key) || source_value == Some(value) {
                continue;
            }
            if !self.is_copied(key, value) {
                own_keys.push(key);
            } else if source_value.is_some() || missing_before.contains(key) {
                changes.insert(key.clone(), source_value.cloned());
            } else {
                self.missing_keys.insert(key.clone());
            }
        }

        if !self.missing_keys.is_empty() {
            findings.not_copied(format!("the deletion of some {} has yet to be confirmed by the source", K::NAME));
        }
        if let Some(first) = own_keys.first() {
            findings.caveat(format!(
                "{} that were set on the mirror are kept, and differ from the source's: {} in all, such as {}",
                K::NAME,
                own_keys.len(),
                K::describe(first)
            ));
        }
        changes
    }

    /// Returns whether a deletion waits for the source's next answer.
    pub fn awaits_confirmation(&self) -> bool {
        !self.missing_keys.is_empty()
    }
}
